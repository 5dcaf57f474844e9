"""Turns what lock-step Gymnasium copies return into steps. Copy i is slot i."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sandlot.bridges.values import read_masks, read_rewards
from sandlot.core.environment import Endings, Reports, Step
from sandlot.core.specs import BehaviorSpec

BEHAVIOR = "agent"
NOBODY = np.zeros(0, np.int64)


class StepBuilder:
    """Builds endings and decisions. Arguments named `masks` hold one `action_mask` or None for each row."""

    def __init__(self, spec: BehaviorSpec, copies: int, info_masks: bool) -> None:
        self.spec = spec
        self.everyone = np.arange(copies)
        self.reads_masks = info_masks and bool(spec.branches)
        self._zeros, self._ones = np.zeros(copies), np.ones(copies)
        self._team, self._group = np.zeros(copies, np.int64), np.full(copies, -1)
        self._counted, self._outcome = np.ones(copies, bool), np.full(copies, np.nan)
        self._no_endings: Endings | None = None

    def rewards(self, values: Sequence[Any] | np.ndarray) -> np.ndarray:
        """Copy one reward for each copy into a [N] array."""
        return read_rewards(values).reshape(len(self.everyone))

    def endings(
        self,
        slot: np.ndarray,
        obs: dict[str, np.ndarray],
        masks: Sequence[Any] | None,
        reward: np.ndarray,
        terminated: np.ndarray,
    ) -> Endings:
        """Report the copies in `slot` as ended. Every other argument has a row for each of them."""
        n = len(slot)
        return Endings(
            *(slot, obs, self._mask(masks), reward, self._zeros[:n], self._ones[:n]),
            *(slot, self._team[:n], self._group[:n]),
            truncated=~terminated,
            counted=self._counted[:n],
            outcome=self._outcome[:n],
        )

    def step(
        self,
        endings: Endings | None,
        obs: dict[str, np.ndarray],
        masks: Sequence[Any] | None,
        reward: np.ndarray,
        begun: np.ndarray = NOBODY,
        deciding: np.ndarray | None = None,
    ) -> dict[str, Step]:
        """Join the endings with all copies' news. Those in `begun` were just reset; None means all decide."""
        slot, mask, elapsed = self.everyone, self._mask(masks), self._ones
        zeros, team, group = self._zeros, self._team, self._group
        if len(begun):
            elapsed = elapsed.copy()
            reward[begun] = elapsed[begun] = 0
        if deciding is not None:
            slot, obs, reward, elapsed = deciding, take(obs, deciding), reward[deciding], elapsed[deciding]
            zeros, team, group = zeros[deciding], team[deciding], group[deciding]
            mask = None if mask is None else mask[deciding]
        if endings is None:
            if self._no_endings is None:
                self._no_endings = self.endings(NOBODY, take(obs, NOBODY), None, zeros[:0], np.zeros(0, bool))
            endings = self._no_endings
        return {BEHAVIOR: Step(endings, Reports(slot, obs, mask, reward, zeros, elapsed, slot, team, group))}

    def _mask(self, masks: Sequence[Any] | None) -> np.ndarray | None:
        return read_masks(masks, self.spec.branches) if masks is not None and self.reads_masks else None


def take(obs: dict[str, np.ndarray], rows: np.ndarray) -> dict[str, np.ndarray]:
    """Copy some rows of every observed array."""
    return {name: values[rows] for name, values in obs.items()}
