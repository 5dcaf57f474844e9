"""The parts of a run that is under way, and what callbacks may do with them."""

from collections.abc import Mapping
from dataclasses import astuple
from pathlib import Path
from typing import Any

from sandlot.core.environment import Actor, Environment
from sandlot.core.errors import SettingsError, suggest
from sandlot.core.statistics import Summary, joined
from sandlot.learning.learner import Learner
from sandlot.training.crew import Crew
from sandlot.training.episodes import Evaluation, play
from sandlot.training.folder import RunFolder, Save
from sandlot.training.judge import THOROUGH, Judge
from sandlot.training.loop import Loop
from sandlot.training.metrics import take_statistics
from sandlot.training.roster import Roster
from sandlot.training.seeds import derive
from sandlot.training.settings import Plan
from sandlot.training.settings_file import to_yaml
from sandlot.training.targets import SECOND_ENVIRONMENT, Target


class Session:
    """It is what a callback has as `run`: see `Training`."""

    def __init__(
        self,
        target: Target,
        plan: Plan,
        roster: Roster,
        loop: Loop,
        crew: Crew,
        folder: RunFolder,
        environment_seed: int,
    ) -> None:
        self.target, self.roster, self.loop, self.crew, self.folder = target, roster, loop, crew, folder
        self.settings = plan
        self.judge = Judge(self._play, plan)
        self.epochs = 0
        """How many have ended."""
        self.ended_at = 0
        """The steps at the end of the last."""
        self.statistics: dict[str, Summary] = {}
        """What has been taken from the world for the open epoch."""
        self.stop_reason: str | None = None
        self.reached: Evaluation | None = None
        self.labels: set[str] = set()
        """For the next checkpoint."""
        self.save_wanted = False
        self.clock = loop.restart_timings()  # all before was start-up
        self._earlier = dict.fromkeys(["seconds", *loop.timings], 0.0)  # in other processes
        self._environment_seed = environment_seed
        self._in_settings: list[str] | None = None
        self._settings_text = ""
        loop.on_episodes_end = crew.on_episodes_end

    @property
    def path(self) -> Path:
        return self.folder.path

    @property
    def environment(self) -> Environment:
        return self.loop.env

    @property
    def steps(self) -> int:
        return self.loop.steps

    @property
    def behavior_steps(self) -> dict[str, int]:
        return self.loop.behavior_steps

    @property
    def budget(self) -> int:
        return self.loop.budget(self.settings)

    @property
    def metrics(self) -> dict[str, dict[str, Any]]:
        return {name: behavior.metrics for name, behavior in self.loop.behaviors.items()}

    @property
    def learners(self) -> dict[str, Learner]:
        return self.loop.learners

    @property
    def policies(self) -> dict[str, Learner]:
        """Every learner that a checkpoint holds, fixed ones too."""
        return self.loop.learners | self.roster.resting(self.loop.learners) | self.roster.fixed_learners

    @property
    def timings(self) -> dict[str, float]:
        """`seconds`, and where they have gone."""
        own = {"seconds": self.clock - self.loop.compile_seconds, **self.loop.timings}
        return {name: self._earlier[name] + seconds for name, seconds in own.items()}

    @property
    def settings_text(self) -> str:
        """The settings as YAML, with the algorithms of the behaviours that have appeared."""
        learners = self.loop.learners | self.roster.resting(self.loop.learners)
        if list(learners) != self._in_settings:
            self._in_settings = list(learners)
            self.settings = self.settings.model_copy(update=self.roster.as_settings(learners, self.path))
            self._settings_text = to_yaml(self.settings.model_dump())
        return self._settings_text

    def stop(self, reason: str = "a callback asked for it", reached: Evaluation | None = None) -> None:
        if self.stop_reason is None or reached:
            self.stop_reason, self.reached = str(reason), reached

    def evaluate(self, episodes: int = THOROUGH) -> Evaluation:
        if self.target.evaluable != "anytime":
            raise SettingsError(SECOND_ENVIRONMENT.format("A callback"))
        if type(episodes) is not int or episodes < 1:
            raise SettingsError(f"episodes must be a whole number above 0, but got {episodes!r}.")
        return self.judge.score_afresh(self.policies, episodes)

    def pause_at(self, behavior: str, steps: int) -> None:
        if behavior not in (trainees := self.loop.trainees):
            raise SettingsError(f"No behaviour {behavior!r} is learning. {suggest(behavior, trainees)}")
        self.loop.behaviors[behavior].pause_at = min(steps, self.loop.behaviors[behavior].pause_at)

    def gather_statistics(self) -> None:
        taken = take_statistics(self.loop.env)
        self.statistics = joined(self.statistics, taken)
        self.crew.on_statistics(taken)

    def save(self) -> None:
        self.save_wanted = True

    def keep(self, label: str) -> None:
        self.labels.add(str(label))

    def release(self, label: str) -> None:
        self.labels.discard(label)
        if label in (kept := self.folder.record.kept):
            self.folder.update(kept={other: name for other, name in kept.items() if other != label})

    @property
    def kept(self) -> dict[str, Path]:
        return self.folder.record.kept_in(self.path)

    def get_state(self) -> dict[str, Any]:
        """Return what the end of an epoch changes before it is saved."""
        return {
            "epochs": [self.epochs, self.ended_at],
            "statistics": {name: astuple(summary) for name, summary in self.statistics.items()},
            "judge": self.judge.get_state(),
            "callbacks": self.crew.get_state(),
        }

    def set_state(self, state: Mapping[str, Any], scores_stand: bool) -> None:
        """Carry on from the `training` of `to_save`. The loop has taken its own part."""
        self.epochs, self.ended_at = state["epochs"]
        self.statistics = {name: Summary(*parts) for name, parts in state["statistics"].items()}
        self._earlier = state["timings"]
        self.judge.set_state(state["judge"])
        self.crew.set_state(state["callbacks"], scores_stand)

    def to_save(self, state: Mapping[str, Any], lines: int) -> Save:
        """`state` is from `get_state`, and `lines` is how many will have been logged."""
        training = {
            **state,
            "lines": lines,
            "timings": self.timings,
            "environment_seed": self._environment_seed,
            "loop": self.loop.get_state(),
        }
        roster = self.roster
        return Save(self.steps, self.settings_text, self.policies, roster.fixed, roster.heuristic, training)

    def _play(self, learners: Mapping[str, Learner], episodes: int, purpose: str) -> Evaluation:
        plan = self.settings

        def actor_for(env: Environment, name: str) -> Actor:
            return (
                learners[name].actor()
                if name in learners
                else self.roster.stand_in(env, name, self.target, plan)
            )

        return play(
            self.target,
            actor_for,
            lambda _: self.loop.learners,
            episodes=episodes,
            seed=derive(plan.seed, purpose),
            max_steps=plan.eval_max_steps,
        )
