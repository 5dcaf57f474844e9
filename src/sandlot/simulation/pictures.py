"""Pictures of an arena for people: smooth edges, and words."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sandlot.core.errors import SettingsError
from sandlot.simulation.canvas import Canvas, Caption
from sandlot.simulation.colors import brightness, unpack

if TYPE_CHECKING:
    from sandlot.simulation.arena import Arena

MAX_SIDE = 4096
TICKS_PER_SECOND = 30
_FINER = 2  # edges are smoothed by drawing this much larger, and averaging
_LONGEST_TEXT = 500


def ticks_per_second(arena: Arena) -> Any:
    """The pace at which a world asks to be shown: its arena's, or else its first agent's."""
    of_agent = getattr(arena._everyone[0], "ticks_per_second", TICKS_PER_SECOND)
    return getattr(arena, "ticks_per_second", of_agent)


class Painter:
    """Paints pictures of one size. If only the longer side is given, the first picture's view settles it."""

    def __init__(self, size: int | tuple[int, int]) -> None:
        self._size = check_size(size)
        self._canvas: Canvas | None = None

    def paint(self, arena: Arena) -> np.ndarray:
        """Return uint8 [height, width, 3]."""
        canvas = self._canvas = self._canvas or self._new_canvas(arena)
        canvas.clear()
        _draw(arena, canvas)
        fine = canvas.pixels.astype("<i4", copy=False)
        image = Image.frombuffer("RGBX", fine.shape[::-1], fine, "raw", "RGBX", 0, 1)
        image = image.reduce(_FINER).convert("RGB")
        for caption in canvas.captions:
            _write(image, caption)
        return np.array(image)

    def _new_canvas(self, arena: Arena) -> Canvas:
        if isinstance(self._size, tuple):
            width, height = self._size
        else:
            _draw(arena, probe := Canvas(1, 1))
            width = max(1, round(self._size * min(probe.aspect, 1.0)))
            height = max(1, round(self._size / max(probe.aspect, 1.0)))
        return Canvas(width * _FINER, height * _FINER)


def check_size(size: Any) -> int | tuple[int, int]:
    sides = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(sides) != 2 or not all(
        isinstance(side, int | np.integer) and 0 < side <= MAX_SIDE for side in sides
    ):
        raise SettingsError(
            f"size is {size!r}. Give pixels from 1 to {MAX_SIDE}: one number, or (width, height)."
        )
    return (int(sides[0]), int(sides[1])) if isinstance(size, tuple | list) else int(size)


def _draw(arena: Arena, canvas: Canvas) -> None:
    """Being watched must not change a world, even if its drawing uses random numbers."""
    draws = arena.rng._draws
    arena.draw(canvas)
    arena.rng._draws = draws


def _write(image: Image.Image, caption: Caption) -> None:
    x, y = caption.x / _FINER, caption.y / _FINER
    size = max(10.0, max(image.size) / 28) if caption.size is None else caption.size / _FINER
    if not (0 <= x <= image.width and 0 <= y <= image.height and size >= 1):
        return
    letters = _letters(caption.text[:_LONGEST_TEXT], round(min(size, image.height, 256)))
    # Words near an edge move in, so that a corner is a good place for a score.
    left = max(0, min(round(x - letters.width / 2), image.width - letters.width))
    top = max(0, min(round(y - letters.height / 2), image.height - letters.height))
    if caption.color is None:
        under: Any = image.getpixel((min(int(x), image.width - 1), min(int(y), image.height - 1)))
        color = (0, 0, 0) if brightness(*under) > 150 else (255, 255, 255)
    else:
        color = unpack(caption.color)
    image.paste(color, (left, top), letters)


@functools.lru_cache(maxsize=256)
def _letters(text: str, size: int) -> Image.Image:
    """A mask with a margin, whose centre is the text's."""
    style: dict[str, Any] = {"font": _font(size), "anchor": "mm", "align": "center"}
    left, top, right, bottom = ImageDraw.Draw(Image.new("L", (1, 1))).textbbox((0, 0), text, **style)
    x, y = (
        min(int(max(-low, high)) + size // 4 + 1, MAX_SIDE // 2)
        for low, high in ((left, right), (top, bottom))
    )
    mask = Image.new("L", (2 * x, 2 * y))
    ImageDraw.Draw(mask).text((x, y), text, fill=255, **style)
    return mask


_font = functools.lru_cache(maxsize=16)(ImageFont.load_default)
