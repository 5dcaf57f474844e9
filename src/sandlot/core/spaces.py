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
    kind: Literal["box"] = "box"

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Choices:
    """An array of whole numbers. In flat order, element i is one of `counts[i]` values from `starts[i]`."""

    shape: tuple[int, ...]
    counts: tuple[int, ...]
    starts: tuple[int, ...]
    dtype: str = "int64"
    kind: Literal["choices"] = "choices"


@dataclass(frozen=True)
class Composite:
    """Several spaces: a dictionary if they have `keys`, else a tuple."""

    parts: tuple[Box | Choices | Composite, ...]
    keys: tuple[str, ...] | None = None
    kind: Literal["composite"] = "composite"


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
