from dataclasses import replace

import jax
import numpy as np
import pytest
from probes import SETTINGS, SPEC, one_step_episodes

from sandlot.core.errors import SettingsError
from sandlot.learning.advantages import generalized_advantages
from sandlot.learning.learner import Learner
from sandlot.learning.ppo import PPO, Targets, deal
from sandlot.learning.registry import algorithm_from


def test_with_lambda_one_advantage_plus_value_is_the_discounted_return_of_a_long_episode():
    rows = 300
    value = np.random.default_rng(0).normal(size=rows + 1).astype(np.float32)
    advantage = jax.jit(generalized_advantages)(
        np.ones(rows), np.full(rows, 0.99), np.arange(rows) + 1, value, 1.0
    )
    left = 0.99 ** np.arange(rows, 0, -1)
    assert np.asarray(advantage) + value[:-1] == pytest.approx((1 - left) / 0.01 + left * value[-1], abs=1e-3)


def test_the_loss_clips_only_gains_leaves_out_padding_and_pulls_back_past_the_kl_limit():
    learner = Learner(SETTINGS, SPEC)
    obs = {"obs": np.zeros((5, 1), np.float32)}
    batch = one_step_episodes(learner, obs, lambda _: np.zeros(5))
    batch = batch._replace(log_prob=batch.log_prob - np.log([1.5, 1.5, 0.5, 0.5, 1e30]))
    # A fresh critic answers 0 to an observation of 0.
    targets = Targets(np.float32([1, -1, 1, -1, 99]), np.float32([2, 2, 0, 0, 99]), np.arange(5) < 4)
    algorithm = PPO(clip_range=0.2, value_weight=0.5, entropy_weight=0.1, max_kl=None)
    total, parts = jax.jit(algorithm.loss)(learner.model, batch, targets)

    policy_loss, entropy = -(1.2 - 1.5 + 0.5 - 0.8) / 4, 1.4189 + np.log(3 * 2)
    assert float(parts["policy_loss"]) == pytest.approx(policy_loss, abs=1e-4)
    assert float(total) == pytest.approx(policy_loss + 0.5 * 2 - 0.1 * entropy, abs=1e-4)

    wider = jax.jit(algorithm.model_copy(update={"clip_per_part": True}).loss)(learner.model, batch, targets)
    assert float(wider[1]["policy_loss"]) == pytest.approx(-(1.3713 - 1.5 + 0.5 - 0.6794) / 4, abs=1e-4)

    kl = (0.5 - np.log(1.5) - 0.5 - np.log(0.5)) / 2
    total, _ = jax.jit(algorithm.model_copy(update={"max_kl": 0.1}).loss)(learner.model, batch, targets)
    assert float(total) == pytest.approx(kl + 0.5 * 2, abs=1e-4)


@pytest.mark.parametrize(("spread", "push"), [(0.5, -0.1), (2, 0)])
def test_the_entropy_bonus_widens_a_spread_only_up_to_the_bounds(spread, push):
    learner = Learner(SETTINGS, SPEC)
    batch = one_step_episodes(learner, {"obs": np.zeros((5, 1), np.float32)}, lambda _: np.zeros(5))
    targets = Targets(np.zeros(5), np.zeros(5), np.ones(5, bool))

    def loss(log_std):
        return PPO(entropy_weight=0.1, max_kl=None).loss(
            replace(learner.model, log_std=log_std), batch, targets
        )[0]

    assert jax.jit(jax.grad(loss))(np.log([spread]))[0] == pytest.approx(push, abs=1e-6)


def test_a_change_in_the_spread_of_returns_moves_no_value_by_itself():
    learner = Learner(SETTINGS, SPEC)
    obs = {"obs": np.linspace(-1, 1, 256, dtype=np.float32)[:, None]}
    learner.learn(one_step_episodes(learner, obs, lambda _: 5 + obs["obs"][:, 0]))
    before = learner.model
    learner.learn(one_step_episodes(learner, obs, lambda _: 100 * obs["obs"][:, 0]), lr=0)
    assert learner.model.returns.deviation > 50 * before.returns.deviation
    assert np.asarray(learner.model.value(obs)) == pytest.approx(np.asarray(before.value(obs)), abs=1e-3)


def test_each_pass_deals_every_row_once_and_in_a_new_way():
    order = np.asarray(jax.jit(deal, static_argnums=(1, 2, 3))(jax.random.key(0), 120, 4, 3))
    assert order.shape == (12, 30)
    assert (np.sort(order.reshape(3, 120)) == np.arange(120)).all()
    assert len({tuple(minibatch) for minibatch in order}) == 12


def test_a_rollout_is_padded_only_to_equal_minibatches_and_other_batches_to_a_few_sizes():
    algorithm = PPO(rollout_steps=1000, minibatch_size=400)
    assert algorithm.padded_rows(1000) == 1002
    sizes = [algorithm.padded_rows(rows) for rows in range(1, 5000)]
    assert len(set(sizes)) < 20
    assert (np.array(sizes) >= np.arange(1, 5000)).all()


def test_settings_survive_json():
    assert algorithm_from(SETTINGS.model_dump(mode="json")) == SETTINGS


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "pp0"}, "no algorithm 'pp0'. Did you mean 'ppo'"),
        ({"pases": 3}, "Did you mean 'passes'"),
        ({"discount": 1.5}, "discount.*1.5"),
        ({"hidden": [64, 0]}, "hidden.1"),
        ({"optimizer": {"lr": True}}, "optimizer.lr"),
        ({"rollout_steps": 64, "minibatch_size": 128}, "minibatch_size=128 is more than rollout_steps=64"),
    ],
)
def test_wrong_settings_are_named(settings, message):
    with pytest.raises(SettingsError, match=message):
        algorithm_from(settings)


def test_a_horizon_cuts_each_agents_decisions_into_pieces():
    learner = Learner(SETTINGS, SPEC)
    batch = one_step_episodes(learner, {"obs": np.zeros((8, 1), np.float32)}, lambda _: np.ones(8))
    # Two agents take turns, for five decisions and for three. A fresh critic answers 0.
    following = np.array([2, 3, 4, 5, 6, 0, 7, 0])
    batch = batch._replace(next=following, terminated=following == 0).padded(SPEC, 8)
    algorithm = PPO(discount=0.5, gae_lambda=1, horizon=2)
    advantage, _ = jax.jit(algorithm.targets)(learner.model, batch, np.ones(8, bool))
    assert advantage[np.array([0, 2, 4, 6, 7])].tolist() == [1, 1.5, 1, 1.5, 1]
    assert advantage[np.array([1, 3, 5])].tolist() == [1, 1.5, 1]


@pytest.mark.parametrize("shared", [False, True])
def test_a_shared_critic_trains_the_actors_hidden_layers(shared):
    model = Learner(SETTINGS.model_copy(update={"shared_critic": shared}), SPEC).model
    gradient = jax.jit(jax.grad(lambda model: model.score(np.ones((1, 1), np.float32)).sum()))(model)
    assert bool(gradient.actor.layers[0].weight.any()) == shared
    assert not gradient.actor.layers[-1].weight.any()
    assert (len(model.critic.layers) == 1) == shared
