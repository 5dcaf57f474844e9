"""Chooses who plays each of an academy's behaviours: the trainer, a policy or the heuristic."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, Protocol

import sandlot
from sandlot.core.environment import Actor
from sandlot.core.errors import SettingsError, suggest
from sandlot.core.specs import BehaviorSpec
from sandlot.simulation.engine import Engine, logger
from sandlot.simulation.pilots import Heuristic, Pilot
from sandlot.simulation.policies import (
    HEURISTIC,
    NoPolicyError,
    as_policy,
    check_policy,
    is_heuristic,
    names_onnx,
    unfit,
)


class Coach(Protocol):
    """What an academy needs of a trainer."""

    @property
    def named(self) -> Collection[str]:
        """The behaviours that it was told about."""

    @property
    def fixed(self) -> Collection[str]:
        """Those of them that are not to learn."""

    def actor_for(self, name: str, spec: BehaviorSpec, model: Any) -> Actor | None:
        """Take a behaviour on, or return None to leave it to its model or heuristic."""

    def close(self) -> None: ...


class Drivers:
    """`policies` and `trainer` are as in `Academy`. `settled`: no hook brings in other behaviours."""

    def __init__(self, engine: Engine, policies: Any, trainer: Any, settled: bool) -> None:
        self._engine, self._routes = engine, engine.routes
        named = isinstance(policies, Mapping)
        self._for_all: Any = None if named else policies
        self._policies = {name: _as_model(each, name) for name, each in policies.items()} if named else {}
        self.coach = _as_coach(trainer)
        declared = self._routes.types
        for name, policy in self._policies.items():
            if declared.get(name) == HEURISTIC and policy is not HEURISTIC:
                raise SettingsError(f"{name} has behavior_type 'heuristic', so it takes no policy.")
            if declared and settled and name not in declared:
                raise SettingsError(
                    f"There is no behaviour {name!r}. {suggest(name, declared)} "
                    "An agent that you add later takes its policy through set_model."
                )
        if settled and not self.coach:  # so that a wrong path is refused before the game begins
            self._policies |= {name: self._model_for(name) for name in declared}

    def choose(self, name: str) -> Actor:
        """Return the driver of a behaviour that has begun to report."""
        spec, kind, model = self._routes.specs[name], self._routes.types[name], self._model_for(name)
        if kind == HEURISTIC:
            return Heuristic(self._engine, name)
        if model is None:
            self._look_for_slips(name)
        if self.coach and (kind == "default" or name in self.coach.fixed):
            if model not in (None, HEURISTIC):
                check_policy(model, name, spec)
            if actor := self.coach.actor_for(name, spec, model):
                return actor
        return Pilot(self._engine, name, Heuristic(self._engine, name) if model is HEURISTIC else model)

    def _model_for(self, name: str) -> Any:
        kind, coach = self._routes.types[name], self.coach
        if kind == HEURISTIC:
            return HEURISTIC
        if name in self._policies:
            return self._policies[name]
        if coach and name in coach.fixed:  # a word about one behaviour comes before a policy for all
            return None
        try:
            if coach and kind == "default" and _is_path(self._for_all):
                return self._to_carry_on(name, coach)
            return _as_model(self._for_all, name)
        except NoPolicyError as error:
            if error.played_by == HEURISTIC and kind == "default":
                return HEURISTIC
            raise

    def _to_carry_on(self, name: str, coach: Coach) -> Actor | None:
        """A game may have gained behaviours since its run was saved, and those learn from the start."""
        if names_onnx(self._for_all):
            return as_policy(self._for_all, name)
        try:
            return sandlot.load(self._for_all, name)
        except NoPolicyError as error:
            if error.played_by and name not in coach.named:
                raise
        with suppress(NoPolicyError):
            only: Any = as_policy(self._for_all, name)
            if not unfit(only.spec, self._routes.specs[name]):
                return only
        logger.warning("%s has no policy for %s, which starts untrained.", os.fspath(self._for_all), name)
        return None

    def _look_for_slips(self, name: str) -> None:
        """Behaviours may still appear, so a name that is unused so far need not be one."""
        for unused in sorted(self._policies.keys() - self._routes.types.keys()):
            if unused.lower().rstrip("s") == name.lower().rstrip("s"):
                raise SettingsError(f"There is no behaviour {unused!r}. Did you mean {name!r}?")
            logger.warning("%s has no policy, and the one for %r has no agents so far.", name, unused)


def _is_path(policy: Any) -> bool:
    return isinstance(policy, str | os.PathLike) and not is_heuristic(policy)


def _as_model(policy: Any, behavior: str) -> Any:
    return HEURISTIC if is_heuristic(policy) else as_policy(policy, behavior)


def _as_coach(trainer: Any) -> Coach | None:
    if trainer is None or (hasattr(trainer, "actor_for") and not isinstance(trainer, type)):
        return trainer
    if not isinstance(trainer, sandlot.Algorithm):
        raise SettingsError(
            f"trainer must be `Trainer()` or an algorithm such as `PPO()`, but got {trainer!r}."
        )
    return sandlot.Trainer(trainer)
