"""Paints shapes on an array of packed colours, [height, width], as Python or compiled.

Units are pixels, and y points down. A pixel is painted if its centre lies in the shape. Each shape is cut
into one run of pixels for each row on screen, so as Python it costs a NumPy call a row, and not a pixel.
"""

import math

import numpy as np

_as_python = True  # the compiler reads this as False
FAR = 1e150  # no length is greater, so that products of two stay finite


def first_from(edge: float, size: int) -> int:
    """The first pixel whose centre is at or past an edge, within 0 to `size`."""
    if edge > 0.0:
        return math.ceil(edge - 0.5) if edge < size else size
    return 0


def paint_run(pixels: np.ndarray, row: int, left: float, right: float, color: int) -> None:
    width = pixels.shape[1]
    pixels[row][first_from(left, width) : first_from(right, width)].fill(color)


def paint_block(pixels: np.ndarray, left: float, top: float, right: float, bottom: float, color: int) -> None:
    height, width = pixels.shape
    start, stop = first_from(top, height), first_from(bottom, height)
    if _as_python:
        pixels[start:stop, first_from(left, width) : first_from(right, width)] = color
    else:  # Numba is slow to compile that, and slow to run it
        for row in range(start, stop):
            paint_run(pixels, row, left, right, color)


def paint_disc(pixels: np.ndarray, x: float, y: float, radius: float, color: int) -> None:
    height = pixels.shape[0]
    for row in range(first_from(y - radius, height), first_from(y + radius, height)):
        rise = row + 0.5 - y
        room = (radius - rise) * (radius + rise)
        if room > 0.0:
            half = math.sqrt(room)
            paint_run(pixels, row, x - half, x + half, color)


def paint_bar(
    pixels: np.ndarray,
    start: tuple[float, float],
    direction: tuple[float, float],
    back: float,
    front: float,
    half: float,
    color: int,
) -> None:
    """A rectangle from `back` to `front` along a unit vector from `start`, and `half` to either side."""
    (x, y), (dx, dy) = start, direction
    top = y + min(back * dy, front * dy) - half * abs(dx)
    bottom = y + max(back * dy, front * dy) + half * abs(dx)
    if abs(dx) < 1e-9 or abs(dy) < 1e-9:
        left = x + min(back * dx, front * dx) - half * abs(dy)
        right = x + max(back * dx, front * dx) + half * abs(dy)
        paint_block(pixels, left, top, right, bottom, color)
        return
    # It is where two slanted bands cross: the one between its ends, and the one between its sides.
    ends_left, ends_right = x + min(back / dx, front / dx), x + max(back / dx, front / dx)
    sides_left, sides_right = x - half / abs(dy), x + half / abs(dy)
    ends_slope, sides_slope = -dy / dx, dx / dy
    height = pixels.shape[0]
    for row in range(first_from(top, height), first_from(bottom, height)):
        rise = row + 0.5 - y
        left = max(ends_left + ends_slope * rise, sides_left + sides_slope * rise)
        right = min(ends_right + ends_slope * rise, sides_right + sides_slope * rise)
        paint_run(pixels, row, left, right, color)


def paint_polygon(pixels: np.ndarray, xs: list[float], ys: list[float], color: int) -> None:
    """Inside is where an odd number of edges lie to the left, so it may be hollow or cross itself."""
    height = pixels.shape[0]
    crossings = [0.0 for _ in xs]
    for row in range(first_from(min(ys), height), first_from(max(ys), height)):
        y, count = row + 0.5, 0
        x0, y0 = xs[-1], ys[-1]
        for corner in range(len(xs)):
            x1, y1 = xs[corner], ys[corner]
            if (y0 <= y) != (y1 <= y):
                x = x0 + (y - y0) / (y1 - y0) * (x1 - x0)
                place = count
                while place > 0 and crossings[place - 1] > x:
                    crossings[place] = crossings[place - 1]
                    place -= 1
                crossings[place] = x
                count += 1
            x0, y0 = x1, y1
        for place in range(0, count, 2):
            paint_run(pixels, row, crossings[place], crossings[place + 1], color)
