"""The loop that passes steps from an environment to the behaviours' drivers, and their actions back."""

from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any

from sandlot.core.checks import check_steps
from sandlot.core.environment import Environment
from sandlot.core.errors import WorldError
from sandlot.core.returns import Episodes
from sandlot.learning.learner import Learner
from sandlot.training.behaviors import Behavior
from sandlot.training.bookmark import Bookmark
from sandlot.training.settings import Plan
from sandlot.training.trainee import Trainee

MOST_IDLE_CALLS = 100_000
WAITING_SECONDS = 0.1  # a call that takes longer and brings no news is a paused game's, and is not idle


class Loop:
    """Runs an environment. A step is one decision by one agent that learns.

    It pauses with the latest news learnt from, but not yet answered. `state` carries on from `get_state`.
    """

    def __init__(
        self, env: Environment, build: Callable[[str], Behavior], state: Mapping[str, Any] | None = None
    ) -> None:
        self.env = env
        self.behaviors: dict[str, Behavior] = {}
        self.steps = 0
        self.decisions = 0
        """Those of fixed behaviours included."""
        self.calls = 0
        self.on_episodes_end: Callable[[str, Episodes], None] = lambda behavior, episodes: None
        self._simulating = self._acting = 0.0
        self._idle = 0  # calls since the last step
        self._paused = True  # or else an error has left a step half done
        self._due = False  # whether something has happened for which to pause
        self._build = build
        self._absent: dict[str, Any] = {}  # the states of behaviours that have yet to appear again
        self.bookmark = Bookmark(env)
        news = self.bookmark.go_to(state["environment"]) if state else None
        self._news = env.reset() if news is None else news
        if state:
            self._set_state(state, cut_short=news is None)
        if news is None:
            self._count()
            self._observe()

    @property
    def trainees(self) -> dict[str, Trainee]:
        return {name: behavior.trainee for name, behavior in self.behaviors.items() if behavior.trainee}

    @property
    def learners(self) -> dict[str, Learner]:
        """The learners in training."""
        return {name: trainee.learner for name, trainee in self.trainees.items()}

    @property
    def behavior_steps(self) -> dict[str, int]:
        """The steps of each behaviour that learns, also of those that have yet to appear again."""
        absent = {name: state["trainee"]["steps"] for name, state in self._absent.items() if state["trainee"]}
        return {name: trainee.steps for name, trainee in self.trainees.items()} | absent

    def budget(self, plan: Plan) -> int:
        """Return the steps at which the run ends, unless another behaviour appears."""
        steps = self.behavior_steps
        if not (plan.budgets and steps):
            return plan.steps
        left = sum(max(0, (plan.budget_of(name) or 0) - done) for name, done in steps.items())
        return min(plan.steps, self.steps + left)

    @property
    def updates(self) -> int:
        return sum(trainee.updates for trainee in self.trainees.values())

    @property
    def compile_seconds(self) -> float:
        return sum(trainee.compile_seconds or 0 for trainee in self.trainees.values())

    @property
    def timings(self) -> dict[str, float]:
        """Where the time has gone in this process, compiling the updates aside."""
        learning = sum(trainee.seconds for trainee in self.trainees.values())
        return {
            "simulating_seconds": self._simulating,
            "deciding_seconds": self._acting - learning,
            "learning_seconds": learning - self.compile_seconds,
        }

    def restart_timings(self) -> float:
        """Forget the time so far, but for that of updates, which it returns."""
        self._simulating, self._acting = 0.0, sum(trainee.seconds for trainee in self.trainees.values())
        return self._acting

    def run(self, until: int, seconds: float = float("inf")) -> None:
        """Go on until `steps` reaches `until`, or `seconds` have passed. Pausing changes no result.

        It also pauses when a behaviour appears, or reaches its `pause_at`.
        """
        now = perf_counter()
        pause, self._paused, self._due = now + seconds, False, False
        while self.steps < until and now <= pause and not self._due:
            began, before = now, self.steps
            actions = self._answer()
            answered = perf_counter()
            self._news = self.env.step(actions)
            self._count()
            simulated = perf_counter() - answered
            self._observe()
            now = perf_counter()
            self._simulating += simulated
            self._acting += now - began - simulated
            waited = not self._news and simulated > WAITING_SECONDS
            self._idle = 0 if self.steps > before or waited else self._idle + 1
            if self._idle == MOST_IDLE_CALLS:
                others = (
                    ", except those with a fixed policy or a spent budget"
                    if self.decisions > self.steps
                    else ""
                )
                raise WorldError(
                    f"No agent has asked for a decision in {self._idle:,} steps of the environment{others}."
                )
        self._paused = True

    def get_state(self) -> dict[str, Any]:
        """Return all that it has besides the learners. Its arrays are valid until it runs on."""
        behaviors = {name: behavior.get_state() for name, behavior in self.behaviors.items()}
        return {
            "counts": [self.steps, self.decisions, self.calls],
            "behaviors": behaviors | self._absent,
            "environment": self.bookmark.take(self._paused),
        }

    def _set_state(self, state: Mapping[str, Any], cut_short: bool) -> None:
        self.steps, self.decisions, self.calls = state["counts"]
        self._absent = dict(state["behaviors"])
        for name in state["behaviors"]:
            if name in self.env.behaviors:
                self._add(name, cut_short)

    def _add(self, name: str, cut_short: bool = True) -> None:
        behavior = self._build(name)
        if name in self._absent:
            behavior.set_state(self._absent.pop(name), cut_short)
        self.behaviors[name], self._due = behavior, True

    def _answer(self) -> dict[str, Any]:
        actions = {}
        for name, step in self._news.items():
            behavior, count = self.behaviors[name], len(step.decisions.slot)
            answer = behavior.answer(step)
            if behavior.trainee and not behavior.resting:
                self.steps += count
                if behavior.trainee.steps >= behavior.pause_at:
                    behavior.pause_at, self._due = behavior.budget, True
            if count:
                actions[name] = answer
                self.decisions += count
        self.calls += 1
        return actions

    def _count(self) -> None:
        check_steps(self._news, self.env.behaviors, self.steps)
        for name, step in self._news.items():
            if name not in self.behaviors:
                self._add(name)
            if len((finished := self.behaviors[name].count(step)).returns):
                self.on_episodes_end(name, finished)

    def _observe(self) -> None:
        for name, step in self._news.items():
            self.behaviors[name].observe(step, self.steps)
