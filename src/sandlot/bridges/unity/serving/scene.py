"""What a player runs: an environment that can be reset, and that plays by itself what no trainer may."""

import itertools
import logging
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import numpy as np

from sandlot.core.checks import check_steps
from sandlot.core.environment import Actions, Environment, Step
from sandlot.core.errors import WorldError, suggest
from sandlot.core.statistics import Summary

log = logging.getLogger("sandlot")

Opener = Callable[[int], AbstractContextManager[Environment]]
"""Takes how many were opened before, so that each can have a seed of its own."""
MOST_TURNS = 100_000
_NOBODY = np.zeros(0, np.int64)


class Scene:
    """`kinds` gives the type of each of the world's parameters. `stack` closes what is opened."""

    def __init__(self, opener: Opener, kinds: Mapping[str, type], stack: ExitStack) -> None:
        self._opener, self._kinds, self._stack = opener, kinds, stack
        self._openings, self._turns = itertools.count(), itertools.count(1)
        self._started = False
        self._samplers: dict[str, Callable[[], float]] = {}
        self._ignored: set[str] = set()
        self._own_actions: dict[str, Actions] = {}
        self.env: Any = stack.enter_context(opener(next(self._openings)))

    def set_parameter(self, name: str, value: float | Callable[[], float]) -> None:
        """Take a constant, or a function that draws. Unity ignores a name that nobody reads."""
        if name not in self._kinds:
            if name not in self._ignored:
                self._ignored.add(name)
                log.warning(f"Ignoring the trainer's parameter {name!r}. {suggest(name, self._kinds)}")
        elif callable(value):
            self._samplers[name] = value
        else:
            self._samplers.pop(name, None)
            self.env.set_parameters({name: value})

    def reset(self) -> dict[str, Step]:
        """Begin an episode everywhere. As in Unity, nothing is said of those that were under way."""
        self._draw()
        if self._started and hasattr(self.env, "advance"):
            return self._sift(self.env.advance(restart=True), restarted=True)
        if self._started:  # only a world can be restarted in place
            self._stack.close()
            self.env = self._stack.enter_context(self._opener(next(self._openings)))
        self._started = True
        return self._sift(self.env.reset())

    def step(self, actions: Mapping[str, Actions]) -> dict[str, Step]:
        self._draw()
        return self._sift(self.env.step({**self._own_actions, **actions}))

    def take_statistics(self) -> Mapping[str, Summary]:
        return self.env.take_statistics() if hasattr(self.env, "take_statistics") else {}

    def _draw(self) -> None:
        """A world reads its parameters when an episode begins, which may be in any step."""
        if self._samplers:
            self.env.set_parameters(
                {name: self._kinds[name](draw()) for name, draw in self._samplers.items()}
            )

    def _sift(self, steps: Mapping[str, Step], restarted: bool = False) -> dict[str, Step]:
        """Run on until there is news for the trainer."""
        for _ in range(MOST_TURNS):
            check_steps(steps, self.env.behaviors, next(self._turns))
            fixed, news = getattr(self.env, "fixed", {}), {}
            self._own_actions = {name: fixed[name].act(step) for name, step in steps.items() if name in fixed}
            for name, step in steps.items():
                step = Step(step.endings.select(_NOBODY), step.decisions) if restarted else step
                if name not in fixed and (len(step.decisions) or len(step.endings)):
                    news[name] = step
            if news:
                return news
            self._draw()
            steps, restarted = self.env.step(self._own_actions), False
        raise WorldError(
            f"In {MOST_TURNS:,} steps, no agent has asked the trainer for a decision. "
            'Only a behaviour whose behavior_type is "default" does.'
        )
