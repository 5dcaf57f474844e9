"""What rays and grids see: the tagged shapes that an arena's `collect_shapes` adds."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from sandlot.core.errors import WorldError
from sandlot.simulation.agent import Agent, describe
from sandlot.simulation.arena import Arena
from sandlot.simulation.column import Column
from sandlot.simulation.sensors.geometry import (
    ACROSS,
    ALONG,
    LARGEST,
    OWNER,
    RECORD,
    TAG,
    TEAM,
    Form,
    X,
    Y,
    form_at,
    turned,
)
from sandlot.simulation.sensors.index import Index
from sandlot.simulation.sensors.tags import NO_TEAM, Tag, place_of_shape, tag_number

if TYPE_CHECKING:
    import numpy as np

SEEN = 7
"""The numbers in a record from `look`. Its `TAG` is a place in the sensor's list, and comes last."""
_NOBODY = -1.0
# An index costs as much as reading every shape several times, and saves nothing among few shapes.
_FEW_SHAPES = 128
_FEW_LOOKS = 8
_RANGE = f"Every number must be finite and within {LARGEST:,.0f} of 0, with no size below 0."


class Shapes:
    """Takes circles, rectangles and lines in the world's units.

    A shape that an agent adds is hidden from that agent, and is on its team unless `team` says otherwise.
    """

    def __init__(self) -> None:
        # Arenas are observed one after another, so one of these serves all copies of a world.
        self._records = Column("d")
        self._seen = Column("d")
        self._index = Index()
        self._copy = self._moment = -1  # whose shapes it holds
        self._owner, self._team = _NOBODY, NO_TEAM  # of the shapes being added
        self._looks = 0  # at these shapes
        self._indexed_for = math.inf  # the reach that the index suits

    def circle(self, x: float, y: float, radius: float, tag: Tag, team: int | None = None) -> None:
        if not (_in_range(x, y) and 0 <= radius <= LARGEST):
            raise WorldError(f"shapes.circle got x={x}, y={y}, radius={radius}. {_RANGE}")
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
            _in_range(x, y) and 0 <= width <= LARGEST and 0 <= height <= LARGEST and abs(angle) <= LARGEST
        ):
            raise WorldError(
                f"shapes.rect got x={x}, y={y}, width={width}, height={height}, angle={angle}. {_RANGE}"
            )
        form = math.cos(angle), math.sin(angle), float(width) / 2, float(height) / 2
        self._add(float(x), float(y), form, tag_number(tag), self._side(team))

    def line(self, x0: float, y0: float, x1: float, y1: float, tag: Tag, team: int | None = None) -> None:
        if not (_in_range(x0, y0) and _in_range(x1, y1)):
            raise WorldError(f"shapes.line got x0={x0}, y0={y0}, x1={x1}, y1={y1}. {_RANGE}")
        dx, dy = float(x1) - float(x0), float(y1) - float(y0)
        length = math.sqrt(dx * dx + dy * dy)
        form = (dx / length, dy / length, length / 2, 0.0) if length > 1e-100 else (0.0, 0.0, 0.0, 0.0)
        self._add(float(x0) + dx / 2, float(y0) + dy / 2, form, tag_number(tag), self._side(team))

    def add_agent(self, agent: Agent) -> None:
        """Run an agent's `collect_shapes`, and count what it adds as that agent's own."""
        owner, team = self._owner, self._team
        self._owner, self._team = _identity(agent), float(agent.team)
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
        _write(self._records, x, y, form, tag)
        self._records.append(team)
        self._records.append(self._owner)

    def _refill(self, arena: Arena) -> None:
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


def check_shapes(agent: Agent, sensor: str) -> None:
    """Refuse a world in which a sensor could never see anything."""
    arena = type(agent.arena)
    classes = [declared.agent_class for declared in arena._declarations.values()]
    hooks = {cls.collect_shapes for cls in (arena, *classes)}
    # What an agent that a game added is meant to see may be added later.
    if type(agent) in classes and hooks <= {Arena.collect_shapes, Agent.collect_shapes}:
        raise WorldError(
            f"{type(agent).__name__} has a {sensor}, but there is nothing to see. Give its arena or an agent "
            '`def collect_shapes(self, shapes)`, with calls such as shapes.circle(x, y, radius, "food").'
        )


def look(agent: Agent, tags: np.ndarray, x: float, y: float, heading: float, reach: float) -> Column:
    """Return the shapes within `reach` of a point, but the agent's own, as one who stands there sees them.

    Their x points along `heading`. Some further shapes come too, and some come twice.
    """
    if not (_in_range(x, y) and abs(heading) <= LARGEST):
        raise WorldError(f"{describe(agent)} has the pose {(x, y, heading)}. {_RANGE}")
    arena = agent.arena
    shapes = arena._shapes
    if shapes._copy != arena._match.copy or shapes._moment != arena._match.moment:
        shapes._refill(arena)
    seen, view = shapes._seen, (x, y, math.cos(heading), math.sin(heading), reach * (1.0 + 1e-9))
    seen.clear()
    if shapes._search(x, y, reach):
        runs = shapes._index.runs
        for run in range(0, len(runs), 2):
            _gather(shapes._index.records, runs[run], runs[run + 1], agent, tags, view, seen)
    else:
        _gather(shapes._records, 0, len(shapes._records), agent, tags, view, seen)
    return seen


def _gather(
    records: Column,
    start: int,
    stop: int,
    agent: Agent,
    tags: np.ndarray,
    view: tuple[float, ...],
    seen: Column,
) -> None:
    from_x, from_y, cos, sin, reach = view
    for at in range(start, stop, RECORD):
        x, y = records[at + X] - from_x, records[at + Y] - from_y
        limit = reach + records[at + ALONG] + records[at + ACROSS]
        if x * x + y * y > limit * limit or records[at + OWNER] == _identity(agent):
            continue
        axis_x, axis_y, along, across = form_at(records, at)
        if abs(y * axis_x - x * axis_y) > reach + across:  # a long wall that passes by
            continue
        x, y = turned(x, y, cos, sin)
        axis_x, axis_y = turned(axis_x, axis_y, cos, sin)
        place = place_of_shape(tags, records[at + TAG], records[at + TEAM], agent.team)
        _write(seen, x, y, (axis_x, axis_y, along, across), float(place))


def _write(records: Column, x: float, y: float, form: Form, tag: float) -> None:
    records.append(x)
    records.append(y)
    records.append(form[0])
    records.append(form[1])
    records.append(form[2])
    records.append(form[3])
    records.append(tag)


def _in_range(x: float, y: float) -> bool:
    return abs(x) <= LARGEST and abs(y) <= LARGEST


def _identity(agent: Agent) -> float:
    return float(agent.episode_id % 2**32)  # the rest counts its episodes
