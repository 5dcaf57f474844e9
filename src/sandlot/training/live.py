"""Learning inside a game that owns the loop."""

import atexit
import logging
import math
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

from sandlot.core.environment import Actions, Actor, Step
from sandlot.core.errors import CheckpointError, SettingsError, suggest
from sandlot.core.settings import Settings
from sandlot.core.specs import BehaviorSpec
from sandlot.learning.learner import Learner
from sandlot.learning.optimizers import Positive
from sandlot.learning.ppo import PPO
from sandlot.simulation.policies import check_policy, fitted, is_heuristic, own_actor
from sandlot.training import defaults
from sandlot.training.background import BackgroundTrainee, Worker
from sandlot.training.behaviors import Behavior
from sandlot.training.donor import inheriting
from sandlot.training.folder import RunFolder, Save, check_out
from sandlot.training.metrics import metrics_line
from sandlot.training.records import Status
from sandlot.training.roster import Roster
from sandlot.training.run import Checkpoint
from sandlot.training.seeds import derive
from sandlot.training.settings import RunSettings
from sandlot.training.settings_file import to_yaml
from sandlot.training.timetable import has_plateau
from sandlot.training.user_code import refuse_while_importing

log = logging.getLogger("sandlot")
USUAL_STEPS = 50_000  # what open settings are chosen for when there is no budget: some minutes of play
_SIZES = (
    "rollout_steps",
    "minibatch_size",
    "passes",
    "replay_size",
    "warmup_steps",
    "update_every",
    "gradient_steps",
)


class _Saving(Settings):
    save_every: Positive


