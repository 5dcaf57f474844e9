"""What a behaviour observes and does, and the translation between its spaces and a policy's arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sandlot.core.errors import SpaceError
from sandlot.core.spaces import Box, Choices, Composite, Leaf, Route, Space, leaf_name, leaves


@dataclass(frozen=True)
class BehaviorSpec:
    """The spaces shared by all agents that one policy drives.

    A policy sees named arrays: float32 for a `Box` (uint8 for an image), and int32 counted from 0
    for `Choices`. It answers with one row of continuous values, where -1 and 1 stand for the bounds,
    and one choice per branch, counted from 0.
    """

    observation_space: Space
    action_space: Space
    decision_period: int = 1

    @classmethod
    def of(
        cls,
        observations: int | Space,
        continuous: int = 0,
        branches: tuple[int, ...] = (),
        decision_period: int = 1,
    ) -> BehaviorSpec:
        """Describe an agent whose continuous actions lie in [-1, 1]. A number stands for a vector."""
        box = Box((continuous,), bounds=((-1.0, 1.0),) * continuous)
        choices = Choices(() if len(branches) == 1 else (len(branches),), branches, (0,) * len(branches))
        actions: Space = choices if branches else box
        if continuous and branches:
            actions = Composite((box, choices), ("continuous", "discrete"))
        return cls(
            observations if isinstance(observations, Space) else Box((observations,)),
            actions,
            decision_period,
        )

    @cached_property
    def observations(self) -> dict[str, Leaf]:
        """Each observed array, by name."""
        return {name: leaf for name, _, leaf in self._observed}

    @cached_property
    def continuous_size(self) -> int:
        return sum(leaf.size for _, leaf in leaves(self.action_space) if isinstance(leaf, Box))

    @cached_property
    def branches(self) -> tuple[int, ...]:
        """The number of choices in each discrete branch. A mask lays them end to end."""
        parts = (leaf.counts for _, leaf in leaves(self.action_space) if isinstance(leaf, Choices))
        return tuple(count for counts in parts for count in counts)

    def is_batch(self, obs: Any) -> bool:
        """Tell a batch of observations from a single one."""
        _, route, leaf = self._observed[0]
        return np.ndim(_follow(obs, route)) > len(leaf.shape)

    def encode(self, obs: Any, batch: bool = True) -> dict[str, np.ndarray]:
        """Copy observations from the space's form into a policy's arrays, each [N, *shape]."""
        return {name: _encode(name, leaf, _follow(obs, route), batch) for name, route, leaf in self._observed}

    def encode_each(self, observations: Sequence[Any]) -> dict[str, np.ndarray]:
        """Like `encode`, for a list of single observations."""
        return {
            name: _encode(name, leaf, _follow_each(name, leaf, observations, route), batch=True)
            for name, route, leaf in self._observed
        }

    def decode(self, continuous: np.ndarray, discrete: np.ndarray, batch: bool = True) -> Any:
        """Turn a policy's [N, continuous_size] and [N, branches] into new arrays in the space's form."""
        if self.continuous_size:
            floor, ceiling, middle, radius, low, high = self.scaling
            continuous = (continuous.clip(floor, ceiling) * radius + middle).clip(low, high)
        return _decode(self.action_space, {Box: continuous, Choices: discrete}, batch)

    @cached_property
    def _observed(self) -> list[tuple[str, Route, Leaf]]:
        return [(leaf_name(route), route, leaf) for route, leaf in leaves(self.observation_space)]

    @cached_property
    def scaling(self) -> np.ndarray:
        """Rows: the range to clip to, its middle and radius once scaled, and the bounds."""
        boxes = (leaf for _, leaf in leaves(self.action_space) if isinstance(leaf, Box))
        unscaled = (-np.inf, np.inf, 0.0, 1.0, -np.inf, np.inf)
        rows = [
            unscaled
            if pair is None
            else (-1.0, 1.0, pair[0] / 2 + pair[1] / 2, pair[1] / 2 - pair[0] / 2, *pair)
            for box in boxes
            for pair in box.bounds or (None,) * box.size
        ]
        return np.array(rows).T


def misfit(made_for: BehaviorSpec, given: BehaviorSpec) -> str | None:
    """Say how a behaviour's arrays differ from those that a policy was made for. Names match in any order."""
    shapes = [{name: leaf.shape for name, leaf in spec.observations.items()} for spec in (made_for, given)]
    if shapes[0] != shapes[1]:
        return f"it was made for observations of shapes {shapes[0]}, but the agent has {shapes[1]}."
    sizes = [
        f"{spec.continuous_size} continuous actions and branches {spec.branches}"
        for spec in (made_for, given)
    ]
    return None if sizes[0] == sizes[1] else f"it was made for {sizes[0]}, but the agent has {sizes[1]}."


