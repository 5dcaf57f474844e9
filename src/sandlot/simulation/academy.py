"""Ticks a world from the user's own code."""

from __future__ import annotations

import contextlib
import time
from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Any, Self, TypeVar

from sandlot.core.checks import check_steps
from sandlot.core.environment import Actor
from sandlot.core.errors import SettingsError, WorldError
from sandlot.core.returns import Returns
from sandlot.core.statistics import Summary
from sandlot.simulation import tick
from sandlot.simulation.agent import Agent
from sandlot.simulation.arena import Arena
from sandlot.simulation.copies import arena_class, classes_of
from sandlot.simulation.drivers import Drivers
from sandlot.simulation.engine import Engine, Seed
from sandlot.simulation.guests import Guests
from sandlot.simulation.validation import swaps_models

A = TypeVar("A", bound=Agent)
KEPT_RETURNS = 10_000
_PHASES = {tick.OPEN: "observe", tick.CLOSE: "act", tick.SETTLE: "act", tick.RESET: "act"}


class Game(Arena):
    """The arena of an academy that has no world."""


class Academy:
    """Holds `copies` of a world, or agents that a game adds, and ticks them all together.

    A behaviour is driven by `trainer` if there is one, else by its policy, else by `heuristic`. `policies`
    is one policy for all behaviours, or some by behaviour name: a run's path, an .onnx file, what `load`
    returns, or "heuristic". `compiled=None` compiles the world if it can, True insists, and False runs
    it as Python. `timed` adds each hook to `timings`.
    """

    def __init__(
        self,
        world: type[Agent] | type[Arena] | None = None,
        copies: int = 1,
        seed: Seed = 0,
        compiled: bool | None = None,
        policies: Any = None,
        trainer: Any = None,
        parameters: Mapping[str, Any] | None = None,
        timed: bool = False,
    ) -> None:
        cls = arena_class(Game if world is None else world, may_be_empty=True)
        if not cls._declarations:
            if compiled or copies != 1:
                raise SettingsError(
                    "Agents that a game adds run as Python, in one copy. Leave out compiled and copies."
                )
            compiled = False
        self._engine = Engine(cls, copies, seed, compiled, parameters or {}, interactive=True, timed=timed)
        self._guests = Guests(self._engine.copies)
        settled = not swaps_models(classes_of(cls))
        self._choice = Drivers(self._engine, policies, trainer, settled)
        self.trainer: Any = self._choice.coach
        self.ticks = 0
        self.returns: dict[str, deque[float]] = {}
        """The returns of the latest finished episodes, by behaviour."""
        self.group_returns: dict[str, deque[float]] = {}
        """What the group earned in each of those episodes."""
        self._running: dict[str, Returns] = {}
        for name in self._engine.routes.types:
            self._count_returns(name)
        self._drivers: dict[str, Actor] = {}
        self._statistics: dict[str, Summary] = {}
        self._seconds: dict[str, float] = defaultdict(float)
        self._obstacle = ""  # why it cannot step now
        self._in_hooks = False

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

    @property
    def statistics(self) -> dict[str, Summary]:
        """All that the arenas have recorded, by name."""
        for name, new in self._engine.copies._shared_recorder.take().items():
            self._statistics[name] = self._statistics[name] + new if name in self._statistics else new
        return dict(self._statistics)

    @property
    def timings(self) -> dict[str, float]:
        """Seconds spent to "observe", "decide" and "act", and with `timed` in each `Class.hook`."""
        timer = self._engine.copies._hook_timer
        return {**self._seconds, **(timer.seconds() if timer else {})}

    def add(self, agent: A, group: bool | int | None = None) -> A:
        """Attach an agent that the game made, and return it. It takes part until it calls `despawn`."""
        self._guests.check(agent)
        if self._obstacle and self.compiled:
            raise WorldError("A compiled world cannot take an agent in the middle of a tick.")
        self._engine.go_on_as_python(f"a {type(agent).__name__} was added to it")
        with contextlib.nullcontext() if self._in_hooks else self._engine.streams:
            outer, self._in_hooks = self._in_hooks, True
            try:
                self._guests.add(agent, group)
            finally:
                self._in_hooks = outer
        self._count_returns(agent.behavior_name)
        return agent

    def set_parameters(self, **values: Any) -> None:
        """Give parameters new values, which each agent and arena takes when its next episode begins."""
        self._engine.copies.set_parameters(values)

    def step(self) -> None:
        """Run one tick in every copy. Endings asked for since the last one take effect first."""
        self._run(tick.SETTLE, tick.OPEN, tick.CLOSE)
        self.ticks += 1

    def reset(self) -> None:
        """Abandon every open episode, and begin anew."""
        self._run(tick.RESET)

    def close(self) -> None:
        """Deliver the endings that are still due, have the trainer save, and let added agents go."""
        try:
            if not self._obstacle:
                self._run(tick.SETTLE)
        finally:
            self._obstacle = "This academy is closed."
            self._guests.dismiss()
            if self.trainer:
                self.trainer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, *commands: int) -> None:
        if self._obstacle:
            raise WorldError(self._obstacle)
        self._obstacle = "The last tick has not finished: it failed, or this is a call from a hook."
        for command in commands:
            began, self._in_hooks = time.perf_counter(), True
            self._engine.run(command)
            ran, self._in_hooks = time.perf_counter(), False
            self._deliver()
            self._seconds[_PHASES[command]] += ran - began
            self._seconds["decide"] += time.perf_counter() - ran
        self._obstacle = ""

    def _deliver(self) -> None:
        routes = self._engine.routes
        if not any(cohort.has_news for cohort in routes.cohorts.values()):
            return
        steps = routes.take_steps()
        check_steps(steps, routes.specs, self.ticks)
        for name, step in steps.items():
            if not (len(step.endings) or len(step.decisions)):
                continue
            if name not in self._drivers:
                self._count_returns(name)
                self._drivers[name] = self._choice.choose(name)
            finished = self._running[name].add(step)
            self.returns[name].extend(finished.returns.tolist())
            self.group_returns[name].extend(finished.group_returns.tolist())
            actions = self._drivers[name].act(step)
            if len(step.decisions):
                routes.answer(name, step.decisions.slot, actions)

    def _count_returns(self, name: str) -> None:
        if name not in self._running:
            self._running[name] = Returns()
            self.returns[name], self.group_returns[name] = (deque(maxlen=KEPT_RETURNS) for _ in range(2))