class Trainer:
    """Trains an `Academy`'s behaviours while the game runs, and keeps them in a run folder.

    `algorithm`, `out`, `force` and `device` are as in `train`. Learning stops after `steps` decisions, if
    given. `save_every` is in seconds. A behaviour that the academy has a policy for starts from it.
    """

    def __init__(
        self,
        algorithm: Any = None,
        *,
        steps: int | float | str | None = None,
        seed: int = 0,
        out: str | os.PathLike[str] | None = None,
        force: bool = False,
        save_every: float = 10.0,
        device: str | None = None,
    ) -> None:
        refuse_while_importing()
        asked: dict[str, Any] = {"steps": steps, "seed": seed, "device": device}
        self._settings = RunSettings(**asked)
        self._save_every = _Saving(save_every=save_every).save_every
        self._roster = Roster(algorithm, self._settings)
        if any(map(has_plateau, self._roster.algorithms)):
            raise SettingsError(
                "A plateau schedule follows a run's epochs, and a Trainer has none. Use another."
            )
        self.named, self.fixed = self._roster.named.keys(), self._roster.fixed.keys()
        self._out, self._force = None if out is None else Path(out).expanduser().resolve(), force
        if self._out:
            check_out(self._out, force)
        self.steps = 0
        """The decisions made so far while learning."""
        self.learning = True
        """False once the budget is spent. The agents then play on with the last policy."""
        self._budget = self._settings.steps or math.inf
        self._seen: list[str] = []
        self._left: dict[str, Any] = {}  # the behaviours left to the academy, each with what plays it
        self._behaviors: dict[str, Behavior] = {}
        self._trainees: dict[str, BackgroundTrainee] = {}
        self._folder: RunFolder | None = None
        self._kept: list[str] = []  # the behaviours whose saved policies are the earlier run's
        self._worker = Worker()
        self._closed = False
        self._epoch = 0
        self._began = self._saved_at = 0.0

    @property
    def learners(self) -> dict[str, Learner]:
        """The learners in training, by behaviour. It waits for the updates that are under way."""
        self._worker.wait()
        return {name: trainee.learner for name, trainee in self._trainees.items()}

    @property
    def updates(self) -> int:
        """The updates completed so far."""
        return sum(trainee.updates for trainee in self._trainees.values())

    @property
    def path(self) -> Path | None:
        """The run folder. It is made when the first behaviour that learns is seen."""
        return self._folder.path if self._folder else self._out

    def actor_for(self, name: str, spec: BehaviorSpec, model: Any = None) -> Actor | None:
        """Take on a behaviour. None leaves it to `model`, the academy's policy, or to its heuristic."""
        if self._closed or name in self._seen:
            raise SettingsError("A Trainer serves one Academy, once. Make a new one.")
        self._seen.append(name)
        roster = self._roster
        if name in roster.fixed:
            if model is not None:
                raise SettingsError(f"Both the Trainer and policies= say who plays {name}. Leave one out.")
            if name in roster.fixed_learners:
                check_policy(roster.fixed_learners[name], name, spec)
            return None if name in roster.heuristic else own_actor(fitted(roster.fixed[name], name, spec))
        if model is not None and not isinstance(model, Learner):
            if name in roster.named:
                raise SettingsError(
                    f"{name} is set up for training, but policies= gives it {model!r}, which cannot be "
                    "trained further. Leave one out."
                )
            self._left[name] = model
            return None
        seed = derive(self._settings.seed or 0, f"replay {name}")
        trainee = BackgroundTrainee(self._new_learner(name, spec, model), self._budget, self._worker, seed)
        if self._folder is None:
            with ExitStack() as on_error:
                folder = on_error.enter_context(closing(RunFolder.new(self._out, name, self._force)))
                folder.begin({}, None)
                on_error.pop_all()
            self._folder = folder
            self._began = self._saved_at = perf_counter()
            atexit.register(self.close)
        self._trainees[name], self._behaviors[name] = trainee, Behavior(trainee)
        return _Driver(partial(self._act, name))

    def close(self) -> None:
        """Finish the updates under way, and save. It also runs when Python exits."""
        if self._closed:
            return
        self._worker.close()
        atexit.unregister(self.close)
        self._closed, error = True, self._worker.error
        for name in self._roster.named.keys() - self._seen:
            log.warning(f"The Trainer never saw the behaviour {name!r}. {suggest(str(name), self._seen)}")
        for name, behavior in self._behaviors.items():
            if error is None:
                behavior.warn_if_untrained(name)
        if self._folder:
            with closing(self._folder):
                if self.learning or error:
                    unfinished: Status = "interrupted" if self._settings.steps else "finished"
                    self._save(*self._end_epoch("failed" if error or _game_has_failed() else unfinished))
        if self._kept:
            log.warning(f"{self.path} keeps its earlier policy for {', '.join(self._kept)}.")
        if error and not self._worker.error_raised:
            raise error

    def _new_learner(self, name: str, spec: BehaviorSpec, model: Learner | None) -> Learner:
        algorithm = self._roster.algorithm_for(name)
        if model is not None:
            algorithm = _continuing(algorithm, model.algorithm)
        algorithm = defaults.resolve(algorithm, spec, False, self._settings.steps or USUAL_STEPS)
        seed = derive(self._settings.seed or 0, f"learner {name}")
        learner = Learner(algorithm, spec, seed, self._settings.device)
        if model is not None:
            learner.start_from(model)
        return learner

    def _act(self, name: str, step: Step) -> Actions:
        trainee, count = self._trainees[name], len(step.decisions)
        self._worker.check()
        if not self.learning or self._closed:
            return trainee.play(step)
        # Only ahead of further decisions, so that no two lines have the same number of steps.
        if count and perf_counter() - self._saved_at >= self._save_every:
            self._saved_at = perf_counter()
            self._worker.submit(self._save, *self._end_epoch("running"))
        self._behaviors[name].count(step)
        actions = trainee.act(step, self.steps)
        spent = self.steps >= self._budget
        self.steps += count
        if count and spent:
            self.learning = False
            self._worker.submit(self._save, *self._end_epoch("finished"))
        return actions

    def _end_epoch(self, status: Status) -> tuple[Any, ...]:
        """Return the arguments of `_save`: what the game's thread goes on changing, as it is now."""
        metrics = {name: behavior.metrics for name, behavior in self._behaviors.items()}
        for behavior in self._behaviors.values():
            behavior.begin_epoch()
        self._epoch += 1
        return status, self._epoch - 1, self.steps, perf_counter() - self._began, metrics

    def _save(self, status: Status, epoch: int, steps: int, seconds: float, metrics: dict[str, Any]) -> None:
        folder, roster = self._folder, self._roster
        assert folder is not None
        learners = {name: self._trainees[name].learner for name in metrics}
        if folder.replacing and not any(self._trainees[name].updates for name in metrics):
            return  # nothing has been learnt that could be worth the earlier run
        settings = self._settings.model_copy(update=roster.as_settings(learners, folder.path))
        text = to_yaml(settings.model_dump(exclude_defaults=True))
        policies: dict[str, Learner | Path] = {**learners, **roster.fixed_learners}
        # A behaviour may appear long after the first save, or not at all this time. Its policy must last.
        earlier = _checkpoint_in(folder)
        kept = {name: path for name, path in earlier.learners.items() if name not in policies}
        drivers = {name: driver for name, driver in (roster.fixed | self._left).items() if name not in kept}
        fixed = [*drivers, *(name for name in kept if name in earlier.fixed)]
        heuristic = [name for name, driver in drivers.items() if is_heuristic(driver)]
        metrics = {name: episodes | self._trainees[name].metrics for name, episodes in metrics.items()}
        line = metrics_line(epoch, steps, seconds, metrics)
        folder.save(Save(steps, text, policies | kept, fixed, heuristic), line, status=status)
        self._kept = list(kept)


class _Driver(NamedTuple):
    act: Callable[[Step], Actions]


def _game_has_failed() -> bool:
    """Whether an error is on its way out of a `with` block, or is ending the program."""
    uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)  # a prompt outlives errors
    return isinstance(sys.exception() or uncaught, Exception)


def _checkpoint_in(folder: RunFolder) -> Checkpoint:
    """Return what `load` would read from the folder now, or an empty checkpoint."""
    with suppress(CheckpointError):
        return Checkpoint.find(folder.path)
    return Checkpoint(folder.path, {})


def _continuing(wanted: Any, earlier: Any) -> Any:
    """Take the settings that the user has not given from an earlier model, but for the size of updates."""
    left_open = type(wanted) is PPO and not wanted.model_fields_set
    cls = type(earlier) if left_open or isinstance(earlier, type(wanted)) else type(wanted)
    inherited = cls.model_fields.keys() - {"name", *_SIZES}
    inherited -= {"schedule", *cls.scheduled.values()}  # which were made for the length of another run
    return inheriting(
        cls(**{name: getattr(wanted, name) for name in wanted.model_fields_set}), earlier, inherited
    )
