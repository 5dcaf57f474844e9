"""The loop that passes steps from an environment to the behaviours' drivers, and their actions back."""

from collections.abc import Callable, Mapping
from time import perf_counter

from sandlot.core.checks import check_steps
from sandlot.core.environment import Environment, Step
from sandlot.core.errors import WorldError
from sandlot.learning.learner import Learner
from sandlot.training.behaviors import Behavior
from sandlot.training.trainee import Trainee

MOST_IDLE_CALLS = 100_000


class Loop:
    """Runs an environment for a budget of steps. A step is one decision by one agent that learns."""

    def __init__(self, env: Environment, budget: int, build: Callable[[str], Behavior]) -> None:
        self.env = env
        self.budget = budget
        self.behaviors: dict[str, Behavior] = {}
        self.steps = 0
        self.decisions = 0
        """Those of fixed behaviours included."""
        self.calls = 0
        self.restart_timings()
        self._idle = 0  # calls since the last step
        self._build = build
        self._receive(env.reset())

    @property
    def trainees(self) -> dict[str, Trainee]:
        return {name: behavior.trainee for name, behavior in self.behaviors.items() if behavior.trainee}

    @property
    def learners(self) -> dict[str, Learner]:
        """The learners in training."""
        return {name: trainee.learner for name, trainee in self.trainees.items()}

    @property
    def updates(self) -> int:
        return sum(trainee.updates for trainee in self.trainees.values())

    @property
    def compile_seconds(self) -> float:
        return sum(trainee.compile_seconds for trainee in self.trainees.values())

    @property
    def timings(self) -> dict[str, float]:
        """Where the time has gone so far, compiling the updates aside."""
        learning = sum(trainee.seconds for trainee in self.trainees.values())
        return {
            "simulating_seconds": self._simulating,
            "deciding_seconds": self._acting - learning,
            "learning_seconds": learning - self.compile_seconds,
        }

    def restart_timings(self) -> None:
        self._acting = self._simulating = 0.0

    def run(self, until: int, seconds: float = float("inf")) -> None:
        """Go on until `steps` reaches `until`, or `seconds` have passed. Pausing changes no result."""
        now = perf_counter()
        pause = now + seconds
        while self.steps < until and now <= pause:
            actions, progress, steps = {}, self.steps / self.budget, 0
            for name, step in self._news.items():
                behavior, count = self.behaviors[name], len(step.decisions.slot)
                if behavior.trainee:
                    answer = behavior.trainee.act(step, progress)
                    steps += count
                else:
                    answer = behavior.driver.act(step)
                if count:
                    actions[name] = answer
                    self.decisions += count
            self.steps += steps
            self.calls += 1
            acted = perf_counter()
            self._acting += acted - now
            self._receive(self.env.step(actions))
            now = perf_counter()
            self._simulating += now - acted
            self._idle = 0 if steps else self._idle + 1
            if self._idle == MOST_IDLE_CALLS:
                others = ", except those with a fixed policy" if self.decisions > self.steps else ""
                raise WorldError(
                    f"No agent has asked for a decision in {self._idle:,} steps of the environment{others}."
                )

    def finish(self) -> None:
        """Learn from a rollout that the last step completed."""
        began = perf_counter()
        for name, step in self._news.items():
            # At the very end an annealed rate is 0, so this update is dated one rollout earlier.
            if trainee := self.behaviors[name].trainee:
                trainee.act(step, trainee.updates / (trainee.updates + 1))
        self._acting += perf_counter() - began

    def _receive(self, news: Mapping[str, Step]) -> None:
        check_steps(news, self.env.behaviors, self.steps)
        for name, step in news.items():
            if name not in self.behaviors:
                self.behaviors[name] = self._build(name)
            self.behaviors[name].count(step)
        self._news = news
