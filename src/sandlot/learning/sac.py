"""Soft actor-critic (Haarnoja et al., 2018): model, settings, targets, loss and update."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Annotated, Any, ClassVar, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from pydantic import Field

from sandlot.core.errors import SettingsError
from sandlot.core.players import MEMORY
from sandlot.core.settings import Count, Number
from sandlot.core.spaces import Box, leaves
from sandlot.core.specs import BehaviorSpec
from sandlot.learning.distributions import ActionDistribution, SquashedDistribution
from sandlot.learning.inputs import Inputs
from sandlot.learning.layer_norm import normalized_relu
from sandlot.learning.memory import Memory
from sandlot.learning.model import Frozen, Model
from sandlot.learning.moments import Moments
from sandlot.learning.networks import MLP, Observations
from sandlot.learning.off_policy import OffPolicy
from sandlot.learning.optimizer_field import AnyOptimizer
from sandlot.learning.optimizers import Adam, Decay, Optimizer, Positive, Weight
from sandlot.learning.outline import new_array
from sandlot.learning.task import Task
from sandlot.learning.transitions import Transitions

# Values add up many rewards, so a critic answers in this many. Its gradient is then of the actor's size,
# which matters to an optimizer that clips the two as one.
VALUE_SCALE = 10.0
USUAL_DECAY = 0.98


class Critic(Model):
    """Estimates an action's value as a base, plus a term for the choice in each branch."""

    network: MLP
    layer_norm: bool = eqx.field(static=True)

    def __call__(self, features: jax.Array, continuous: jax.Array, chances: jax.Array) -> jax.Array:
        """Return values [B]. `chances` [B, sum(branches)] is one-hot, or else gives an expectation."""
        x = jnp.concatenate([features, continuous], axis=1)
        for layer in self.network.layers[:-1]:
            x = normalized_relu(layer(x)) if self.layer_norm else jax.nn.relu(layer(x))
        x = self.network.layers[-1](x)
        return VALUE_SCALE * (x[:, 0] + (chances * x[:, 1:]).sum(axis=1))


class SoftActorCritic(Model):
    """An actor and twin critics over the same features. Values and entropy weights are in `rewards.unit`s."""

    inputs: Inputs
    memory: Memory
    actor: MLP  # to log spreads, means and logits
    critics: tuple[Critic, ...]
    targets: Frozen[tuple[Critic, ...]]
    log_weights: jax.Array | np.ndarray  # [2], of the continuous entropy and of the discrete
    rewards: Moments
    continuous_size: int = eqx.field(static=True)
    branches: tuple[int, ...] = eqx.field(static=True)

    def perceive(self, obs: Observations, linked: jax.Array | None = None) -> tuple[jax.Array, jax.Array]:
        """Return the features, and each agent's new state. `linked` is as in `Memory`."""
        return self.memory(self.inputs(obs), obs, linked)

    def choices(self, features: jax.Array, mask: jax.Array | None) -> SquashedDistribution:
        spread, outputs = jnp.split(self.actor(features), [self.continuous_size], axis=1)
        log_std = 6 * jax.nn.sigmoid(spread + math.log(5)) - 5  # from -5 to 1, and at first 0
        return SquashedDistribution(ActionDistribution.of(outputs, log_std, self.branches, mask))

    def value(self, obs: Observations, continuous: jax.Array, discrete: jax.Array) -> jax.Array:
        """Return the twins' mean value of some actions [B], in the environment's own units."""
        values = both(self.critics, self.perceive(obs)[0], continuous, one_hot(discrete, self.branches))
        return self.rewards.unit * values.mean(axis=0)


