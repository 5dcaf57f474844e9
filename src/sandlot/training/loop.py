"""The loop that passes steps from an environment to the behaviours' drivers, and their actions back."""

from collections.abc import Callable, Mapping
from time import perf_counter

from sandlot.core.checks import check_steps
from sandlot.core.environment import Environment, Step
from sandlot.core.errors import WorldError
from sandlot.core.specs import BehaviorSpec
from sandlot.learning.learner import Learner
from sandlot.training.behaviors import Behavior

MOST_IDLE_CALLS = 100_000


class Loop:
    """Runs an environment for a budget of steps. A step is one decision by one agent."""

    def __init__(self, env: Environment, budget: int, build: Callable[[str, BehaviorSpec], Behavior]) -> None:
        self.env = env
        self.budget = budget
        self.behaviors: dict[str, Behavior] = {}
        self.steps = 0
        self.calls = 0
        self._build = build
        self._receive(env.reset())

    @property
    def learners(self) -> dict[str, Learner]:
        """The learners in training."""
        return {
            name: behavior.trainer.learner for name, behavior in self.behaviors.items() if behavior.trainer
        }

    @property
    def updates(self) -> int:
        return sum(behavior.trainer.updates for behavior in self.behaviors.values() if behavior.trainer)

    def run(self, until: int, seconds: float = float("inf")) -> None:
        """Go on until `steps` reaches `until`, or `seconds` have passed. Pausing changes no result."""
        pause, idle = perf_counter() + seconds, 0
        while self.steps < until:
            actions, progress, count = {}, self.steps / self.budget, 0
            for name, step in self._news.items():
                answer = self.behaviors[name].act(step, progress)
                if deciding := len(step.decisions.slot):
                    actions[name] = answer
                    count += deciding
            self.steps += count
            self.calls += 1
            self._receive(self.env.step(actions))
            if not count:
                idle += 1
                if idle == MOST_IDLE_CALLS:
                    raise WorldError(
                        f"No agent has asked for a decision in {idle:,} steps of the environment."
                    )
            elif perf_counter() > pause:
                return
            else:
                idle = 0

    def finish(self) -> None:
        """Learn from a rollout that the last step completed."""
        for name, step in self._news.items():
            behavior = self.behaviors[name]
            # At the very end an annealed rate is 0, so this update is dated one rollout earlier.
            if behavior.trainer:
                behavior.act(step, behavior.trainer.updates / (behavior.trainer.updates + 1))

    def _receive(self, news: Mapping[str, Step]) -> None:
        check_steps(news, self.env.behaviors, self.steps)
        for name, step in news.items():
            if name not in self.behaviors:
                self.behaviors[name] = self._build(name, self.env.behaviors[name])
            self.behaviors[name].count(step)
        self._news = news
