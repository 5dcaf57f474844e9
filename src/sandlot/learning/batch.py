"""Experience in the form that an update takes, and the padding that keeps its shapes few."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from sandlot.core.errors import SpaceError
from sandlot.core.players import MEMORY
from sandlot.core.spaces import Choices, Leaf
from sandlot.core.specs import BehaviorSpec

Types = dict[str, tuple[tuple[int, ...], type]]


class Batch(NamedTuple):
    """B decisions, each with what came of it. One agent's decisions are in order, and linked by `next`.

    `obs` has a row for each decision, and then up to B more that only bootstrap: the final observations
    of truncated episodes, and those of agents that are still playing.
    """

    obs: dict[str, Any]  # [B or more, *shape] each, as `BehaviorSpec.encode` gives them
    mask: Any  # [B, sum(branches)] bool, true = allowed
    continuous: Any  # [B, continuous_size], as sampled: neither clipped nor scaled
    discrete: Any  # [B, branches]
    log_prob: Any  # [B], under the policy that acted
    reward: Any  # [B], earned between this decision and what follows it
    elapsed: Any  # [B], ticks or the arena's own time, likewise
    terminated: Any  # [B] bool
    next: Any  # [B], the later row of `obs` that follows; ignored where terminated
    group_reward: Any = None  # [B], what its group earned meanwhile; None if there are no groups

    @classmethod
    def blank(cls, spec: BehaviorSpec, size: int, memory: int = 0) -> Self:
        """Return nothing but padding, in the shapes that `padded` gives."""
        obs = {name: np.zeros((0, *shape)) for name, (shape, _) in observation_types(spec, memory).items()}
        columns = {name: np.zeros((0, *shape)) for name, (shape, _) in column_types(spec).items()}
        return cls(obs=obs, terminated=[], next=[], **columns).padded(spec, size, memory)

    def padded(self, spec: BehaviorSpec, size: int, memory: int = 0) -> Self:
        """Check the batch, and return it with `size` decisions and twice as many observations."""
        rows = len(self.reward)
        seen = min(max([rows, *map(len, self.obs.values())]), 2 * rows)
        obs = fit_observations("obs", self.obs, observation_types(spec, memory), seen, 2 * size)
        whole = self._replace(group_reward=np.zeros(rows)) if self.group_reward is None else self
        columns = {
            name: fit(name, getattr(whole, name), (rows, *shape), dtype, size)
            for name, (shape, dtype) in column_types(spec).items()
        }
        terminated = fit("terminated", self.terminated, (rows,), bool, size)
        following = np.where(terminated, 0, fit("next", self.next, (rows,), np.int32, size))
        wrong = ~terminated & ((following <= np.arange(size)) | (following >= seen))
        if wrong.any():
            row = wrong.argmax()
            raise SpaceError(f"The batch's next[{row}] is {following[row]}; it must be a later row of obs.")
        return type(self)(obs=obs, terminated=terminated, next=following, **columns)

    def in_sequences(self, rows: int) -> Self:
        """Reorder the first `rows` decisions of a padded batch, so that each agent's lie together."""
        inner = np.flatnonzero(~self.terminated & (self.next < rows))
        start = np.arange(rows)
        start[self.next[inner]] = inner
        while ((earlier := start[start]) != start).any():
            start = earlier
        order = np.concatenate([np.argsort(start, kind="stable"), np.arange(rows, 2 * len(self.next))])
        place = np.argsort(order).astype(np.int32)
        obs, *columns = self._replace(next=place[self.next])
        return type(self)(
            {name: values[order] for name, values in obs.items()}, *(x[order[: len(x)]] for x in columns)
        )


def observation_types(spec: BehaviorSpec, memory: int = 0) -> Types:
    """Return the shape and the type of each observation. `memory` is the size of an agent's state."""
    types: Types = {name: (leaf.shape, stored_type(leaf)) for name, leaf in spec.observations.items()}
    return types | {MEMORY: ((memory,), np.float32)} if memory else types


def row_bytes(spec: BehaviorSpec, memory: int = 0) -> int:
    """Return what one stored decision takes, with its links."""
    columns = [*observation_types(spec, memory).values(), *column_types(spec).values()]
    return sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in columns) + (
        16 if memory else 8
    )


def column_types(spec: BehaviorSpec) -> Types:
    """Return the shape of a row and the type of each column, observations and links aside."""
    return {
        "mask": ((sum(spec.branches),), bool),
        "continuous": ((spec.continuous_size,), np.float32),
        "discrete": ((len(spec.branches),), np.int32),
        "log_prob": ((), np.float32),
        "reward": ((), np.float32),
        "group_reward": ((), np.float32),
        "elapsed": ((), np.float32),
    }


def stored_type(leaf: Leaf) -> type:
    """Return the type in which an observation reaches a policy."""
    return np.int32 if isinstance(leaf, Choices) else np.uint8 if leaf.image else np.float32


def padded_size(rows: int) -> int:
    """Round up to one of a few sizes, as each is compiled apart: 1, 8, 16, ... 256, 384, 512, 768, ..."""
    if rows <= 8:
        return 1 if rows == 1 else 8
    power = 1 << (rows - 1).bit_length()
    return power * 3 // 4 if power > 256 and rows <= power * 3 // 4 else power


def pad(array: np.ndarray, size: int) -> np.ndarray:
    """Extend an array to `size` rows with zeros; booleans with true, which means allowed or terminated."""
    if len(array) == size:
        return array
    longer = (np.ones if array.dtype == bool else np.zeros)((size, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


def fit_observations(what: str, obs: Mapping[str, Any], types: Types, rows: int, size: int) -> dict[str, Any]:
    if obs.keys() != types.keys():
        raise SpaceError(f"The batch observes {list(obs)}; the policy needs {list(types)}.")
    return {
        name: fit(f"{what}[{name!r}]", obs[name], (rows, *shape), dtype, size)
        for name, (shape, dtype) in types.items()
    }


def fit(name: str, values: Any, shape: tuple[int, ...], dtype: type, size: int) -> np.ndarray:
    array: np.ndarray = np.asarray(values, dtype)
    if array.shape != shape:
        raise SpaceError(f"The batch's {name} has shape {array.shape}; expected {shape}.")
    return pad(array, size)
