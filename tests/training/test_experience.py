from dataclasses import dataclass, field

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from probes import SPEC, decisions, endings, step

from sandlot.core.environment import Actions
from sandlot.core.spaces import Box
from sandlot.core.specs import BehaviorSpec
from sandlot.learning.ppo import PPO
from sandlot.training.experience import Experience

ALGORITHM = PPO(discount=0.9, gae_lambda=0.5)


class ObservedValue:
    """A critic for which each observation is its own value."""

    def value(self, obs):
        return obs["obs"][:, 0]


_targets = jax.jit(lambda batch, valid: ALGORITHM.targets(ObservedValue(), batch, valid))


def targets(batch):
    """Return PPO's advantages and returns, by way of the padding that an update adds."""
    rows = len(batch.reward)
    return [np.asarray(x)[:rows] for x in _targets(batch.padded(SPEC, 8), np.arange(8) < rows)]


def answer(table, log_prob):
    log_prob = np.float32(log_prob)
    table.answer(Actions(log_prob[:, None], np.zeros((len(log_prob), 2), int)), log_prob)


def record(*steps):
    table = Experience(SPEC, capacity=2)
    for each in steps:
        table.observe(each)
        answer(table, np.zeros(len(each.decisions)))
    return table


@pytest.mark.parametrize(("truncated", "target"), [(True, 10), (False, 1)])
def test_only_a_time_limit_bootstraps_and_from_the_final_observation(truncated, target):
    table = record(step(decisions([0], 3)), step(decisions([0], -5), endings([0], 10, 1, truncated)))
    assert targets(table.take(1)[0])[1] == pytest.approx([target], abs=1e-4)


@pytest.mark.parametrize("afterwards", [0, 1000])
@pytest.mark.parametrize(("truncated", "expected"), [(True, [5.4, 8]), (False, [1.35, -1])])
def test_advantages_stop_at_the_end_of_an_episode(truncated, expected, afterwards):
    table = record(
        step(decisions([0], 1)),
        step(decisions([0], 2, reward=1)),
        step(decisions([0], afterwards), endings([0], 10, 1, truncated)),
        step(decisions([0], afterwards, reward=afterwards)),
    )
    assert targets(table.take(3)[0])[0][:2] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("by", "target"), [("decision", 21), ("time", 17.58)])
def test_a_gap_of_three_ticks_is_discounted_once_or_three_times(by, target):
    batch = record(step(decisions([0])), step(decisions([0], 20, reward=3, elapsed=3))).take(1)[0]
    algorithm = PPO(discount=0.9, discount_by=by)
    _, returns = algorithm.targets(ObservedValue(), batch.padded(SPEC, 1), np.ones(1, bool))
    assert returns.tolist() == pytest.approx([target], abs=1e-4)


def test_lambda_is_per_decision_even_when_the_discount_is_by_time():
    table = record(*(step(decisions([0], reward=reward, elapsed=2)) for reward in (0, 0, 100)))
    algorithm = PPO(discount=0.9, discount_by="time", gae_lambda=0.5)
    advantage, _ = algorithm.targets(ObservedValue(), table.take(2)[0].padded(SPEC, 2), np.ones(2, bool))
    assert advantage.tolist() == pytest.approx([0.81 * 0.5 * 100, 100], abs=1e-4)


def test_own_and_group_rewards_are_stored_apart_and_learnt_together():
    table = record(step(decisions([0], group_reward=9)), step(ending=endings([0], reward=1, group_reward=2)))
    batch = table.take(1)[0]
    assert (batch.reward.tolist(), batch.group_reward.tolist()) == ([1], [2])
    assert targets(batch)[1] == pytest.approx([3])
    # The next decision takes the same row of the table.
    table.observe(step(decisions([0])))
    table.observe(step(ending=endings([0])))
    assert table.take(1)[0].group_reward.tolist() == [0]


