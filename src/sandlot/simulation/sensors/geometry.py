"""Where circles and boxes cross a strip. Rays, a grid's rows and the index's rows are all strips.

A shape is a record of numbers: its centre, the direction of its first axis, and its half sizes along and
across that axis. A line is a box with no width. A circle has the direction (0, 0), and its radius as `along`.
"""

import math

from sandlot.simulation.column import Column

X, Y, BOUND, COS, SIN, ALONG, ACROSS, TAG, TEAM, OWNER = range(10)  # BOUND is a radius that holds it all
RECORD = 10
LARGEST = 1e9  # with the smallest reach, this keeps the number of any cell far within 64 bits
SMALLEST = 1e-6

Form = tuple[float, float, float, float]
"""A shape without its place: cos, sin, along, across."""


def form_at(records: Column, at: int) -> Form:
    return records[at + COS], records[at + SIN], records[at + ALONG], records[at + ACROSS]


def is_circle(form: Form) -> bool:
    return form[0] == 0.0 and form[1] == 0.0


def turned(x: float, y: float, cos: float, sin: float) -> tuple[float, float]:
    """A vector as seen by one who faces along (cos, sin)."""
    return x * cos + y * sin, y * cos - x * sin


def half_height(form: Form) -> float:
    cos, sin, along, across = form
    return along if is_circle(form) else along * abs(sin) + across * abs(cos)


def holds_origin(x: float, y: float, form: Form, depth: float) -> bool:
    """Whether (0, 0) lies more than `depth` inside a shape at (x, y)."""
    cos, sin, along, across = form
    if is_circle(form):
        return x * x + y * y < along * (along - 2.0 * depth)
    x, y = turned(x, y, cos, sin)
    return abs(x) < along - depth and abs(y) < across - depth


def left_end(x: float, y: float, form: Form, half: float) -> float:
    """The least x in that part of a shape at (x, y) where |y| <= half. There must be such a part."""
    cos, sin, along, across = form
    if is_circle(form):
        gap = max(abs(y) - half, 0.0)
        return x - math.sqrt(max(along * along - gap * gap, 0.0))
    # Name the axes so that the first points up and to the right, and the second down and to the right.
    if cos * sin < 0.0:
        cos, sin, along, across = sin, cos, across, along
    cos, sin = abs(cos), abs(sin)
    corner_x, corner_y = x - along * cos - across * sin, y - along * sin + across * cos
    if corner_y < -half:
        return corner_x + cos * _walk(-half - corner_y, sin, 2.0 * along)
    if corner_y > half:
        return corner_x + sin * _walk(corner_y - half, cos, 2.0 * across)
    return corner_x


def right_end(x: float, y: float, form: Form, half: float) -> float:
    return -left_end(-x, -y, form, half)  # every shape is the same after half a turn


def _walk(gap: float, slope: float, edge: float) -> float:
    """How far to follow an edge from the leftmost corner until it enters the strip."""
    return edge if gap >= edge * slope else gap / slope
