"""Counts a world's agents under random play, since its declaration only tells how many there could be."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from sandlot.core.environment import Actions, Reports
from sandlot.core.returns import covering
from sandlot.core.specs import BehaviorSpec
from sandlot.training.fixed import fixed_by
from sandlot.training.targets import Target

CALLS, SLOTS = 200, 64
MOST_SLOTS = 4096  # a larger arena fills a batch by itself


class Census(NamedTuple):
    """The agents in one copy of a world."""

    slots: int
    living: float
    """Of those that learn, how many are in an episode, on average."""
    deciding: float
    """How many of these decide in one call of the environment."""

    @classmethod
    def full(cls, slots: int) -> "Census":
        """Assume that every slot is taken, and that all decide together."""
        return cls(*[max(1, slots)] * 3)


def take_census(target: Target, fixed: Collection[str]) -> Census:
    """Count the agents whose behaviour is not `fixed`. The result does not depend on a run's seed."""
    slots = target.source.agents_per_copy
    # An uncompiled world may be costly to make, and its own hooks take most of its time anyway.
    if not target.source.compiled or not 1 < slots <= MOST_SLOTS:
        return Census.full(slots)
    rng = np.random.default_rng(0)
    playing: dict[str, np.ndarray] = {}  # by slot
    living = deciding = 0
    with target.open(max(1, SLOTS // slots), 0) as env:
        news = env.reset()
        for _ in range(CALLS):
            for name in news.keys() - fixed - fixed_by(env).keys():
                endings, decisions = news[name]
                flags = playing.get(name, np.zeros(0, bool))
                flags = playing[name] = covering(covering(flags, endings.slot), decisions.slot)
                flags[endings.slot], flags[decisions.slot] = False, True
                deciding += len(decisions)
            living += sum(map(np.count_nonzero, playing.values()))
            news = env.step(
                {k: _at_random(env.behaviors[k], step.decisions, rng) for k, step in news.items()}
            )
        samples = CALLS * env.copies
    return Census(slots, living / samples, deciding / samples) if deciding else Census.full(slots)


def _at_random(spec: BehaviorSpec, decisions: Reports, rng: np.random.Generator) -> Actions:
    rows = len(decisions)
    discrete = np.zeros((rows, len(spec.branches)), np.int64)
    scores = rng.random((rows, sum(spec.branches))) + (0 if decisions.mask is None else decisions.mask)
    for branch, count in enumerate(spec.branches):
        discrete[:, branch], scores = scores[:, :count].argmax(axis=1), scores[:, count:]
    return Actions(rng.uniform(-1, 1, (rows, spec.continuous_size)), discrete)
