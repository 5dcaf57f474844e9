"""The class that users derive a shared world from."""

from __future__ import annotations

from typing import Any, ClassVar

from sandlot.core.errors import WorldError
from sandlot.simulation.agent import Agent
from sandlot.simulation.agents import Agents
from sandlot.simulation.fields import Field, declare_fields
from sandlot.simulation.rng import Rng
from sandlot.simulation.state import INTERRUPTED, TERMINATED, Match

ARENA_SETTINGS = frozenset({"max_step"})


class Arena:
    """One copy of a world: its `Agents`, its own fields, and the rules that involve several agents."""

    max_step: int = 0
    """Ticks after which everybody's episode is interrupted. 0 means never."""

    rng: Rng
    _match: Match
    _everyone: tuple[Agent, ...]  # every slot of every `Agents`, in the order declared
    _all_groups: tuple[Agents[Any], ...]
    _groups: ClassVar[dict[str, Agents[Any]]] = {}
    _fields: ClassVar[dict[str, Field]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        members = {name: value for base in reversed(cls.__mro__) for name, value in vars(base).items()}
        cls._groups = {name: value for name, value in members.items() if isinstance(value, Agents)}
        cls._fields = declare_fields(cls, ARENA_SETTINGS | {"rng"})

    def initialize(self) -> None:
        """Runs once, before the agents' `initialize`. It always runs as Python, so it can load files."""

    def on_episode_begin(self) -> None:
        """Set up an episode, before any agent does."""

    def on_tick(self) -> None:
        """Move the world on, after the agents have acted."""

    def end_episode(self, winner: int | None = None) -> None:
        """End everybody's episode for good when this tick ends. `winner` is a team; None is a draw."""
        if winner is not None:
            known = False
            for agent in self._everyone:
                known = known or agent.team == winner
            if not known:
                raise WorldError(f"The winner is {winner!r}, but no agent has that team. None means a draw.")
            self._match.winner = winner
        self._match.end(TERMINATED)

    def interrupt_episode(self) -> None:
        """Cut everybody's episode short when this tick ends."""
        self._match.end(INTERRUPTED)

    @property
    def time(self) -> int:
        """Ticks in this episode, the current one included."""
        return self._match.clock - self._match.began_at
