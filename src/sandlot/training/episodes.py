"""Plays episodes and scores them, without favouring short ones.

Taking the first episodes to finish would. So each copy has a quota, counts the first episodes that
begin in it, and waits for those to end.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from sandlot.core.checks import check_steps
from sandlot.core.environment import Actor, Environment, Reports, Step
from sandlot.core.returns import Returns, covering
from sandlot.core.specs import BehaviorSpec
from sandlot.training.seeds import derive, own_global_random
from sandlot.training.targets import Target

MOST_AGENTS = 2**16
CLOSED, UNWATCHED = -1, 2**62  # in place of a deadline


@dataclass(frozen=True)
class Evaluation:
    """Scored episodes, one row each."""

    returns: np.ndarray
    """The sum of raw rewards."""
    lengths: np.ndarray
    """Decisions."""
    capped: np.ndarray
    """True where the episode was cut off at `max_steps`, so that its return is only the part so far."""
    behaviors: np.ndarray
    """Whose episode it was."""
    sampled: bool
    """Whether actions were sampled, or else the best ones."""
    max_steps: int
    steps: int
    """The work that it took: decisions, and calls of the environment."""
    calls: int

    @property
    def mean(self) -> float | None:
        """The mean return, or None if there was no episode."""
        return float(self.returns.mean()) if len(self.returns) else None

    @property
    def error(self) -> float:
        """The standard error of the mean."""
        count = len(self.returns)
        return float(self.returns.std(ddof=1) / count**0.5) if count > 1 else 0.0

    @property
    def means(self) -> dict[str, float]:
        """The mean return of each behaviour."""
        names = dict.fromkeys(self.behaviors.tolist())
        return {name: float(self.returns[self.behaviors == name].mean()) for name in names}


def play(
    target: Target,
    actor_for: Callable[[str, BehaviorSpec], Actor],
    scored: Iterable[str] | None,
    *,
    episodes: int,
    seed: int,
    max_steps: int,
    sampled: bool = False,
) -> Evaluation:
    """Score the behaviours in `scored`, or else all, with environments and random streams of their own."""
    # Copies that have met their quota run on in vain, which only a compiled world can afford.
    most = 1024 if target.source.compiled else 20
    most = min(most, math.ceil(MOST_AGENTS / target.source.agents_per_copy))
    copies = math.ceil(episodes / math.ceil(episodes / most))
    with own_global_random(seed), target.open(copies, derive(seed, "episodes")) as env:
        quotas = (episodes + np.arange(env.copies)[::-1]) // env.copies
        news = env.reset()
        tallies = {name: _Tally(quotas, max_steps) for name in scored or env.behaviors}
        steps, calls = _run(env, news, actor_for, tallies)
    rows = [(*row, name) for name, tally in tallies.items() for row in tally.rows]
    table = np.array(rows, [("return", float), ("length", int), ("capped", bool), ("behavior", object)])
    returns, lengths, capped, behaviors = (table[name].copy() for name in table.dtype.names or ())
    return Evaluation(returns, lengths, capped, behaviors, sampled, max_steps, steps, calls)


def _run(
    env: Environment,
    news: Mapping[str, Step],
    actor_for: Callable[[str, BehaviorSpec], Actor],
    tallies: dict[str, "_Tally"],
) -> tuple[int, int]:
    actors: dict[str, Actor] = {}
    steps = calls = 0
    while True:
        check_steps(news, env.behaviors, steps)
        for name, step in news.items():
            if name not in actors:
                actors[name] = actor_for(name, env.behaviors[name])
            if name in tallies:
                tallies[name].add(step, calls)
        for tally in tallies.values():
            tally.cut_overdue(calls)
        if all(tally.is_done(calls) for tally in tallies.values()):
            return steps, calls
        actions = {}
        for name, step in news.items():
            answer = actors[name].act(step)
            if len(step.decisions):
                actions[name] = answer
                steps += len(step.decisions)
        news, calls = env.step(actions), calls + 1


class _Tally:
    """One behaviour's counted episodes. Time is in calls of the environment."""

    def __init__(self, quotas: np.ndarray, max_steps: int) -> None:
        self.rows: list[tuple[float, int, bool]] = []  # return, length, capped
        self._left = quotas.copy()  # by copy, the episodes still to begin
        self._max_steps = max_steps
        self._sums = Returns()
        self._deadline = np.zeros(0, np.int64)  # by slot
        self._copy = np.zeros(0, np.int64)  # by slot
        self._watched = 0
        self._last_event = 0
        self._next_cut = max_steps
        self._deciding = (0, np.zeros(0, np.int64))

    def add(self, step: Step, now: int) -> None:
        endings, decisions = step
        finished = self._sums.add(step)
        if len(endings):
            self._begin(endings, now)  # an episode may end with no decision
            watched = self._deadline[endings.slot] != UNWATCHED
            counts = watched[endings.counted]
            self._score(finished.returns[counts], finished.lengths[counts], capped=False)
            self._watched -= int(watched.sum())
            self._deadline[endings.slot] = CLOSED
            if watched.any():
                self._last_event = now
        if len(decisions):
            self._begin(decisions, now)
            self._deciding = now, decisions.slot

    def cut_overdue(self, now: int) -> None:
        """Score the episodes that have gone on too long. Their copies may never begin another."""
        if now < self._next_cut:
            return
        slots = np.flatnonzero((self._deadline != CLOSED) & (self._deadline <= now))
        unanswered = np.isin(slots, self._deciding[1]) & (self._deciding[0] == now)
        self._score(self._sums.returns[slots], self._sums.lengths[slots] - unanswered, capped=True)
        self._watched -= len(slots)
        self._left[self._copy[slots]] = 0
        self._deadline[slots] = UNWATCHED
        self._next_cut = int(self._deadline[self._deadline != CLOSED].min(initial=now + self._max_steps))

    def is_done(self, now: int) -> bool:
        """Whether all quotas are met, or the episodes still wanted have long failed to begin."""
        return not self._watched and (self._left.max() <= 0 or now - self._last_event >= self._max_steps)

    def _begin(self, reports: Reports, now: int) -> None:
        """Watch the new episodes in copies with quota left: all of them, so that no agent is preferred."""
        self._deadline = covering(self._deadline, reports.slot, CLOSED)
        new = self._deadline[reports.slot] == CLOSED
        if not np.count_nonzero(new):
            return
        slots, copies = reports.slot[new], reports.copy[new]
        watched = self._left[copies] > 0
        self._deadline[slots] = np.where(watched, now + self._max_steps, UNWATCHED)
        if watched.any():
            self._copy = covering(self._copy, slots)
            self._copy[slots] = copies
            np.subtract.at(self._left, copies[watched], 1)
            self._watched += int(watched.sum())
            self._last_event = now

    def _score(self, returns: np.ndarray, lengths: np.ndarray, capped: bool) -> None:
        self.rows += [(*row, capped) for row in zip(returns.tolist(), lengths.tolist(), strict=True)]
