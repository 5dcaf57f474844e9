"""What an arena draws itself on, for windows, GIFs and cameras alike."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from sandlot.core.errors import WorldError
from sandlot.simulation.agent import Agent
from sandlot.simulation.arena import Arena
from sandlot.simulation.colors import Color, pack
from sandlot.simulation.fields import NUMBER
from sandlot.simulation.raster import FAR, paint_bar, paint_block, paint_disc, paint_polygon

_as_python = True  # the compiler reads this as False
MAX_CORNERS = 1000
_BACKGROUND = pack("background")
_DOT = 0.71  # a disc of this radius holds a pixel's centre, wherever it lies


class Caption(NamedTuple):
    """A text, in pixels."""

    x: float
    y: float
    text: str
    color: int | None
    size: float | None


class Canvas:
    """Takes shapes in the world's units, with y up. Later shapes cover earlier ones.

    A shape is at least a pixel across. One with a negative size, with NaN, or at infinity is left out.
    """

    def __init__(self, width: int, height: int) -> None:
        self.pixels = np.zeros((height, width), np.int32)  # packed colours, the top row first
        self.captions: list[Caption] = []
        self.clear()

    def view(self, left: float, bottom: float, right: float, top: float) -> None:
        """Show this part of the world, and as much more as keeps circles round. Call it before drawing."""
        across, up = float(right - left), float(top - bottom)
        if not (1 / FAR < across < FAR and 1 / FAR < up < FAR):
            raise WorldError(
                f"canvas.view got left={left}, bottom={bottom}, right={right}, top={top}. "
                "They must be finite, with left < right and bottom < top."
            )
        if not self._following:
            height, width = self.pixels.shape
            self._x, self._y = float(left) + across / 2, float(bottom) + up / 2
            self._scale = min(width / across, height / up)
            self.aspect = across / up

    def fill(self, color: Color) -> None:
        """Cover everything."""
        paint_block(self.pixels, 0.0, 0.0, FAR, FAR, pack(color))

    def circle(self, x: float, y: float, radius: float, color: Color) -> None:
        packed, (column, row) = pack(color), self._place(x, y)
        if radius >= 0 and math.isfinite(column + row):
            paint_disc(self.pixels, column, row, self._length(radius, _DOT), packed)

    def rect(self, x: float, y: float, width: float, height: float, color: Color, angle: float = 0.0) -> None:
        """A rectangle with its centre at (x, y), turned counter-clockwise by `angle` radians."""
        packed, (column, row) = pack(color), self._place(x, y)
        if width >= 0 and height >= 0 and math.isfinite(column + row + float(angle)):
            turn = float(angle) - self._angle
            along, across = self._length(width, 1.0) / 2, self._length(height, 1.0) / 2
            if max(along, across) < _DOT:  # turned, it could slip between the pixels' centres
                turn = 0.0
            paint_bar(
                self.pixels, (column, row), (math.cos(turn), -math.sin(turn)), -along, along, across, packed
            )

    def line(self, x0: float, y0: float, x1: float, y1: float, color: Color, width: float = 0.0) -> None:
        """A line with round ends. The default width is the thinnest that shows well."""
        packed, start, end = pack(color), self._place(x0, y0), self._place(x1, y1)
        if width >= 0:
            thinnest = max(1.0, max(self.pixels.shape) / 400)
            self._stroke(start, end, self._length(width, thinnest) / 2, packed)

    def polygon(self, points: Any, color: Color) -> None:
        """A filled outline through (x, y) points: a list, a tuple or an array of them."""
        if len(points) > MAX_CORNERS:
            raise WorldError(f"canvas.polygon got {len(points)} points, and takes at most {MAX_CORNERS}.")
        packed, xs, ys = pack(color), [0.0 for _ in range(0)], [0.0 for _ in range(0)]
        if isinstance(points, tuple):  # whose items may differ in type
            self._add_corners(xs, ys, *points)
        else:
            for point in points:
                self._add_corners(xs, ys, point)
        if 0 < len(xs) == len(points):
            left, top, right, bottom = min(xs), min(ys), max(xs), max(ys)
            if right - left < 1.0 or bottom - top < 1.0:
                self._stroke((left, top), (right, bottom), 0.5, packed)
            else:
                paint_polygon(self.pixels, xs, ys, packed)

    def text(
        self, x: float, y: float, text: Any, color: Color | None = None, size: float | None = None
    ) -> None:
        """Words for people, centred on (x, y) and above all shapes. Cameras leave them out.

        By default they are white or black, whichever stands out, and `size`, their height, suits the picture.
        """
        if _as_python:
            packed, height = None if color is None else pack(color), size and float(size) * self._scale
            self.captions.append(Caption(*self._place(x, y), str(text), packed, height))

    def _skip_text(self) -> None:
        """The compiler puts this in place of a call of `text`, whose arguments then need not compile."""

    # For whoever owns the canvas

    def clear(self) -> None:
        """Go back to an empty picture of the square from -1 to 1."""
        self._following, self._angle, self._cos, self._sin = False, 0.0, 1.0, 0.0
        self.view(-1.0, -1.0, 1.0, 1.0)
        paint_block(self.pixels, 0.0, 0.0, FAR, FAR, _BACKGROUND)
        if _as_python:
            self.captions.clear()

    def follow(self, x: float, y: float, span: float, angle: float) -> None:
        """Until `clear`, show a square around (x, y), turned by `angle`, whatever `view` asks for."""
        self._following, self._x, self._y = True, float(x), float(y)
        self._angle, self._cos, self._sin = float(angle), math.cos(angle), math.sin(angle)
        self._scale = min(self.pixels.shape) / span

    def _place(self, x: float, y: float) -> tuple[float, float]:
        height, width = self.pixels.shape
        dx, dy = (float(x) - self._x) * self._scale, (float(y) - self._y) * self._scale
        return width / 2 + (dx * self._cos + dy * self._sin), height / 2 - (dy * self._cos - dx * self._sin)

    def _length(self, length: float, least: float) -> float:
        return min(max(float(length) * self._scale, least), FAR)

    def _add_corners(self, xs: list[float], ys: list[float], *points: Any) -> None:
        for point in points:
            if isinstance(point, NUMBER) or len(point) != 2:
                raise WorldError(f"canvas.polygon takes points of the form (x, y), but got {point!r}.")
            column, row = self._place(point[0], point[1])
            if math.isfinite(column + row):
                xs.append(column)
                ys.append(row)

    def _stroke(self, start: tuple[float, float], end: tuple[float, float], half: float, color: int) -> None:
        if abs(start[0]) + abs(start[1]) > abs(end[0]) + abs(end[1]):
            start, end = end, start  # measuring from a far end would lose all precision on screen
        dx, dy = end[0] - start[0], end[1] - start[1]
        if not math.isfinite(dx + dy):
            return
        longer = max(abs(dx), abs(dy))
        if longer > 0.0:
            dx, dy = dx / longer, dy / longer
            norm = math.sqrt(dx * dx + dy * dy)
            paint_bar(self.pixels, start, (dx / norm, dy / norm), 0.0, min(longer * norm, FAR), half, color)
        if half > _DOT or longer < 1.0:
            paint_disc(self.pixels, start[0], start[1], max(half, _DOT), color)
            paint_disc(self.pixels, end[0], end[1], max(half, _DOT), color)


def check_drawn(arena: Arena) -> None:
    """Refuse a world whose pictures would all be blank."""
    if type(arena).draw is Arena.draw and all(type(agent).draw is Agent.draw for agent in arena._everyone):
        raise WorldError(
            f"{type(arena).__name__} does not draw itself. Give it a method draw(self, canvas), with calls "
            'such as canvas.circle(self.x, self.y, 0.1, "blue").'
        )


def render(arena: Arena, size: int | tuple[int, int] = 512) -> np.ndarray:
    """Return an arena's picture for people, uint8 [height, width, 3].

    `size` is (width, height), or the longer side of a picture that has the shape of the arena's view.
    """
    from sandlot.simulation.pictures import Painter  # only people need Pillow

    return Painter(size).paint(arena)
