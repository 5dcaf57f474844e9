"""Follows the agents of one team in one player: from Unity's ids to slots, and from infos to steps."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sandlot.bridges.unity.decoder import Decoded
from sandlot.core.environment import Endings, Reports, Step
from sandlot.core.returns import covering


class Seats:
    """`slots` gives the behaviour's unused slots. `nobody` is a batch with no rows.

    A seat is an index into this object's arrays. It is used again, and always stands for the same slot.
    """

    def __init__(self, slots: Iterator[int], nobody: Decoded, copy: int, copies: int, team: int) -> None:
        self._unused_slots, self._copy, self._copies, self._team = slots, copy, copies, team
        self._seats: dict[int, int] = {}  # by id, for the open episodes
        self._free: list[int] = []
        self._slot = np.zeros(0, np.int64)  # by seat, as are the next three
        self._heard_at = np.zeros(0, np.int64)
        self._group_id = np.zeros(0, np.int64)
        self._obs = dict(nobody.obs)  # the latest, which is all that an abandoned episode can end with
        self._messages = 0
        self._constants = np.zeros((3, 0), np.int64), np.zeros(0)
        none = np.zeros(0, np.int64)
        self.nothing = Step(self._endings(none, nobody), Reports(*self._columns(none, nobody)))

    def take(self, infos: Decoded) -> tuple[Step, np.ndarray | None]:
        """Return the step. If an id asked twice, also the row that answers each of Unity's requests."""
        endings, asking = self.nothing.endings, infos
        if np.count_nonzero(infos.done):
            asking = _select(infos, np.flatnonzero(~infos.done))
            endings = self._end(infos, set(asking.id))
        answers = None
        if len(set(asking.id)) < len(asking.id):
            asking, answers = _merge_repeats(asking)
        found = list(map(self._seats.get, asking.id))
        if None in found:
            found = self._seat(asking.id)
        seats = np.fromiter(found, np.intp, len(found))
        self._messages += 1
        self._heard_at[seats], self._group_id[seats] = self._messages, asking.group_id
        for name, values in asking.obs.items():
            self._obs[name][seats] = values
        return Step(endings, Reports(*self._columns(seats, asking))), answers

    @property
    def open_episodes(self) -> int:
        return len(self._seats)

    def abandon(self, keep: int = 0) -> Step:
        """End the open episodes where they were last seen, but for the `keep` that were heard from last."""
        ids = sorted(self._seats, key=lambda agent: self._heard_at[self._seats[agent]], reverse=True)[keep:]
        seats = np.array([self._seats.pop(agent) for agent in ids], np.intp)
        self._free += seats.tolist()
        obs = {name: values[seats] for name, values in self._obs.items()}
        zeros, yes = np.zeros(len(ids)), np.ones(len(ids), bool)
        endings = self._endings(seats, Decoded(ids, obs, None, zeros, zeros, self._group_id[seats], yes, yes))
        endings.counted, endings.elapsed = ~yes, zeros
        return Step(endings, self.nothing.decisions)

    def _end(self, infos: Decoded, going_on: set[int]) -> Endings:
        """An ending with no decision before it is dropped. Unity sends one for any agent that is disabled."""
        rows: dict[int, int] = {}
        for row in np.flatnonzero(infos.done).tolist():
            if infos.id[row] in self._seats:
                rows.setdefault(infos.id[row], row)
        seats = np.array([self._seats[agent] for agent in rows], np.intp)
        self._free += [self._seats.pop(agent) for agent in rows if agent not in going_on]
        return self._endings(seats, _select(infos, np.array(list(rows.values()), np.intp)))

    def _seat(self, ids: list[int]) -> list[Any]:
        new = [agent for agent in ids if agent not in self._seats]
        if (lacking := len(new) - len(self._free)) > 0:
            added = len(self._seats) + len(self._free) + np.arange(lacking)
            self._slot, self._heard_at, self._group_id = (
                covering(column, added) for column in (self._slot, self._heard_at, self._group_id)
            )
            self._obs = {name: covering(values, added) for name, values in self._obs.items()}
            self._slot[added] = np.fromiter(self._unused_slots, np.int64, lacking)
            self._free += added[::-1].tolist()
        self._seats.update((agent, self._free.pop()) for agent in new)
        return [self._seats[agent] for agent in ids]

    def _endings(self, seats: np.ndarray, infos: Decoded) -> Endings:
        # The sign of a last reward says who won only in a game that was built so, and Unity does not tell.
        counted, outcome = np.ones(len(seats), bool), np.full(len(seats), np.nan)
        columns: Any = (*self._columns(seats, infos), infos.interrupted, counted, outcome)
        return Endings(*columns)

    def _columns(self, seats: np.ndarray, infos: Decoded) -> tuple[Any, ...]:
        """Return the fields of `Reports`. Unity sends no clock, so each decision takes one unit of time."""
        if (count := len(seats)) > len(self._constants[1]):
            self._constants = np.repeat([[self._copy], [self._team], [-1]], count, axis=1), np.ones(count)
        places, ones = self._constants
        group = places[2, :count]
        if np.count_nonzero(infos.group_id):
            group = np.where(infos.group_id > 0, infos.group_id * self._copies + self._copy, -1)
        rewards = infos.reward, infos.group_reward
        where = places[0, :count], places[1, :count], group
        return self._slot[seats], infos.obs, infos.mask, *rewards, ones[:count], *where


def _select(infos: Decoded, rows: np.ndarray) -> Decoded:
    ids, obs, mask, *others = infos
    return Decoded(
        list(map(ids.__getitem__, rows.tolist())),
        {name: values.take(rows, axis=0) for name, values in obs.items()},
        None if mask is None else mask[rows],
        *(column[rows] for column in others),
    )


def _merge_repeats(infos: Decoded) -> tuple[Decoded, np.ndarray]:
    """Unity keeps only an id's last action. So its last request stands, with the rewards of all."""
    _, from_the_end, answers = np.unique(infos.id[::-1], return_index=True, return_inverse=True)
    answers = answers[::-1]
    merged = _select(infos, len(answers) - 1 - from_the_end)
    reward, group_reward = (np.bincount(answers, each) for each in (infos.reward, infos.group_reward))
    return merged._replace(reward=reward, group_reward=group_reward), answers