def test_reward_before_the_first_decision_goes_to_no_action_and_after_the_last_to_that_one():
    table = record(
        step(decisions([0], reward=5)),
        step(decisions([0], reward=7), endings([0], reward=-1)),
        step(ending=endings([0])),
    )
    assert table.take(2)[0].reward.tolist() == [-1, 0]


def test_the_order_of_a_batch_changes_no_trajectory():
    def trajectories(rng):
        table = Experience(SPEC)
        for tick in range(12):
            # Slot 2 is taken by a newcomer every fourth tick, and on every fifth nobody decides.
            slots = rng.permutation([0, 1, 2] if tick % 5 else []).astype(int)
            ended = endings([2], reward=50) if tick % 4 == 3 else None
            table.observe(step(decisions(slots, 100 * slots + tick, reward=slots + tick), ended))
        batch = table.take(table.closed)[0]
        seen = batch.obs["obs"][:, 0]
        return sorted(zip(seen, batch.reward, np.where(batch.terminated, -1, seen[batch.next]), strict=False))

    first = trajectories(np.random.default_rng(0))
    assert first == trajectories(np.random.default_rng(1))
    assert [row for row in first if 200 < row[0] < 207] == [
        (201, 4, 202),
        (202, 50, -1),
        (203, 6, 204),
        (204, 8, 206),
        (206, 50, -1),
    ]


def test_a_full_rollout_bootstraps_like_a_time_limit():
    table = record(*(step(decisions([0], value, reward=1)) for value in (1, 2, 10)))
    assert targets(table.take(2)[0])[0] == pytest.approx([5.4, 8], abs=1e-4)


def test_arrays_that_the_environment_reuses_or_edits_are_stored_as_they_were():
    table, reused = Experience(SPEC), decisions([0], mask=[[1, 1, 1, 1, 1]])
    for count in range(3):
        reused.obs["obs"][:] = reused.reward[:] = count
        reused.mask[0, :3] = np.arange(3) == count
        table.observe(step(reused))
        actions = Actions(np.full((1, 1), 1.7), np.full((1, 2), count))
        table.answer(actions, np.zeros(1))
        actions.continuous[:] = actions.discrete[:] = 0
    final = endings([0], 3, truncated=True)
    table.observe(step(ending=final))
    final.obs["obs"][:] = 0

    batch = table.take(3)[0]
    assert batch.obs["obs"][:, 0].tolist() == [0, 1, 2, 3]
    assert batch.mask[:, :3].tolist() == np.eye(3).tolist()
    assert batch.continuous[:, 0] == pytest.approx([1.7] * 3)
    assert batch.discrete[:, 0].tolist() == [0, 1, 2]


def test_each_decision_is_one_row_whatever_its_period():
    periods = np.array([1, 3])
    due = [np.flatnonzero(tick % periods == 0) for tick in range(12)]
    table = record(
        *(step(decisions(slots, slots, reward=periods[slots], elapsed=periods[slots])) for slots in due),
        step(ending=endings([0, 1], reward=periods, elapsed=periods)),
    )
    batch = table.take(table.closed)[0]
    agent = batch.obs["obs"][:, 0].astype(int)
    assert np.bincount(agent).tolist() == [12, 4]
    assert batch.reward.tolist() == batch.elapsed.tolist() == periods[agent].tolist()


def test_an_episode_without_a_decision_leaves_no_row():
    table = record(step(ending=endings([0, 7], reward=5, truncated=[True, False])))
    assert (table.rows, table.closed) == (0, 0)


def test_an_open_row_moves_to_the_next_rollout_with_its_own_log_probability():
    table = Experience(SPEC)
    table.observe(step(decisions([0, 1])))
    answer(table, [-1, -2])
    table.observe(step(ending=endings([0])))
    assert table.take(1)[0].log_prob.tolist() == [-1]
    table.observe(step(ending=endings([1], reward=4)))
    late = table.take(1)[0]
    assert (late.log_prob.tolist(), late.reward.tolist()) == ([-2], [4])


