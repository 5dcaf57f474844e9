"""The callback that fills the results folder, by each behaviour's own steps."""

import logging
from collections.abc import Mapping
from time import monotonic

from sandlot.core.errors import ExportError
from sandlot.core.returns import Episodes
from sandlot.core.statistics import Summary, joined
from sandlot.export.exporter import Exporter
from sandlot.learning.learner import Learner
from sandlot.training.callbacks import Callback
from sandlot.training.mlagents.options import Options
from sandlot.training.mlagents.results import Results, model_of
from sandlot.training.mlagents.summaries import Events, Period, next_multiple, summed_up
from sandlot.training.mlagents.trainers import Trainer
from sandlot.training.settings_file import to_yaml

log = logging.getLogger("sandlot")


class Track:
    """One learning behaviour's files, and when the next of each is due."""

    def __init__(self, name: str, learner: Learner, steps: int, trainer: Trainer, results: Results) -> None:
        self.name, self.learner, self.trainer, self._results = name, learner, trainer, results
        self.period = Period()
        self.next_summary = next_multiple(steps, trainer.summary_freq)
        self.next_checkpoint = next_multiple(steps, trainer.steps_between_checkpoints)
        self.reward: float | None = None
        """That of the last summary which had one."""
        self.exporter: Exporter | None = None
        start, text = steps and steps + 1, to_yaml(trainer.written_out())
        self.events = Events(results.open(name), start, trainer, learner.spec, text)

    def checkpoint(self, steps: int, final: bool = False) -> bool:
        """Save and export the policy, and say whether that worked. A failure must not end the training."""
        results, reward = self._results, self.period.reward
        try:
            place = results.checkpoint(self.name, steps)
            self.learner.save(place)
            self.exporter = self.exporter or Exporter(self.learner, unity=True)
            log.info(f"Exported {self.exporter.write(model_of(place), brief=not final)}")
            if final:
                log.info(f"Exported {self.exporter.write(results.final(self.name))}")
            reward = self.reward if reward is None else reward
            results.record(self.name, steps, reward, self.trainer.keep_checkpoints, final)
        except Exception as error:
            log.warning(f"{results.names[self.name]} could not be exported at step {steps}: {error}")
            return False
        return True


class Reporter(Callback):
    """Unless the run is `resumed`, it clears earlier results away once it is sure of its own."""

    def __init__(self, options: Options, results: Results, resumed: bool) -> None:
        self._options, self._results, self._resumed = options, results, resumed
        self._tracks: dict[str, Track] = {}
        self._since = monotonic()
        self.began = False
        self.unexported: list[str] = []
        """The behaviours whose final model could not be written."""

    def on_fit_begin(self) -> None:
        # First of all, since an export that cannot work should cost neither hours nor the earlier results.
        exporters = {name: Exporter(learner, unity=True) for name, learner in self.run.learners.items()}
        for exporter in exporters.values():
            exporter.check(brief=True)
        if self._resumed:
            self._results.carry_on()
        else:
            self._results.clear()
            self.run.save()  # so that the run in the folder is the one that the models are of
        written = self._options.written_out()
        written["checkpoint_settings"]["force"] = False  # or running that file would replace these results
        self._results.write_configuration(written)
        for name, exporter in exporters.items():
            self._follow(name).exporter = exporter
        self.began = True

    def on_episodes_end(self, behavior: str, episodes: Episodes) -> None:
        if track := self._tracks.get(behavior):
            track.period.episodes.append(episodes)

    def on_statistics(self, statistics: Mapping[str, Summary]) -> None:
        for track in self._tracks.values():
            track.period.statistics = joined(track.period.statistics, statistics)

    def on_progress(self) -> None:
        steps, metrics = self.run.behavior_steps, self.run.metrics
        for name in self.run.learners:
            track = self._tracks.get(name) or self._follow_late(name)
            if metrics[name].get("policy_loss") is not None:
                track.period.losses = metrics[name]
            if steps[name] >= track.next_summary:
                self._summarize(track, steps[name], "group_return" in metrics[name])
            if steps[name] >= track.next_checkpoint:
                track.next_checkpoint = next_multiple(steps[name], track.trainer.steps_between_checkpoints)
                if self.run.steps < self.run.budget:  # or else the final one is about to follow
                    self.run.save()
                    track.checkpoint(steps[name])
            if steps[name] >= track.trainer.max_steps:
                track.period = Period()  # it only plays from here on, and no summary will empty this
            self.run.pause_at(name, min(track.next_summary, track.next_checkpoint))

    def on_fit_end(self) -> None:
        steps, gauges = self.run.behavior_steps, {}
        for name in self.run.learners:
            track = self._tracks.get(name) or self._follow(name)
            stem = self._results.names[name]
            if not track.checkpoint(steps[name], final=True):
                self.unexported.append(stem)
            for tag, gauge in track.events.gauges.items():
                gauges[f"{stem}.{tag.replace('/', '.').replace(' ', '')}.mean"] = gauge
        parts = {name: seconds for name, seconds in self.run.timings.items() if name != "seconds"}
        self._results.write_timers(self.run.timings["seconds"], parts, gauges)

    def export_again(self, learners: Mapping[str, Learner]) -> None:
        """Write the final models of a run that had ended, since a kill may have come before them."""
        self._results.carry_on()
        for name, learner in learners.items():
            log.info(f"Exported {Exporter(learner, unity=True).write(self._results.final(name))}")

    def _follow(self, name: str) -> Track:
        steps, trainer = self.run.behavior_steps[name] * self._resumed, self._options.trainer_for(name)
        stem = self._results.names[name]
        if stem != name:
            log.warning(
                f"The behaviour {name!r:.100} cannot name a file here, so its files are named {stem}."
            )
        if not self._resumed:
            self._results.clear_behavior(stem)
        track = self._tracks[name] = Track(name, self.run.learners[name], steps, trainer, self._results)
        self.run.pause_at(name, min(track.next_summary, track.next_checkpoint))
        log.info(
            f"{stem} learns with {track.learner.algorithm.name}, from step {steps} to {trainer.max_steps}."
        )
        return track

    def _follow_late(self, name: str) -> Track:
        track = self._follow(name)
        try:
            track.exporter = Exporter(track.learner, unity=True)
            track.exporter.check(brief=True)
        except ExportError as error:
            log.warning(f"{self._results.names[name]} will be trained, but cannot be exported: {error}")
        return track

    def _summarize(self, track: Track, steps: int, grouped: bool) -> None:
        self.run.gather_statistics()
        period, every = track.period, track.trainer.summary_freq
        step = steps - steps % every
        others = summed_up(period.statistics, getattr(self.run.environment, "statistic_modes", {}))
        others |= {f"Environment/Lesson Number/{name}": 0.0 for name in self._options.environment_parameters}
        track.events.write(step, period, grouped, others)
        log.info(period.line(self._results.names[track.name], step, monotonic() - self._since, grouped, True))
        track.reward = track.reward if period.reward is None else period.reward
        track.period, track.next_summary = Period(), step + every
