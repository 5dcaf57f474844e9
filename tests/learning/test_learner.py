import jax
import numpy as np
import pytest
from probes import SETTINGS, SPEC, decisions, one_step_episodes, same_weights, step

from sandlot.core.errors import NonFiniteError, SettingsError, SpaceError
from sandlot.core.spaces import Box, Choices, Composite
from sandlot.core.specs import BehaviorSpec
from sandlot.learning.learner import Learner
from sandlot.learning.ppo import PPO
from sandlot.learning.programs import Program


@pytest.fixture
def learner():
    return Learner(SETTINGS, SPEC)


def batch_for(learner, rows=256):
    obs = {"obs": np.linspace(-1, 3, rows, dtype=np.float32)[:, None]}
    return one_step_episodes(learner, obs, lambda actions: actions.continuous[:, 0].copy())


def set_outputs(learner, outputs):
    """Make the actor give these outputs, whatever it observes."""
    weights = learner.get_weights()
    weights["actor.layers.1.weight"][:] = 0
    weights["actor.layers.1.bias"][:] = outputs
    learner.set_weights(weights)


def test_one_observation_gets_one_action_and_a_batch_gets_the_same_ones(learner):
    obs = np.linspace(-3, 3, 11)[:, None]
    together = learner.predict(obs)
    assert (together["continuous"].shape, together["discrete"].shape) == ((11, 1), (11, 2))
    for row, single in enumerate(map(learner.predict, obs)):
        assert single["continuous"] == pytest.approx(together["continuous"][row], abs=1e-6)
        assert single["discrete"].tolist() == together["discrete"][row].tolist()
    assert learner.predict(np.zeros((0, 1)))["discrete"].shape == (0, 2)


def test_choices_count_from_the_start_of_their_space():
    space = Choices((), (3,), (-1,))
    learner = Learner(SETTINGS, BehaviorSpec(space, space))
    assert set(learner.sample(np.resize([-1, 0, 1], 256)).tolist()) == {-1, 0, 1}
    assert learner.predict(-1, mask=[True, False, False]) == -1
    with pytest.raises(SpaceError, match="holds 2"):
        learner.predict(2)


def test_outputs_are_scaled_to_lopsided_equal_or_absent_bounds():
    bounds = ((0.0, 10.0), (-5.0, -1.0), (7.0, 7.0), None)
    learner = Learner(SETTINGS, BehaviorSpec(Box((1,)), Box((2, 2), "float64", bounds)))
    for output, expected in [
        (-1, [0, -5, 7, -1]),
        (0, [5, -3, 7, 0]),
        (1, [10, -1, 7, 1]),
        (4, [10, -1, 7, 4]),
    ]:
        set_outputs(learner, output)
        action = learner.predict([0.0])
        assert (action.shape, action.dtype, action.ravel().tolist()) == ((2, 2), np.float64, expected)


def test_no_forbidden_choice_is_made_however_much_it_is_preferred(learner):
    set_outputs(learner, [0, 0, 1e6, 0, 1e6, 0])
    obs, mask = np.zeros((256, 1)), np.tile([1, 0, 1, 0, 1], (256, 1))
    assert np.unique(learner.sample(obs, mask)["discrete"], axis=0).tolist() == [[0, 1], [2, 1]]
    assert learner.predict(obs[0], mask[0])["discrete"].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("obs", "mask", "error", "message"),
    [
        ([1.0, 2.0], None, SpaceError, r"shape \(2,\); its space has \(1,\)"),
        ([[0.0], [np.nan]], None, NonFiniteError, "'obs' holds nan at index 0 in row 1"),
        ([np.inf], None, NonFiniteError, "'obs' holds inf"),
        ([0.0], [1, 1, 1], SpaceError, r"mask has shape \(3,\); expected \(5,\)"),
        ([0.0], [[1, 1, 1], [1, 1]], SpaceError, "mask is ragged"),
        ([0.0], [0, -np.inf, 0, 0, 1], SpaceError, "mask holds -inf"),
        (
            [[0.0], [0.0]],
            [[1] * 5, [1, 1, 1, 0, 0]],
            SpaceError,
            "Every action of branch 1 is masked in row 1",
        ),
    ],
)
def test_wrong_observations_and_masks_are_named(learner, obs, mask, error, message):
    for ask in (learner.predict, learner.sample):
        with pytest.raises(error, match=message):
            ask(obs, mask)


