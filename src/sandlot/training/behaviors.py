"""One behaviour of a run: who drives it, and how its episodes are going."""

import logging
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from sandlot.core.environment import Actions, Actor, Step
from sandlot.core.returns import Episodes, Returns
from sandlot.training.trainee import Trainee

log = logging.getLogger("sandlot")


class Behavior:
    """A driver, and the totals of its episodes in the current epoch.

    A trainee with a `budget` of its own follows its schedules by its own steps, and then only plays.
    """

    def __init__(self, driver: Trainee | Actor, budget: int | None = None) -> None:
        self.driver = driver
        self.trainee = driver if isinstance(driver, Trainee) else None
        self.budget = budget or math.inf
        self.pause_at = self.budget
        """The trainee's steps at which the loop is to pause next."""
        self.resting = False
        """Whether the trainee is playing without recording."""
        self.grouped = False
        """Whether any of its agents has ended an episode in a group."""
        self._returns = Returns()
        self.begin_epoch()

    def observe(self, step: Step, now: int) -> None:
        """Let the trainee record a step, and learn. `now` is the run's steps."""
        if self.trainee:
            self.resting = self.resting and self.trainee.steps >= self.budget  # a resume may have raised it
            if not self.resting:
                self.trainee.observe(step, now if self.budget == math.inf else None)

    def answer(self, step: Step) -> Actions:
        """Answer the step last observed."""
        if not self.trainee:
            return self.driver.act(step)
        if not self.resting and self.trainee.steps >= self.budget:
            self.resting = True
            self.trainee.experience.truncate_open()
        return self.trainee.play(step) if self.resting else self.trainee.answer(step.decisions)

    def count(self, step: Step) -> Episodes:
        """Return the episodes that a step has finished."""
        finished = self._returns.add(step)
        if len(finished.returns):
            self.episodes += len(finished.returns)
            self._totals["return"] += float(finished.returns.sum())
            self._totals["length"] += int(finished.lengths.sum())
            groups = step.endings.group
            # On a few rows, `argmax` is far quicker than `max`.
            if groups[groups.argmax()] >= 0 or np.count_nonzero(finished.group_returns):
                self.grouped = True
                self._totals["group_return"] += float(finished.group_returns.sum())
        return finished

    def mean(self, name: str) -> float | None:
        """Return the epoch's mean `return`, `group_return` or `length`, or None if no episode has ended."""
        return self._totals[name] / self.episodes if self.episodes else None

    @property
    def metrics(self) -> dict[str, Any]:
        """Those of the epoch so far."""
        means = {name: self.mean(name) for name in self._totals if self.grouped or name != "group_return"}
        return {"episodes": self.episodes, **means} | (self.trainee.metrics if self.trainee else {})

    def begin_epoch(self) -> None:
        self.episodes = 0
        self._totals = {"return": 0.0, "group_return": 0.0, "length": 0.0}

    def get_state(self) -> dict[str, Any]:
        open_episodes = self._returns
        return {
            "grouped": self.grouped,
            "resting": self.resting,
            "episodes": self.episodes,
            "totals": self._totals,
            "open": [open_episodes.returns, open_episodes.group_returns, open_episodes.lengths],
            "trainee": self.trainee.get_state() if self.trainee else None,
        } | (
            {"actor": self.driver.get_state()}
            if not self.trainee and hasattr(self.driver, "get_state")
            else {}
        )

    def set_state(self, state: Mapping[str, Any], cut_short: bool) -> None:
        """With `cut_short`, the open episodes count as truncated, and their returns go unreported."""
        self.grouped, self.episodes, self._totals = state["grouped"], state["episodes"], state["totals"]
        self.resting = state.get("resting", False)
        if self.trainee and state["trainee"]:
            self.trainee.set_state(state["trainee"])
            if cut_short:
                self.trainee.cut_episodes_short()
        if not cut_short:
            self._returns.returns, self._returns.group_returns, self._returns.lengths = state["open"]
            if "actor" in state and hasattr(self.driver, "set_state"):
                self.driver.set_state(state["actor"])

    def warn_if_untrained(self, name: str) -> None:
        if self.trainee and not self.trainee.updates:
            algorithm = self.trainee.learner.algorithm
            names = [name for name in ("rollout_steps", "warmup_steps") if hasattr(algorithm, name)]
            setting = f"{names[0]} ({getattr(algorithm, names[0]):,})"
            log.warning(
                f"{name} made too few decisions for a single update, so it is untrained. "
                f"Train for longer, or lower {setting}."
            )
