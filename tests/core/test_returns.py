import numpy as np
from probes import decisions, endings, step

from sandlot.core.returns import Returns, covering


def test_returns_follow_slots_through_reordering_and_reuse():
    returns = Returns()
    returns.add(step(decisions([0, 9], reward=[5, 0])))  # 5 came before the first decision
    returns.add(step(decisions([9, 0], reward=[10, 1])))
    first = returns.add(step(decisions([0], reward=100), endings([0], reward=2)))
    second = returns.add(step(ending=endings([9, 0], reward=[20, 200])))
    assert (first.returns.tolist(), first.lengths.tolist()) == ([8], [2])
    assert (second.returns.tolist(), second.lengths.tolist()) == ([30, 300], [2, 1])


def test_an_abandoned_episode_is_not_reported_and_leaves_nothing_behind():
    returns, abandoned = Returns(), endings([0], reward=1)
    abandoned.counted[0] = False
    returns.add(step(decisions([0], reward=3)))
    assert returns.add(step(ending=abandoned)).returns.tolist() == []
    undecided = returns.add(step(ending=endings([0], reward=2)))
    assert (undecided.returns.tolist(), undecided.lengths.tolist()) == ([2], [0])


def test_a_groups_rewards_add_up_apart_from_the_agents_own():
    returns = Returns()
    returns.add(step(decisions([3], reward=1, group_reward=10)))
    first = returns.add(step(decisions([3]), endings([3], reward=2, group_reward=20)))
    assert (first.returns.tolist(), first.group_returns.tolist()) == ([3], [30])
    assert returns.add(step(ending=endings([3]))).group_returns.tolist() == [0]


def test_covering_grows_only_when_it_must():
    values = np.array([1, 2])
    assert covering(values, np.array([1, 0])) is covering(values, np.zeros(0, int)) is values
    assert covering(values, np.array([4, 0]), fill=-1).tolist() == [1, 2, -1, -1, -1]