class SAC(OffPolicy):
    """`train` chooses the settings that are None from the spaces, the budget and the world."""

    remembers: ClassVar[bool] = True
    network: ClassVar[tuple[str, ...]] = (
        *OffPolicy.network,
        "hidden",
        "layer_norm",
        "normalize_observations",
        "normalize_rewards",
    )
    losses: ClassVar[tuple[str, ...]] = (
        "policy_loss",
        "value_loss",
        "value",
        "entropy",
        "continuous_weight",
        "discrete_weight",
    )

    name: Literal["sac"] = "sac"
    optimizer: AnyOptimizer = Adam(lr=1e-3)
    """An optimizer, its name, or its settings, which without a `name` are Adam's."""
    hidden: tuple[Count, ...] | None = None
    """The widths of the actor's hidden layers, and of each critic's."""
    layer_norm: bool = True
    """Whether the critics standardise each hidden layer, which keeps them steady at a high rate."""
    target_decay: Decay | None = None
    """The share of the target critics that each gradient step keeps (1 - tau)."""
    entropy_weight: Weight | None = None
    """The reward for one nat of entropy (alpha). With None, two are learnt so as to meet the targets."""
    initial_entropy_weight: Positive = 0.1
    """Where the learnt weights start, in typical rewards."""
    continuous_entropy: Annotated[Number, Field(lt=math.log(2))] = -1.0
    """The target for each continuous action, in nats. An even spread from -1 to 1 has log 2."""
    discrete_entropy: Annotated[Number, Field(gt=0, lt=1)] = 0.3
    """The target for each branch, as a share of the most that its allowed choices can have."""
    normalize_observations: bool = False
    """Worth it for numbers far from 1 in size. On others it can slow learning a great deal."""
    normalize_rewards: bool = True
    """Whether the critics count in typical rewards, which makes the scale of rewards irrelevant."""

    def choose(self, task: Task) -> dict[str, Any]:
        # A short budget must make the most of each decision. In a long one, fresh decisions are cheaper.
        gap = 2 ** round(math.log(np.clip(task.steps / 10_000, 1, 64), 4)) * (2 if task.plentiful else 1)
        every = self.update_every or max(8, 4 * gap)
        width = 64 if task.inputs <= 16 and task.continuous_size <= 2 else 128
        chosen = super().choose(task) | {"update_every": every}
        if task.continuous_size > 2 and task.steps >= 300_000 and not task.plentiful:
            # Many joints and a long budget: the final score matters more than the first.
            return chosen | {"hidden": (256, 256), "gradient_steps": max(1, every // 4), "target_decay": 0.99}
        return chosen | {
            "hidden": (width, width),
            "gradient_steps": max(1, every // gap),
            "target_decay": USUAL_DECAY,
            "minibatch_size": 128,
            "n_step": 1 if self.memory else 3,
        }

    def check_spec(self, spec: BehaviorSpec) -> None:
        super().check_spec(spec)
        for _, leaf in leaves(spec.action_space):
            if isinstance(leaf, Box) and leaf.size and (not leaf.bounds or None in leaf.bounds):
                raise SettingsError(
                    f"SAC squashes each continuous action between two bounds, but the action is {leaf}. "
                    "Give every element finite bounds, or use PPO."
                )

    def build_model(self, spec: BehaviorSpec, rng: np.random.Generator) -> SoftActorCritic:
        inputs = self.encoder.build(spec.observations, self.normalize_observations, rng)
        memory = Memory(inputs.size, self.memory, rng)
        hidden = (64, 64) if self.hidden is None else self.hidden
        size, choices = spec.continuous_size, sum(spec.branches)
        sizes = (memory.size + size, *hidden, 1 + choices)
        critics = tuple(Critic(MLP(sizes, "relu", 0.01, rng), self.layer_norm) for _ in range(2))
        return SoftActorCritic(
            inputs=inputs,
            memory=memory,
            actor=MLP((memory.size, *hidden, 2 * size + choices), "relu", 0.01, rng),
            critics=critics,
            targets=Frozen(critics),
            log_weights=new_array((2,), math.log(self.initial_entropy_weight)),
            rewards=Moments.start(),
            continuous_size=size,
            branches=spec.branches,
        )

    def predict(
        self, model: SoftActorCritic, obs: Observations, mask: jax.Array | None
    ) -> tuple[jax.Array, ...]:
        features, state = model.perceive(obs)
        return self.with_state(model.choices(features, mask).mode(), state)

    def sample(
        self, model: SoftActorCritic, obs: Observations, mask: jax.Array | None, key: jax.Array
    ) -> tuple[jax.Array, ...]:
        features, state = model.perceive(obs)
        return self.with_state(model.choices(features, mask).sample(key), state)

    def entropy_terms(self, model: SoftActorCritic, mask: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return the weights [2] of the continuous and the discrete entropy, and their targets [2, B]."""
        if self.entropy_weight is not None:
            return jnp.full(2, self.entropy_weight / model.rewards.unit), jnp.zeros((2, len(mask)))
        continuous = jnp.full(len(mask), self.continuous_entropy * model.continuous_size)
        discrete = self.discrete_entropy * most_entropy(mask, model.branches)
        return jnp.exp(model.log_weights), jnp.stack([continuous, discrete])

    def targets(
        self, model: SoftActorCritic, batch: Transitions, state: jax.Array, key: jax.Array
    ) -> jax.Array:
        """Return what the critics should say [B]. `state` is the memory after each row of `batch.obs`."""
        features, _ = model.perceive({**batch.next_obs, MEMORY: state})
        continuous, chances, entropy = model.choices(features, batch.next_mask).outlook(key)
        weights, wanted = self.entropy_terms(model, batch.next_mask)
        value = both(model.targets.value, features, continuous, chances).min(axis=0)
        # The paper pays for all entropy, which makes a long episode worth more, or less, for its own sake.
        value = soft_value(value, weights, entropy - wanted)
        return batch.reward / model.rewards.unit + batch.discount * value

    def loss(
        self, model: SoftActorCritic, batch: Transitions, key: jax.Array
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        """Return the sum of three losses, each of which reaches only its own weights, and what to report."""
        fixed, (now, later) = stop_gradient(model), jax.random.split(key)
        features, state = model.perceive(batch.obs, batch.linked)
        values = both(model.critics, features, batch.continuous, one_hot(batch.discrete, model.branches))
        errors = values - self.targets(fixed, batch, stop_gradient(state), later)  # [2, B]
        value_loss = jnp.square(errors / VALUE_SCALE).mean()

        features = stop_gradient(features)  # only the critics shape them (Yarats et al., 2021)
        continuous, chances, entropy = model.choices(features, batch.mask).outlook(now)
        weights, wanted = self.entropy_terms(fixed, batch.mask)
        surplus = entropy - wanted
        policy_loss = -soft_value(
            either(fixed.critics, features, continuous, chances), weights, surplus
        ).mean()

        total = value_loss + policy_loss
        if self.entropy_weight is None:
            total += (model.log_weights * stop_gradient(surplus).mean(axis=1)).sum()
        unit = model.rewards.unit
        report = (policy_loss, value_loss, unit * values.mean(), entropy.sum(axis=0).mean(), *unit * weights)
        return total, dict(zip(self.losses, report, strict=True))

    def update(
        self, model: SoftActorCritic, optimizer: Optimizer, batch: Transitions, lr: jax.Array, key: jax.Array
    ) -> tuple[SoftActorCritic, Optimizer, dict[str, jax.Array]]:
        every = jnp.ones(len(batch.reward), bool)
        rewards = model.rewards.including(batch.reward, every) if self.normalize_rewards else model.rewards
        model = replace(model, inputs=model.inputs.including(batch.obs, every), rewards=rewards)
        model, optimizer, (_, losses) = optimizer.backward_step(
            lambda model: self.loss(model, batch, key), model, lr, has_aux=True
        )
        decay = USUAL_DECAY if self.target_decay is None else self.target_decay
        pairs = zip(model.critics, model.targets.value, strict=True)
        targets = tuple(critic.sync_weights_to(target, decay) for critic, target in pairs)
        return replace(model, targets=Frozen(targets)), optimizer, losses


def soft_value(value: jax.Array, weights: jax.Array, entropy: jax.Array) -> jax.Array:
    """Return `value` [B] plus both kinds of `entropy` [2, B], each by its weight."""
    return value + weights[0] * entropy[0] + weights[1] * entropy[1]


def both(critics: Sequence[Critic], *columns: jax.Array) -> jax.Array:
    """Return each twin's value of every row, [2, B]."""
    return jnp.stack([critic(*columns) for critic in critics])


def either(critics: Sequence[Critic], *columns: jax.Array) -> jax.Array:
    """Return values [B], half from each twin.

    So the actor climbs their mean (Chen et al., 2021), for half the work of the paper's minimum.
    """
    halves = zip(critics, *(jnp.array_split(column, 2) for column in columns), strict=True)
    return jnp.concatenate([critic(*half) for critic, *half in halves])


def most_entropy(mask: jax.Array, branches: Sequence[int]) -> jax.Array:
    """Return the entropy [B] of an even choice among the allowed actions."""
    spans = pairwise(accumulate(branches, initial=0))
    allowed = (mask[:, a:b].sum(axis=1, dtype=jnp.float32) for a, b in spans)
    return sum((jnp.log(jnp.maximum(count, 1)) for count in allowed), jnp.zeros(len(mask)))


def one_hot(discrete: jax.Array, branches: Sequence[int]) -> jax.Array:
    """Return choices [B, branches] as certainties, laid end to end like a mask."""
    parts = (jax.nn.one_hot(discrete[:, index], count) for index, count in enumerate(branches))
    return jnp.concatenate([jnp.zeros((len(discrete), 0)), *parts], axis=1)
