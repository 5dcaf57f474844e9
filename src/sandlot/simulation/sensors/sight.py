"""What rays and grids share: tags, and a look at the shapes within reach."""

import math
from collections.abc import Sequence

from sandlot.core.errors import WorldError
from sandlot.simulation.agent import Agent, describe
from sandlot.simulation.arena import Arena
from sandlot.simulation.column import Column
from sandlot.simulation.sensors.base import Sensor
from sandlot.simulation.sensors.geometry import (
    BOUND,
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
from sandlot.simulation.sensors.shapes import RANGE, identity, in_range
from sandlot.simulation.sensors.tags import Tag, place_of_shape, tag_table


class ShapeSensor(Sensor):
    """A subclass's `update` calls `_look`, which calls its `_see` for the shapes nearby."""

    def _aim(self, tags: Sequence[Tag], reach: float, behind: float) -> None:
        """It sees nothing further than `reach`, or further back than `behind`."""
        self._table = tag_table(tags, type(self).__name__)
        self.tags = tuple(tags)
        self._reach, self._behind = reach * 1.000001, behind + reach * 0.000001  # for rounding

    def check(self, agent: Agent) -> None:
        arena = type(agent.arena)
        classes = [declared.agent_class for declared in arena._declarations.values()]
        hooks = {cls.collect_shapes for cls in (arena, *classes)}
        # A game that adds its own agents may add what this one is meant to see later.
        if type(agent) in classes and hooks <= {Arena.collect_shapes, Agent.collect_shapes}:
            raise WorldError(
                f"{type(agent).__name__} has a {type(self).__name__}, but there is nothing to see. Give its "
                'arena or an agent `def collect_shapes(self, shapes): shapes.circle(x, y, radius, "food")`.'
            )

    def _see(self, x: float, y: float, form: Form, place: int) -> None:
        """Take in a shape, with x ahead and y to the left. It may be out of reach, or come twice.

        `place` is that of its tag among `tags`, and their number if it is none of them.
        """
        raise NotImplementedError

    def _look(self, agent: Agent, x: float, y: float, heading: float) -> None:
        if not (in_range(x, y) and abs(heading) <= LARGEST):
            raise WorldError(f"{describe(agent)} has the pose {(x, y, heading)}. {RANGE}")
        shapes = agent.arena._shapes
        shapes._collect(agent.arena)
        eye = x, y, math.cos(heading), math.sin(heading)
        if shapes._search(x, y, self._reach):
            runs = shapes._index.runs
            for run in range(0, len(runs), 2):
                self._scan(shapes._index.records, runs[run], runs[run + 1], agent, eye)
        else:
            self._scan(shapes._records, 0, len(shapes._records), agent, eye)

    def _scan(self, records: Column, start: int, stop: int, agent: Agent, eye: tuple[float, ...]) -> None:
        eye_x, eye_y, cos, sin = eye
        reach, behind = self._reach, self._behind
        for at in range(start, stop, RECORD):
            x, y = turned(records[at + X] - eye_x, records[at + Y] - eye_y, cos, sin)
            bound = records[at + BOUND]
            # One test and not two, since a mispredicted branch costs more than all this arithmetic.
            if max(x * x + y * y - (reach + bound) * (reach + bound), -x - behind - bound) > 0.0:
                continue
            axis_x, axis_y, along, across = form_at(records, at)
            axis_x, axis_y = turned(axis_x, axis_y, cos, sin)
            passes_by = abs(y * axis_x - x * axis_y) > reach + across  # as most long walls do
            if not passes_by and records[at + OWNER] != identity(agent):
                place = place_of_shape(self._table, records[at + TAG], records[at + TEAM], agent.team)
                self._see(x, y, (axis_x, axis_y, along, across), place)
