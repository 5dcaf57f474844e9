"""A world as a source of experience."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from sandlot.core.environment import Actions, Step
from sandlot.core.errors import SettingsError, WorldError
from sandlot.simulation import tick
from sandlot.simulation.arena import Arena
from sandlot.simulation.copies import agents_per_copy, arena_class, check_parameters
from sandlot.simulation.engine import Engine, Seed


class World:
    """An `Agent` or `Arena` class, checked and, unless `compiled=False`, compiled if it can be."""

    def __init__(
        self,
        cls: type,
        compiled: bool | None = None,
        parameters: Mapping[str, Any] | None = None,
        heuristics: bool = False,
    ) -> None:
        self._arena = arena_class(cls)
        self._parameters = check_parameters(self._arena, parameters or {})
        self._required = compiled
        self._trial = Engine(self._arena, 1, 0, compiled, self._parameters)
        self.compiled = self._trial.compiled
        self._trial.release()
        self.agents_per_copy = agents_per_copy(self._arena)
        self.behavior_names = list(self._trial.behaviors)
        self.shares = _shares(self._trial.copies.arenas[0])
        """Each behaviour's expected share of the decisions."""
        self.longest_episode = _longest_episode(self._trial.copies.arenas[0])
        """The most decisions in one episode, if the settings limit them."""

    def open(self, copies: int, seed: Seed) -> WorldEnvironment:
        compiled = self._required if self.compiled else False
        return WorldEnvironment(
            Engine(self._arena, copies, seed, compiled, self._parameters, like=self._trial)
        )


def _shares(arena: Arena) -> dict[str, float]:
    """Decisions on request count as one a tick, and half of the spare slots as taken."""
    rates: dict[str, float] = defaultdict(float)
    for group in arena._all_groups:
        for agent in group._slots[: math.ceil((group.count + group.capacity) / 2)]:
            rates[agent.behavior_name] += 1 / (agent.decision_period or 1)
    return {name: rate / sum(rates.values()) for name, rate in rates.items()}


def _longest_episode(arena: Arena) -> int | None:
    decisions = [
        min(agent.max_step or math.inf, arena.max_step or math.inf) / (agent.decision_period or 1)
        for agent in arena._everyone
    ]
    return math.ceil(max(decisions)) if math.isfinite(max(decisions)) else None


class WorldEnvironment:
    """Copies of a world behind the `Environment` contract. Each ticks on until somebody in it decides."""

    def __init__(self, engine: Engine) -> None:
        for behavior in engine.behaviors.values():
            if behavior.period and not (behavior.branches or behavior.continuous.size):
                raise WorldError(
                    f"{behavior.name} has no actions. Set continuous_actions or discrete_branches."
                )
        self._engine = engine
        self.behaviors = engine.specs
        self.copies = len(engine.copies.arenas)
        self.compiled = engine.compiled

    def reset(self) -> dict[str, Step]:
        return self.step({})

    def step(self, actions: Mapping[str, Actions]) -> dict[str, Step]:
        for name, behavior in self._engine.behaviors.items():
            if behavior.waiting_count:
                if name not in actions:
                    raise SettingsError(
                        f"{name} is waiting for {behavior.waiting_count} actions, but got none."
                    )
                behavior.apply(actions[name])
        self._engine.run(tick.ADVANCE)
        return self._engine.take_steps()

    def close(self) -> None:
        """A world holds nothing that needs closing."""
