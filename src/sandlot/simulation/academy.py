"""Ticks a world from the user's own code."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from typing import Any

from sandlot.core.checks import check_steps
from sandlot.core.environment import Actor, Step
from sandlot.core.errors import SettingsError, WorldError, suggest
from sandlot.core.returns import Returns
from sandlot.simulation import tick
from sandlot.simulation.agent import Agent
from sandlot.simulation.arena import Arena
from sandlot.simulation.engine import Engine, Seed, logger

KEPT_RETURNS = 10_000


class Academy:
    """Holds `copies` of a world, and ticks them all together.

    `policies` is one policy for all behaviours, or some by behaviour name. The rest act by `heuristic`.
    `compiled=None` compiles the world if it can, True insists, and False runs it as Python.
    """

    def __init__(
        self,
        world: type[Agent] | type[Arena],
        copies: int = 1,
        seed: Seed = 0,
        compiled: bool | None = None,
        policies: Mapping[str, Actor] | Actor | None = None,
        parameters: Mapping[str, Any] | None = None,
    ) -> None:
        self._engine = engine = Engine(world, copies, seed, compiled, parameters or {}, interactive=True)
        if policies is None or isinstance(policies, Mapping):
            self._policies = dict(policies or {})
        else:
            self._policies = dict.fromkeys(engine.behaviors, policies)
        for name, policy in self._policies.items():
            if name not in engine.behaviors:
                raise SettingsError(f"There is no behaviour {name!r}. {suggest(name, engine.behaviors)}")
            if not hasattr(policy, "act"):
                raise SettingsError(f"The policy for {name} is {policy!r}. Pass what `sandlot.load` returns.")
        for name, behavior in engine.behaviors.items():
            behavior.decisions.by_heuristic = name not in self._policies
        self._unchecked = set(engine.behaviors)
        self._running = {name: Returns() for name in engine.behaviors}
        self._busy = False
        self.ticks = 0
        self.returns = {name: deque[float](maxlen=KEPT_RETURNS) for name in engine.behaviors}
        """The returns of the latest finished episodes, by behaviour."""

    @property
    def compiled(self) -> bool:
        return self._engine.compiled

    @property
    def arenas(self) -> list[Any]:
        return list(self._engine.copies.arenas)

    @property
    def agents(self) -> list[Any]:
        """Every agent that is alive, enabled or not, arena by arena. Their fields can be read and set."""
        return [agent for arena in self.arenas for agent in arena._everyone if agent._life.taken]

    def step(self) -> None:
        """Run one tick in every copy. Endings asked for since the last one take effect first."""
        self._run(tick.SETTLE, tick.OPEN, tick.CLOSE)
        self.ticks += 1

    def reset(self) -> None:
        """Abandon every open episode, and begin anew."""
        self._run(tick.RESET)

    def _run(self, *commands: int) -> None:
        if self._busy:
            raise WorldError("The last tick has not finished: it failed, or this is a call from a hook.")
        self._busy = True
        for command in commands:
            self._engine.run(command)
            self._deliver()
        self._busy = False

    def _deliver(self) -> None:
        engine = self._engine
        if not any(behavior.has_news for behavior in engine.behaviors.values()):
            return
        steps: dict[str, Step] = engine.take_steps()
        check_steps(steps, engine.specs, self.ticks)
        by_heuristic = []
        for name, step in steps.items():
            self.returns[name].extend(self._running[name].add(step).returns.tolist())
            if name in self._unchecked:
                self._check_driver(name)
            if name in self._policies:
                actions = self._policies[name].act(step)
                if len(step.decisions):
                    engine.behaviors[name].apply(actions)
            elif len(step.decisions):
                by_heuristic.append(engine.behaviors[name])
        if by_heuristic:
            engine.run(tick.HEURISTICS)
            for behavior in by_heuristic:
                behavior.apply(behavior.chosen())

    def _check_driver(self, name: str) -> None:
        self._unchecked.remove(name)
        spec = self._engine.specs[name]
        if name not in self._policies:
            if any(cls.heuristic is Agent.heuristic for cls in self._engine.behaviors[name].classes):
                logger.warning("%s has no policy and no heuristic, so it takes zero actions.", name)
            return
        trained = getattr(self._policies[name], "spec", spec)
        sizes = [
            ([leaf.shape for leaf in each.observations.values()], each.continuous_size, each.branches)
            for each in (trained, spec)
        ]
        if sizes[0] != sizes[1]:
            raise SettingsError(
                f"The policy does not fit {name}. In observation shapes, continuous actions and branches, "
                f"it has {sizes[0]}, and the agent has {sizes[1]}."
            )
        if trained.decision_period != spec.decision_period:
            logger.warning(
                "%s decides every %d ticks, but its policy was trained at every %d.",
                *(name, spec.decision_period, trained.decision_period),
            )
