"""Agents that earn rewards and end episodes together."""

from __future__ import annotations

import math

from sandlot.core.errors import NonFiniteError
from sandlot.simulation.state import INTERRUPTED, TERMINATED, Life


class Group:
    """What is done to a group reaches those of its members that take part."""

    def __init__(self, number: int) -> None:
        self.number = number
        self._lives: list[Life] = []

    def __len__(self) -> int:
        """How many members are enabled."""
        count = 0
        for life in self._lives:
            count += int(life.enabled)
        return count

    def add_reward(self, reward: float) -> None:
        """Add to each member's pending group reward, which is kept apart from its own."""
        if not math.isfinite(reward):
            raise NonFiniteError(
                f"Group {self.number} was given a reward of {reward}. Rewards must be finite."
            )
        for life in self._lives:
            if life.playing or life.enabled:
                life.group_reward += reward

    def set_reward(self, reward: float) -> None:
        """Replace the group reward pending since each member's last decision."""
        for life in self._lives:
            life.group_reward = 0.0
        self.add_reward(reward)

    def end_episode(self) -> None:
        """End every member's episode for good."""
        self._end(TERMINATED)

    def interrupt_episode(self) -> None:
        """Cut every member's episode short."""
        self._end(INTERRUPTED)

    def _end(self, ending: int) -> None:
        for life in self._lives:
            if life.enabled:
                life.end(ending)