def _decode(space: Space, columns: dict[type, np.ndarray], batch: bool) -> Any:
    """Build a space's values, using up `columns` from the left."""
    if isinstance(space, Composite):
        parts = [_decode(part, columns, batch) for part in space.parts]
        return tuple(parts) if space.keys is None else dict(zip(space.keys, parts, strict=True))
    width = space.size if isinstance(space, Box) else len(space.counts)
    values = columns[type(space)]
    if values.shape[1] > width:
        values, columns[type(space)] = values[:, :width], values[:, width:]
    if isinstance(space, Choices) and any(space.starts):
        values = values + np.array(space.starts)
    values = values.astype(space.dtype).reshape(len(values), *space.shape)
    return values if batch else values[0]


def _follow(obs: Any, route: Route) -> Any:
    for key in route:
        try:
            obs = obs[key]
        except (KeyError, IndexError, TypeError):
            got = f"keys {list(obs)}" if isinstance(obs, Mapping) else f"a {type(obs).__name__}"
            raise SpaceError(f"The observation has no part {leaf_name(route)!r}: got {got}.") from None
    return obs


def _follow_each(name: str, leaf: Leaf, observations: Sequence[Any], route: Route) -> Any:
    values = [_follow(obs, route) for obs in observations] if route else observations
    try:
        return np.asarray(values)
    except ValueError:
        # Their shapes differ. One at a time, the error names the shape that is wrong.
        for value in values:
            _encode(name, leaf, value, batch=False)
        raise


def _encode(name: str, leaf: Leaf, value: Any, batch: bool) -> np.ndarray:
    try:
        array = np.asarray(value if batch else [value])
    except ValueError:
        raise SpaceError(f"Observation {name!r} is ragged; its space has shape {leaf.shape}.") from None
    if array.ndim == 0 or array.shape[1:] != leaf.shape:
        raise SpaceError(f"Observation {name!r} has shape {array.shape[1:]}; its space has {leaf.shape}.")
    if array.dtype.kind not in "biuf":
        raise SpaceError(f"Observation {name!r} holds {array.dtype} values; its space holds numbers.")
    if not leaf.dtype.startswith("float") and array.dtype != leaf.dtype:
        with np.errstate(invalid="ignore"):
            changed = array.astype(leaf.dtype) != array
        if changed.any():
            raise SpaceError(
                f"Observation {name!r} holds {array[changed][0]}, but its space declares {leaf.dtype}. "
                "Declare a float space, or convert the values."
            )
    if isinstance(leaf, Box):
        return array.astype(np.uint8 if leaf.image else np.float32)
    starts, counts = np.reshape(leaf.starts, leaf.shape), np.reshape(leaf.counts, leaf.shape)
    index = array.astype(np.int64) - starts
    outside = (index < 0) | (index >= counts)
    if outside.any():
        raise SpaceError(
            f"Observation {name!r} holds {array[outside][0]}; its space runs from {starts} "
            f"to {starts + counts - 1}."
        )
    return index.astype(np.int32)
