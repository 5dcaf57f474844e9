import random

import numpy as np
import pytest
from probes import SETTINGS, SPEC, Matching, Probe, decisions, endings, same_weights, step

from sandlot.core.errors import NonFiniteError, SettingsError
from sandlot.learning.learner import Learner
from sandlot.learning.ppo import PPO
from sandlot.training.trainer import Trainer

ROLLOUT = np.arange(SETTINGS.rollout_steps)


@pytest.fixture
def trainer():
    return Trainer(Learner(SETTINGS, SPEC), steps=1024)


@pytest.mark.parametrize("copies", [1, 7, 1024])
def test_updates_per_step_do_not_depend_on_the_number_of_copies(copies):
    trainer = Probe().train(steps=7 * 1024, copies=copies)
    trainer.act(step(ending=endings(range(copies))))
    assert (trainer.steps, trainer.updates) == (7 * 1024, 28)


def test_a_seed_fixes_the_weights_and_global_random_state_is_untouched():
    before = random.getstate(), np.random.get_state()[1].tolist()
    first, again, other = (
        Matching().train(steps=1000, seed=seed).learner.get_weights() for seed in (0, 0, 1)
    )
    assert same_weights(first, again)
    assert not same_weights(first, other)
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before


def test_the_rate_falls_with_the_budget_or_with_the_progress_given(trainer):
    trainer.act(step(decisions(ROLLOUT)))
    assert trainer.losses == {}
    trainer.act(step(decisions(ROLLOUT)))
    assert trainer.losses["lr"] == pytest.approx(0.0075)
    trainer.act(step(decisions(ROLLOUT)), progress=0.9)
    assert trainer.losses["lr"] == pytest.approx(0.001)


def test_past_the_budget_the_rate_stays_at_zero(trainer):
    before = trainer.learner.get_weights()["actor.layers.1.weight"]
    trainer.act(step(decisions(ROLLOUT)))
    trainer.act(step(decisions(ROLLOUT, reward=ROLLOUT)), progress=1.5)
    assert trainer.losses["lr"] == 0
    assert np.array_equal(trainer.learner.get_weights()["actor.layers.1.weight"], before)


def test_every_ratio_starts_at_one_despite_masks_wide_samples_and_a_moving_normaliser(trainer):
    rng = np.random.default_rng(0)
    for update in range(4):
        mask = (rng.random((len(ROLLOUT), 5)) < 0.5) | [True, False, False, True, False]
        obs = rng.normal(10 * update, 3, len(ROLLOUT))
        # Rates alternate between full and 0. At 0 every minibatch meets the weights that acted.
        actions = trainer.act(step(decisions(ROLLOUT, obs, obs, mask=mask)), progress=1 - update % 2)
        assert np.abs(actions.continuous).max() > 1
        if update == 2:
            assert trainer.losses["kl"] == pytest.approx(0, abs=1e-6)
            assert trainer.losses["clipped"] == 0
    assert trainer.losses["kl"] > 1e-4


def test_a_step_on_which_nobody_decides_is_answered_with_no_actions(trainer):
    actions = trainer.act(step())
    assert (actions.continuous.shape, actions.discrete.shape, trainer.steps) == ((0, 1), (0, 2), 0)


@pytest.mark.parametrize(
    "news", [step(decisions([3], group_reward=2)), step(None, endings([3], group_reward=2))]
)
def test_group_rewards_are_refused_rather_than_ignored(trainer, news):
    with pytest.raises(SettingsError, match="Agent 3 earned group reward 2, which PPO would ignore"):
        trainer.act(news)


def test_an_overflowing_update_names_its_step(trainer):
    trainer.act(step(decisions(ROLLOUT)))
    with pytest.raises(NonFiniteError, match="At step 256, in update 1"):
        trainer.act(step(decisions(ROLLOUT, reward=1e35 * ROLLOUT)))
    assert trainer.updates == 0


def test_an_open_rollout_size_is_refused():
    with pytest.raises(SettingsError, match="rollout_steps"):
        Trainer(Learner(PPO(hidden=(16,)), SPEC), steps=1000)
