"""Plays episodes and scores them."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from sandlot.core.checks import check_steps
from sandlot.core.environment import Actor, Environment, Step
from sandlot.core.statistics import Summary
from sandlot.training.metrics import take_statistics
from sandlot.training.seeds import derive, own_global_random
from sandlot.training.tally import Tally
from sandlot.training.targets import Target

MOST_AGENTS = 2**16


@dataclass(frozen=True)
class Evaluation:
    """Scored episodes, one row each."""

    returns: np.ndarray
    """The sum of the agent's own raw rewards."""
    group_returns: np.ndarray
    """What its group earned while it lived."""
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
    statistics: Mapping[str, Summary] = field(default_factory=dict)
    """What the world recorded meanwhile, in unscored episodes too."""

    @property
    def totals(self) -> np.ndarray:
        """Own and group returns together. Policies are judged by these."""
        return self.returns + self.group_returns

    @property
    def mean(self) -> float | None:
        """The mean of `totals`, or None if there was no episode."""
        return _mean(self.totals)

    @property
    def own_mean(self) -> float | None:
        return _mean(self.returns)

    @property
    def group_mean(self) -> float | None:
        return _mean(self.group_returns)

    @property
    def error(self) -> float:
        """The standard error of the mean."""
        count = len(self.returns)
        return float(self.totals.std(ddof=1) / count**0.5) if count > 1 else 0.0

    @property
    def means(self) -> dict[str, float]:
        """The mean of each behaviour's `totals`."""
        names = dict.fromkeys(self.behaviors.tolist())
        return {name: float(self.totals[self.behaviors == name].mean()) for name in names}

    def of(self, behavior: str) -> Self:
        """Return one behaviour's episodes alone."""
        rows = self.behaviors == behavior
        return replace(self, **{name: getattr(self, name)[rows] for name in _COLUMNS})


_COLUMNS = {"returns": float, "group_returns": float, "lengths": int, "capped": bool, "behaviors": object}


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None


def play(
    target: Target,
    actor_for: Callable[[Environment, str], Actor],
    scored: Callable[[Environment], Iterable[str]],
    *,
    episodes: int,
    seed: int,
    max_steps: int,
    sampled: bool = False,
    or_declared: bool = False,
) -> Evaluation:
    """Score the behaviours that `scored` names, with environments and random streams of their own.

    With `or_declared`, the world's own step limit takes the place of a lower `max_steps`.
    """
    # Copies that have met their quota run on in vain, which only a compiled world can afford.
    most = 1 if target.external else 1024 if target.source.compiled else 20
    target = replace(target, source=target.spare or target.source)
    most = min(most, math.ceil(MOST_AGENTS / target.source.agents_per_copy))
    copies = math.ceil(episodes / math.ceil(episodes / most))
    with own_global_random(seed), target.open(copies, derive(seed, "episodes")) as env:
        quotas = (episodes + np.arange(env.copies)[::-1]) // env.copies
        news = env.reset()
        if target.external:  # whose agents, side by side, stand in for copies
            quotas = -(-quotas // max(1, min((len(step.decisions) for step in news.values()), default=1)))
        if or_declared:
            max_steps = target.at_least_an_episode(max_steps)
        bounded = (target.source.longest_episode or math.inf) <= max_steps
        tally = Tally(scored(env), quotas, max_steps, target.arena_steps, bounded)
        steps, calls = _run(env, news, actor_for, tally)
        statistics = take_statistics(env)
    table = np.array(list(tally.rows()), list(_COLUMNS.items()))
    columns = {name: table[name].copy() for name in _COLUMNS}
    return Evaluation(
        **columns, sampled=sampled, max_steps=max_steps, steps=steps, calls=calls, statistics=statistics
    )


def _run(
    env: Environment,
    news: Mapping[str, Step],
    actor_for: Callable[[Environment, str], Actor],
    tally: Tally,
) -> tuple[int, int]:
    actors: dict[str, Actor] = {}
    steps = calls = 0
    while True:
        check_steps(news, env.behaviors, steps)
        for name in news:
            if name not in actors:
                actors[name] = actor_for(env, name)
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
