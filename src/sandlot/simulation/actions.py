"""What hooks see of actions."""

from typing import TypeVar

import numpy as np

from sandlot.core.errors import WorldError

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

    def __init__(self, continuous: np.ndarray, discrete: np.ndarray, mask: ActionMask) -> None:
        self._continuous = continuous
        self._discrete = discrete
        self._mask = mask

    @property
    def continuous(self) -> np.ndarray:
        return self._continuous

    @continuous.setter
    def continuous(self, values: np.ndarray) -> None:
        self._continuous[:] = values

    @property
    def discrete(self) -> np.ndarray:
        return self._discrete

    @discrete.setter
    def discrete(self, values: np.ndarray) -> None:
        self._discrete[:] = values

    def allowed(self, branch: int, index: int) -> bool:
        """Whether the mask of the latest decision allowed this choice."""
        return self._mask._allowed[self._mask._place(branch, index)]

    def _zero(self) -> None:
        for index in range(len(self._continuous)):
            self._continuous[index] = 0.0
        for index in range(len(self._discrete)):
            self._discrete[index] = 0


def scale_action(x: Values, low: float, high: float) -> Values:
    """Map [-1, 1] onto [low, high]."""
    return low + (x + 1.0) * 0.5 * (high - low)
