"""When to evaluate during a run, and what the scores prove.

Work is counted, never timed, so that a seed fixes every choice made here.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from sandlot.training.episodes import Evaluation
from sandlot.training.settings import Plan

FINAL_SHARE = 0.04  # of the training work
THOROUGH = 100  # episodes


class Prices(NamedTuple):
    """What evaluation costs, in units of one training step."""

    opening: float
    step: float
    call: float


# A compiled world's steps cost less than learning from them, and far less than a call.
COMPILED = Prices(opening=10_000, step=0.5, call=30)
PYTHON = Prices(opening=50, step=1, call=2)


class Judge:
    """Evaluates within a budget. `play(learners, episodes, purpose)` gives equal seeds to equal purposes."""

    def __init__(self, play: Callable[[Mapping[str, Any], int, str], Evaluation], plan: Plan) -> None:
        self.best: Evaluation | None = None
        self.last: Evaluation | None = None
        self._play = play
        self._episodes, self._share, self._stop_at = plan.eval_episodes, plan.eval_share, plan.stop_at
        self._prices = COMPILED if plan.compiled else PYTHON
        self._earned = self._spent = self._expected = 0.0
        self._confirmations = 0

    def credit(self, steps: int, calls: int, length: float) -> None:
        """Take note of the training work so far, and of how long its episodes last."""
        self._earned = steps + self._prices.call * calls
        usual = self._cost(self._episodes * length, length)
        self._expected = max(usual, self._cost(self.last.steps, self.last.calls) if self.last else 0)

    @property
    def can_afford(self) -> bool:
        return self._spent + self._expected <= self._earned * self._share

    def score(self, learners: Mapping[str, Any]) -> Evaluation:
        """Make a small evaluation, always on the same episodes. A tie with the best goes to the later."""
        self.last = self._evaluate(learners, self._episodes, "along the way")
        if self.best is None or _mean(self.last) >= _mean(self.best):
            self.best = self.last
        return self.last

    def confirm(self, learners: Mapping[str, Any]) -> Evaluation | None:
        """If the last score reached `stop_at`, return a thorough evaluation that shows it was no luck."""
        if self._stop_at is None or self.last is None or _mean(self.last) < self._stop_at:
            return None
        self._confirmations += 1
        result = self._evaluate(learners, max(THOROUGH, self._episodes), f"confirm {self._confirmations}")
        return result if _mean(result) - result.error >= self._stop_at else None

    def settle(
        self, latest: Mapping[str, Any], earlier: Mapping[str, Any] | None
    ) -> tuple[Evaluation, Evaluation | None]:
        """Evaluate the final policy and its rival on the same fresh episodes, as many as are affordable."""
        each = (self._earned * (self._share + FINAL_SHARE) - self._spent) / (2 if earlier else 1)
        opening = self._prices.opening
        affordable = int(self._episodes * (each - opening) / max(self._expected - opening, 1))
        episodes = max(self._episodes, min(THOROUGH, affordable))
        rival = self._evaluate(earlier, episodes, "final") if earlier else None
        return self._evaluate(latest, episodes, "final"), rival

    def _evaluate(self, learners: Mapping[str, Any], episodes: int, purpose: str) -> Evaluation:
        result = self._play(learners, episodes, purpose)
        self._spent += self._cost(result.steps, result.calls)
        return result

    def _cost(self, steps: float, calls: float) -> float:
        return self._prices.opening + self._prices.step * steps + self._prices.call * calls


def beats(earlier: Evaluation, later: Evaluation) -> bool:
    """Whether an earlier policy is ahead by more than the standard error of the difference."""
    return _mean(earlier) - _mean(later) > math.hypot(earlier.error, later.error)


def _mean(result: Evaluation) -> float:
    return -math.inf if result.mean is None else result.mean
