"""The table of one behaviour's decisions, in which each row links to what its agent saw next."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from sandlot.core.environment import Actions, Endings, Reports, Step
from sandlot.core.returns import covering
from sandlot.core.specs import BehaviorSpec
from sandlot.learning.batch import column_types, observation_types, pad

NONE = -1  # in place of an id: nothing yet
TERMINATED = -2  # in place of an id: nothing ever


class Table(ABC):
    """Rows in preallocated columns. Their ids run on from `first`, and never return.

    A decision is open until its agent reports again. That closes it, with the reward and time since,
    and a link: to the agent's next decision, to a row that holds only the final observation of a
    truncated episode, or to `TERMINATED`. `memory` is the size of an agent's state, if it has one.
    """

    def __init__(self, spec: BehaviorSpec, capacity: int, memory: int = 0) -> None:
        self.obs, self.columns = (
            {name: pad(np.zeros((0, *shape), dtype), capacity) for name, (shape, dtype) in types.items()}
            for types in (observation_types(spec, memory), column_types(spec))
        )
        self.next = np.zeros(capacity, np.int64)
        self.first = 0
        self.rows = 0
        self.closed = 0
        """The decisions that have been closed, and that no update has used up."""
        self._branches = spec.branches
        self._grouped = False  # until a group earns something, its column stays zero unwritten
        self._open = np.zeros(0, np.int64)  # by slot, the id of its open decision

    @abstractmethod
    def due(self) -> Iterable[Any]:
        """Return the batches that are to be learnt from now."""

    @abstractmethod
    def set_state(self, state: Mapping[str, Any]) -> None: ...

    @abstractmethod
    def _make_room(self, count: int) -> None:
        """Count so many more rows."""

    @abstractmethod
    def _places(self, ids: np.ndarray) -> np.ndarray:
        """Return where in the columns some rows are."""

    @abstractmethod
    def _newest(self, count: int) -> slice | np.ndarray:
        """Return where the last rows are."""

    def observe(self, step: Step) -> None:
        """Close the open rows of the agents that report, and open one for each decision."""
        endings, decisions = step
        if len(endings):
            successors = np.full(len(endings), TERMINATED)
            if endings.truncated.any():
                cut = endings.truncated & (self._open_ids(endings.slot) != NONE)
                if not endings.counted.all():
                    # Abandoned with no news since its decision, as when a simulator dies: nothing to learn.
                    lost = ~endings.counted & (endings.elapsed == 0) & (endings.reward == 0)
                    lost &= cut & (endings.group_reward == 0)
                    self._open[endings.slot[lost]] = NONE
                    cut &= ~lost
                final = {name: obs[cut] for name, obs in endings.obs.items()}
                successors[cut] = self._append(final, self._final_mask(endings, cut), int(cut.sum()))
            self._close(endings, successors)
            self._open[endings.slot] = NONE
        if count := len(decisions):
            ids = self._append(decisions.obs, decisions.mask, count)
            self._close(decisions, ids)
            self._open[decisions.slot] = ids

    def answer(self, actions: Actions, log_prob: np.ndarray) -> None:
        """Store the answers to the decisions last observed. Updates may come in between."""
        rows = self._newest(len(log_prob))
        self.columns["continuous"][rows] = actions.continuous
        self.columns["discrete"][rows] = actions.discrete
        self.columns["log_prob"][rows] = log_prob

    def truncate_open(self) -> None:
        """End every episode at its open decision, which then only bootstraps the one before."""
        self._open[:] = NONE

    def get_state(self) -> dict[str, Any]:
        """Its arrays are views, with the rows as they lie."""
        rows = slice(self.rows)
        return {
            "obs": {name: column[rows] for name, column in self.obs.items()},
            "columns": {name: column[rows] for name, column in self.columns.items()},
            "next": self.next[rows],
            "open": self._open,
            "first": self.first,
            "closed": self.closed,
            "grouped": self._grouped,
        }

    def _restore(self, state: Mapping[str, Any], rows: slice | np.ndarray, places: slice) -> None:
        """Copy saved rows to their places. Each saved column is let go at once, since they may be huge."""
        rows = np.arange(len(state["next"]))[rows]
        for part, columns in (("obs", self.obs), ("columns", self.columns)):
            for name, column in columns.items():
                # Indexing, or the mode that checks bounds, would make a third copy on the way.
                state[part].pop(name).take(rows, axis=0, out=column[places], mode="clip")
        self.next[places] = state["next"][rows]
        self._open, self.closed, self._grouped = state["open"], state["closed"], state["grouped"]

    def _append(self, obs: dict[str, np.ndarray], mask: np.ndarray | None, count: int) -> np.ndarray:
        self._make_room(count)
        rows, end = self._newest(count), self.first + self.rows
        for name, column in self.obs.items():
            column[rows] = obs[name]
        self.columns["mask"][rows] = True if mask is None else mask
        self.next[rows] = NONE
        return np.arange(end - count, end)

    def _final_mask(self, endings: Endings, rows: np.ndarray) -> np.ndarray | None:
        """A final observation may forbid a whole branch. To bootstrap from it, allow all of that."""
        if endings.mask is None or not self._branches:
            return None
        mask = endings.mask[rows]
        left = np.logical_or.reduceat(mask, np.cumsum((0, *self._branches[:-1])), axis=1)
        return mask | ~left.repeat(self._branches, axis=1)

    def _close(self, reports: Reports, successors: np.ndarray) -> None:
        ids = self._open_ids(reports.slot)
        # What comes before an episode's first decision is credited to no action. Nor is a row that is gone.
        known: Any = ids >= self.first
        if np.count_nonzero(known) == len(known):
            known = slice(None)
        rows = self._places(ids[known])
        self.columns["reward"][rows] = reports.reward[known]
        self.columns["elapsed"][rows] = reports.elapsed[known]
        if self._grouped or np.count_nonzero(reports.group_reward):
            self._grouped = True
            self.columns["group_reward"][rows] = reports.group_reward[known]
        self.next[rows] = successors[known]
        self.closed += len(rows)

    def _open_ids(self, slots: np.ndarray) -> np.ndarray:
        try:
            return self._open[slots]
        except IndexError:
            self._open = covering(self._open, slots, NONE)
            return self._open[slots]
