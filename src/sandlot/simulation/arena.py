"""The class that users derive a shared world from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from sandlot.core.errors import WorldError
from sandlot.simulation.agent import Agent
from sandlot.simulation.agents import Agents
from sandlot.simulation.fields import Field, declare_fields, give_fields
from sandlot.simulation.rng import Rng
from sandlot.simulation.state import INTERRUPTED, TERMINATED, Match

if TYPE_CHECKING:
    from sandlot.simulation.canvas import Canvas
    from sandlot.simulation.group import Group
    from sandlot.simulation.parameters import Parameters
    from sandlot.simulation.recorder import Recorder
    from sandlot.simulation.sensors.shapes import Shapes

ARENA_SETTINGS = frozenset({"max_step"})


class Arena:
    """One copy of a world: its `Agents`, its own fields, and the rules that involve several agents."""

    max_step: int = 0
    """Ticks after which everybody's episode is interrupted. 0 means never."""

    rng: Rng
    _match: Match
    _everyone: Sequence[Agent]  # every slot of every `Agents`, in the order declared, and then those added
    _group_list: list[Group]
    _parameters: Parameters
    _recorder: Recorder  # this and the next serve all copies
    _shapes: Shapes
    _all_agents: tuple[Agents[Any], ...]
    _declarations: ClassVar[dict[str, Agents[Any]]] = {}
    _fields: ClassVar[dict[str, Field]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        members = {name: value for base in reversed(cls.__mro__) for name, value in vars(base).items()}
        cls._declarations = {name: value for name, value in members.items() if isinstance(value, Agents)}
        cls._fields = declare_fields(cls, ARENA_SETTINGS | {"rng"})

    def __new__(cls) -> Self:
        arena = super().__new__(cls)
        give_fields(arena)
        return arena

    def initialize(self) -> None:
        """Runs once, before the agents' `initialize`. It always runs as Python, so it can load files."""

    def on_episode_begin(self) -> None:
        """Set up an episode, before any agent does."""

    def on_tick(self) -> None:
        """Move the world on, after the agents have acted."""

    def collect_shapes(self, shapes: Shapes) -> None:
        """Add what rays and grids see. This one asks each enabled agent."""
        for agent in self._everyone:
            if agent._life.enabled:
                shapes.add_agent(agent)

    def draw(self, canvas: Canvas) -> None:
        """Draw the world, for windows, GIFs and cameras. This one draws each enabled agent."""
        for agent in self._everyone:
            if agent._life.enabled:
                agent.draw(canvas)

    def record(self, name: str, value: float) -> None:
        """Add a value to a statistic of your own. Training logs its mean over each epoch."""
        self._recorder.add(name, float(value))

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
    def groups(self) -> list[Group]:
        """Its groups, by number."""
        return self._group_list

    @property
    def time(self) -> float:
        """Ticks in this episode, the current one included. A field of this name is the arena's own clock."""
        return self._match.clock - self._match.began_at

    @time.setter
    def time(self, value: float) -> None:
        raise WorldError(f"To keep a clock of its own, declare `time: float` in {type(self).__name__}.")
