"""Colours, as users give them and as a canvas stores them."""

from typing import Any

import numpy as np

from sandlot.core.errors import WorldError, suggest
from sandlot.simulation.labels import code_bytes, label

Color = str | tuple[float, float, float] | np.ndarray
"""A name from `PALETTE`, "#rrggbb", or red, green and blue from 0 to 255."""

PALETTE = {
    "red": (232, 84, 84),
    "orange": (244, 150, 62),
    "yellow": (248, 214, 84),
    "green": (92, 192, 112),
    "cyan": (82, 204, 214),
    "blue": (72, 132, 232),
    "purple": (162, 112, 222),
    "pink": (242, 142, 184),
    "brown": (150, 106, 72),
    "white": (255, 255, 255),
    "gray": (132, 138, 150),
    "black": (0, 0, 0),
    "background": (26, 30, 40),
}


def pack(color: Any) -> int:
    """Return a colour as one number, with red in its lowest byte."""
    if isinstance(color, str):
        name = label(color)  # numbers compile far sooner than strings
        return _NAMED[name] if name in _NAMED else _pack_code(color)
    elif isinstance(color, (tuple, list, np.ndarray)):
        return _pack_channels(color)
    else:
        raise _not_a_color(color)


def unpack(packed: Any) -> tuple[Any, Any, Any]:
    """Red, green and blue, of a number or an array."""
    return packed & 255, packed >> 8 & 255, packed >> 16


def brightness(red: Any, green: Any, blue: Any) -> Any:
    """From 0 to 255, for numbers or arrays. The weights are those of ITU-R BT.601, in 256ths."""
    return (77 * red + 150 * green + 29 * blue + 128) >> 8


def _pack_channels(color: Any) -> int:
    if len(color) != 3:
        raise _not_a_color(color)
    return _byte(color[0]) | _byte(color[1]) << 8 | _byte(color[2]) << 16


def _byte(channel: float) -> int:
    """A computed shade may stray out of range, which is no reason to stop a world."""
    level = float(channel)
    return int(min(level, 255.0)) if level > 0.0 else 0


def _pack_code(color: str) -> int:
    number = count = 0
    for byte in code_bytes(color):
        code = int(byte)
        if code:
            if count > 0 and 48 <= code <= 57:  # "0" to "9"
                number = 16 * number + code - 48
            elif count > 0 and 97 <= code | 32 <= 102:  # "a" to "f", in either case
                number = 16 * number + (code | 32) - 87
            elif count > 0 or code != 35:  # "#"
                raise _not_a_color(color)
            number, count = number & 0xFFFFFF, count + 1
    if count != 7:
        raise _not_a_color(color)
    return number >> 16 | number & 0xFF00 | (number & 255) << 16


def _not_a_color(color: Any) -> WorldError:
    hint = f" {suggest(color, PALETTE)}" if isinstance(color, str) and not color.startswith("#") else ""
    return WorldError(f'{color!r} is not a color. Give a name, "#rrggbb" or (red, green, blue).{hint}')


_NAMED = {label(name): _pack_channels(color) for name, color in PALETTE.items()}
