"""Reads what a user wants each behaviour to be driven by, and sets that up."""

import logging
import math
import os
from collections.abc import Collection, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from sandlot.core.environment import Actor, Environment
from sandlot.core.errors import SettingsError, suggest
from sandlot.learning.algorithm import Algorithm
from sandlot.learning.learner import Learner
from sandlot.learning.ppo import PPO
from sandlot.learning.registry import ALGORITHMS, algorithm_from, describe
from sandlot.simulation.policies import HEURISTIC, as_policy, check_policy, is_heuristic
from sandlot.training import defaults
from sandlot.training.behaviors import Behavior
from sandlot.training.fixed import fixed_actor, fixed_by
from sandlot.training.seeds import derive
from sandlot.training.settings import Plan, RunSettings, driver_settings, merged
from sandlot.training.targets import Target
from sandlot.training.trainee import Trainee

log = logging.getLogger("sandlot")


class Roster:
    """Says what each behaviour is to be driven by. `given` is the `algorithm` argument of `train`."""

    def __init__(self, given: Any, settings: RunSettings) -> None:
        self._device = settings.device
        self._paths: dict[str, str] = {}  # of the runs that fixed policies came from
        self.named: dict[str, Any] = {}
        if given is None or isinstance(given, Mapping):
            for name, value in (given or {}).items():
                self.named[name] = self._read(name, value, f"algorithm[{name!r}]")
            self.default = _build(settings.algorithm, "algorithm")
        else:
            self.default = _algorithm(
                given, "algorithm", "a mapping from behaviours to algorithms and policies"
            )
        for name, value in settings.behaviors.items():
            if isinstance(value, Mapping):
                self.named[name] = _changed(self.named.get(name, self.default), value, f"behaviors.{name}")
            elif name in self.named:
                raise SettingsError(f"Both algorithm and behaviors say who drives {name}. Leave one out.")
            else:
                self.named[name] = self._read(name, value, f"behaviors.{name}")
        self.fixed = {name: value for name, value in self.named.items() if not isinstance(value, Algorithm)}
        self.heuristic = [name for name, value in self.fixed.items() if is_heuristic(value)]
        self.fixed_learners = {
            name: value for name, value in self.fixed.items() if isinstance(value, Learner)
        }
        self.actors: dict[str, Actor] = {
            name: value for name, value in self.fixed.items() if not isinstance(value, str | Learner)
        }

    @property
    def leading(self) -> Any:
        """The algorithm by which the number of copies is chosen."""
        return next((value for value in self.named.values() if isinstance(value, Algorithm)), self.default)

    def check_names(self, behaviors: Collection[str], more_may_come: bool) -> None:
        """Refuse a name that matches none of the world's behaviours, and never will."""
        for name in (name for name in self.named if name not in behaviors):
            hint = suggest(str(name), behaviors)
            if not more_may_come:
                raise SettingsError(f"The world has no behaviour {name!r}. {hint}")
            log.warning(f"The world has no behaviour {name!r} unless set_model brings it in. {hint}")

    def check_something_learns(self, env: Environment, behaviors: Collection[str]) -> None:
        if behaviors and all(name in self.fixed or name in fixed_by(env) for name in behaviors):
            raise SettingsError("Every behaviour has a fixed policy, so there is nothing to train.")

    def build(self, env: Environment, name: str, target: Target, plan: Plan) -> Behavior:
        """Set a behaviour up, when it is first seen."""
        if name in self.fixed_learners:
            check_policy(self.fixed_learners[name], name, env.behaviors[name])
        if name in fixed_by(env) and name in self.named and name not in self.fixed:
            raise SettingsError(
                f"{name} is set up for training, but its behavior_type fixes how it plays. Leave one out."
            )
        actor = fixed_actor(env, name, self.fixed.get(name))
        return Behavior(
            Trainee(self._new_learner(env, name, target, plan), plan.steps) if actor is None else actor
        )

    def stand_in(self, env: Environment, name: str, target: Target, plan: Plan) -> Actor:
        """Return an actor for evaluation where there is no learner: a fixed one of its own, or a novice."""
        actor = fixed_actor(env, name, deepcopy(self.fixed.get(name)))
        return self._new_learner(env, name, target, plan) if actor is None else actor

    def as_settings(self, learners: Mapping[str, Learner], folder: Path) -> dict[str, Any]:
        """Return the settings that give these drivers again. The run in `folder` keeps the fixed learners."""
        algorithms = {name: describe(learner.algorithm) for name, learner in learners.items()}
        fixed = {name: self._paths.get(name, str(folder)) for name in self.fixed_learners}
        return driver_settings(algorithms, fixed | dict.fromkeys(self.heuristic, HEURISTIC))

    def _new_learner(self, env: Environment, name: str, target: Target, plan: Plan) -> Learner:
        shares = {k: v for k, v in target.shares.items() if k not in self.fixed and k not in fixed_by(env)}
        share = shares[name] / sum(shares.values()) if shares.get(name) else 1
        spec, steps = env.behaviors[name], math.ceil(plan.steps * share)
        algorithm = self.named.get(name, self.default)
        algorithm = defaults.resolve(algorithm, spec, plan.compiled, steps, target.source.longest_episode)
        return Learner(algorithm, spec, derive(plan.seed, f"learner {name}"), plan.device)

    def _read(self, name: str, value: Any, where: str) -> Any:
        """Return an algorithm, an actor or `HEURISTIC`."""
        if is_heuristic(value):
            return HEURISTIC
        if isinstance(value, os.PathLike) or (isinstance(value, str) and value.lower() not in ALGORITHMS):
            path = Path(value).expanduser()
            if len(path.parts) < 2 and not (path.parts and path.exists()):
                hint = suggest(str(value), [HEURISTIC, *ALGORITHMS])
                raise SettingsError(f"{where} is {value!r}, which is no run's path. {hint}")
            self._paths[name] = str(path.resolve())
            return as_policy(value, name, self._device)
        if not isinstance(value, type) and hasattr(value, "act"):
            return value
        return _algorithm(value, where, """"heuristic", a run's path, a Learner or an Actor""")


def _build(data: Mapping[str, Any], where: str, cls: type[Algorithm] | None = None) -> Algorithm:
    try:
        return algorithm_from(data, cls)
    except SettingsError as error:
        raise SettingsError(f"In {where}: {error}") from None


def _changed(base: Any, changes: Mapping[str, Any], where: str) -> Algorithm:
    """Lay settings over an algorithm."""
    if not isinstance(base, Algorithm):
        raise SettingsError(
            f"{where} sets up training, but that behaviour has a fixed policy. Leave one out."
        )
    untouched = {name: value for name, value in base if name not in changes}
    return _build(merged(describe(base), changes) | untouched, where, type(base))


def _algorithm(value: Any, where: str, otherwise: str) -> Algorithm:
    if isinstance(value, str) and not is_heuristic(value):
        return _build({"name": value.lower()}, where)
    if isinstance(value, PPO):
        return value
    if isinstance(value, Algorithm):
        raise SettingsError(
            f"{where} is a {type(value).__name__}, but train runs only PPO and its subclasses. "
            "Derive it from PPO, or call a Learner's learn from a loop of your own."
        )
    raise SettingsError(f"{where} must be an algorithm such as PPO(), or {otherwise}, but got {value!r}.")
