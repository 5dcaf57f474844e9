"""Plays episodes and scores them."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from sandlot.core.checks import check_steps
from sandlot.core.environment import Actor, Environment, Step
from sandlot.core.specs import BehaviorSpec
from sandlot.training.seeds import derive, own_global_random
from sandlot.training.tally import Tally
from sandlot.training.targets import Target

MOST_AGENTS = 2**16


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
    or_declared: bool = False,
) -> Evaluation:
    """Score the behaviours in `scored`, or else all, with environments and random streams of their own.

    With `or_declared`, the world's own step limit takes the place of a lower `max_steps`.
    """
    # Copies that have met their quota run on in vain, which only a compiled world can afford.
    most = 1024 if target.source.compiled else 20
    most = min(most, math.ceil(MOST_AGENTS / target.source.agents_per_copy))
    copies = math.ceil(episodes / math.ceil(episodes / most))
    with own_global_random(seed), target.open(copies, derive(seed, "episodes")) as env:
        quotas = (episodes + np.arange(env.copies)[::-1]) // env.copies
        news = env.reset()
        if or_declared:
            max_steps = target.at_least_an_episode(max_steps)
        bounded = (target.source.longest_episode or math.inf) <= max_steps
        tally = Tally(scored or env.behaviors, quotas, max_steps, target.arena_steps, bounded)
        steps, calls = _run(env, news, actor_for, tally)
    columns = [("return", float), ("length", int), ("capped", bool), ("behavior", object)]
    table = np.array(list(tally.rows()), columns)
    returns, lengths, capped, behaviors = (table[name].copy() for name in table.dtype.names or ())
    return Evaluation(returns, lengths, capped, behaviors, sampled, max_steps, steps, calls)


def _run(
    env: Environment,
    news: Mapping[str, Step],
    actor_for: Callable[[str, BehaviorSpec], Actor],
    tally: Tally,
) -> tuple[int, int]:
    actors: dict[str, Actor] = {}
    steps = calls = 0
    while True:
        check_steps(news, env.behaviors, steps)
        for name in news:
            if name not in actors:
                actors[name] = actor_for(name, env.behaviors[name])
        tally.add(news, calls)
        if tally.is_done(calls):
            return steps, calls
        actions = {}
        for name, step in news.items():
            answer = actors[name].act(step)
            if len(step.decisions):
                actions[name] = answer
                steps += len(step.decisions)
        news, calls = env.step(actions), calls + 1
