"""A fan of rays that report the first shape in their way."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from sandlot.core.errors import WorldError, suggest
from sandlot.simulation.sensors.base import Sensor
from sandlot.simulation.sensors.geometry import (
    ACROSS,
    ALONG,
    LARGEST,
    SMALLEST,
    TAG,
    X,
    Y,
    form_at,
    half_height,
    holds_origin,
    left_end,
    right_end,
    turned,
)
from sandlot.simulation.sensors.settings import within
from sandlot.simulation.sensors.shapes import SEEN, check_shapes, look
from sandlot.simulation.sensors.tags import Tag, place_of_tag, tag_table

if TYPE_CHECKING:
    from sandlot.simulation.agent import Agent
    from sandlot.simulation.column import Column

MAX_RAYS = 3600
_RADIANS = " Angles are in radians, as from math.radians(degrees)."


class RaySensor(Sensor):
    """Rays from the agent's `pose`, from its right to its left, against what `collect_shapes` adds.

    Each gives a one-hot tag, then 1 if it hit nothing, then its distance over `length` (1 for a miss).
    A shape with another tag blocks it and sets no tag. It does not see a shape inside which it starts.

    `spread` is the angle between the outer rays, and `angle` turns them all to the left, both in radians.
    `thickness` makes each ray a strip of that width, which small shapes slip past less easily.
    """

    def __init__(
        self,
        tags: Sequence[Tag],
        rays: int = 7,
        spread: float = math.radians(140),
        length: float = 1.0,
        *,
        thickness: float = 0.0,
        angle: float = 0.0,
        stack: int = 1,
        name: str | None = None,
    ) -> None:
        self._table = tag_table(tags, "RaySensor")
        self.tags = tuple(tags)
        rays = within(int, rays, 1, MAX_RAYS, "RaySensor's rays")
        spread = within(float, spread, 0, math.tau, "RaySensor's spread", _RADIANS)
        angle = within(float, angle, -math.tau, math.tau, "RaySensor's angle", _RADIANS)
        self.length = within(float, length, SMALLEST, LARGEST, "RaySensor's length")
        self._half = within(float, thickness, 0, LARGEST, "RaySensor's thickness") / 2
        self._reach = math.hypot(self.length, self._half)
        self._width = len(self._table) + 2
        self.angles = angle + _fan(rays, spread)
        """Of each ray, to the left of the agent's heading."""
        self._directions = np.stack([np.cos(self.angles), np.sin(self.angles)], axis=1)
        self.angles.flags.writeable = self._directions.flags.writeable = False
        super().__init__(rays * self._width, stack=stack, name=name)

    def check(self, agent: Agent) -> None:
        check_shapes(agent, "RaySensor")

    def update(self, agent: Agent) -> None:
        x, y, heading = agent.pose()
        seen = look(agent, self._table, float(x), float(y), float(heading), self._reach)
        values, directions, untagged = self.values, self._directions, len(self._table)
        for ray in range(len(directions)):
            distance, place = _cast(seen, directions[ray, 0], directions[ray, 1], self._half)
            start = ray * self._width
            if distance > self.length:
                values[start + untagged] = values[start + untagged + 1] = 1.0
            else:
                values[start + untagged + 1] = distance / self.length
                if place < untagged:
                    values[start + place] = 1.0

    # What the rays saw at the last decision, for heuristics and other hooks

    def distance(self, ray: int) -> float:
        """How far a ray went, in the world's units: `length` if it hit nothing."""
        return self.values[(ray + 1) * self._width - 1] * self.length

    def sees(self, ray: int, tag: Tag) -> bool:
        return self.values[ray * self._width + self._place(tag)] == 1.0

    def nearest(self, tag: Tag) -> int | None:
        """The shortest of the rays that hit this tag, or None."""
        best, place = -1, self._place(tag)
        for ray in range(len(self.angles)):
            hit = self.values[ray * self._width + place] == 1.0
            if hit and (best < 0 or self.distance(ray) < self.distance(best)):
                best = ray
        return best if best >= 0 else None

    def _place(self, tag: Tag) -> int:
        place = place_of_tag(self._table, tag)
        if place == len(self._table):
            raise _unlisted(self, tag)
        return place


def _unlisted(sensor: RaySensor, tag: Tag) -> WorldError:
    return WorldError(f"The RaySensor has no tag {tag!r}. {suggest(str(tag), map(str, sensor.tags))}")


def _fan(rays: int, spread: float) -> np.ndarray:
    if math.isclose(spread, math.tau):  # the outer rays would be one and the same
        return (np.arange(rays) - rays // 2) * math.tau / rays
    return (np.arange(rays) - (rays - 1) / 2) * spread / max(rays - 1, 1)


def _cast(seen: Column, cos: float, sin: float, half: float) -> tuple[float, int]:
    """The distance to the first shape along a direction, and its tag's place. Ties go to the earlier tag."""
    nearest, place = math.inf, 0.0
    for at in range(0, len(seen), SEEN):
        x, y = turned(seen[at + X], seen[at + Y], cos, sin)
        radius = seen[at + ALONG] + seen[at + ACROSS]
        if max(abs(y) - half, -x, x - nearest) > radius:  # beside, behind or beyond
            continue
        axis_x, axis_y, along, across = form_at(seen, at)
        axis_x, axis_y = turned(axis_x, axis_y, cos, sin)
        form = axis_x, axis_y, along, across
        if abs(y) > half_height(form) + half:
            continue
        distance = left_end(x, y, form, half)
        if distance <= 0.0:
            if right_end(x, y, form, half) <= 0.0 or holds_origin(x, y, form):
                continue
            distance = 0.0
        if distance < nearest or (distance == nearest and seen[at + TAG] < place):
            nearest, place = distance, seen[at + TAG]
    return nearest, int(place)
