import numpy as np
import pytest
from probes import SETTINGS, Delayed, Endless, Masked, Matching, Patient, Probe, Signed, Slow, same_weights


def values(trainee, *obs):
    return np.asarray(trainee.learner.model.value({"obs": np.float32(obs)[:, None]}))


def test_a_constant_reward_is_its_own_value():
    assert values(Probe().train(), 0) == pytest.approx([1], abs=0.01)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_values_follow_the_observation_at_any_scale_of_reward(scale):
    assert values(Signed(scale).train(), -1, 1) == pytest.approx([-scale, scale], rel=0.02)


def test_a_later_reward_is_discounted_per_decision():
    assert values(Delayed().train(), 0, 1, 2) == pytest.approx([0.81, 0.9, 1], abs=0.01)


@pytest.mark.parametrize(
    ("by", "elapsed", "gap"),
    [("decision", 3, 0.9), ("time", 3, 0.729), ("time", 0.5, 0.9487), ("time", 0, 1)],
)
def test_the_true_value_is_learnt_per_decision_or_by_time(by, elapsed, gap):
    trainee = Slow(elapsed).train(settings=SETTINGS.model_copy(update={"discount_by": by}))
    assert values(trainee, 0, 1, 2) == pytest.approx([gap**2, gap, 1], abs=0.01)


def test_a_groups_reward_teaches_what_the_same_reward_of_ones_own_would():
    probe = Matching()
    probe.shared = True
    assert same_weights(*(each.train(steps=1000).learner.get_weights() for each in (probe, Matching())))


def test_a_time_limit_is_no_real_ending():
    # As a real ending it would be worth about 2.3.
    assert values(Endless().train(steps=40_000), 0) == pytest.approx([1 / (1 - 0.9)], abs=0.1)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_continuous_and_discrete_actions_are_learnt_together_at_any_scale_of_reward(scale):
    action = Matching(scale).train().learner.predict([[-1.0], [1.0]])
    assert action["discrete"].tolist() == [[1, 1], [2, 0]]
    assert action["continuous"][:, 0] == pytest.approx([-0.5, 0.5], abs=0.05)


def test_the_best_allowed_action_is_learnt_and_no_forbidden_one_is_tried():
    probe = Masked()
    obs = np.array([-1.0, 1.0])
    trainee = probe.train()
    assert trainee.learner.predict(obs[:, None], probe.mask(obs))["discrete"][:, 0].tolist() == [2, 1]
    assert values(trainee, -1, 1) == pytest.approx([2, 1], abs=0.02)
    assert probe.illegal == 0


@pytest.mark.parametrize(("later", "waits"), [(1.05, 0), (1.2, 1)])
def test_waiting_is_chosen_only_if_it_pays_after_discounting(later, waits):
    assert Patient(later).train().learner.predict([0.0])["discrete"][1] == waits
