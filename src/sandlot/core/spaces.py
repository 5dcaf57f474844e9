"""Spaces as plain data: the form in which an environment's own code sees observations and actions.

They are saved with a policy, so it can speak that form without importing the environment.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Box:
    """An array of numbers."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    bounds: tuple[tuple[float, float] | None, ...] = ()
    """Actions only: (low, high) for each element in flat order. None passes an element on unscaled."""
    image: Literal["hwc", "chw"] | None = None
    """Observations only: the order of an image's axes. An image is uint8, and 255 means 1."""
    entities: bool = False
    """Observations only: whether each row describes one thing, in a list padded with rows of zeros."""
    kind: Literal["box"] = "box"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        kind = f"{self.image} image" if self.image else "entity list" if self.entities else self.dtype
        bounds = ", ".join("none" if pair is None else f"{pair[0]:g} to {pair[1]:g}" for pair in self.bounds)
        return f"{kind} of shape {self.shape}" + (f" with bounds [{bounds}]" if bounds else "")


@dataclass(frozen=True)
class Choices:
    """An array of whole numbers. In flat order, element i is one of `counts[i]` values from `starts[i]`."""

    shape: tuple[int, ...]
    counts: tuple[int, ...]
    starts: tuple[int, ...]
    dtype: str = "int64"
    kind: Literal["choices"] = "choices"

    def __str__(self) -> str:
        pairs = zip(self.starts, self.counts, strict=True)
        ranges = ", ".join(f"{start} to {start + count - 1}" for start, count in pairs)
        return f"{self.dtype} choices [{ranges}]" + (f" of shape {self.shape}" if self.shape else "")


@dataclass(frozen=True)
class Composite:
    """Several spaces: a dictionary if they have `keys`, else a tuple."""

    parts: tuple[Box | Choices | Composite, ...]
    keys: tuple[str, ...] | None = None
    kind: Literal["composite"] = "composite"

    def __str__(self) -> str:
        if self.keys is None:
            return f"({', '.join(map(str, self.parts))})"
        return (
            "{" + ", ".join(f"{key}: {part}" for key, part in zip(self.keys, self.parts, strict=True)) + "}"
        )


Leaf = Box | Choices
Space = Box | Choices | Composite
Route = tuple[str | int, ...]


def leaves(space: Space, route: Route = ()) -> Iterator[tuple[Route, Leaf]]:
    """Yield each array of a space, with the keys and indices that lead to it."""
    if isinstance(space, Composite):
        for index, part in enumerate(space.parts):
            yield from leaves(part, (*route, index if space.keys is None else space.keys[index]))
    else:
        yield route, space


def leaf_name(route: Route) -> str:
    """Name an array by its route, as `camera/left`. A space that is one array is called `obs`."""
    return "/".join(map(str, route)) or "obs"
