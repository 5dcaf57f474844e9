"""Who drives each behaviour of a run: a trainer, or a fixed policy."""

import math
from collections.abc import Collection, Mapping
from copy import deepcopy
from time import perf_counter
from typing import Any

from sandlot.core.environment import Actions, Actor, Step
from sandlot.core.errors import SettingsError, suggest
from sandlot.core.returns import Returns
from sandlot.core.specs import BehaviorSpec
from sandlot.learning.algorithm import Algorithm
from sandlot.learning.learner import Learner
from sandlot.learning.ppo import PPO
from sandlot.learning.registry import algorithm_from, describe
from sandlot.training import defaults
from sandlot.training.evaluation import check_fit
from sandlot.training.seeds import derive
from sandlot.training.settings import Plan, RunSettings, merged
from sandlot.training.trainer import Trainer


class Behavior:
    """One behaviour's driver, and the totals of its episodes in the current epoch."""

    def __init__(self, driver: Trainer | Actor) -> None:
        self.driver = driver
        self.trainer = driver if isinstance(driver, Trainer) else None
        self.episodes, self.total_return, self.total_length = 0, 0.0, 0
        self._returns = Returns()
        self._first_updates: list[float] = []  # seconds

    def count(self, step: Step) -> None:
        finished = self._returns.add(step)
        if len(finished.returns):
            self.episodes += len(finished.returns)
            self.total_return += float(finished.returns.sum())
            self.total_length += int(finished.lengths.sum())

    def act(self, step: Step, progress: float) -> Actions:
        trainer = self.trainer
        if trainer is None:
            return self.driver.act(step)
        if len(self._first_updates) == 2:
            return trainer.act(step, progress)
        began, before = perf_counter(), trainer.updates
        actions = trainer.act(step, progress)
        if trainer.updates > before:
            self._first_updates.append(perf_counter() - began)
        return actions

    @property
    def compile_seconds(self) -> float:
        """How much longer the first update took than the second."""
        return max(0.0, self._first_updates[0] - self._first_updates[-1]) if self._first_updates else 0.0

    @property
    def mean_return(self) -> float | None:
        return self.total_return / self.episodes if self.episodes else None

    def end_epoch(self) -> dict[str, Any]:
        """Return the epoch's metrics and begin new totals."""
        count = self.episodes
        metrics: dict[str, Any] = {
            "episodes": count,
            "return": self.mean_return,
            "length": self.total_length / count if count else None,
        }
        self.episodes, self.total_return, self.total_length = 0, 0.0, 0
        return metrics | ({"updates": self.trainer.updates, **self.trainer.losses} if self.trainer else {})


class Roster:
    """Says what each behaviour is to be driven by. `given` is the `algorithm` argument of `train`.

    `shares` holds the part of the budget that each behaviour can expect, where the target tells.
    """

    def __init__(self, given: Any, settings: RunSettings, shares: Mapping[str, float]) -> None:
        self._shares = shares
        self.named: dict[str, Any] = {}
        if given is None or isinstance(given, Mapping):
            self.named = {
                name: _checked(value, f"algorithm[{name!r}]", True) for name, value in (given or {}).items()
            }
            self.default = _build(settings.algorithm, "algorithm")
        else:
            self.default = _checked(given, "algorithm", False)
        for name, changes in settings.behaviors.items():
            self.named[name] = _changed(self.named.get(name, self.default), changes, f"behaviors.{name}")
        fixed = {name: value for name, value in self.named.items() if not isinstance(value, Algorithm)}
        self.fixed = list(fixed)
        self.fixed_learners = {name: value for name, value in fixed.items() if isinstance(value, Learner)}
        self.actors: dict[str, Actor] = {k: v for k, v in fixed.items() if k not in self.fixed_learners}

    @property
    def leading(self) -> Any:
        """The algorithm by which the number of copies is chosen."""
        return next((value for value in self.named.values() if isinstance(value, Algorithm)), self.default)

    def check_names(self, behaviors: Collection[str]) -> None:
        """Refuse a name that matches none of the world's behaviours, and a run with nothing to train."""
        for name in self.named:
            if name not in behaviors:
                raise SettingsError(f"The world has no behaviour {name!r}. {suggest(str(name), behaviors)}")
        if all(name in self.fixed for name in behaviors):
            raise SettingsError("Every behaviour has a fixed policy, so there is nothing to train.")

    def build(self, name: str, spec: BehaviorSpec, plan: Plan) -> Behavior:
        """Set a behaviour up, when it is first seen."""
        if name in self.fixed_learners:
            check_fit(name, self.fixed_learners[name], spec)
        if name in self.fixed:
            return Behavior(self.named[name])
        return Behavior(Trainer(self._new_learner(name, spec, plan), plan.steps))

    def stand_in(self, name: str, spec: BehaviorSpec, plan: Plan) -> Actor:
        """Return an actor for evaluation where there is no learner: a copy of the fixed one, or a novice."""
        if name in self.actors:
            return deepcopy(self.actors[name])
        return self._new_learner(name, spec, plan)

    def _new_learner(self, name: str, spec: BehaviorSpec, plan: Plan) -> Learner:
        steps = math.ceil(plan.steps * (self._shares.get(name) or 1))
        algorithm = defaults.resolve(self.named.get(name, self.default), spec, plan.compiled, steps)
        return Learner(algorithm, spec, derive(plan.seed, f"learner {name}"), plan.device)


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


def _checked(value: Any, where: str, may_be_fixed: bool) -> Any:
    if isinstance(value, str):
        return _build({"name": value.lower()}, where)
    if isinstance(value, Algorithm) and not isinstance(value, PPO):
        raise SettingsError(
            f"{where} is a {type(value).__name__}, but train runs only PPO and its subclasses. "
            "Derive it from PPO, or call a Learner's learn from a loop of your own."
        )
    if isinstance(value, Algorithm) or (
        may_be_fixed and not isinstance(value, type) and hasattr(value, "act")
    ):
        return value
    also = "a Learner or an Actor" if may_be_fixed else "a mapping from behaviours to algorithms and policies"
    raise SettingsError(f"{where} must be an algorithm such as PPO(), or {also}, but got {value!r}.")