def test_observations_of_every_type_are_learnt_from_and_matched_by_name():
    parts = {
        "double": Box((1,), "float64"),
        "bytes": Box((2,), "uint8"),
        "flag": Box((), "bool"),
        "count": Box((1,), "int64"),
        "cell": Choices((), (2,), (5,)),
        "camera": Box((2, 2, 1), "uint8", image="hwc"),
    }
    spec = BehaviorSpec(Composite(tuple(parts.values()), tuple(parts)), Choices((6,), (2,) * 6, (0,) * 6))
    learner = Learner(SETTINGS.model_copy(update={"hidden": ()}), spec)
    rng = np.random.default_rng(0)

    def observe():
        """Hide one bit in each part. Each branch is paid for repeating one."""
        bits = rng.integers(2, size=(256, 6))
        return bits, {
            "camera": np.broadcast_to(255 * bits[:, 5, None, None, None], (256, 2, 2, 1)).astype(np.uint8),
            "cell": bits[:, 4] + 5,
            "count": 1000 + bits[:, 3:4],
            "flag": bits[:, 2] == 1,
            "bytes": np.uint8([3, 200]) * bits[:, 1:2].astype(np.uint8),
            "double": 1e-4 * bits[:, :1],
        }

    for _ in range(30):
        bits, obs = observe()
        learner.learn(
            one_step_episodes(learner, spec.encode(obs), lambda a, b=bits: (a.discrete == b).sum(axis=1))
        )
    bits, obs = observe()
    assert (learner.predict(obs) == bits).all()
    with pytest.raises(SpaceError, match=r"holds 0\.5, but its space declares uint8"):
        learner.predict({**obs, "bytes": np.full((256, 2), 0.5)})
    with pytest.raises(SpaceError, match="equally long"):
        learner.predict({**obs, "flag": obs["flag"][:3]})


def test_padding_enters_no_statistic(learner):
    batch = batch_for(learner, rows=200)
    learner.learn(batch)
    weights = learner.get_weights()
    assert weights["inputs.moments.obs.count"] == 200
    assert weights["inputs.moments.obs.mean"] == pytest.approx([1], abs=1e-5)
    assert weights["returns.mean"] == pytest.approx(batch.reward.mean(), abs=1e-5)


@pytest.mark.parametrize("column", ["reward", "log_prob", "continuous"])
def test_a_non_finite_update_leaves_weights_optimizer_and_normaliser_as_they_were(learner, column, tmp_path):
    learner.learn(batch_for(learner))
    learner.save(tmp_path / "before")
    batch = batch_for(learner)
    batch = batch._replace(**{column: np.where(np.arange(256) == 9, np.nan, getattr(batch, column).T).T})
    with pytest.raises(NonFiniteError, match="NaN or infinite gradients"):
        learner.learn(batch)
    learner.save(tmp_path / "after")
    before, after = ((tmp_path / name / "learner.safetensors").read_bytes() for name in ("before", "after"))
    assert before == after


def test_a_non_finite_action_never_reaches_the_environment(learner):
    learner.set_weights({**learner.get_weights(), "log_std": [200.0]})
    with pytest.raises(NonFiniteError, match="action is NaN or infinite in row 0"):
        learner.sample([0.0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"log_prob": np.zeros((256, 1))}, r"log_prob has shape \(256, 1\); expected \(256,\)"),
        ({"obs": {"eyes": np.zeros((256, 1))}}, r"observes \['eyes'\]"),
        ({"terminated": np.zeros(256, bool)}, r"next\[0\] is 0; it must be a later row"),
        ({"reward": np.zeros(0)}, "empty"),
    ],
)
def test_a_wrong_batch_is_named(learner, change, message):
    with pytest.raises(SpaceError, match=message):
        learner.learn(batch_for(learner)._replace(**change))