def test_memory_is_flat_and_ids_pass_32_bits_while_one_agent_stays_silent():
    table = Experience(SPEC, capacity=8)
    table.first = 2**32 - 100
    table.observe(step(decisions([9], obs=42)))
    for _ in range(500):
        table.observe(step(decisions([0, 1, 2]), endings([0], truncated=True)))
        table.take(8)
    assert len(table.next) < 40
    assert table.first > 2**32
    table.observe(step(ending=endings([9])))
    assert table.take(1)[0].obs["obs"][0, 0] == 42


def test_images_are_stored_as_bytes():
    table = Experience(BehaviorSpec(Box((2, 2, 1), "uint8", image="hwc"), SPEC.action_space))
    seen = decisions([0])
    seen.obs = {"obs": np.full((1, 2, 2, 1), 255, np.uint8)}
    table.observe(step(seen))
    table.observe(step(seen))
    stored = table.take(1)[0].obs["obs"]
    assert stored.dtype == np.uint8
    assert (stored == 255).all()


@dataclass
class Decision:
    """The oracle's record: one object for each decision, pointing at what followed it."""

    number: int
    value: float
    closed: bool = False
    reward: float = 0
    next_value: float = 0
    successor: "Decision | None" = field(default=None, repr=False)

    def advantage(self, rollout):
        later = self.successor.advantage(rollout) if any(self.successor is d for d in rollout) else 0
        return self.reward + 0.9 * self.next_value - self.value + 0.9 * 0.5 * later


numbers = st.integers(-9, 9)
events = st.tuples(
    st.sampled_from([0, 1, 2, 3, 40]),
    st.sampled_from([None, None, "terminated", "truncated"]),
    st.sampled_from([True, True, False]),  # whether it decides; if it does not after an ending, it died
    st.tuples(numbers, numbers, numbers, numbers),
)


@given(
    st.lists(st.lists(events, unique_by=lambda event: event[0]), min_size=5, max_size=25), st.integers(1, 8)
)
def test_rollouts_match_a_record_of_each_agent_under_any_lifecycle(ticks, rollout_steps):
    table, waiting, latest, count = Experience(SPEC, capacity=1), [], {}, 0
    for tick in ticks:
        ended = [(slot, *draws[:2], ending == "truncated") for slot, ending, _, draws in tick if ending]
        deciding = [(slot, *draws[2:]) for slot, _, decides, draws in reversed(tick) if decides]
        for slot, value, reward, truncated in ended:
            if last := latest.pop(slot, None):
                last.closed, last.reward, last.next_value = True, reward, value * truncated
        for slot, value, reward in deciding:
            count += 1
            waiting.append(Decision(count, value))
            if last := latest.get(slot):
                last.closed, last.reward, last.next_value, last.successor = True, reward, value, waiting[-1]
            latest[slot] = waiting[-1]

        table.observe(
            step(
                decisions(*zip(*deciding, strict=True)) if deciding else None,
                endings(*zip(*ended, strict=True)) if ended else None,
            )
        )
        for batch in table.take(rollout_steps):
            rollout = [decision for decision in waiting if decision.closed][:rollout_steps]
            assert batch.log_prob.tolist() == [decision.number for decision in rollout]
            assert batch.reward.tolist() == [decision.reward for decision in rollout]
            assert targets(batch)[0] == pytest.approx([d.advantage(rollout) for d in rollout], abs=1e-4)
            waiting = [decision for decision in waiting if decision.number not in batch.log_prob]
        answer(table, [latest[slot].number for slot, _, _ in deciding])
        assert table.closed == sum(decision.closed for decision in waiting) < rollout_steps


def test_a_decision_whose_outcome_was_lost_only_bootstraps_the_one_before():
    gone = endings([0, 1], [5, 6], truncated=True, elapsed=[0, 1])
    gone.counted[:] = False
    table = record(step(decisions([0], 3)), step(decisions([0, 1], [5, 4], 1)), step(ending=gone))
    assert table.closed == 2
    (batch,) = table.take(2)
    assert batch.obs["obs"][:2, 0].tolist() == [3, 4]
    assert targets(batch)[1] == pytest.approx([1 + 0.9 * 5, 0.9 * 6])
