"""Trains one behaviour while it acts."""

import numpy as np

from sandlot.core.environment import Actions, Step
from sandlot.core.errors import NonFiniteError, SettingsError
from sandlot.learning.batch import Batch
from sandlot.learning.learner import Learner
from sandlot.learning.ppo import PPO
from sandlot.training.experience import Experience


class Trainer:
    """An actor that records what happens, and updates its learner after every `rollout_steps` decisions.

    `steps` is the behaviour's budget of decisions, over which the learning rate anneals.
    """

    def __init__(self, learner: Learner, steps: int) -> None:
        algorithm = learner.algorithm
        if not isinstance(algorithm, PPO) or algorithm.rollout_steps is None:
            raise SettingsError(
                "A Trainer needs PPO with rollout_steps set. Set it, or fill in every open setting with "
                "sandlot.training.defaults.resolve."
            )
        if steps <= 0:
            raise SettingsError(f"steps must be above 0, but got {steps}.")
        self.learner = learner
        self.budget = steps
        self.steps = 0
        self.updates = 0
        self.losses: dict[str, float] = {}
        self._algorithm = algorithm
        self._rollout_steps = algorithm.rollout_steps
        self.experience = Experience(learner.spec, algorithm.rollout_steps)

    def act(self, step: Step, progress: float | None = None) -> Actions:
        """Record a step and answer it. `progress` is the share of the run that is over, if not our own."""
        if not self._algorithm.uses_group_rewards:
            self._refuse_group_rewards(step)
        self.experience.observe(step)
        # Updating before answering means that the answers come from the policy that will learn from them.
        for batch in self.experience.take(self._rollout_steps):
            self._update(batch, self.steps / self.budget if progress is None else progress)
        actions, log_prob = self.learner.explore(step.decisions.obs, step.decisions.mask)
        self.experience.answer(actions, log_prob)
        self.steps += len(log_prob)
        return actions

    def _update(self, batch: Batch, progress: float) -> None:
        lr = self._algorithm.optimizer.lr
        if self._algorithm.anneal:
            lr *= max(0.0, 1.0 - progress)
        try:
            self.losses = self.learner.learn(batch, lr)
        except NonFiniteError as error:
            raise NonFiniteError(f"At step {self.steps}, in update {self.updates + 1}: {error}") from None
        self.updates += 1

    def _refuse_group_rewards(self, step: Step) -> None:
        for reports in step:
            if np.count_nonzero(reports.group_reward):
                row = np.flatnonzero(reports.group_reward)[0]
                raise SettingsError(
                    f"Agent {reports.slot[row]} earned group reward {reports.group_reward[row]:g}, which "
                    f"{type(self._algorithm).__name__} would ignore. Give it to each member with add_reward."
                )
