"""A fan of rays that report the first shape in their way."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from sandlot.core.errors import WorldError, suggest
from sandlot.simulation.sensors.geometry import (
    LARGEST,
    SMALLEST,
    Form,
    half_height,
    holds_origin,
    left_end,
    right_end,
    turned,
)
from sandlot.simulation.sensors.settings import within
from sandlot.simulation.sensors.sight import ShapeSensor
from sandlot.simulation.sensors.tags import Tag, place_of_tag

if TYPE_CHECKING:
    from sandlot.simulation.agent import Agent

MAX_RAYS = 3600
_SLACK = 1e-9  # of the length. Rounding must not decide ties, or what an agent sees when it touches a wall
_RADIANS = " Angles are in radians, as from math.radians(degrees)."


class RaySensor(ShapeSensor):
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
        rays = within(int, rays, 1, MAX_RAYS, "RaySensor's rays")
        spread = within(float, spread, 0, math.tau, "RaySensor's spread", _RADIANS)
        angle = within(float, angle, -math.tau, math.tau, "RaySensor's angle", _RADIANS)
        self.length = within(float, length, SMALLEST, LARGEST, "RaySensor's length")
        self._half = within(float, thickness, 0, LARGEST, "RaySensor's thickness") / 2
        self.angles = angle + _fan(rays, spread)
        """Of each ray, to the left of the agent's heading."""
        self._directions = np.stack([np.cos(self.angles), np.sin(self.angles)], axis=1)
        self.angles.flags.writeable = self._directions.flags.writeable = False
        behind = self._half - self.length * min(float(self._directions[:, 0].min()), 0.0)
        self._aim(tags, math.hypot(self.length, self._half), behind)
        self._width = len(tags) + 2
        super().__init__(rays * self._width, stack=stack, name=name)

    def update(self, agent: Agent) -> None:
        values = self.values
        for ray in range(len(self.angles)):
            end = (ray + 1) * self._width
            values[end - 2] = values[end - 1] = 1.0  # a miss, so far
        x, y, heading = agent.pose()
        self._look(agent, float(x), float(y), float(heading))

    def _see(self, x: float, y: float, form: Form, place: int) -> None:
        directions, half, slack = self._directions, self._half, _SLACK * self.length
        if holds_origin(x, y, form, slack):
            return
        for ray in range(len(directions)):
            cos, sin = directions[ray, 0], directions[ray, 1]
            ahead, beside = turned(x, y, cos, sin)
            axis_x, axis_y = turned(form[0], form[1], cos, sin)
            facing = axis_x, axis_y, form[2], form[3]
            if abs(beside) <= half_height(facing) + half:
                distance = left_end(ahead, beside, facing, half)
                if distance > slack or right_end(ahead, beside, facing, half) > slack:
                    self._hit(ray, max(distance, 0.0) / self.length, place)

    def _hit(self, ray: int, share: float, place: int) -> None:
        """Keep the nearer hit. A tie goes to the earlier tag, so the order of the shapes does not matter."""
        values, start, untagged = self.values, ray * self._width, self._width - 2
        nearest = values[start + untagged + 1]
        if share > nearest + _SLACK:
            return
        if share > nearest - _SLACK:
            for earlier in range(place):
                if values[start + earlier] == 1.0:
                    return
        for each in range(untagged):
            values[start + each] = 1.0 if each == place else 0.0
        values[start + untagged], values[start + untagged + 1] = 0.0, min(share, nearest)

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
