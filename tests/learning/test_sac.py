import math
from dataclasses import replace

import equinox as eqx
import jax
import numpy as np
import pytest
from probes import decisions, endings, step

from sandlot import SAC, Actions, BehaviorSpec, Frozen, Learner, Task, Transitions
from sandlot.core.errors import SettingsError
from sandlot.core.players import MEMORY
from sandlot.core.spaces import Box
from sandlot.learning.layer_norm import normalized_relu
from sandlot.learning.model import named_arrays
from sandlot.learning.sac import VALUE_SCALE, most_entropy
from sandlot.training.replay import Replay

THREE = BehaviorSpec.of(1, branches=(3,))
FIXED = SAC(hidden=(), entropy_weight=0.5)
KEY = jax.random.key(0)

targets = eqx.filter_jit(SAC.targets)


def linear(network, bias, slope=0.0):
    """Make the first output of a network without hidden layers `slope` times its input, and add `bias`."""
    weight = np.zeros_like(network.layers[0].weight)
    weight[0, 0] = slope
    return eqx.tree_at(lambda x: (x.layers[0].weight, x.layers[0].bias), network, (weight, np.float32(bias)))


def known_model(logits, values, slope=0.0, gap=5.0):
    """Its first twin values the three choices at `values + slope * obs`, and its second at `gap` more."""
    model = FIXED.build_model(THREE, np.random.default_rng(0))
    critics = tuple(
        replace(twin, network=linear(twin.network, np.r_[base, values] / VALUE_SCALE, slope / VALUE_SCALE))
        for twin, base in zip(model.critics, (0, gap), strict=True)
    )
    return replace(model, actor=linear(model.actor, logits), targets=Frozen(critics))


def target(model, next_mask, algorithm=FIXED):
    batch = Transitions.blank(THREE, 1)._replace(discount=np.float32([0.9]), next_mask=np.bool_([next_mask]))
    return targets(algorithm, model, batch, np.zeros((1, 0), np.float32), KEY)[0]


def test_a_target_leaves_out_forbidden_choices():
    model = known_model(logits=[0, 60, 30], values=[1, 9, 3])
    assert target(model, [1, 1, 1]) == pytest.approx(8.1)
    assert target(model, [1, 0, 1]) == pytest.approx(2.7)


@pytest.mark.parametrize(("gap", "value"), [(5, 2), (-1, 1)])
def test_a_target_takes_the_lower_twin_and_pays_for_entropy(gap, value):
    model = known_model(logits=[0, 0, 0], values=[1, 9, 3], gap=gap)
    assert target(model, [1, 0, 1]) == pytest.approx(0.9 * (value + 0.5 * math.log(2)))


def test_a_learnt_weight_pays_for_the_entropy_above_what_the_allowed_choices_call_for():
    model = replace(known_model([0, 0, 0], [0, 0, 0]), log_weights=np.log(np.float32([7, 2])))
    for mask in ([1, 1, 1], [1, 0, 1], [0, 1, 0]):
        expected = 0.9 * 2 * (1 - 0.25) * math.log(sum(mask))
        assert target(model, mask, SAC(discrete_entropy=0.25)) == pytest.approx(expected, abs=1e-6)


def test_the_most_entropy_adds_up_over_branches():
    mask = np.bool_([[1, 1, 1, 1, 1], [1, 0, 1, 0, 1], [0, 0, 0, 1, 1]])
    assert np.exp(jax.jit(most_entropy, static_argnums=1)(mask, (3, 2))) == pytest.approx([6, 2, 2])


@pytest.mark.parametrize(("truncated", "expected"), [(True, 10), (False, 1)])
def test_a_time_limit_bootstraps_from_the_final_observation(truncated, expected):
    replay = Replay(THREE, SAC(discount=0.9, n_step=1).resolved(Task(100, False, THREE)))
    replay.observe(step(decisions([0])))
    replay.answer(Actions(np.zeros((1, 0)), np.zeros((1, 1), int)), np.zeros(1))
    replay.observe(step(decisions([0], obs=-5), endings([0], obs=10, reward=1, truncated=truncated)))
    model = known_model(logits=[60, 0, 0], values=[0, 0, 0], slope=1)  # the value is the observation
    batch = replay.sample(1).padded(THREE, 1)
    assert targets(FIXED, model, batch, np.zeros((1, 0), np.float32), KEY)[0] == pytest.approx(expected)


