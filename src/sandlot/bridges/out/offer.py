"""A world's observations, masks and actions in the forms that Gymnasium and PettingZoo users expect."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from sandlot.core.environment import Actions
from sandlot.core.errors import SpaceError
from sandlot.core.spaces import Box, Composite, Space
from sandlot.core.specs import BehaviorSpec

log = logging.getLogger("sandlot")


class Offer:
    """One behaviour of a world, as another library sees it."""

    def __init__(self, name: str, spec: BehaviorSpec, masked: bool) -> None:
        self.name = name
        self.spec = spec
        self.masked = masked and bool(spec.branches)
        self.is_dict = isinstance(spec.observation_space, Composite)
        """Whether observations come by name. A lone vector can be made to."""
        self._warned = False

    def observation_space(self) -> spaces.Space:
        parts = [(name, _to_gymnasium(leaf)) for name, leaf in self.spec.observations.items()]
        return spaces.Dict(parts) if self.is_dict else parts[0][1]

    def action_space(self) -> spaces.Space:
        return _to_gymnasium(self.spec.action_space)

    def blank(self, rows: int) -> dict[str, np.ndarray]:
        """Return a batch of observations that are all zeros."""
        return {
            name: np.zeros((rows, *leaf.shape), leaf.dtype) for name, leaf in self.spec.observations.items()
        }

    def form(self, arrays: dict[str, np.ndarray]) -> Any:
        """Put named arrays into the form of the observation space."""
        return arrays if self.is_dict else next(iter(arrays.values()))

    def observation(self, arrays: Mapping[str, np.ndarray], row: int) -> Any:
        """Copy one row of a batch into that form."""
        return self.form({name: values[row].copy() for name, values in arrays.items()})

    def mask(self, allowed: np.ndarray) -> Any:
        """Copy one agent's mask into the form that the action space's `sample` takes."""
        spec = self.spec
        mask: Any = allowed.astype(np.int8)
        if len(spec.branches) > 1:
            mask = tuple(np.split(mask, np.cumsum(spec.branches[:-1])))
        return {"continuous": None, "discrete": mask} if spec.continuous_size else mask

    def actions(self, given: Any, rows: int | None = None) -> Actions:
        """Read one action in the form of the action space, or a batch of `rows`."""
        size, branches = self.spec.continuous_size, len(self.spec.branches)
        count = rows or 1
        try:
            if not branches:
                return Actions(_table(given, count, size, "fiu"), np.zeros((count, 0), np.int64))
            if not size:
                return Actions(np.zeros((count, 0)), _table(given, count, branches, "iu"))
            continuous, discrete = given["continuous"], given["discrete"]
            return Actions(_table(continuous, count, size, "fiu"), _table(discrete, count, branches, "iu"))
        except (ValueError, TypeError, KeyError, IndexError):
            wanted = "an action" if rows is None else f"a batch of {rows} actions"
            raise SpaceError(
                f"{self.name} takes {wanted} from {self.action_space()}, but got {given!r:.200}."
            ) from None

    def within(self, actions: Actions, allowed: np.ndarray) -> Actions:
        """Replace forbidden choices. A library that reads no masks makes them, and they may break a world."""
        discrete = first_allowed(actions.discrete, allowed, self.spec.branches)
        if not self._warned and (discrete != actions.discrete).any():
            self._warned = True
            log.warning(
                f"{self.name} was given an action that its mask forbids, and took the first allowed one "
                "instead. Have the policy read info['action_mask']. This is said only once."
            )
        return Actions(actions.continuous, discrete)


def first_allowed(discrete: np.ndarray, allowed: np.ndarray, branches: tuple[int, ...]) -> np.ndarray:
    """Return [N, branches] choices, with the first allowed one in place of each that is forbidden."""
    result, rows, start = discrete.astype(np.int64), np.arange(len(discrete)), 0
    for branch, count in enumerate(branches):
        part, choice = allowed[:, start : start + count], result[:, branch]
        # One that is out of range stays, for the world to refuse.
        forbidden = (choice >= 0) & (choice < count) & ~part[rows, choice % count]
        choice[forbidden] = part[forbidden].argmax(axis=1)
        start += count
    return result


def _table(values: Any, rows: int, columns: int, kinds: str) -> np.ndarray:
    array = np.asarray(values)
    # A batch with its axes swapped has the right size too.
    if array.dtype.kind not in kinds or (rows > 1 and array.shape[:1] != (rows,)):
        raise ValueError
    return array.reshape(rows, columns)


def _to_gymnasium(space: Space) -> spaces.Space:
    if isinstance(space, Composite):
        return spaces.Dict(list(zip(space.keys or (), map(_to_gymnasium, space.parts), strict=True)))
    if not isinstance(space, Box):
        return spaces.MultiDiscrete(list(space.counts)) if space.shape else spaces.Discrete(space.counts[0])
    if space.image:
        return spaces.Box(0, 255, space.shape, np.uint8)
    limit = 1.0 if space.bounds else np.inf
    return spaces.Box(-limit, limit, space.shape, np.float32)
