"""The lifecycle's own bookkeeping, kept apart from the fields of the user's classes."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sandlot.simulation.actions import Action
    from sandlot.simulation.outbox import Outbox

# Requests and endings are ranked, so that several in one tick merge into the strongest.
NOTHING, ACT, DECIDE = 0, 1, 2
ABANDONED, INTERRUPTED, TERMINATED = 1, 2, 3
NO_WINNER = -1


class Match:
    """Where one arena stands."""

    def __init__(self) -> None:
        self.started = False
        self.mid_tick = False  # between the decisions and the actions
        self.ticks = 0  # in this episode
        self.idle = 0  # ticks since anybody decided
        self.ending = NOTHING
        self.winner = NO_WINNER
        self.asked = False  # for an ending, by anybody, since the last tick
        self.population_changed = False


class Census:
    """Counts of the slots in one `Agents`."""

    def __init__(self, match: Match) -> None:
        self.match = match
        self.enabled = 0
        self.taken = 0
        self.first_free = 0  # no slot before this one is free


class Life:
    """Where one agent stands."""

    action: Action
    slot: int  # among all agents of its behaviour, in all copies
    decisions: Outbox
    endings: Outbox

    def __init__(self, census: Census, index: int, serial: int) -> None:
        self.census = census
        self.index = index
        self.taken = False  # it holds its slot, though it may be disabled or dying
        self.enabled = False
        self.playing = False  # it has an open episode
        self.newborn = False
        self.dying = False
        self.returning = False  # enabled again while its last episode was still open
        self.request = NOTHING  # for the next tick
        self.task = NOTHING  # in this tick
        self.ending = NOTHING
        self.closed = False  # its final observation is sent, and the rest is still to be cleared
        self.steps = 0
        self.reported_at = 0
        self.episodes = 0
        self.episode_id = serial
        self.reward = 0.0
        self.total_reward = 0.0

    def end(self, ending: int) -> None:
        if ending > self.ending:
            self.ending = ending
        self.census.match.asked = True

    def clear(self) -> None:
        """Forget what belongs to an episode."""
        self.request = self.task = self.ending = NOTHING
        self.steps = self.reported_at = 0
        self.reward = self.total_reward = 0.0

    def set_enabled(self, enabled: bool) -> None:
        self.census.enabled += int(enabled) - int(self.enabled)
        self.enabled = enabled

    def take_slot(self) -> None:
        self.taken = True
        self.census.taken += 1
        self.episodes = 0

    def free_slot(self) -> None:
        self.set_enabled(False)
        self.taken = self.dying = self.returning = False
        self.census.taken -= 1
        self.census.first_free = min(self.census.first_free, self.index)
