"""What rays and grids see: the tagged shapes that an arena's `collect_shapes` adds."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from sandlot.core.errors import WorldError
from sandlot.simulation.column import Column
from sandlot.simulation.sensors.geometry import LARGEST, RECORD, Form
from sandlot.simulation.sensors.index import Index
from sandlot.simulation.sensors.tags import NO_TEAM, Tag, tag_number

if TYPE_CHECKING:
    from sandlot.simulation.agent import Agent
    from sandlot.simulation.arena import Arena

_NOBODY = -1.0
# An index costs as much as reading every shape several times, and saves nothing among few shapes.
_FEW_SHAPES = 128
_FEW_LOOKS = 8
RANGE = f"Every number must be finite and within {LARGEST:,.0f} of 0, with no size below 0."


class Shapes:
    """Takes circles, rectangles and lines in the world's units.

    A shape that an agent adds is hidden from that agent, and is on its team unless `team` says otherwise.
    """

    def __init__(self) -> None:
        # Arenas are observed one after another, so one of these serves all copies of a world.
        self._records = Column("d")
        self._index = Index()
        self._copy = self._moment = -1  # whose shapes it holds
        self._owner, self._team = _NOBODY, NO_TEAM  # of the shapes being added
        self._looks = 0  # at these shapes
        self._indexed_for = math.inf  # the reach that the index suits

    def circle(self, x: float, y: float, radius: float, tag: Tag, team: int | None = None) -> None:
        if not (in_range(x, y) and 0 <= radius <= LARGEST):
            raise WorldError(f"shapes.circle got x={x}, y={y}, radius={radius}. {RANGE}")
        self._add(float(x), float(y), (0.0, 0.0, float(radius), 0.0), tag_number(tag), self._side(team))

    def rect(
        self,
        x: float,
        y: float,
        width: float,
        height: float,
        tag: Tag,
        angle: float = 0.0,
        team: int | None = None,
    ) -> None:
        """A rectangle with its centre at (x, y), turned counter-clockwise by `angle` radians."""
        if not (
            in_range(x, y) and 0 <= width <= LARGEST and 0 <= height <= LARGEST and abs(angle) <= LARGEST
        ):
            raise WorldError(
                f"shapes.rect got x={x}, y={y}, width={width}, height={height}, angle={angle}. {RANGE}"
            )
        form = math.cos(angle), math.sin(angle), float(width) / 2, float(height) / 2
        self._add(float(x), float(y), form, tag_number(tag), self._side(team))

    def line(self, x0: float, y0: float, x1: float, y1: float, tag: Tag, team: int | None = None) -> None:
        if not (in_range(x0, y0) and in_range(x1, y1)):
            raise WorldError(f"shapes.line got x0={x0}, y0={y0}, x1={x1}, y1={y1}. {RANGE}")
        dx, dy = float(x1) - float(x0), float(y1) - float(y0)
        length = math.sqrt(dx * dx + dy * dy)
        form = (dx / length, dy / length, length / 2, 0.0) if length > 1e-100 else (0.0, 0.0, 0.0, 0.0)
        self._add(float(x0) + dx / 2, float(y0) + dy / 2, form, tag_number(tag), self._side(team))

    def add_agent(self, agent: Agent) -> None:
        """Run an agent's `collect_shapes`, and count what it adds as that agent's own."""
        owner, team = self._owner, self._team
        self._owner, self._team = identity(agent), float(agent.team)
        agent.collect_shapes(self)
        self._owner, self._team = owner, team

    def _side(self, team: int | None) -> float:
        if team is None:
            return self._team
        else:
            if not (0 <= team <= LARGEST and team == int(team)):
                raise WorldError(f"A shape's team is a whole number from 0, or None, but got {team}.")
            return float(team)

    def _add(self, x: float, y: float, form: Form, tag: float, team: float) -> None:
        cos, sin, along, across = form
        for number in (x, y, along + across, cos, sin, along, across, tag, team, self._owner):
            self._records.append(number)

    def _collect(self, arena: Arena) -> None:
        """Hold the arena's shapes as they are now."""
        if self._copy != arena._match.copy or self._moment != arena._match.moment:
            self._records.clear()
            self._copy, self._looks, self._indexed_for = -1, 0, math.inf
            self._owner, self._team = _NOBODY, NO_TEAM
            arena.collect_shapes(self)
            self._copy, self._moment = arena._match.copy, arena._match.moment

    def _search(self, x: float, y: float, reach: float) -> bool:
        """Ask the index, if one pays. It is built for the shortest reach, and also serves longer ones."""
        self._looks += 1
        if len(self._records) <= _FEW_SHAPES * RECORD or self._looks <= _FEW_LOOKS:
            return False
        if 2.0 * reach < self._indexed_for:
            self._index.build(self._records, reach)
            self._indexed_for = reach
        return self._index.search(x, y, reach)


def in_range(x: float, y: float) -> bool:
    return abs(x) <= LARGEST and abs(y) <= LARGEST


def identity(agent: Agent) -> float:
    return float(agent.episode_id % 2**32)  # the rest counts its episodes
