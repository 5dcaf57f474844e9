"""Works an update out on a second thread, while the decisions that lead up to it are made."""

from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from sandlot.learning.learner import Learner
from sandlot.learning.transitions import Transitions


class _Attempt(NamedTuple):
    values: Mapping[str, float]
    fork: Learner
    losses: Future[dict[str, float]]


class Ahead:
    """Holds the `batch` of the next update. The learner changes only in `learn`, on the caller's thread.

    The work done early is used only if it started from the same weights and values. So the result never
    depends on it, and `batch` is all that there is to save.
    """

    def __init__(self, seed: int) -> None:
        self.batch: Transitions | None = None
        self._seed = seed
        self._attempt: _Attempt | None = None
        self._thread = ThreadPoolExecutor(1, "sandlot-learning")

    def begin(self, learner: Learner, batch: Transitions, values: Mapping[str, float], number: int) -> None:
        """Set out on update `number`, with the rate and other `values` that it is expected to have."""
        fork = learner.fork([self._seed, number])
        self.batch = batch
        self._attempt = _Attempt(values, fork, self._thread.submit(fork.learn, batch, **values))

    def learn(self, learner: Learner, values: Mapping[str, float], number: int) -> dict[str, float]:
        """Make the update, and return its losses."""
        assert self.batch is not None
        attempt = self._attempt
        if attempt is None or attempt.values != values or not learner.is_where_began(attempt.fork):
            self.begin(learner, self.batch, values, number)
            return self.learn(learner, values, number)
        self.batch = self._attempt = None
        losses = attempt.losses.result()
        learner.catch_up(attempt.fork)
        return losses
