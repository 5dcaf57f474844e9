"""Trains one behaviour while it acts."""

from collections.abc import Mapping
from time import perf_counter
from typing import Any

import numpy as np

from sandlot.core.environment import Actions, Reports, Step
from sandlot.core.errors import NonFiniteError, SettingsError
from sandlot.core.players import Memories
from sandlot.learning.learner import Learner
from sandlot.learning.off_policy import OffPolicy
from sandlot.learning.transitions import Transitions
from sandlot.training.ahead import Ahead
from sandlot.training.experience import Experience
from sandlot.training.replay import Replay
from sandlot.training.table import Table
from sandlot.training.timetable import Timetable

_REPLAY_SETTINGS = ("replay_size", "update_every", "minibatch_size", "discount")
# A horizon asks for unbroken pieces. With only a few decisions of each agent, a memory fails to learn.
LEAST_PIECE = 16


class Trainee:
    """An actor that records what happens, and updates its learner after every `update_steps` decisions.

    `steps` is the budget, to which the schedules are fitted. `epoch_steps` and `mode` are a `Timetable`'s,
    and `seed` is for sampling from a replay store.
    """

    def __init__(
        self,
        learner: Learner,
        steps: float,
        epoch_steps: float | None = None,
        mode: str = "max",
        seed: int = 0,
    ) -> None:
        algorithm = learner.algorithm
        needed = _REPLAY_SETTINGS if isinstance(algorithm, OffPolicy) else ("rollout_steps",)
        if missing := [name for name in needed if getattr(algorithm, name, None) is None]:
            raise SettingsError(
                f"A Trainee needs an algorithm with {', '.join(missing)} set. Set that, or fill in every "
                "open setting with sandlot.training.defaults.resolve."
            )
        if steps <= 0:
            raise SettingsError(f"steps must be above 0, but got {steps}.")
        self.learner = learner
        self.budget = steps
        self.timetable = Timetable(algorithm, steps, epoch_steps, mode)
        self.steps = 0
        self.updates = 0
        self.losses: Mapping[str, float | None] = {}
        self.seconds = 0.0
        """Spent on updates in this process."""
        self.update_steps = algorithm.update_steps or 0
        depth = min(getattr(algorithm, "horizon", 0), LEAST_PIECE)
        self.experience: Table = (
            Replay(learner.spec, algorithm, seed)
            if isinstance(algorithm, OffPolicy)
            else Experience(learner.spec, self.update_steps, learner.memory_size, depth)
        )
        self.overlaps = isinstance(algorithm, OffPolicy) and algorithm.overlap
        self._ahead = Ahead(seed)
        self._memories = Memories(learner.memory_size)
        self._rollout_began = 0  # on the run's clock
        self._first_times: list[float] = []

    @property
    def metrics(self) -> dict[str, float | None]:
        return {"updates": self.updates, **self.losses}

    @property
    def compile_seconds(self) -> float | None:
        """How much longer the first update took than the second. None in between."""
        times = self._first_times
        return None if len(times) == 1 else max(0.0, times[0] - times[1]) if times else 0.0

    def act(self, step: Step, now: int | None = None) -> Actions:
        # Updating before answering means that the answers come from the policy that will learn from them.
        self.observe(step, now)
        return self.answer(step.decisions)

    def observe(self, step: Step, now: int | None = None) -> None:
        """Record a step, and learn if that completes a rollout. `now` is the run's steps, if not our own."""
        self.experience.observe(self._memories.attach(step))
        for batch in self.experience.due():
            # Dated at its rollout's start, the first update has a schedule's full value, and the last some.
            values = self.timetable.at(self._rollout_began)
            self._rollout_began = self.steps if now is None else now
            drawn = self._ahead.batch is not None
            self.update(None if drawn else batch, values, self.steps)
            if self.overlaps and isinstance(self.experience, Replay):
                following = batch if drawn else self.experience.sample(len(batch.reward))
                expected = self.timetable.at(self._rollout_began)
                self._ahead.begin(self.learner, following, expected, self.updates)

    def answer(self, decisions: Reports) -> Actions:
        """Answer the decisions last observed."""
        actions, log_prob, memory = self.explore(self._memories.of(decisions))
        self._memories.keep(decisions.slot, memory)
        self.experience.answer(actions, log_prob)
        self.steps += len(log_prob)
        return actions

    def play(self, step: Step) -> Actions:
        """Like `act`, but record nothing."""
        decisions = self._memories.attach(step).decisions
        actions, _, memory = self.explore(decisions)
        self._memories.keep(decisions.slot, memory)
        return actions

    def explore(self, decisions: Reports) -> tuple[Actions, np.ndarray, np.ndarray]:
        return self.learner.decide(decisions.obs, decisions.mask)

    def cut_episodes_short(self) -> None:
        self.experience.truncate_open()
        self._memories.states[:] = 0

    def update(self, batch: Any, values: Mapping[str, float], step: int) -> None:
        """Learn from a rollout that was complete at `step`. None stands for the batch drawn ahead."""
        began = perf_counter()
        try:
            if batch is None:
                self.losses = self._ahead.learn(self.learner, values, self.updates)
            else:
                self.losses = self.learner.learn(batch, **values)
        except NonFiniteError as error:
            raise NonFiniteError(f"At step {step}, in update {self.updates + 1}: {error}") from None
        took = perf_counter() - began
        if len(self._first_times) < 2:
            self._first_times.append(took)
        self.seconds += took
        self.updates += 1

    def end_epoch(self, epoch: int, followed: float | None) -> None:
        """`followed` is what a plateau goes by. The next epoch has no losses until it has an update."""
        self.timetable.end_epoch(epoch, followed)
        values = self.learner.algorithm.starting_values()
        self.losses = {name: value if name in values else None for name, value in self.losses.items()}

    def get_state(self) -> dict[str, Any]:
        """Return all that it has besides its learner."""
        state = {
            "steps": self.steps,
            "updates": self.updates,
            "losses": self.losses,
            "rollout_began": self._rollout_began,
            "schedules": self.timetable.get_state(),
            "experience": self.experience.get_state(),
        }
        if self._memories.size:
            state["memories"] = self._memories.states
        if self._ahead.batch is not None:
            state["ahead"] = self._ahead.batch._asdict()
        return state

    def set_state(self, state: Mapping[str, Any]) -> None:
        self.steps, self.updates, self.losses = state["steps"], state["updates"], state["losses"]
        self._rollout_began = state["rollout_began"]
        self.timetable.set_state(state["schedules"])
        self.experience.set_state(state["experience"])
        if self._memories.size:
            self._memories.states = state["memories"]
        if "ahead" in state:
            self._ahead.batch = Transitions(**state["ahead"])
