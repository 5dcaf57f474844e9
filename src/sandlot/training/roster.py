"""Reads what a user wants each behaviour to be driven by, and sets that up."""

import logging
import math
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from sandlot.core.environment import Actor, Environment
from sandlot.core.errors import CheckpointError, Key, SettingsError, suggest
from sandlot.core.settings import within
from sandlot.learning.algorithm import Algorithm
from sandlot.learning.learner import Learner
from sandlot.learning.off_policy import OffPolicy
from sandlot.learning.on_policy import OnPolicy
from sandlot.learning.registry import ALGORITHMS, algorithm_from, describe, has_own_parts
from sandlot.simulation.policies import HEURISTIC, as_policy, check_policy, is_exported, is_heuristic
from sandlot.training import defaults
from sandlot.training.behaviors import Behavior
from sandlot.training.donor import Donor, inheriting
from sandlot.training.fixed import fixed_actor, fixed_by
from sandlot.training.merging import surviving
from sandlot.training.resume import Earlier
from sandlot.training.seeds import derive
from sandlot.training.settings import OTHERS, Plan, RunSettings, driver_settings, merged
from sandlot.training.targets import Target
from sandlot.training.timetable import has_plateau
from sandlot.training.trainee import Trainee

log = logging.getLogger("sandlot")


