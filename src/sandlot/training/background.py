"""Learning on a second thread, so that a game's frames need not wait for it.

An update takes effect after a fixed number of decisions, not when it happens to be ready. So a seed
fixes the result, and a game that outruns its learner waits for it and piles nothing up.
"""

from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event
from typing import Any

import numpy as np

from sandlot.core.environment import Actions, Reports
from sandlot.learning.batch import pad, padded_size
from sandlot.learning.learner import Learner
from sandlot.training.experience import Experience
from sandlot.training.trainee import Trainee

# No update is due until one of these has passed. At 60 frames a second, that leaves time to compile it.
WARM_UP_CALLS, WARM_UP_STEPS, WARM_UP_SHARE = 300, 2**14, 0.1
SMALLEST_CHUNK = 16
REPLAY_LAG = 256  # decisions
HEAD_START = 0.004  # seconds


class Worker:
    """Runs jobs in order on one thread. After one has failed, it skips the rest."""

    def __init__(self) -> None:
        self.error: BaseException | None = None
        self.error_raised = False
        self._thread = ThreadPoolExecutor(1, "sandlot-learning")
        self._awaited = Event()
        self._last: Future[Any] | None = None

    def submit(self, job: Callable[..., Any], *args: Any) -> Future[Any]:
        self._last = self._thread.submit(self._run, job, *args)
        return self._last

    def check(self) -> None:
        """Raise the error of a job that has failed."""
        if self.error is not None:
            self.error_raised = True
            raise self.error

    def wait(self, job: Future[Any] | None = None) -> Any:
        """Return the result of a job, by default the last."""
        job = job or self._last
        self._awaited.set()
        try:
            return job.result() if job else None
        finally:
            self._awaited.clear()

    def close(self) -> None:
        """Finish the jobs, and end the thread."""
        self._awaited.set()
        self._thread.shutdown()

    def _run(self, job: Callable[..., Any], *args: Any) -> Any:
        # Let the frame that sent the job end first, or it might lose its core or the interpreter's lock.
        self._awaited.wait(HEAD_START)
        try:
            return job(*args) if self.error is None else None
        except BaseException as error:
            self.error = error
            return None


class BackgroundTrainee(Trainee):
    """A trainee whose `learner` belongs to the worker's thread. It acts with a fork of that.

    Each fork has its own weights and normaliser, and the log-probabilities that it gives are stored. So
    the probability ratios are right also for the decisions made while an update is under way.
    """

    def __init__(self, learner: Learner, steps: float, worker: Worker, seed: int = 0) -> None:
        super().__init__(learner, steps, seed=seed)
        self.overlaps = False  # the worker does that, for any algorithm
        self._worker = worker
        self._acting = learner.fork()
        self._pending: deque[tuple[int, Future[Learner]]] = deque()  # each with the decision it is due at
        self._answered = self._calls = self._chunk = 0
        # Replay makes small updates often, and does not mind a policy that is several of them behind.
        self._lag = self.update_steps // 4 if isinstance(self.experience, Experience) else REPLAY_LAG
        worker.submit(learner.prepare_update(learner.algorithm.update_rows))

    def update(self, batch: Any, values: Mapping[str, float], step: int) -> None:
        due = self._answered + self._lag
        self._pending.append((due, self._worker.submit(self._learn, batch, values, step)))

    def explore(self, decisions: Reports) -> tuple[Actions, np.ndarray, np.ndarray]:
        rows = len(decisions)
        if rows == 0:
            return self._acting.decide(decisions.obs)
        self._adopt_what_is_due()
        self._answered += rows
        self._calls += 1
        # Every call has the shape of the first, since a new shape would have to be compiled in mid-game.
        size = self._chunk = self._chunk or max(SMALLEST_CHUNK, padded_size(rows))
        mask = (
            np.ones((rows, sum(self.learner.spec.branches)), bool)
            if decisions.mask is None
            else decisions.mask
        )
        parts = []
        for start in range(0, rows, size):
            obs = {name: pad(values[start : start + size], size) for name, values in decisions.obs.items()}
            actions, *rest = self._acting.decide(obs, pad(mask[start : start + size], size))
            parts.append((*actions, *rest))
        continuous, discrete, log_prob, memory = (
            np.concatenate(part)[:rows] for part in zip(*parts, strict=True)
        )
        return Actions(continuous, discrete), log_prob, memory

    def _adopt_what_is_due(self) -> None:
        if self._calls < WARM_UP_CALLS and self._answered < min(WARM_UP_STEPS, WARM_UP_SHARE * self.budget):
            return
        while self._pending and self._pending[0][0] <= self._answered:
            updated = self._worker.wait(self._pending.popleft()[1])
            self._worker.check()
            self._acting = updated

    def _learn(self, batch: Any, values: Mapping[str, float], step: int) -> Learner:
        super().update(batch, values, step)
        return self.learner.fork()
