"""An LSTM's state: per agent, per episode, and the same in training as in acting."""

import jax
import numpy as np
import pytest
from gym_envs import StopAfter, metrics, same_weights, train
from hypothesis import given
from hypothesis import strategies as st
from probes import SPEC, decisions, endings, step

import sandlot
from sandlot import PPO, Academy, Batch, Learner, Memory
from sandlot.core.errors import SettingsError, SpaceError
from sandlot.core.players import MEMORY
from sandlot.training.trainee import Trainee
from sandlot.worlds.hallway import Hallway

pytestmark = pytest.mark.usefixtures("here")
SMALL = {"rollout_steps": 60, "minibatch_size": 32, "passes": 1, "hidden": [8], "discount": 0.9}
HALLWAY = {
    "rollout_steps": 512,
    "minibatch_size": 128,
    "passes": 4,
    "hidden": [16],
    "optimizer": {"lr": 0.01},
}


@pytest.fixture(scope="module")
def learner():
    """Its actions depend strongly on what it has seen."""
    learner = Learner(PPO(**SMALL, memory=4, sequence_length=8, normalize_observations=False), SPEC)
    weights = learner.get_weights()
    learner.set_weights(weights | {"actor.layers.1.weight": 100 * weights["actor.layers.1.weight"]})
    return learner


def alone(learner, *seen):
    session = learner.session()
    return [session.predict([value])["continuous"][0] for value in seen][-1]


def test_one_step_is_an_lstm_with_a_forget_bias_of_one():
    memory = Memory(1, 1, np.random.default_rng(0))
    memory = jax.tree.map(lambda weights: np.full_like(weights, 0.5), memory)
    features, state = memory(np.float32([[1]]), {MEMORY: np.float32([[2, 3]])})
    # Every gate gets 0.5 * 1 + 0.5 * 2 and two biases of 0.5.
    cell = 3 / (1 + np.exp(-3.5)) + np.tanh(2.5) / (1 + np.exp(-2.5))
    output = np.tanh(cell) / (1 + np.exp(-2.5))
    assert np.concatenate([features[0], state[0]]) == pytest.approx([1, output, output, cell], abs=1e-5)


def test_state_follows_the_slot_moves_only_on_its_decisions_and_ends_with_its_episode(learner):
    actor = learner.actor()
    actor.act(step(decisions([0, 5], [0.1, 0.2])))
    actor.act(step(decisions([5], 0.3)))
    actor.act(step())
    answers = actor.act(step(decisions([5, 0, 1], 0.4))).continuous[:, 0].clip(-1, 1)
    expected = [alone(learner, 0.2, 0.3, 0.4), alone(learner, 0.1, 0.4), alone(learner, 0.4)]
    assert answers == pytest.approx(expected, abs=1e-5) and np.diff(np.sort(expected)).min() > 1e-4
    again = actor.act(step(decisions([5], 0.4), endings([5], truncated=True)))
    assert again.continuous[0, 0] == pytest.approx(expected[2], abs=1e-5)


def test_a_session_keeps_a_batch_of_states_and_plain_calls_are_refused(learner):
    session = learner.session()
    session.predict([[0.1], [0.2]])
    session.reset([False, True])
    assert session.predict([[0.4], [0.4]])["continuous"][:, 0] == pytest.approx(
        [alone(learner, 0.1, 0.4), alone(learner, 0.4)], abs=1e-5
    )
    with pytest.raises(SpaceError, match="remembers 2 agents"):
        session.sample([0.4])
    for call in (learner.predict, learner.sample):
        with pytest.raises(SettingsError, match=r"has a memory.*Use session\(\)"):
            call([0.4])