@pytest.fixture(scope="module")
def remembering():
    """A mixed-action model with memory, two linked rows, and a function that gives the loss's gradient."""
    spec, rng = BehaviorSpec.of(1, continuous=1, branches=(3,)), np.random.default_rng(0)
    algorithm = SAC(hidden=(4,), memory=2, normalize_observations=True)
    batch = Transitions.blank(spec, 2, algorithm.memory_size)._replace(
        mask=np.bool_([[1, 1, 0]] * 2), discount=np.float32([0.9, 0.9]), linked=np.bool_([[0, 1]])
    )
    batch = batch._replace(obs=batch.obs | {"obs": np.float32([[1], [2]])})
    differentiate = jax.jit(jax.grad(lambda model, batch: algorithm.loss(model, batch, KEY)[0]))
    return algorithm.build_model(spec, rng), batch, lambda *args: named_arrays(differentiate(*args))


def changed(first, second):
    return {name.split(".")[0] for name in first if not np.array_equal(first[name], second[name])}


def test_the_actor_trains_neither_the_critics_nor_the_features(remembering):
    model, batch, gradient = remembering
    # This mask enters the actor's loss and the weights', but not the critics'.
    other = batch._replace(mask=np.bool_([[1, 1, 1]] * 2))
    assert changed(gradient(model, batch), gradient(model, other)) == {"actor", "log_weights"}


def test_the_critics_train_the_features_but_not_the_actor(remembering):
    model, batch, gradient = remembering
    other = batch._replace(reward=np.float32([1, 1]))
    assert changed(gradient(model, batch), gradient(model, other)) == {"critics", "inputs", "memory"}


def test_a_forbidden_choice_gets_no_gradient_and_surplus_entropy_lowers_its_weight(remembering):
    model, batch, gradient = remembering
    slopes = gradient(model, batch)
    assert (slopes["actor.layers.1.bias"] != 0).tolist() == [True, True, True, True, False]
    assert slopes["log_weights"][1] == pytest.approx((1 - SAC().discrete_entropy) * math.log(2), abs=1e-3)


def test_a_target_carries_on_from_the_fresh_state_and_not_from_a_stored_one(remembering):
    model, batch, gradient = remembering

    def stored(obs, rows):
        return obs | {MEMORY: np.float32(rows)[:, None].repeat(4, axis=1)}

    stale = batch._replace(obs=stored(batch.obs, [0, 1]), next_obs=stored(batch.next_obs, [1, 1]))
    assert not changed(gradient(model, batch), gradient(model, stale))
    # With nothing but the bootstrap to go by, an earlier row still matters to the next observation's value.
    values = [targets(SAC(), model, batch, np.full((2, 4), x, np.float32), KEY)[0] for x in (0, 1)]
    assert values[0] != values[1]


@pytest.mark.parametrize("bounds", [(), ((-1.0, 1.0), None)])
def test_unbounded_actions_are_refused(bounds):
    with pytest.raises(SettingsError, match="finite bounds, or use PPO"):
        Learner(SAC(), BehaviorSpec(Box((1,)), Box((2,), bounds=bounds)))


def test_the_normalised_layer_has_the_gradient_of_its_formula():
    def plain(x):
        return jax.nn.relu(x / ((x * x).mean(axis=1, keepdims=True) + 1e-5) ** 0.5)

    x, outer = np.random.default_rng(0).normal(size=(2, 3, 5)).astype(np.float32)
    ours, expected = (
        jax.jit(jax.value_and_grad(lambda x, layer=layer: (layer(x) * outer).sum()))(x)
        for layer in (normalized_relu, plain)
    )
    assert float(ours[0]) == pytest.approx(float(expected[0]), abs=1e-5)
    assert np.asarray(ours[1]) == pytest.approx(np.asarray(expected[1]), abs=1e-5)
