"""Trains one behaviour while it acts."""

from time import perf_counter

import numpy as np

from sandlot.core.environment import Actions, Reports, Step
from sandlot.core.errors import NonFiniteError, SettingsError
from sandlot.learning.batch import Batch
from sandlot.learning.learner import Learner
from sandlot.learning.ppo import PPO
from sandlot.training.experience import Experience


class Trainee:
    """An actor that records what happens, and updates its learner after every `rollout_steps` decisions.

    `steps` is the behaviour's budget of decisions, over which the learning rate anneals.
    """

    def __init__(self, learner: Learner, steps: float) -> None:
        algorithm = learner.algorithm
        if not isinstance(algorithm, PPO) or algorithm.rollout_steps is None:
            raise SettingsError(
                "A Trainee needs PPO with rollout_steps set. Set it, or fill in every open setting with "
                "sandlot.training.defaults.resolve."
            )
        if steps <= 0:
            raise SettingsError(f"steps must be above 0, but got {steps}.")
        self.learner = learner
        self.budget = steps
        self.steps = 0
        self.updates = 0
        self.losses: dict[str, float] = {}
        self.seconds = 0.0
        """Spent on updates."""
        self.compile_seconds = 0.0
        """How much longer the first of them took than the second."""
        self.rollout_steps = algorithm.rollout_steps
        self.experience = Experience(learner.spec, algorithm.rollout_steps)
        self._algorithm = algorithm

    @property
    def metrics(self) -> dict[str, float]:
        return {"updates": self.updates, **self.losses}

    def act(self, step: Step, progress: float | None = None) -> Actions:
        """Record a step and answer it. `progress` is the share of the run that is over, if not our own."""
        self.experience.observe(step)
        # Updating before answering means that the answers come from the policy that will learn from them.
        for batch in self.experience.take(self.rollout_steps):
            self.update(batch, self.steps / self.budget if progress is None else progress, self.steps)
        actions, log_prob = self.explore(step.decisions)
        self.experience.answer(actions, log_prob)
        self.steps += len(log_prob)
        return actions

    def explore(self, decisions: Reports) -> tuple[Actions, np.ndarray]:
        return self.learner.explore(decisions.obs, decisions.mask)

    def update(self, batch: Batch, progress: float, step: int) -> None:
        """Learn from a rollout that was complete at `step`."""
        began, lr = perf_counter(), self._algorithm.optimizer.lr
        if self._algorithm.anneal:
            lr *= max(0.0, 1.0 - progress)
        try:
            self.losses = self.learner.learn(batch, lr)
        except NonFiniteError as error:
            raise NonFiniteError(f"At step {step}, in update {self.updates + 1}: {error}") from None
        took = perf_counter() - began
        if self.updates == 1:
            self.compile_seconds = max(0.0, self.seconds - took)
        self.seconds += took
        self.updates += 1