def test_weights_are_copied_out_and_in(learner):
    other = Learner(SETTINGS, SPEC, seed=1)
    weights = other.get_weights()
    learner.set_weights(weights)
    for array in weights.values():
        array += 1
    assert same_weights(learner.get_weights(), other.get_weights())
    assert same_weights(other.get_weights(), Learner(SETTINGS, SPEC, seed=1).get_weights())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"log_std": np.zeros(9)}, r"'log_std' has shape \(9,\), but the model has \(1,\)"),
        ({"extra": np.zeros(1)}, "'extra' has no place"),
        ({"log_std": [np.nan]}, "'log_std' hold NaN"),
    ],
)
def test_wrong_weights_change_nothing(learner, change, message):
    before = learner.get_weights()
    with pytest.raises(ValueError, match=message):
        learner.set_weights({**Learner(SETTINGS, SPEC, seed=1).get_weights(), **change})
    assert same_weights(learner.get_weights(), before)


def test_an_actor_has_its_own_stream_and_leaves_the_learners_alone(learner):
    news = step(decisions(range(16)))
    first, again, other = (learner.actor(sample=True, seed=seed).act(news).continuous for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert np.array_equal(
        learner.actor(sample=False, seed=0).act(news).continuous, learner.act(news).continuous
    )
    own, untouched = (
        each.explore(news.decisions.obs)[0].continuous for each in (learner, Learner(SETTINGS, SPEC))
    )
    assert np.array_equal(own, untouched)
    assert not np.array_equal(own, first)


def test_a_subclass_can_add_a_program():
    class Doubling(Learner):
        def build_program(self):
            super().build_program()
            self.programs["double"] = Program(lambda x: 2 * x, self.device)

    assert Doubling(SETTINGS, SPEC).programs["double"](None, np.float32(4)) == 8


def test_large_minibatches_learn_the_same_on_two_threads_and_repeat_exactly(tmp_path):
    settings = PPO(minibatch_size=2048, activation="tanh")
    learner = Learner(settings, SPEC)
    alone = Learner(settings, SPEC, device=learner.device)
    assert learner.programs["learn"].device is not learner.device
    assert alone.programs["learn"].device is learner.device

    batch = batch_for(Learner(settings, SPEC), rows=4096)
    assert learner.learn(batch) == pytest.approx(alone.learn(batch), abs=1e-5)
    for name, weight in alone.get_weights().items():
        assert learner.get_weights()[name] == pytest.approx(weight, abs=1e-4)

    learner.save(tmp_path)
    loaded = Learner.load(tmp_path)
    assert learner.learn(batch) == loaded.learn(batch)
    assert same_weights(learner.get_weights(), loaded.get_weights())
    assert learner.predict([1.0])["continuous"] == loaded.predict([1.0])["continuous"]


def test_a_given_device_is_used():
    device = jax.devices("cpu")[0]
    learner = Learner(SETTINGS, SPEC, device=device)
    assert learner.device is device
    assert learner.predict([1.0])["continuous"] == pytest.approx(
        Learner(SETTINGS, SPEC).predict([1.0])["continuous"]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((PPO, SPEC), "needs an Algorithm"),
        ((SETTINGS, (4, 2)), "needs a BehaviorSpec"),
        ((SETTINGS, SPEC, -1), "seed"),
        ((SETTINGS, SPEC, 0, "tpu"), "device must be"),
    ],
)
def test_wrong_arguments_are_named(arguments, message):
    with pytest.raises(SettingsError, match=message):
        Learner(*arguments)
