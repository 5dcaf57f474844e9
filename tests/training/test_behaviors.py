import numpy as np
import pytest
from gym_envs import SMALL, metrics, same_weights, train

import sandlot
from sandlot import PPO, Actions, Agent, Agents, Arena
from sandlot.core.errors import CheckpointError, SettingsError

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

    again = sandlot.train(config=run.path / "settings.yaml", quiet=True)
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


def test_agents_that_begin_together_are_counted_together(empty_updates):
    run = train(Uneven, steps=128, compiled=False)
    assert sorted(sandlot.evaluate(run, episodes=2).returns) == [1, 1, 10, 10]


@pytest.mark.parametrize("named", [False, True])
def test_a_behaviours_settings_lie_over_the_given_algorithm(empty_updates, named):
    given = PPO(**SMALL, discount=0.5)
    changes = {"Left": {"gae_lambda": 0.8, "optimizer": {"eps": 0.1}}}
    run = train(Left, {"Left": given} if named else given, steps=128, compiled=False, behaviors=changes)
    used = run.learner.algorithm
    assert (used.discount, used.gae_lambda, used.optimizer.lr, used.optimizer.eps) == (0.5, 0.8, 0.02, 0.1)


def test_a_behaviour_that_decides_rarely_gets_rollouts_that_it_can_fill(empty_updates):
    class Town(Arena):
        left = Agents(Left, 1)
        right = Agents(Right, 1, decision_period=20, max_step=40)

    run = train(Town, PPO(hidden=[8]), steps=4200, compiled=False, copies=2, evaluate=False)
    # Their shares are 4,000 and 200 steps.
    assert [learner.algorithm.rollout_steps for learner in run.learners.values()] == [512, 32]
    assert metrics(run)[-1]["Right/updates"] == 6


class Stubborn(PPO):
    choice: int = 0

    def predict(self, model, obs, mask):
        continuous, discrete = super().predict(model, obs, mask)
        return continuous, discrete * 0 + self.choice


def test_a_subclass_is_never_taken_for_plain_ppo():
    run = train(Left, Stubborn(**SMALL, choice=1), compiled=False, eval_share=10)
    assert run.eval_return == sandlot.evaluate(run, episodes=2).mean == 0
    assert sandlot.evaluate(run.path, episodes=2, algorithm=Stubborn).mean == 0
    for learner in (run.learner, sandlot.load(run), sandlot.load(run.path, algorithm=Stubborn())):
        assert type(learner.algorithm) is Stubborn and learner.predict([1]) == 1
    for read in (sandlot.load, sandlot.evaluate):
        with pytest.raises(CheckpointError, match="is a Stubborn, which Sandlot does not import"):
            read(run.path)
    with pytest.raises(CheckpointError, match="is a Stubborn, not PPO"):
        sandlot.load(run.path, algorithm=PPO)
    with pytest.raises(SettingsError, match="is a Stubborn"):
        sandlot.train(config=run.path / "settings.yaml", quiet=True)


def test_an_algorithm_that_is_neither_on_nor_off_policy_is_refused():
    class Own(sandlot.Algorithm):
        name: str = "own"
        build_model = predict = sample = learn = lambda *_: None

    with pytest.raises(SettingsError, match="is a Own, which does not say how it takes its experience"):
        train(Left, Own(), compiled=False)
