"""A horizon keeps each agent's share of a rollout long enough to learn from."""

import numpy as np
import pytest

from sandlot import PPO
from sandlot.core.environment import Endings, Reports, Step
from sandlot.core.spaces import Box, Composite
from sandlot.core.specs import BehaviorSpec
from sandlot.learning.learner import Learner
from sandlot.training.trainee import Trainee

SPEC = BehaviorSpec.of(Composite((Box((2,)),), ("x",)), 2)


def rows(count):
    zeros, whole = np.zeros(count), np.zeros(count, int)
    obs = {"x": np.ones((count, 2), np.float32)}
    return np.arange(count), obs, None, zeros, zeros, zeros + 1, whole, whole, whole - 1


@pytest.mark.parametrize(("horizon", "agents", "size"), [(0, 8, 16), (4, 8, 32), (64, 7, 128), (64, 1, 16)])
def test_a_rollout_grows_where_many_agents_share_it(horizon, agents, size):
    table = Trainee(Learner(PPO(rollout_steps=16, horizon=horizon), SPEC), 1000).experience
    nobody = Endings(*rows(0), np.zeros(0, bool), np.zeros(0, bool), np.zeros(0))
    sizes = []
    for _ in range(40):
        table.observe(Step(nobody, Reports(*rows(agents))))
        sizes += [len(batch.reward) for batch in table.due()]
    assert sizes == [size] * (39 * agents // size)
