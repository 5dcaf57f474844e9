"""Decides which episodes an evaluation counts. Time is in calls of the environment.

Taking the first episodes to finish would favour short ones. So each copy has a quota, episodes are
chosen as they begin, and all that were chosen are waited for. Where arenas end, the quota is of the
arena's episodes, and every agent's episode within them counts. Elsewhere each slot has the quota.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from sandlot.core.environment import Endings, Reports, Step
from sandlot.core.returns import Returns, covering

CLOSED, UNWATCHED = -1, 2**62  # in place of a deadline
PATIENCE = 200  # how long, at least, an arena with no step limit is given to show that it ends


class Tally:
    """The counted episodes of some behaviours. `arena_steps` is as in `Target`.

    `bounded` says that by the world's own limits no episode has more than `max_steps` decisions.
    """

    def __init__(
        self,
        behaviors: Iterable[str],
        quotas: np.ndarray,
        max_steps: int,
        arena_steps: int | None,
        bounded: bool,
    ) -> None:
        self._arenas_left = quotas.copy()  # by copy
        self._arena_deadline = np.full(len(quotas), max_steps)
        self._max_steps = max_steps
        self._by_arena = bool(arena_steps)
        self._patience = PATIENCE if arena_steps == 0 else 0
        self._behaviors = {
            name: _Episodes(quotas, self._arenas_left, max_steps, bounded) for name in behaviors
        }

    def add(self, news: Mapping[str, Step], now: int) -> None:
        """Take in one call's steps, of all behaviours."""
        scored = [(self._behaviors[name], step) for name, step in news.items() if name in self._behaviors]
        for episodes, step in scored:
            episodes.end(step, now)
        self._end_arenas([step.endings for step in news.values() if len(step.endings)], now)
        for episodes, step in scored:
            episodes.decide(step.decisions, now)
        for episodes in self._behaviors.values():
            episodes.cut_overdue(now)

    def is_done(self, now: int) -> bool:
        everyone = self._behaviors.values()
        if self._by_arena:
            return self._arenas_left.max() <= 0 and not any(episodes.watched for episodes in everyone)
        return now >= self._patience and all(episodes.has_its_first(now) for episodes in everyone)

    def rows(self) -> Iterator[tuple[Any, ...]]:
        """Yield each counted episode's returns, length, whether it was cut off, and behaviour."""
        for name, episodes in self._behaviors.items():
            for *row, first in episodes.rows:
                if first or self._by_arena:
                    yield *row, name

    def _end_arenas(self, endings: list[Endings], now: int) -> None:
        ended = [part.copy[~np.isnan(part.outcome)] for part in endings]
        if any(map(len, ended)):
            copies = np.unique(np.concatenate(ended))
            self._by_arena = True
            self._arenas_left[copies] -= 1
            self._arena_deadline[copies] = now + self._max_steps
        if self._by_arena:
            self._arenas_left[self._arena_deadline <= now] = 0


class _Episodes:
    """One behaviour's episodes in the copies that have arena episodes left.

    Whether arenas end may show only later, so all are watched, and those within their slot's quota
    are marked as `first`.
    """

    def __init__(self, quotas: np.ndarray, arenas_left: np.ndarray, max_steps: int, bounded: bool) -> None:
        self.rows: list[tuple[Any, ...]] = []  # return, group return, length, capped, first
        self.watched = 0
        self._quotas, self._arenas_left, self._max_steps = quotas, arenas_left, max_steps
        self._bounded = bounded
        self._wanted = quotas.copy()  # by copy, the first episodes still to begin
        self._sums = Returns()
        self._deadline = np.zeros(0, np.int64)  # by slot, as are the next four
        self._copy = np.zeros(0, np.int64)
        self._begun = np.zeros(0, np.int64)
        self._decided_at = np.zeros(0, np.int64)
        self._first = np.zeros(0, bool)  # true only while it is watched
        self._last_event = 0
        self._next_cut = max_steps

    def end(self, step: Step, now: int) -> None:
        endings, finished = step.endings, self._sums.add(step)
        if not len(endings):
            return
        self._begin(endings, now)  # an episode may end with no decision
        watched = self._deadline[endings.slot] != UNWATCHED
        counts = watched[endings.counted]
        slots = endings.slot[endings.counted][counts]
        sums = finished.returns[counts], finished.group_returns[counts], finished.lengths[counts]
        self._score(slots, sums, capped=False)
        if self._first[endings.slot].any():
            self._last_event = now
        self._release(endings.slot[watched])
        self._deadline[endings.slot] = CLOSED

    def decide(self, decisions: Reports, now: int) -> None:
        if len(decisions):
            self._begin(decisions, now)
            self._decided_at[decisions.slot] = now

    def cut_overdue(self, now: int) -> None:
        """Score the episodes that have gone on too long. Their copies may never begin another."""
        if now < self._next_cut:
            return
        slots = np.flatnonzero((self._deadline != CLOSED) & (self._deadline <= now))
        if self._bounded:  # one that decides rarely needs more calls than it has decisions
            self._deadline[slots] = self._decided_at[slots] + self._max_steps
            slots = slots[self._deadline[slots] <= now]
        unanswered = self._decided_at[slots] == now
        sums = (
            self._sums.returns[slots],
            self._sums.group_returns[slots],
            self._sums.lengths[slots] - unanswered,
        )
        self._score(slots, sums, capped=True)
        self._release(slots)
        self._wanted[self._copy[slots]] = self._arenas_left[self._copy[slots]] = 0
        self._next_cut = int(self._deadline[self._deadline != CLOSED].min(initial=now + self._max_steps))

    def has_its_first(self, now: int) -> bool:
        """Whether the slots' quotas are met, or the episodes still wanted have long failed to begin."""
        if np.count_nonzero(self._first):
            return False
        return bool(self._wanted.max() <= 0) or now - self._last_event >= self._max_steps

    def _begin(self, reports: Reports, now: int) -> None:
        self._deadline = covering(self._deadline, reports.slot, CLOSED)
        new = self._deadline[reports.slot] == CLOSED
        if not np.count_nonzero(new):
            return
        slots, copies = reports.slot[new], reports.copy[new]
        self._copy, self._begun, self._decided_at, self._first = (
            covering(column, slots) for column in (self._copy, self._begun, self._decided_at, self._first)
        )
        watched = self._arenas_left[copies] > 0
        first = watched & (self._begun[slots] < self._quotas[copies])
        self._deadline[slots] = np.where(watched, now + self._max_steps, UNWATCHED)
        self._copy[slots], self._first[slots] = copies, first
        self._begun[slots] += 1
        self.watched += int(watched.sum())
        if first.any():
            np.subtract.at(self._wanted, copies[first], 1)
            self._last_event = now

    def _release(self, slots: np.ndarray) -> None:
        self.watched -= len(slots)
        self._deadline[slots], self._first[slots] = UNWATCHED, False

    def _score(self, slots: np.ndarray, sums: Sequence[np.ndarray], capped: bool) -> None:
        columns = (*sums, np.full(len(slots), capped), self._first[slots])
        self.rows += zip(*(column.tolist() for column in columns), strict=True)
