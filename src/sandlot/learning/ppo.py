"""Proximal policy optimisation (Schulman et al., 2017): settings, model, targets, loss and update."""

import math
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field, model_validator

from sandlot.core.settings import Count, Share, Whole
from sandlot.core.specs import BehaviorSpec
from sandlot.learning.advantages import generalized_advantages
from sandlot.learning.batch import Batch, padded_size
from sandlot.learning.distributions import ActionDistribution
from sandlot.learning.inputs import Inputs
from sandlot.learning.memory import Memory
from sandlot.learning.model import Model
from sandlot.learning.moments import Moments
from sandlot.learning.networks import MLP, Activation, Observations
from sandlot.learning.on_policy import OnPolicy
from sandlot.learning.optimizers import Optimizer, Positive, Weight
from sandlot.learning.schedules import Schedule
from sandlot.learning.task import USUAL_DISCOUNT, Task


class ActorCritic(Model):
    """Two networks over the same features. A `shared` critic is one more head on the actor's layers."""

    inputs: Inputs
    memory: Memory
    actor: MLP
    log_std: jax.Array  # [continuous_size]
    critic: MLP
    returns: Moments  # the critic answers in standard scores of these
    branches: tuple[int, ...] = eqx.field(static=True)
    shared: bool = eqx.field(static=True, default=False)

    def perceive(self, obs: Observations, linked: jax.Array | None = None) -> tuple[jax.Array, jax.Array]:
        """Return the features, and each agent's new state. `linked` is as in `Memory`."""
        return self.memory(self.inputs(obs), obs, linked)

    def choices(self, features: jax.Array, mask: jax.Array | None) -> ActionDistribution:
        return ActionDistribution.of(self.actor(features), self.log_std, self.branches, mask)

    def policy(self, obs: Observations, mask: jax.Array | None) -> ActionDistribution:
        return self.choices(self.perceive(obs)[0], mask)

    def value(self, obs: Observations) -> jax.Array:
        """Return the expected discounted reward [B], in the environment's own units."""
        return self.returns.denormalize(self.score(self.perceive(obs)[0]))

    def score(self, features: jax.Array) -> jax.Array:
        """Return the critic's answer [B], in its own units."""
        critic = self.critic
        if self.shared:  # the compiler runs the common layers once
            critic = eqx.tree_at(lambda network: network.layers[-1], self.actor, critic.layers[-1])
        return critic(features)[:, 0]

    def including_returns(self, returns: jax.Array, valid: jax.Array) -> Self:
        """Move the statistics, and the critic's last layer so that no value moves (van Hasselt et al., 2016).

        Otherwise a wider spread would stretch every value, which widens the next returns, and so on.
        """
        old, new = self.returns, self.returns.including(returns, valid)
        # Before the first update there is no scale to keep.
        stretch = jnp.where(old.count > 0, old.deviation / new.deviation, 1)
        shift = jnp.where(old.count > 0, new.normalize(old.mean), 0)
        last = self.critic.layers[-1]
        return eqx.tree_at(
            lambda model: (model.returns, model.critic.layers[-1].weight, model.critic.layers[-1].bias),
            self,
            (new, stretch * last.weight, stretch * last.bias + shift),
        )


class Targets(NamedTuple):
    """What the loss needs to know about each decision, besides the batch. All are [B]."""

    advantage: jax.Array
    score: jax.Array  # the return, in the critic's units
    valid: jax.Array
    linked: jax.Array | None = None  # with memory: whether it directly follows the row before