class Roster:
    """Says what each behaviour is to be driven by. `given` is the `algorithm` argument of `train`.

    A learner carries on from the `earlier` run if it was in it, and else starts from its donor's weights.
    """

    def __init__(
        self,
        given: Any,
        settings: RunSettings,
        earlier: Earlier | None = None,
        donors: Mapping[str, Donor] = {},
    ) -> None:
        self._device, self._earlier, self._donors = settings.device, earlier, donors
        self._paths: dict[str, str] = {}  # of the runs that fixed policies came from
        self.named: dict[str, Any] = {}
        if given is None or isinstance(given, Mapping):
            for name, value in (given or {}).items():
                self.named[name] = self._read(name, value, f"algorithm[{name!r}]")
            with within("algorithm"):
                self.default = algorithm_from(settings.algorithm)
        else:
            self.default = _algorithm(
                given, "algorithm", "a mapping from behaviours to algorithms and policies"
            )
        for name, value in settings.behaviors.items():
            with within("behaviors", name):
                if isinstance(value, Mapping):
                    self.named[name] = _changed(self.algorithm_for(name), value)
                elif name in self.named:
                    raise SettingsError(f"Both algorithm and behaviors say who drives {name}. Leave one out.")
                else:
                    self.named[name] = self._read(name, value, "It")
        self._mentioned: dict[str, Key] = dict.fromkeys(self.named, ()) | {
            name: (section, name)
            for section in ("init_behaviors", "budgets", "behaviors")
            for name in getattr(settings, section)
            if name != OTHERS or section == "behaviors"
        }
        self.fixed = {name: value for name, value in self.named.items() if not isinstance(value, Algorithm)}
        self.heuristic = [name for name, value in self.fixed.items() if is_heuristic(value)]
        self.fixed_learners = {
            name: value for name, value in self.fixed.items() if isinstance(value, Learner)
        }
        self.actors: dict[str, Actor] = {
            name: value for name, value in self.fixed.items() if not isinstance(value, str | Learner)
        }
        if earlier:
            earlier.load(self.algorithm_for, self.fixed, self._device)
        self._saved = earlier.learners if earlier else {}

    def algorithm_for(self, name: str) -> Any:
        return self.named.get(name, self.default)

    @property
    def algorithms(self) -> list[Algorithm]:
        """Those that are asked for, and those of the earlier run."""
        asked = [value for value in (*self.named.values(), self.default) if isinstance(value, Algorithm)]
        return [self._settled(name) for name in self._saved] or asked

    @property
    def has_plateau(self) -> bool:
        return any(map(has_plateau, self.algorithms))

    @property
    def has_own_algorithms(self) -> bool:
        return any(map(has_own_parts, self.algorithms))

    @property
    def needs_python(self) -> bool:
        """Whether a settings file cannot say it all."""
        return not all(map(is_exported, self.actors.values())) or self.has_own_algorithms

    def reported(self, name: str) -> list[str]:
        """Return the names of what a behaviour's updates log."""
        algorithm = self.algorithm_for(name)
        return [] if name in self.fixed else ["updates", *algorithm.losses, *algorithm.starting_values()]

    def resting(self, active: Collection[str]) -> dict[str, Learner]:
        """Return the earlier run's learners whose behaviours have yet to appear again."""
        return {name: learner for name, learner in self._saved.items() if name not in active}

    @property
    def leading(self) -> Any:
        """The algorithm by which the number of copies is chosen."""
        return self.algorithms[0]

    def check_names(self, behaviors: Collection[str], more_may_come: bool) -> None:
        """Refuse a name that matches none of the world's behaviours, and never will."""
        if self._earlier and behaviors and not more_may_come:
            self._earlier.check_names(behaviors)
        # Now, also for behaviours that are yet to come, since this run may be about to replace a donor.
        for donor in () if self._saved else self._donors.values():
            for name in donor.checkpoint.learners.keys() - self.fixed.keys():
                with suppress(CheckpointError):  # which is an error only for a policy that gets used
                    donor.learner_for(name, self.algorithm_for(name))
        for name in (name for name in self._mentioned if name not in behaviors):
            hint = suggest(str(name), behaviors)
            if not more_may_come:
                raise SettingsError(f"The world has no behaviour {name!r}. {hint}", self._mentioned[name])
            log.warning(
                f"The world has no behaviour {name!r} so far. Its settings apply if it appears. {hint}"
            )

    def check_something_learns(self, env: Environment, behaviors: Collection[str]) -> None:
        if behaviors and all(name in self.fixed or name in fixed_by(env) for name in behaviors):
            raise SettingsError("Every behaviour has a fixed policy, so there is nothing to train.")

    def build(self, env: Environment, name: str, target: Target, plan: Plan, mode: str) -> Behavior:
        """Set a behaviour up, when it is first seen. `mode` is the direction of the monitored metric."""
        if name in self.fixed_learners:
            check_policy(self.fixed_learners[name], name, env.behaviors[name])
        if name in fixed_by(env) and name in self.named and name not in self.fixed:
            raise SettingsError(
                f"{name} is set up for training, but its behavior_type fixes how it plays. Leave one out."
            )
        actor = fixed_actor(env, name, self.fixed.get(name))
        if actor is not None:
            return Behavior(actor)
        budget = plan.budget_of(name)
        if plan.budgets and not budget:
            raise SettingsError(
                'This behaviour has no budget. Give it one, or give one to "*".', ("budgets", name)
            )
        learner = self._new_learner(env, name, target, plan)
        if self._earlier and name in self._saved:
            learner = self._earlier.carry_over(name, learner)
        elif donor := self._donor_of(name):
            donor.fill(name, learner)
        seed = derive(plan.seed, f"replay {name}")
        return Behavior(Trainee(learner, budget or plan.steps, plan.epoch_steps, mode, seed), budget)

    def stand_in(self, env: Environment, name: str, target: Target, plan: Plan) -> Actor:
        """Return an actor for evaluation where there is no learner: a fixed one of its own, or a novice."""
        actor = fixed_actor(env, name, deepcopy(self.fixed.get(name)))
        return self._new_learner(env, name, target, plan) if actor is None else actor

    def as_settings(self, learners: Mapping[str, Learner], folder: Path) -> dict[str, Any]:
        """Return the settings that give these drivers again. The run in `folder` keeps the fixed learners."""
        algorithms = {name: describe(learner.algorithm) for name, learner in learners.items()}
        awaited = [name for name in self.named if name not in learners and name not in self.fixed]
        algorithms |= {name: describe(self.named[name]) for name in awaited}
        fixed = {name: self._paths.get(name, str(folder)) for name in self.fixed_learners}
        fixed |= {name: str(each.path) for name, each in self.fixed.items() if is_exported(each)}
        return driver_settings(algorithms, fixed | dict.fromkeys(self.heuristic, HEURISTIC))

    def _new_learner(self, env: Environment, name: str, target: Target, plan: Plan) -> Learner:
        shares = {k: v for k, v in target.shares.items() if k not in self.fixed and k not in fixed_by(env)}
        share = shares[name] / sum(shares.values()) if shares.get(name) else 1
        spec, steps = env.behaviors[name], plan.budget_of(name) or math.ceil(plan.steps * share)
        algorithm = defaults.resolve(
            self._settled(name), spec, plan.compiled, steps, target.source.longest_episode
        )
        return Learner(algorithm, spec, derive(plan.seed, f"learner {name}"), plan.device)

    def _settled(self, name: str) -> Any:
        """Return a behaviour's algorithm, with what it takes over from earlier runs."""
        wanted = self.algorithm_for(name)
        if name in self._saved:
            return inheriting(wanted, self._saved[name].algorithm, type(wanted).model_fields)
        return donor.algorithm_for(name, wanted) if (donor := self._donor_of(name)) else wanted

    def _donor_of(self, name: str) -> Donor | None:
        return self._donors.get(name, self._donors.get(OTHERS))

    def _read(self, name: str, value: Any, where: str) -> Any:
        """Return an algorithm, an actor or `HEURISTIC`."""
        if is_heuristic(value):
            return HEURISTIC
        if isinstance(value, os.PathLike) or (isinstance(value, str) and value.lower() not in ALGORITHMS):
            path = Path(value).expanduser()
            self._paths[name] = str(path.resolve())
            copy = self._earlier.fixed_copies.get((name, self._paths[name])) if self._earlier else None
            if not copy and len(path.parts) < 2 and not (path.parts and path.exists()):
                hint = suggest(str(value), [HEURISTIC, *ALGORITHMS])
                raise SettingsError(f"{where} is {value!r}, which is no run's path. {hint}")
            if self._earlier and self._earlier.record and self._paths[name] == self._earlier.record.home:
                del self._paths[name]  # it is the run's own copy, wherever the run is now
            return as_policy(copy or value, name, self._device)
        if not isinstance(value, type) and hasattr(value, "act"):
            return value
        return _algorithm(value, where, """"heuristic", a run's path, a Learner or an Actor""")


