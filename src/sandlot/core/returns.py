"""Adds up one behaviour's raw rewards into the returns of its episodes."""

from typing import NamedTuple

import numpy as np

from sandlot.core.environment import Step


class Episodes(NamedTuple):
    """Finished episodes, one row each."""

    returns: np.ndarray  # the agent's own rewards
    group_returns: np.ndarray  # what its group earned while it lived
    lengths: np.ndarray  # decisions
    copy: np.ndarray


_NONE = Episodes(np.zeros(0), np.zeros(0), np.zeros(0, np.int64), np.zeros(0, np.int64))


def covering(by_slot: np.ndarray, slots: np.ndarray, fill: float = 0) -> np.ndarray:
    """Return `by_slot`, or a longer copy padded with `fill` if one of `slots` lies past its end."""
    needed = int(slots[slots.argmax()]) + 1 if len(slots) else 0  # on a few slots, far quicker than `max`
    if needed <= len(by_slot):
        return by_slot
    longer = np.full((max(needed, 2 * len(by_slot)), *by_slot.shape[1:]), fill, by_slot.dtype)
    longer[: len(by_slot)] = by_slot
    return longer


class Returns:
    """The running returns and length of each slot's open episode."""

    def __init__(self) -> None:
        self.returns = np.zeros(0)
        self.group_returns = np.zeros(0)
        self.lengths = np.zeros(0, np.int64)

    def add(self, step: Step) -> Episodes:
        """Take in a step, and return the episodes that it finished, less the abandoned ones."""
        endings, decisions = step
        finished = _NONE
        if len(endings):
            slot, counted = self._cover(endings.slot), endings.counted
            returns = self.returns[slot] + endings.reward
            group_returns = self.group_returns[slot] + endings.group_reward
            finished = Episodes(returns, group_returns, self.lengths[slot], endings.copy.copy())
            if np.count_nonzero(counted) < len(counted):
                finished = Episodes(*(column[counted] for column in finished))
            self.returns[slot] = self.group_returns[slot] = self.lengths[slot] = 0
        if len(decisions):
            slot = self._cover(decisions.slot)
            self.returns[slot] += decisions.reward
            self.lengths[slot] += 1
            if np.count_nonzero(decisions.group_reward):
                self.group_returns[slot] += decisions.group_reward
        return finished

    def _cover(self, slots: np.ndarray) -> np.ndarray:
        self.returns = covering(self.returns, slots)
        if len(self.lengths) < len(self.returns):
            self.group_returns = covering(self.group_returns, slots)
            self.lengths = covering(self.lengths, slots)
        return slots