class PPO(OnPolicy):
    """`train` chooses the settings that are None from the spaces, the budget and the world."""

    uses_group_rewards: ClassVar[bool] = True
    remembers: ClassVar[bool] = True
    scheduled: ClassVar[dict[str, str]] = {
        "entropy_weight": "entropy_schedule",
        "clip_range": "clip_schedule",
    }
    network: ClassVar[tuple[str, ...]] = (
        *OnPolicy.network,
        "hidden",
        "activation",
        "shared_critic",
        "normalize_observations",
        "normalize_rewards",
    )
    losses: ClassVar[tuple[str, ...]] = ("policy_loss", "value_loss", "value", "entropy", "kl", "clipped")

    name: Literal["ppo"] = "ppo"
    minibatch_size: Count | None = None
    """Decisions in each gradient step, at most: a rollout is dealt into equal minibatches."""
    passes: Count | None = None
    """How often an update goes through its rollout."""
    hidden: tuple[Count, ...] | None = None
    """The widths of the actor's hidden layers, and of the critic's."""
    initial_std: Positive | None = None
    """The first spread of continuous actions, whose bounds are -1 and 1."""
    entropy_weight: Weight | None = None
    """Of the bonus for exploring, which a continuous action earns up to a spread of 1."""
    activation: Activation = "relu"
    shared_critic: bool = False
    """Whether the critic reads the actor's last hidden layer, and has none of its own."""
    gae_lambda: Share = 0.95
    """0 trusts the critic after one decision; 1 only at the end of the rollout. Always per decision."""
    horizon: Annotated[Whole, Field(ge=0)] = 0
    """Above 0, an agent's decisions are cut into pieces of this many, and the critic is trusted at cuts."""
    clip_range: Positive = 0.2
    """How far a probability ratio may move from 1 and still be rewarded for it (epsilon)."""
    clip_per_part: bool = False
    """Whether `clip_range` is meant for each continuous action and each branch, and not for all together."""
    max_kl: Positive | None = 0.03
    """A minibatch on which the policy has moved further than this pulls it back instead. None allows any."""
    value_weight: Weight = 0.5
    entropy_schedule: Schedule = Schedule(sched="constant")
    """How `entropy_weight` changes over a run."""
    clip_schedule: Schedule = Schedule(sched="constant")
    """How `clip_range` changes over a run."""
    normalize_observations: bool = True
    normalize_rewards: bool = True
    """Whether the critic learns standardised returns, which makes the scale of rewards irrelevant."""

    @model_validator(mode="after")
    def _check_minibatch(self) -> Self:
        if self.minibatch_size and self.rollout_steps and self.minibatch_size > self.rollout_steps:
            raise ValueError(
                f"minibatch_size={self.minibatch_size} is more than rollout_steps={self.rollout_steps}. "
                "Lower the first or raise the second"
            )
        return self

    def choose(self, task: Task) -> dict[str, Any]:
        chosen, actions = super().choose(task), task.continuous_size
        rollout_steps, width = chosen["rollout_steps"], 64 if task.inputs <= 32 else 128
        return chosen | {
            "minibatch_size": min(rollout_steps, max(64, math.ceil(rollout_steps / 8))),
            "passes": 4 if task.plentiful else 6,
            "hidden": (width, width),
            # Wide noise finds distant rewards, but over many actions at once it only drowns the signal.
            "initial_std": max(1.0, 2 / math.sqrt(actions)) if actions else 1.0,
            # Left alone, a spread can shrink before the best way through the task has been found.
            "entropy_weight": 0.01 / actions if actions else 0.0,
        }

    def build_model(self, spec: BehaviorSpec, rng: np.random.Generator) -> ActorCritic:
        inputs = self.encoder.build(spec.observations, self.normalize_observations, rng)
        memory = Memory(inputs.size, self.memory, rng)
        sizes = (memory.size, *((64, 64) if self.hidden is None else self.hidden))
        log_std: Any = np.full(spec.continuous_size, math.log(self.initial_std or 1), np.float32)
        return ActorCritic(
            inputs=inputs,
            memory=memory,
            actor=MLP((*sizes, spec.continuous_size + sum(spec.branches)), self.activation, 0.01, rng),
            log_std=log_std,
            critic=MLP((*sizes[-1 if self.shared_critic else 0 :], 1), self.activation, 0.1, rng),
            # With no variance every value is 0, so the first update has no scale but the rewards' own.
            returns=Moments.start(variance=0.0 if self.normalize_rewards else 1.0),
            branches=spec.branches,
            shared=self.shared_critic,
        )

    def predict(self, model: ActorCritic, obs: Observations, mask: jax.Array | None) -> tuple[jax.Array, ...]:
        features, state = model.perceive(obs)
        return self.with_state(model.choices(features, mask).mode(), state)

    def sample(
        self, model: ActorCritic, obs: Observations, mask: jax.Array | None, key: jax.Array
    ) -> tuple[jax.Array, ...]:
        features, state = model.perceive(obs)
        policy = model.choices(features, mask)
        continuous, discrete = policy.sample(key)
        return self.with_state((continuous, discrete, policy.log_prob(continuous, discrete)), state)

    def targets(self, model: ActorCritic, batch: Batch, valid: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return each decision's advantage and return, both [B]."""
        # Small chunks fit the CPU's cache. Where minibatches are large, two threads share each chunk.
        value = _values(model, batch, min(max(256, self.gradient_rows), 2048))
        discount = jnp.float32(USUAL_DISCOUNT if self.discount is None else self.discount)
        if self.discount_by == "time":
            discount **= batch.elapsed
        discount = jnp.where(batch.terminated, 0, discount)
        # Each member learns by itself, as if the group's reward were its own (independent PPO).
        reward = batch.reward + batch.group_reward
        # A row of padding may hold an observation that bootstraps. Paying it its own value zeroes its error.
        reward = jnp.where(valid, reward, value[: len(valid)])
        trace: Any = self.gae_lambda
        if 0 < self.horizon < len(valid):
            # With a reward of 1 and no discount, an advantage counts the decisions that its agent has left.
            going = 1.0 - batch.terminated
            left = generalized_advantages(
                jnp.ones_like(reward), going, batch.next, jnp.zeros_like(value), 1.0
            )
            trace = jnp.where((left - 1) % self.horizon == 0, 0, trace)
        advantage = generalized_advantages(reward, discount, batch.next, value, trace)
        return advantage, advantage + value[: len(valid)]

    def loss(
        self, model: ActorCritic, batch: Batch, targets: Targets
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        """Return the loss of a minibatch, and its parts."""
        linked = None if targets.linked is None else targets.linked.reshape(-1, self._sequence_rows)
        features, _ = model.perceive(batch.obs, linked)
        policy = model.choices(features, batch.mask)
        log_ratio = jnp.where(
            targets.valid, policy.log_prob(batch.continuous, batch.discrete) - batch.log_prob, 0
        )
        log_ratio = jnp.minimum(log_ratio, 20)  # so that the ratio stays finite
        ratio = jnp.exp(log_ratio)
        limits = jnp.maximum(1 - self.clip_range, 0), 1 + self.clip_range
        # The log-ratios of n independent parts add up to about the root of n times that of one.
        parts = batch.continuous.shape[1] + batch.discrete.shape[1] if self.clip_per_part else 1
        clipped = jnp.clip(ratio, *(limit ** math.sqrt(parts) if parts > 1 else limit for limit in limits))
        rows = {
            "policy_loss": -jnp.minimum(ratio * targets.advantage, clipped * targets.advantage),
            "value_loss": jnp.square(model.score(features) - targets.score),
            "entropy": policy.entropy(),
            "kl": ratio - 1 - log_ratio,
            "clipped": ratio != clipped,
        }
        share = targets.valid / jnp.maximum(targets.valid.sum(dtype=jnp.float32), 1)
        means = {name: (share * values).sum() for name, values in rows.items()}
        # Noise wider than the bounds explores no further, and a bonus for it would widen it without end.
        bonus = means["entropy"] - jax.nn.relu(model.log_std).sum()
        actor = means["policy_loss"] - (0 if self.entropy_weight is None else self.entropy_weight) * bonus
        if self.max_kl is not None:
            # Not in the paper. Clipping alone does not bound the change, and one rate must suit every task.
            actor = jnp.where(means["kl"] > self.max_kl, means["kl"], actor)
        return actor + self.value_weight * means["value_loss"], means

    def learn(
        self,
        model: ActorCritic,
        optimizer: Optimizer,
        batch: Batch,
        valid: jax.Array,
        lr: jax.Array,
        key: jax.Array,
    ) -> tuple[ActorCritic, Optimizer, dict[str, jax.Array]]:
        advantage, returns = self.targets(model, batch, valid)
        spread = Moments.start().including(advantage, valid)
        scale = spread.deviation
        if self.normalize_rewards:
            model = model.including_returns(returns, valid)
            # Once a task is solved, advantages are the critic's noise. At full size they would undo it.
            scale = jnp.maximum(scale, 0.1 * model.returns.deviation)
        targets = Targets((advantage - spread.mean) / scale, model.returns.normalize(returns), valid)
        if self.memory:
            follows = ~batch.terminated & (batch.next == jnp.arange(1, len(valid) + 1))
            targets = targets._replace(linked=jnp.roll(follows, 1) & valid)

        def step(state: tuple[ActorCritic, Optimizer], rows: jax.Array) -> tuple[Any, Any]:
            model, optimizer = state

            def pick(column: jax.Array) -> jax.Array:
                # A lone minibatch is the whole rollout, in order, and needs no gathering.
                whole = len(rows) == len(valid)
                return column[: len(rows)] if whole else column.at[rows].get(mode="promise_in_bounds")

            minibatch = jax.tree.map(pick, (batch, targets))
            model, optimizer, (_, losses) = optimizer.backward_step(
                lambda model: self.loss(model, *minibatch), model, lr, has_aux=True
            )
            return (model, optimizer), losses

        length = self._sequence_rows
        order = deal(key, len(valid) // length, self._minibatches(len(valid)), self.passes or 1)
        order = (order[..., None] * length + jnp.arange(length)).reshape(len(order), -1)
        (model, optimizer), losses = jax.lax.scan(step, (model, optimizer), order)
        # Last, so that the update saw its observations exactly as the policy did when it acted.
        model = replace(model, inputs=model.inputs.including(batch.obs, valid))
        value = jnp.where(valid, returns - advantage, 0).sum() / valid.sum()
        return model, optimizer, jax.tree.map(jnp.mean, losses) | {"value": value}

    def padded_rows(self, rows: int) -> int:
        size = rows if rows == self.rollout_steps else padded_size(rows)
        return size + -size % (self._minibatches(size) * self._sequence_rows)

    @property
    def gradient_rows(self) -> int:
        return self.minibatch_size or self.rollout_steps or 0

    @property
    def _sequence_rows(self) -> int:
        """How many neighbouring rows stay together."""
        return min(self.sequence_length, self.gradient_rows or self.sequence_length) if self.memory else 1

    def _minibatches(self, rows: int) -> int:
        length = self._sequence_rows
        return (
            math.ceil(math.ceil(rows / length) / (self.minibatch_size // length))
            if self.minibatch_size
            else 1
        )


def deal(key: jax.Array, rows: int, minibatches: int, passes: int) -> jax.Array:
    """Return the rows of each gradient step, [passes * minibatches, rows / minibatches].

    Like cards, each run of neighbouring rows goes one to a minibatch, starting from a random one.
    A full shuffle would need a sort, which on a CPU takes about as long as a pass itself.
    """
    size = rows // minibatches
    first = jax.random.randint(key, (passes, 1, size), 0, minibatches)
    offset = (first + jnp.arange(minibatches)[:, None]) % minibatches
    return (jnp.arange(size) * minibatches + offset).reshape(-1, size)


def _values(model: ActorCritic, batch: Batch, size: int) -> jax.Array:
    """Value the rows of `batch.obs` in chunks of `size`, up to the last one in use."""
    rows = len(batch.next)
    size = min(size, rows)

    def fill(chunk: jax.Array, value: jax.Array) -> jax.Array:
        obs = {name: jax.lax.dynamic_slice_in_dim(x, chunk * size, size) for name, x in batch.obs.items()}
        return jax.lax.dynamic_update_slice_in_dim(value, model.value(obs), chunk * size, 0)

    last = jnp.maximum(batch.next.max(), rows - 1)
    return jax.lax.fori_loop(0, last // size + 1, fill, jnp.zeros(2 * rows, jnp.float32))
