"""The experience table as a queue, from which on-policy algorithms take rollouts."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sandlot.core.specs import BehaviorSpec
from sandlot.learning.batch import Batch, pad
from sandlot.training.table import NONE, TERMINATED, Table


class Experience(Table):
    """Oldest first, so a row's id is `first` plus its place. It starts with room for a rollout, and grows.

    Among many agents a rollout is doubled until it has `depth` decisions for each.
    """

    def __init__(self, spec: BehaviorSpec, capacity: int = 1024, memory: int = 0, depth: int = 0) -> None:
        super().__init__(spec, capacity, memory)
        self._rollout_steps, self._depth = capacity, depth

    def due(self) -> list[Batch]:
        size = self._rollout_steps
        while size <= self.closed and size < self._depth * np.count_nonzero(self._open != NONE):
            size *= 2  # so that few sizes get compiled
        return self.take(size)

    def take(self, size: int) -> list[Batch]:
        """Remove closed decisions, oldest first, in as many batches of `size` as they fill."""
        if self.closed < size:
            return []
        closed = np.flatnonzero(self.next[: self.rows] != NONE)
        end = len(closed) - len(closed) % size
        place = np.empty(self.rows, np.int32)
        batches = [self._gather(rows, place) for rows in closed[:end].reshape(-1, size)]
        self._carry_over(closed[end:])
        return batches

    def set_state(self, state: Mapping[str, Any]) -> None:
        self.first, self.rows = state["first"], 0
        self._make_room(len(state["next"]))
        self._restore(state, slice(None), slice(self.rows))

    def _gather(self, rows: np.ndarray, place: np.ndarray) -> Batch:
        """Copy closed rows into a batch. `place` is scratch space for where each row of the table goes."""
        links = self.next[rows]
        terminated = links == TERMINATED
        following = np.where(terminated, rows, links - self.first)
        place[following] = NONE
        place[rows] = np.arange(len(rows))
        beyond = following[place[following] == NONE]
        place[beyond] = len(rows) + np.arange(len(beyond))
        seen = np.concatenate([rows, beyond])
        return Batch(
            obs={name: column.take(seen, axis=0) for name, column in self.obs.items()},
            terminated=terminated,
            next=place[following],
            **{name: column.take(rows, axis=0) for name, column in self.columns.items()},
        )

    def _carry_over(self, closed: np.ndarray) -> None:
        """Keep only these closed rows, their successors and the open rows, in order and under new ids."""
        links = np.concatenate([self.next[closed], self._open])
        kept = np.union1d(closed, links[links >= 0] - self.first)
        for column in (*self.obs.values(), *self.columns.values(), self.next):
            column[: len(kept)] = column[kept]
        for column in self.columns.values():  # as `pad` leaves them, so that no stale cell gets saved
            column[len(kept) : self.rows] = column.dtype == bool
        first = self.first + self.rows
        for ids in (self.next[: len(kept)], self._open):
            linked = ids >= 0
            ids[linked] = first + np.searchsorted(kept, ids[linked] - self.first)
        self.first, self.rows, self.closed = first, len(kept), len(closed)

    def _make_room(self, count: int) -> None:
        self.rows += count
        if self.rows > len(self.next):
            capacity = self.rows * 3 // 2
            self.obs = {name: pad(column, capacity) for name, column in self.obs.items()}
            self.columns = {name: pad(column, capacity) for name, column in self.columns.items()}
            self.next = pad(self.next, capacity)

    def _places(self, ids: np.ndarray) -> np.ndarray:
        return ids - self.first

    def _newest(self, count: int) -> slice:
        return slice(self.rows - count, self.rows)
