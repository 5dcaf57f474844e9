"""What algorithms that learn from a replay store have in common."""

import math
from abc import abstractmethod
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
from pydantic import Field

from sandlot.core.errors import SettingsError
from sandlot.core.settings import Count, Whole
from sandlot.core.specs import BehaviorSpec
from sandlot.learning.algorithm import Algorithm
from sandlot.learning.batch import row_bytes
from sandlot.learning.model import Model
from sandlot.learning.optimizers import Optimizer
from sandlot.learning.schedules import Schedule
from sandlot.learning.task import Task
from sandlot.learning.transitions import Transitions

USUAL_REPLAY_BYTES = 2**31


class OffPolicy(Algorithm):
    """`train` keeps its experience in a replay store. A subclass says how to take one gradient step."""

    uses_group_rewards: ClassVar[bool] = True
    learns_from: ClassVar[Any] = Transitions

    schedule: Schedule = Schedule(sched="constant")
    """How the learning rate changes over a run, from the optimizer's `lr`."""
    replay_size: Count | None = None
    """How many of the latest observations are kept."""
    warmup_steps: Annotated[Whole, Field(ge=0)] | None = None
    """Decisions before learning begins."""
    update_every: Count | None = None
    """Decisions between updates, over all copies."""
    gradient_steps: Count | None = None
    """In each update."""
    minibatch_size: Count | None = None
    """Decisions in each gradient step."""
    n_step: Annotated[Count, Field(le=1000)] | None = None
    """How many decisions' rewards a target adds up before it trusts the critic."""
    overlap: bool = True
    """Whether each update draws its minibatches one update early, so that it can run beside the world."""

    @abstractmethod
    def update(
        self, model: Any, optimizer: Optimizer, batch: Transitions, lr: jax.Array, key: jax.Array
    ) -> tuple[Model, Optimizer, dict[str, jax.Array]]:
        """Take one gradient step on a minibatch, and return its losses too.

        With memory, the minibatch's `linked` is [S, L], as `Memory` takes it.
        """

    def learn(
        self, model: Any, optimizer: Optimizer, batch: Any, valid: jax.Array, lr: jax.Array, key: jax.Array
    ) -> tuple[Model, Optimizer, dict[str, jax.Array]]:
        """Take a gradient step on each minibatch in turn, or a single one if they do not come out even."""
        rows = len(valid)
        size = rows if rows % (self.minibatch_size or rows) else self.minibatch_size or rows

        def step(state: tuple[Any, Optimizer], inputs: tuple[Transitions, jax.Array]) -> tuple[Any, Any]:
            minibatch, key = inputs
            if minibatch.linked is not None:
                minibatch = minibatch._replace(linked=minibatch.linked.reshape(-1, self.sequence_rows(size)))
            *state_now, losses = self.update(*state, minibatch, lr, key)
            return tuple(state_now), losses

        if size == rows:  # a loop would copy every weight in and out
            (model, optimizer), losses = step((model, optimizer), (batch, key))
            return model, optimizer, losses
        minibatches = jax.tree.map(lambda x: x.reshape(rows // size, size, *x.shape[1:]), batch)
        keys = jax.random.split(key, rows // size)
        (model, optimizer), losses = jax.lax.scan(step, (model, optimizer), (minibatches, keys))
        return model, optimizer, jax.tree.map(jnp.mean, losses)

    def choose(self, task: Task) -> dict[str, Any]:
        # No more than the run can fill: a truncated episode takes one more row than it has decisions.
        fits = USUAL_REPLAY_BYTES // row_bytes(task.spec, self.memory_size) if task.spec else math.inf
        every = self.update_every or 8
        return super().choose(task) | {
            "replay_size": min(max(2 * task.steps, 10_000), 1_000_000, fits),
            "warmup_steps": min(1000, task.steps // 10),
            "update_every": every,
            "gradient_steps": every,
            "minibatch_size": 256,
            "n_step": 1,
            "discount": task.discount(self.discount_by, 0.99),
        }

    def check_spec(self, spec: BehaviorSpec) -> None:
        super().check_spec(spec)
        if self.memory and (self.n_step or 1) > 1:
            raise SettingsError(
                "With memory, a target needs the state at the very next decision. Set it to 1.", ("n_step",)
            )

    @property
    def update_steps(self) -> int | None:
        return self.update_every

    @property
    def update_rows(self) -> int:
        return (self.gradient_steps or 1) * self.gradient_rows

    @property
    def gradient_rows(self) -> int:
        return self.minibatch_size or 0

    def sequence_rows(self, minibatch: int) -> int:
        """Return the longest sequence, up to `sequence_length`, that divides a minibatch evenly."""
        return max(n for n in range(1, min(self.sequence_length, minibatch) + 1) if minibatch % n == 0)

    def padded_rows(self, rows: int) -> int:
        return rows
