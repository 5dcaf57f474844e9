"""Takes up a run from its latest checkpoint: its settings, its learners, and what may have changed."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sandlot.core.errors import CheckpointError, SettingsError, SpaceError, suggest
from sandlot.core.stored import read_outline, read_state
from sandlot.simulation.policies import check_policy
from sandlot.training.crew import best_went_by, stopped_early
from sandlot.training.disk import LEARNER, SETTINGS, TRAINING
from sandlot.training.merging import merged
from sandlot.training.notes import Notes
from sandlot.training.records import RECORD, Record
from sandlot.training.run import Checkpoint, Run
from sandlot.training.saved import moved, settings_file_of
from sandlot.training.settings import USUAL_EVAL_SHARE, Plan, RunSettings
from sandlot.training.settings_file import gather, read_settings

if TYPE_CHECKING:
    from sandlot.learning.algorithm import Algorithm
    from sandlot.learning.learner import Learner
    from sandlot.training.loop import Loop
    from sandlot.training.monitors import Monitor
    from sandlot.training.roster import Roster
    from sandlot.training.targets import Target

AFRESH = "To start a new run from its weights, use --init-from or init_from=."
_CHOSEN = [name for name, field in Plan.model_fields.items() if field.is_required()]


class Earlier:
    """What a folder holds of a run. One that was killed very early has no checkpoint, or even no settings."""

    def __init__(self, folder: Path, notes: Notes) -> None:
        self.folder, self._notes = folder, notes
        self.record = Record.read(folder) if (folder / RECORD).exists() else None
        self.checkpoint = Checkpoint.find(folder, latest=True) if self.record and self.record.latest else None
        self.sources = gather(settings_file_of(folder, self.checkpoint))
        self.state: dict[str, Any] | None = None
        self.learners: dict[str, Learner] = {}
        """Those in training, as they were saved."""
        self.changes: list[str] = []
        self.scores_stand = True
        if self.record:
            notes.lines += self.record.notes
        if self.checkpoint:
            if not self.checkpoint.resumable:
                raise CheckpointError(
                    f"The run in {folder} learnt inside a game, and cannot be resumed. {AFRESH}"
                )
            self.state = read_state(self.checkpoint.path, TRAINING)
            self._before = RunSettings(**read_settings(self.checkpoint.path / SETTINGS))

    def settings(self, asked: Mapping[str, Any], algorithm: Any) -> dict[str, Any]:
        """Return its settings, with those asked for now laid over them. `algorithm` is as in `train`."""
        saved = dict(self.sources.data)
        if algorithm is not None:  # what that leaves open comes from the saved learners
            named = algorithm if isinstance(algorithm, Mapping) else ()
            drivers = (saved.get("behaviors") or {}).items()
            saved["behaviors"] = {k: v for k, v in drivers if isinstance(v, str) and k not in named}
            saved["algorithm"] = {} if self.checkpoint else saved.get("algorithm")
        given = {name: value for name, value in asked.items() if value is not None or name not in _CHOSEN}
        # What was chosen for the sake of another setting is chosen again when that one changes.
        if "early_stopping" in given and not given["early_stopping"] and saved.get("eval_every") == 1:
            saved["eval_every"] = None
        if given.get("stop_at") is not None and saved.get("eval_share") == USUAL_EVAL_SHARE:
            saved["eval_share"] = None
        donor = given.pop("init_from", None) if self.checkpoint else None
        if donor and not Path(self._before.init_from or "").is_relative_to(
            Path(donor).expanduser().resolve()
        ):
            raise SettingsError("A resumed run has weights of its own. Leave one out.", ("init_from",))
        return merged(saved, given)

    def find_again(self, address: str) -> str:
        """Follow the run's own target, if both have moved."""
        own = self.record is not None and address == self.sources.data.get("target")
        return moved(address, Path(self.record.home), self.folder) if own and self.record else address

    @property
    def fixed_copies(self) -> dict[tuple[str, str], Path]:
        """By behaviour and the path that it came from, a fixed policy as the run has played against it."""
        if not self.checkpoint:
            return {}
        held = self.checkpoint.learners
        drivers = self._before.behaviors.items()
        return {(name, path): held[name] for name, path in drivers if isinstance(path, str) and name in held}

    @property
    def environment_seed(self) -> int | None:
        """The seed from which its environment began, if there is a place in it to go back to."""
        place = self.state and self.state["loop"]["environment"]
        return self.state["environment_seed"] if self.state and "snapshot" in (place or ()) else None

    def check_settings(self, settings: RunSettings) -> None:
        if not self.checkpoint:
            return
        for name in ("seed", "epoch_steps"):
            if (now := getattr(settings, name)) != (before := getattr(self._before, name)):
                raise SettingsError(f"It was {before}, and cannot become {now} in mid-run. {AFRESH}", (name,))
        if settings.steps != self._before.steps and (settings.steps or 0) < self.checkpoint.steps:
            raise SettingsError(
                f"The run has made {self.checkpoint.steps:,} steps already, which is more than "
                f"{settings.steps:,}. Give the new total, not the steps to add.",
                ("steps",),
            )

    def load(self, algorithms: Any, fixed: Collection[str], device: str | None) -> None:
        """Load the learners. `algorithms(name)` is the one asked for now, which may bring its class."""
        if not self.checkpoint:
            return
        for name in sorted({*fixed} & (self.checkpoint.learners.keys() - self.checkpoint.fixed)):
            raise SettingsError(f"{name} has been learning, so a resume cannot fix its policy. {AFRESH}")
        for name in sorted({*self.checkpoint.fixed} - {*fixed}):
            raise SettingsError(f"{name} has had a fixed policy. Pass that again in algorithm. {AFRESH}")
        for name, folder in self.checkpoint.learners.items():
            if name not in fixed:
                saved, now = read_outline(folder, LEARNER)["algorithm"], algorithms(name).name
                if "class" not in saved and saved["name"] != now:
                    raise SettingsError(
                        f"{name} has been learning with {saved['name']}, and cannot go on with {now}. Name "
                        "that algorithm again, or start a new run."
                    )
                self.learners[name] = self.checkpoint.load(name, device, algorithms(name))

    def check_names(self, behaviors: Collection[str]) -> None:
        for name in sorted(self.learners.keys() - behaviors):
            hint = suggest(name, behaviors)
            raise SettingsError(
                f"The run trains {name}, and the world has no such behaviour. {hint} {AFRESH}"
            )

    def carry_over(self, name: str, fresh: Learner) -> Learner:
        """Return the learner that goes on for a behaviour. `fresh` has the spaces and settings of today."""
        saved = self.learners[name]
        check_policy(saved, name, fresh.spec)
        if (saved.algorithm, saved.spec) == (fresh.algorithm, fresh.spec):
            return saved
        try:
            fresh.start_from(saved)
        except SpaceError as error:
            changes = "; ".join(_changes(_described(saved.algorithm), _described(fresh.algorithm)))
            raise SettingsError(
                f"{name} cannot go on with these changes: {changes}. {error} {AFRESH}"
            ) from None
        return fresh

    def compare(self, plan: Plan, loop: Loop, roster: Roster, monitor: Monitor, target: Target) -> None:
        """Find what has changed, and whether scores from before can be compared with those to come."""
        assert self.state and self.checkpoint and self.record
        before, apart = self._before, {"algorithm", "behaviors", "target"}
        changes = [*_changes(before.model_dump(exclude=apart), plan.model_dump(exclude=apart))]
        for name in self.learners.keys() & loop.learners.keys():
            old, new = (_described(each[name].algorithm) for each in (self.learners, loop.learners))
            changes += _changes(old, new, f"{name}'s " if len(loop.learners) > 1 else "algorithm.")
        others = [f"who plays {name}" for name in roster.fixed if not self._played_alike(name, roster)]
        # By the last part alone, since a world's file may have moved.
        if before.target and plan.target and Path(before.target).name != Path(plan.target).name:
            others.append(f"target from {before.target!r} to {plan.target!r}")
        # A world that starts otherwise may be due to a new Sandlot, and a file that differs to a comment.
        if loop.bookmark.changed and {*self.record.files.values()} - {*target.files.values()}:
            others.append("the world's source")
        self.changes = changes + others
        same_metric = best_went_by(self.state["callbacks"]) == monitor.key
        self.scores_stand = same_metric and plan.world == before.world and not others

    def outcome(self, plan: Plan, loop: Loop, roster: Roster, target: Target) -> Run | None:
        """Return the run as it ended, if it has nothing more to do. So a job can be requeued safely."""
        assert self.state and self.checkpoint and self.record
        record, steps = self.record, self.checkpoint.steps
        gave_up = stopped_early(self.state["callbacks"])
        if record.status in ("finished", "reached") and steps >= loop.budget(plan):
            remedy = "raise one of its budgets" if steps < plan.steps else "give a larger --steps"
            self._notes.warn(f"The run has spent its budget of {steps:,} steps. To go on, {remedy}.")
        elif (record.status == "reached" or (record.status == "stopped" and gave_up)) and not self.changes:
            self._notes.warn(f"The run has ended. {record.stop_reason} To go on, change a setting.")
        else:
            return None
        algorithms = {name: each.algorithm for name, each in (self.learners | roster.fixed_learners).items()}
        learners = Checkpoint.find(self.folder).load_all(plan.device, algorithms)
        seconds = self.state["timings"]["seconds"]
        return Run.of(self.folder, record, steps, seconds, learners, plan, target, roster.actors)

    def report(self, plan: Plan, loop: Loop, roster: Roster) -> None:
        """Say how the run goes on."""
        notes, at = self._notes, f"step {loop.steps:,}"
        if reason := loop.bookmark.lost_because:
            notes.warn(f"The resume at {at} is inexact, since {reason}. Open episodes count as truncated.")
        else:
            afresh = [name for name, actor in roster.actors.items() if not hasattr(actor, "get_state")]
            notes.tell(f"Resumed exactly at {at}{''.join(f', but for who plays {x}' for x in afresh)}.")
        for name in loop.learners.keys() - self.learners.keys():
            notes.warn(f"{name} is new to the run.")
        if self.changes:
            notes.tell(f"Changed {'; '.join(self.changes)}.")
        if loop.steps < loop.budget(plan):
            self._warn_of_spent_rates(plan, loop)

    def _played_alike(self, name: str, roster: Roster) -> bool:
        assert self.checkpoint
        now, saved = roster.fixed_learners.get(name), self.checkpoint.learners.get(name)
        if now is None or saved is None:
            return now is saved and (name in roster.heuristic) == (name in self.checkpoint.heuristic)
        old, new = read_state(saved, LEARNER)["model"], now.get_weights()
        return old.keys() == new.keys() and all(np.array_equal(old[key], new[key]) for key in old)

    def _warn_of_spent_rates(self, plan: Plan, loop: Loop) -> None:
        from sandlot.training.timetable import Timetable

        for name in self.learners.keys() & loop.trainees.keys():
            trainee, budget = loop.trainees[name], self._before.budget_of(name) or self._before.steps or 0
            steps = trainee.steps if plan.budgets else loop.steps
            before = Timetable(self.learners[name].algorithm, budget, plan.epoch_steps)
            if before.at(steps)["lr"] > 0 or steps >= trainee.budget:
                continue
            now, later = (trainee.timetable.at(x)["lr"] for x in (steps, trainee.budget - 1))
            outcome = (
                f"Its schedule now has it go on from {now:.3g}."
                if now or later
                else "It stays there, so nothing more will be learnt. Change algorithm.schedule."
            )
            self._notes.warn(f"The learning rate of {name} had reached 0. {outcome}")


def _described(algorithm: Algorithm) -> dict[str, Any]:
    return algorithm.model_dump(mode="json")


def _changes(before: Mapping[str, Any], now: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key in {**before, **now}:
        old, new = before.get(key), now.get(key)
        if isinstance(old, Mapping) and isinstance(new, Mapping):
            yield from _changes(old, new, f"{prefix}{key}.")
        elif old != new:
            yield f"{prefix}{key} from {old!r} to {new!r}"
