"""The tensors of an exported policy: their names, and how each stands for one of a policy's arrays."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sandlot.core.errors import SpaceError
from sandlot.core.spaces import Box, Choices, Leaf, Route, leaf_name, leaves
from sandlot.core.specs import BehaviorSpec

SPEC_KEY = "sandlot.spec"  # in the metadata: the BehaviorSpec, as JSON

MASK, MEMORY_IN, MEMORY_OUT = "mask", "memory", "next_memory"
SAMPLED = "sampled_"  # before the name of an output

UNITY_MASK, UNITY_MEMORY_IN, UNITY_MEMORY_OUT = "action_masks", "recurrent_in", "recurrent_out"
VERSION, MEMORY_SIZE = "version_number", "memory_size"
CONTINUOUS, CONTINUOUS_SIZE = "continuous_actions", "continuous_action_output_shape"
DISCRETE, BRANCHES = "discrete_actions", "discrete_action_output_shape"
DETERMINISTIC = "deterministic_"  # before the name of an output


class Input(NamedTuple):
    """A tensor [B, *shape] that carries the observation `key`."""

    name: str
    key: str
    leaf: Leaf
    shape: tuple[int, ...]
    dtype: str
    turned: bool = False
    """Whether the channels come first in the tensor, and last in the observation."""

    @property
    def is_scaled(self) -> bool:
        """Whether it holds an image in which 1 means 255."""
        return isinstance(self.leaf, Box) and bool(self.leaf.image) and self.dtype == "float32"

    def fill(self, values: np.ndarray) -> np.ndarray:
        """Return the tensor for an array as `BehaviorSpec.encode` gives it."""
        if isinstance(self.leaf, Choices):
            values = values + np.reshape(self.leaf.starts, self.leaf.shape)
        if self.turned:
            values = values.transpose(0, 3, 1, 2)
        if self.is_scaled:
            values = values / np.float32(255)
        return np.ascontiguousarray(values, self.dtype).reshape(len(values), *self.shape)


def plain_inputs(spec: BehaviorSpec) -> list[Input]:
    """Return a tensor for each observation, in the space's own form."""
    inputs = []
    for route, leaf in leaves(spec.observation_space):
        dtype = "int64" if isinstance(leaf, Choices) else "uint8" if leaf.image else "float32"
        inputs.append(Input(_under("obs", route), leaf_name(route), leaf, leaf.shape, dtype))
    return inputs


def plain_outputs(spec: BehaviorSpec) -> dict[str, Leaf]:
    """Return a tensor's name for each part of the action."""
    return {_under("action", route): leaf for route, leaf in leaves(spec.action_space)}


def unity_inputs(spec: BehaviorSpec) -> list[Input]:
    """Return the float tensors `obs_0`, `obs_1`, ... in the order of the space, or of names such as those."""
    keys = list(spec.observations)
    numbered, inputs = are_numbered(keys), list[Input]()
    for index, key in enumerate(sorted(keys, key=lambda key: int(key[4:])) if numbered else keys):
        leaf = spec.observations[key]
        if not math.prod(leaf.shape):  # an empty vector is no sensor, unless Unity has numbered it
            continue
        if len(leaf.shape) > 3:
            raise SpaceError(f"the observation {key!r} is {leaf}, and Unity's sensors have at most 3 axes.")
        turned = isinstance(leaf, Box) and leaf.layout == "hwc"
        shape = (leaf.shape[2], *leaf.shape[:2]) if turned else leaf.shape or (1,)
        inputs.append(Input(f"obs_{index if numbered else len(inputs)}", key, leaf, shape, "float32", turned))
    return inputs


def are_numbered(keys: Iterable[str]) -> bool:
    """Whether observations are known only by their place among Unity's sensors."""
    return all(re.fullmatch("obs_[0-9]{1,6}", key) for key in keys)


def action_starts(spec: BehaviorSpec) -> np.ndarray:
    """Return the first choice of each branch."""
    parts = (leaf.starts for _, leaf in leaves(spec.action_space) if isinstance(leaf, Choices))
    return np.array([start for starts in parts for start in starts], np.int64)


def _under(root: str, route: Route) -> str:
    return "/".join(map(str, (root, *route)))