def _changed(base: Any, changes: Mapping[str, Any]) -> Algorithm:
    """Lay settings over an algorithm."""
    if not isinstance(base, Algorithm):
        raise SettingsError("It sets up training, but that behaviour has a fixed policy. Leave one out.")
    if (kind := str(changes.get("name", base.name)).lower()) != base.name:
        written = {name: getattr(base, name) for name in base.model_fields_set}
        common = surviving(written, type(base), ALGORITHMS.get(kind, Algorithm))
        base, changes = algorithm_from(common | {"name": kind}), {**changes, "name": kind}
    described = describe(base)
    # Only what was given counts as given, since a run may take the rest from an earlier one.
    given = {name: value for name, value in base if name in base.model_fields_set and name not in changes}
    touched = {name: value for name, value in described.items() if name in (*changes, "name", "class")}
    if "optimizer" in touched:  # another optimizer has defaults of its own
        kept = ("name", "class", *base.optimizer.model_fields_set)
        touched["optimizer"] = {name: value for name, value in touched["optimizer"].items() if name in kept}
    return algorithm_from(merged(touched, changes) | given, base)


def _algorithm(value: Any, where: str, otherwise: str) -> Algorithm:
    if isinstance(value, str) and not is_heuristic(value):
        return algorithm_from({"name": value.lower()})
    if isinstance(value, OnPolicy | OffPolicy):
        return value
    if isinstance(value, Algorithm):
        raise SettingsError(
            f"{where} is a {type(value).__name__}, which does not say how it takes its experience. "
            "Derive it from OnPolicy or OffPolicy, or call a Learner's learn from a loop of your own."
        )
    raise SettingsError(f"{where} must be an algorithm such as PPO(), or {otherwise}, but got {value!r}.")