def test_replaying_sequences_gives_ratios_of_one_across_rollouts_and_uneven_lives(learner):
    still = Learner(
        PPO(**SMALL, memory=4, sequence_length=8, normalize_observations=False, optimizer={"lr": 0}), SPEC
    )
    still.set_weights(learner.get_weights())
    trainee, rng, divergences = Trainee(still, 10**6), np.random.default_rng(0), []
    while trainee.updates < 4:
        ended, deciding = (np.flatnonzero(rng.random(5) < chance) for chance in (0.1, 0.7))
        cut = rng.random(len(ended)) < 0.5
        trainee.act(
            step(decisions(deciding, rng.normal(size=len(deciding)), 1), endings(ended, truncated=cut))
        )
        divergences.append(trainee.losses.get("kl", 0))
    assert max(divergences) < 1e-8


def test_a_gradient_reaches_back_along_links_and_no_further():
    memory, obs = Memory(1, 2, np.random.default_rng(0)), {MEMORY: np.zeros((6, 4), np.float32)}
    linked = np.array([[True, True, False], [True, True, True]])
    slopes = jax.jit(jax.jacrev(lambda x: memory(x[:, None], obs, linked)[1].sum(axis=1)))(
        np.ones(6, np.float32)
    )
    reached = [np.flatnonzero(row).tolist() for row in np.asarray(slopes)]
    assert reached == [[0], [0, 1], [2], [3], [3, 4], [3, 4, 5]]


@given(st.lists(st.tuples(st.integers(0, 2), st.booleans()), min_size=1, max_size=14))
def test_putting_a_batch_in_sequences_keeps_every_link(script):
    rows = len(script)
    slots, terminated = map(np.array, zip(*script, strict=True))
    following = [next((j for j in range(i + 1, rows) if slots[j] == slots[i]), rows + i) for i in range(rows)]
    index, blank = np.arange(rows), Batch.blank(SPEC, rows)
    obs = {"obs": np.arange(2.0 * rows)[:, None]}
    batch = blank._replace(obs=obs, reward=index, terminated=terminated, next=following).padded(SPEC, 16)
    batch = batch.in_sequences(rows)
    was, seen = batch.reward[:rows].astype(int), batch.obs["obs"][:, 0]
    assert sorted(was) == [*index] and seen[:rows].tolist() == was.tolist() and batch.terminated[rows:].all()
    for row in np.flatnonzero(~terminated[was]):
        assert seen[batch.next[row]] == following[was[row]]
        assert batch.next[row] == row + 1 or batch.next[row] >= rows


@pytest.fixture(scope="module")
def walker(tmp_path_factory):
    options = {"steps": 20_480, "epoch_steps": 5000, "copies": 8, "world": {"length": 3}}
    algorithm = PPO(**HALLWAY, memory=8, sequence_length=16)
    return train("hallway", algorithm, out=tmp_path_factory.mktemp("walker"), **options), algorithm, options


def test_the_hallway_is_learnt_with_memory_and_not_without(walker):
    run, _, options = walker
    assert sandlot.evaluate(run.path, episodes=400).mean > 0.95
    assert sandlot.evaluate(train("hallway", PPO(**HALLWAY), **options), episodes=400).mean < 0.6


def test_memory_resumes_exactly(walker):
    whole, algorithm, options = walker
    train("hallway", algorithm, out="run", callbacks=StopAfter(1), **options)
    run = sandlot.train(out="run", resume=True, quiet=True)
    assert same_weights(sandlot.load(run, latest=True), sandlot.load(whole, latest=True))
    assert [line["return"] for line in metrics(run)] == [line["return"] for line in metrics(whole)]


def test_two_games_can_share_one_policy_and_each_has_its_own_memory(walker):
    policy = sandlot.load(walker[0])
    options = {"copies": 8, "compiled": False, "policies": policy, "parameters": {"length": 3}}
    games = [Academy(Hallway, seed=seed, **options) for seed in (0, 1)]
    games[0].step()
    for _ in range(100):
        for game in games:
            game.step()
    assert all(np.mean(game.returns["Hallway"]) > 0.95 for game in games)
