"""The lifecycle's own bookkeeping, kept apart from the fields of the user's classes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sandlot.simulation.actions import Action
    from sandlot.simulation.group import Group
    from sandlot.simulation.outbox import Outbox

# Requests and endings are ranked, so that several in one tick merge into the strongest.
NOTHING, ACT, DECIDE = 0, 1, 2
ABANDONED, INTERRUPTED, TERMINATED = 1, 2, 3
NO_WINNER = -1


# Slots keep these small: as Python, a tick over many copies waits mostly on memory.
@dataclass(slots=True, eq=False)
class Match:
    """Where one arena stands."""

    copy: int
    resets: bool  # whether the arena has episodes of its own, as far as is known
    started: bool = False
    closing: bool = False  # final observations are being taken
    closings: int = 0
    clock: int = 0  # ticks begun, in all episodes
    asked: bool = False  # for an ending, by anybody, since the last tick
    held: bool = False  # such a request, set aside until the next tick opens
    acted_at: int = 0  # the clock when the actions of a tick last ended
    began_at: int = 0  # the clock when this episode began
    idle: int = 0  # ticks in a row in which nobody decided
    idle_at: int = 0  # the last of them
    ending: int = NOTHING
    winner: int = NO_WINNER
    population_changed: bool = False

    def end(self, ending: int) -> None:
        self.ending = max(self.ending, ending)
        self.asked = True

    @property
    def moment(self) -> int:
        """Differs between any two rounds of observations."""
        return self.clock + self.closings


@dataclass(slots=True, eq=False)
class Census:
    """Counts of the slots in one `Agents`."""

    match: Match
    enabled: int = 0
    taken: int = 0
    first_free: int = 0  # no slot before this one is free


@dataclass(slots=True, eq=False)
class Life:
    """Where one agent stands."""

    census: Census
    index: int
    episode_id: int
    _host: Any  # its `Cohort`, or before that the `Backstage`; for Python alone
    action: Action = field(init=False)  # the last one
    given: Action = field(init=False)  # a copy for hooks, which may change it
    slot: int = field(init=False)  # among all agents of its behaviour, in all copies
    decisions: Outbox = field(init=False)
    endings: Outbox = field(init=False)
    has_model: bool = False  # this and the next say when compiled code must tell the host of a new life
    has_writers: bool = False
    group: Group | None = None
    taken: bool = False  # it holds its slot, though it may be disabled or dying
    enabled: bool = False
    playing: bool = False  # it has an open episode
    born_at: int = 0  # the clock when it was spawned
    dying: bool = False
    returning: bool = False  # enabled again while its last episode was still open
    request: int = NOTHING  # for the next tick
    task: int = NOTHING  # in this tick
    ending: int = NOTHING
    closed: bool = False  # its final observation is sent, and the rest is still to be cleared
    steps: int = 0
    reported_at: int = 0
    episodes: int = 0
    reward: float = 0.0
    total_reward: float = 0.0
    group_reward: float = 0.0
    reported_time: float = 0.0

    def end(self, ending: int) -> None:
        if ending > self.ending:
            self.ending = ending
        self.census.match.asked = True

    def leave(self, ending: int) -> None:
        self.census.match.population_changed = True
        self.set_enabled(False)
        self.task = NOTHING
        self.end(ending)

    def clear(self) -> None:
        """Forget what belongs to an episode."""
        self.request = self.task = self.ending = NOTHING
        self.steps = self.reported_at = 0
        self.reward = self.total_reward = self.group_reward = 0.0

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
