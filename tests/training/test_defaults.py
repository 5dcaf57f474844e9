import pytest

from sandlot.core.specs import BehaviorSpec
from sandlot.learning.ppo import PPO
from sandlot.learning.registry import algorithm_from
from sandlot.training.census import Census
from sandlot.training.defaults import default_copies, default_steps, resolve

SPEC = BehaviorSpec.of(4, branches=(2,))
ONE = Census.full(1)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("steps", [1, 100, 5000, 50_000, 2_000_000, 10**10])
def test_resolved_settings_are_complete_valid_and_final(compiled, steps):
    resolved = resolve(PPO(), SPEC, compiled, steps)
    saved = resolved.model_dump(mode="json")
    assert None not in saved.values()
    assert algorithm_from(saved) == resolved
    assert resolve(resolved, SPEC, not compiled, 777) == resolved
    assert default_copies(compiled, ONE, steps, resolved) == default_copies(compiled, ONE, steps, PPO()) >= 1


@pytest.mark.parametrize("compiled", [False, True])
def test_a_larger_budget_buys_more_updates_and_larger_ones(compiled):
    budgets = [1000, 20_000, default_steps(compiled), 50_000_000]
    rollouts = [resolve(PPO(), SPEC, compiled, steps).rollout_steps for steps in budgets]
    updates = [steps // rollout for steps, rollout in zip(budgets, rollouts, strict=True)]
    assert rollouts == sorted(set(rollouts))
    assert updates == sorted(set(updates))
    assert updates[0] >= 5


def test_what_the_user_set_is_kept_and_the_rest_fits_around_it():
    assert resolve(PPO(minibatch_size=10_000), SPEC, False, 1000).rollout_steps == 10_000
    assert resolve(PPO(rollout_steps=10), SPEC, True, 10**6).minibatch_size == 10
    assert resolve(PPO(hidden=()), SPEC, True, 10**6).hidden == ()


def test_more_inputs_get_wider_networks_and_more_actions_less_noise():
    small, large = (resolve(PPO(), BehaviorSpec.of(*sizes), False, 10**6) for sizes in [(4, 1), (100, 8)])
    assert (small.hidden, small.initial_std) == ((64, 64), 2)
    assert (large.hidden, large.initial_std) == ((128, 128), 1)


def test_a_world_with_many_agents_gets_fewer_copies():
    algorithm = PPO(rollout_steps=8192)
    assert [default_copies(True, Census.full(agents), 10**6, algorithm) for agents in (1, 4, 1000)] == [
        128,
        32,
        1,
    ]
    assert default_copies(False, ONE, 10**6, algorithm) == 32


@pytest.mark.parametrize(
    ("census", "copies"),
    [(Census(32, 8, 8), 16), (Census(8, 8, 2), 64), (Census(8, 8, 1), 64), (Census(512, 2, 2), 4)],
)
def test_copies_fill_a_batch_as_far_as_the_rollout_has_room_for_their_agents(census, copies):
    assert default_copies(True, census, 10**6, PPO(rollout_steps=8192)) == copies


@pytest.mark.parametrize(("longest", "discount"), [(None, 0.995), (1000, 0.995), (25, 0.96), (1, 0.95)])
def test_the_discount_looks_no_further_than_an_episode_lasts(longest, discount):
    assert resolve(PPO(), SPEC, True, 10**6, longest).discount == pytest.approx(discount)
    assert resolve(PPO(discount=0.5), SPEC, True, 10**6, longest).discount == 0.5


def test_huge_observations_get_a_rollout_that_fits_in_memory():
    assert resolve(PPO(), BehaviorSpec.of(16_384, 1), True, 10**9).rollout_steps == 1024
