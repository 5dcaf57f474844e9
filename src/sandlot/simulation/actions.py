"""What hooks see of actions."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np

from sandlot.core.errors import WorldError
from sandlot.simulation.fields import guarded

Values = TypeVar("Values", float, np.ndarray)


class ActionMask:
    """Which discrete choices an agent may take at this decision. All start allowed."""

    def __init__(self, starts: np.ndarray, allowed: np.ndarray) -> None:
        self._starts = starts  # of each branch in `allowed`, and the end of the last
        self._allowed = allowed

    def forbid(self, branch: int, index: int) -> None:
        self._allowed[self._place(branch, index)] = False

    def _place(self, branch: int, index: int) -> int:
        if not 0 <= branch < len(self._starts) - 1:
            raise WorldError(f"There is no branch {branch}: the agent has {len(self._starts) - 1}.")
        start, end = self._starts[branch], self._starts[branch + 1]
        if not 0 <= index < end - start:
            raise WorldError(f"Branch {branch} has no choice {index}: it has {end - start}.")
        return start + index


class Action:
    """One agent's action: `continuous` floats in [-1, 1], and one `discrete` choice per branch."""

    __slots__ = ("_mask", "continuous", "discrete")
    continuous: np.ndarray
    discrete: np.ndarray
    _mask: ActionMask

    def __init__(self, continuous: np.ndarray, discrete: np.ndarray, mask: ActionMask) -> None:
        for name, value in (("continuous", continuous), ("discrete", discrete), ("_mask", mask)):
            object.__setattr__(self, name, value)

    def __setattr__(self, name: str, values: Any) -> None:
        """Assignment copies, as for an array field: these arrays are rows of the behaviour's table."""
        guarded(getattr(self, name))[...] = values

    def allowed(self, branch: int, index: int) -> bool:
        """Whether the mask of the latest decision allowed this choice."""
        return self._mask._allowed[self._mask._place(branch, index)]

    def _copy(self, other: Action) -> None:
        for index in range(len(self.continuous)):
            self.continuous[index] = other.continuous[index]
        for index in range(len(self.discrete)):
            self.discrete[index] = other.discrete[index]

    def _zero(self) -> None:
        for index in range(len(self.continuous)):
            self.continuous[index] = 0.0
        for index in range(len(self.discrete)):
            self.discrete[index] = 0


def scale_action(x: Values, low: float, high: float) -> Values:
    """Map [-1, 1] onto [low, high]."""
    return low + (x + 1.0) * 0.5 * (high - low)
