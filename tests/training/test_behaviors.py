import numpy as np
import pytest
from gym_envs import SMALL, metrics, same_weights, train

import sandlot
from sandlot import PPO, Actions, Agent, Agents, Arena
from sandlot.core.errors import SettingsError
from sandlot.training.settings import RunSettings
from sandlot.training.settings_file import read_settings
from sandlot.training.train import train_with

pytestmark = pytest.mark.usefixtures("here")


class Left(Agent):
    discrete_branches = (2,)
    max_step = 4

    def collect_observations(self, sensor):
        sensor.add(1.0)

    def on_action_received(self, action):
        self.add_reward(action.discrete[0] == 0)


class Right(Left):
    def on_action_received(self, action):
        self.add_reward(action.discrete[0] == 1)


class Pair(Arena):
    """`Right` joins late."""

    left = Agents(Left, 1)
    right = Agents(Right, 0, capacity=1)

    def on_tick(self):
        if self.left[0].completed_episodes == 2 and not self.right.full:
            self.right.spawn()


class Mortal(Left):
    max_step = 0

    def on_action_received(self, action):
        self.add_reward(1.0)
        if self.step_count == (10 if self.index else 1):
            self.end_episode()


class Uneven(Arena):
    both = Agents(Mortal, 2)


class AlwaysFirst:
    def act(self, step):
        return Actions(np.zeros((len(step.decisions), 0)), np.zeros((len(step.decisions), 1), int))


def train_pair(algorithm):
    return train(Pair, algorithm, steps=2048, compiled=False, copies=8)


def test_each_behaviour_gets_its_own_learner_even_a_late_one():
    run = train_pair({"Left": PPO(**SMALL), "Right": PPO(**SMALL, discount=0.5)})
    assert [sandlot.load(run, name).predict([1]) for name in ("Left", "Right")] == [0, 1]
    assert [learner.algorithm.discount == 0.5 for learner in run.learners.values()] == [False, True]
    assert metrics(run)[-1]["Right/eval_return"] == 4
    assert sandlot.evaluate(run.path, episodes=3).means == {"Left": 4, "Right": 4}
    with pytest.raises(SettingsError, match="Pass behavior="):
        sandlot.load(run)

    again = train_with(RunSettings(**read_settings(run.path / "settings.yaml")), quiet=True)
    assert all(same_weights(learner, again.learners[name]) for name, learner in run.learners.items())


def test_a_fixed_learner_plays_unchanged_and_is_saved_but_not_scored():
    fixed = train(Right, steps=128, compiled=False).learner
    weights = fixed.get_weights()
    run = train_pair({"Left": PPO(**SMALL), "Right": fixed})
    np.testing.assert_equal(sandlot.load(run, "Right").get_weights(), weights)
    assert sandlot.evaluate(run.path, episodes=3).means == {"Left": 4}


def test_any_actor_can_play_a_behaviour():
    run = train_pair({"Left": AlwaysFirst(), "Right": PPO(**SMALL)})
    assert (metrics(run)[-1]["Left/return"], run.eval_return, run.learner.predict([1])) == (4, 4, 1)
    assert sandlot.evaluate(run, episodes=3).means == {"Right": 4}
    with pytest.raises(SettingsError, match="'Left', for which the run holds no policy"):
        sandlot.evaluate(run.path)
    with pytest.raises(SettingsError, match="nothing to train"):
        train_pair({"Left": AlwaysFirst(), "Right": AlwaysFirst()})


def test_agents_that_begin_together_are_counted_together():
    run = train(Uneven, steps=128, compiled=False)
    assert sorted(sandlot.evaluate(run, episodes=2).returns) == [1, 1, 10, 10]
