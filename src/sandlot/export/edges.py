"""What lies between a file's tensors and a policy's arrays. It is traced along with the model."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sandlot.bridges.playback import tensors
from sandlot.bridges.playback.tensors import Input
from sandlot.core.errors import ExportError, SpaceError
from sandlot.core.players import MEMORY
from sandlot.core.spaces import Box, Choices
from sandlot.core.specs import BehaviorSpec


class Port(NamedTuple):
    """A tensor [B, *shape] of the file."""

    name: str
    shape: tuple[int, ...]
    dtype: str


class Edges:
    """The tensors of one behaviour's file, with or without Unity's contract."""

    def __init__(self, spec: BehaviorSpec, memory_size: int, unity: bool) -> None:
        self._spec, self._memory_size, self._unity = spec, memory_size, unity
        self._observed = _fed_by_unity(spec) if unity else tensors.plain_inputs(spec)
        choices = (sum(spec.branches),)
        if unity:
            self._mask = Port(tensors.UNITY_MASK, choices, "float32")
            self._memory = Port(tensors.UNITY_MEMORY_IN, (1, memory_size), "float32")
        else:
            self._mask = Port(tensors.MASK, choices, "bool")
            self._memory = Port(tensors.MEMORY_IN, (memory_size,), "float32")

    @property
    def inputs(self) -> list[Port]:
        others = [port for port in (self._mask, self._memory) if 0 not in port.shape]
        return [*(Port(each.name, each.shape, each.dtype) for each in self._observed), *others]

    @property
    def constants(self) -> dict[str, Any]:
        """The outputs from which Unity learns what kind of model it has."""
        if not self._unity:
            return {}
        spec = self._spec
        return {
            tensors.VERSION: [3],
            tensors.MEMORY_SIZE: [self._memory_size],
            **({tensors.CONTINUOUS_SIZE: [spec.continuous_size]} if spec.continuous_size else {}),
            **({tensors.BRANCHES: [spec.branches]} if spec.branches else {}),
        }

    def read(self, given: Mapping[str, jax.Array]) -> tuple[dict[str, jax.Array], jax.Array | None]:
        """Return the observations and the mask, from a batch of one. Images are floats, but run to 255."""
        obs = {name: jnp.zeros((1, *leaf.shape)) for name, leaf in self._spec.observations.items()}
        for each in self._observed:
            values = given[each.name].transpose(0, 2, 3, 1) if each.turned else given[each.name]
            values = values.reshape(1, *each.leaf.shape)
            if isinstance(each.leaf, Choices):
                values = jnp.round(values).astype(jnp.int32) if self._unity else values
                obs[each.key] = values - np.reshape(each.leaf.starts, each.leaf.shape)
            else:
                obs[each.key] = jnp.round(255 * values) if each.is_scaled else values.astype(jnp.float32)
        if self._memory_size:
            obs[MEMORY] = given[self._memory.name].reshape(1, -1)
        mask = given.get(self._mask.name)
        return obs, mask > 0.5 if self._unity and mask is not None else mask

    def outputs(self, sampled: bool) -> list[Port]:
        """Those of the best actions, or of sampled ones. Any memory comes last."""
        spec, memory = self._spec, self._memory_size
        if self._unity:
            prefix = "" if sampled else tensors.DETERMINISTIC
            ports = [
                Port(prefix + tensors.CONTINUOUS, (spec.continuous_size,), "float32"),
                Port(prefix + tensors.DISCRETE, (len(spec.branches),), "int64"),
                Port(tensors.UNITY_MEMORY_OUT, (1, memory), "float32"),
            ]
            return [port for port in ports if 0 not in port.shape]
        prefix = tensors.SAMPLED if sampled else ""
        ports = [
            Port(prefix + name, leaf.shape, "float32" if isinstance(leaf, Box) else "int64")
            for name, leaf in tensors.plain_outputs(spec).items()
        ]
        return ports + [Port(prefix + tensors.MEMORY_OUT, (memory,), "float32")] * bool(memory)

    def write(self, results: tuple[jax.Array, ...]) -> list[jax.Array]:
        """Return the values of `outputs`, from what an algorithm's `predict` or `sample` gave."""
        spec, (continuous, discrete) = self._spec, results[:2]
        if spec.continuous_size:
            floor, ceiling, middle, radius, low, high = spec.scaling.astype(np.float32)
            if np.isfinite(floor).any():
                continuous = jnp.clip(continuous, floor, ceiling)
            if middle.any() or (radius != 1).any():
                continuous = jnp.clip(continuous * radius + middle, low, high)
        discrete, starts = discrete.astype(jnp.int32), tensors.action_starts(spec)
        left = {Box: continuous, Choices: discrete + starts if starts.any() else discrete}
        parts = []
        if self._unity:
            parts = [each for each in left.values() if each.size]
        else:
            for leaf in tensors.plain_outputs(spec).values():
                part, left[type(leaf)] = jnp.split(left[type(leaf)], [Box(leaf.shape).size], axis=1)
                parts.append(part)
        return parts + [results[-1]] * bool(self._memory_size)


def _fed_by_unity(spec: BehaviorSpec) -> list[Input]:
    try:
        inputs = tensors.unity_inputs(spec)
        if not inputs:
            raise SpaceError("it observes nothing, and Unity needs at least one sensor.")
        if (starts := tensors.action_starts(spec)).any():
            raise SpaceError(f"its choices start at {starts.tolist()}, and Unity counts each branch from 0.")
    except SpaceError as error:
        raise ExportError(f"This policy cannot be exported for Unity: {error}") from None
    return inputs
