"""An exported file acts as its learner does, by what ONNX Runtime itself gives for raw observations."""

import runpy
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest

import sandlot
from sandlot import DQN, PPO, SAC, BehaviorSpec, Encoder, Learner, Policy
from sandlot.core.errors import ExportError, SettingsError
from sandlot.core.spaces import Box, Choices, Composite
from sandlot.export import arithmetic, translate
from sandlot.export.exporter import Exporter


def run(path, **tensors):
    session = onnxruntime.InferenceSession(path)
    return dict(zip((each.name for each in session.get_outputs()), session.run(None, tensors), strict=True))


def masks(rng, rows, branches):
    parts = [rng.random((rows, count)) for count in branches]
    return np.concatenate([(part > 0.5) | (part == part.max(1, keepdims=True)) for part in parts], axis=1)


def legal(mask, choices, branches):
    return np.take_along_axis(mask, choices + np.cumsum((0, *branches[:-1])), axis=1).all()


@pytest.mark.parametrize("rows", [1, 7])
def test_both_kinds_of_action_with_masks_and_memory_match_on_1000_inputs(everything, rows):
    learner, files = everything
    rng, session = np.random.default_rng(rows), learner.session()
    runtime, memory = onnxruntime.InferenceSession(files[False]), np.zeros((rows, 8), np.float32)
    for _ in range(-(-1000 // rows)):
        obs, mask = 2 * rng.standard_normal((rows, 3), np.float32), masks(rng, rows, (3, 2))
        continuous, discrete, memory = runtime.run(
            ["action/continuous", "action/discrete", "next_memory"],
            {"obs": obs, "mask": mask, "memory": memory},
        )
        wanted = session.predict(obs, mask)
        assert np.array_equal(discrete, wanted["discrete"])
        assert np.abs(continuous - wanted["continuous"]).max() < 1e-5


@pytest.mark.parametrize("unity", [False, True])
def test_samples_follow_the_learners_distribution(everything, unity):
    learner, files = everything
    obs, mask = np.full((20_000, 3), 0.3), np.tile([True, False, True, True, True], (20_000, 1))
    got, wanted = (each.session().sample(obs, mask) for each in (Policy(files[unity]), learner))
    for statistic in (np.mean, np.std, lambda x, axis: np.mean(x == 1, axis)):
        for part in wanted:
            assert statistic(got[part], 0) == pytest.approx(statistic(wanted[part], 0), abs=0.03)
    columns = np.column_stack(list(got.values()))
    assert np.abs(np.corrcoef(columns.T) - np.eye(4)).max() < 0.03


@pytest.mark.parametrize("algorithm", [PPO, SAC, DQN])
def test_no_illegal_choice_in_100_000(lively, tmp_path, algorithm):
    learner, rng = (
        lively(algorithm(hidden=(8,)), BehaviorSpec.of(2, branches=(4, 3))),
        np.random.default_rng(0),
    )
    obs, mask = 3 * rng.standard_normal((100_000, 2), np.float32), masks(rng, 100_000, (4, 3))
    plain = run(sandlot.export_policy(learner, tmp_path / "a.onnx"), obs=obs, mask=mask)
    path = sandlot.export_policy(learner, tmp_path / "b.onnx", unity=True)
    unity = run(path, obs_0=obs, action_masks=mask.astype(np.float32))
    chosen = [*plain.values(), unity["discrete_actions"], unity["deterministic_discrete_actions"]]
    assert len(chosen) == 4 and all(legal(mask, each, (4, 3)) for each in chosen)
    assert (chosen[0] != chosen[1]).any()
    assert np.array_equal(chosen[2], chosen[3]) == (algorithm is DQN)  # whose sampling only explores


def test_starts_bounds_and_composite_spaces_are_inside(lively, tmp_path):
    observed = Composite(
        (Choices((), (3,), (-1,)), Box((2,), "uint8"), Box((), "float64")), ("cell", "bytes", "x")
    )
    lopsided = Box((2, 2), "float64", ((0.0, 10.0), (-5.0, -1.0), (2.0, 2.0), None))
    acted = Composite((Choices((), (3,), (-1,)), Composite((lopsided, Choices((2,), (2, 4), (5, -9))))))
    learner, rng = lively(PPO(hidden=(8,)), BehaviorSpec(observed, acted)), np.random.default_rng(0)
    path = sandlot.export_policy(learner, tmp_path / "a.onnx")
    obs = {"cell": rng.integers(-1, 2, 64), "bytes": rng.integers(4, size=(64, 2)), "x": rng.normal(size=64)}
    mask = masks(rng, 64, (3, 2, 4))
    tensors = {"obs/cell": obs["cell"], **{f"obs/{key}": np.float32(obs[key]) for key in ("bytes", "x")}}
    raw, wanted = run(path, **tensors, mask=mask), learner.predict(obs, mask)
    assert set(raw["sampled_action/0"]) == {-1, 0, 1} and (raw["action/1/0"][:, 1, 0] == 2).all()
    for got in ((raw["action/0"], (raw["action/1/0"], raw["action/1/1"])), Policy(path).predict(obs, mask)):
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=5e-5), got, wanted)
    one = Policy(path).predict({"cell": -1, "bytes": [3, 200], "x": 0.5}, [1, 0, 0, 0, 1, 0, 0, 0, 1])
    assert (one[0], one[1][0].dtype, one[1][1].tolist()) == (-1, np.float64, [6, -6])
    assert Policy(path).spec == learner.spec


class Echo(PPO):
    """Acts with what reaches its network."""

    def predict(self, model, obs, mask):
        features = model.inputs(obs)
        return features, features[:, :0]


def test_the_normaliser_is_inside_and_pixels_are_scaled_once(tmp_path):
    observed = Composite((Box((2,)), Box((1, 2, 1), "uint8", image="hwc")), ("numbers", "pixels"))
    learner = Learner(Echo(hidden=(2,)), BehaviorSpec(observed, Box((4,))))
    known = {"inputs.moments.numbers.mean": [10, 7], "inputs.moments.numbers.variance": [4, 0]}
    learner.set_weights(learner.get_weights() | known)
    numbers, pixels = np.float32([[14, 7]]), np.uint8([[[[255], [51]]]])
    plain = run(
        sandlot.export_policy(learner, tmp_path / "a.onnx"), **{"obs/numbers": numbers, "obs/pixels": pixels}
    )
    path = sandlot.export_policy(learner, tmp_path / "b.onnx", unity=True)
    unity = run(path, obs_0=numbers, obs_1=np.float32([[[[1, 0.2]]]]))
    for action in (plain["action"], unity["deterministic_continuous_actions"]):
        assert action[0] == pytest.approx([2, 0, 1, 0.2], abs=2e-5)


@pytest.mark.parametrize("design", ["small", "nature", "residual"])
def test_every_encoder_for_unity_takes_channels_first(lively, tmp_path, design):
    parts = {"camera": Box((13, 12, 2), "uint8", image="hwc")}
    if design == "small":
        parts |= {
            "goal": Box((2,), goal=True),
            "list": Box((4, 3), entities=True),
            "map": Box((2, 3, 4), grid="chw"),
        }
    encoder = Encoder(images=design, entities="self_attention", image_width=8, entity_width=8, goal_width=8)
    spec = BehaviorSpec.of(Composite(tuple(parts.values()), tuple(parts)), 2)
    learner, rng = lively(PPO(hidden=(8,), encoder=encoder), spec), np.random.default_rng(0)
    obs = {name: rng.standard_normal((64, *part.shape), np.float32) for name, part in parts.items()}
    obs["camera"] = rng.integers(256, size=(64, 13, 12, 2), dtype=np.uint8)
    tensors = obs | {"camera": obs["camera"].transpose(0, 3, 1, 2) / np.float32(255)}
    path = sandlot.export_policy(learner, tmp_path / "a.onnx", unity=True)
    got = run(path, **{f"obs_{index}": each for index, each in enumerate(tensors.values())})
    assert got["deterministic_continuous_actions"] == pytest.approx(learner.predict(obs), abs=1e-5)
    weights = sum(array.nbytes for array in learner.get_weights().values())
    assert path.stat().st_size < weights + 30_000 and len(onnx.load(path).graph.node) < 400


def test_an_algorithm_of_ones_own(lively, tmp_path):
    td3 = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "td3.py"))["TD3"](hidden=(8,))
    learner = lively(td3, BehaviorSpec.of(3, 1))
    learner.set_weights(learner.get_weights() | {"count.value": 1})
    learner.save(tmp_path / "saved")
    policy = Policy(sandlot.export_policy(tmp_path / "saved", tmp_path / "a.onnx", algorithm=td3))
    obs = np.zeros((10_000, 3))
    assert policy.predict(obs[:64]) == pytest.approx(learner.predict(obs[:64]), abs=1e-5)
    assert policy.sample(obs).std() == pytest.approx(0.2, abs=0.02)


class Applies(eqx.Module):
    function: object

    def __call__(self, x):
        return self.function(x)


def applying(function, **settings):
    class Own(Encoder):
        def network_for(self, name, space, rng):
            return Applies(function)

    return PPO(hidden=(4,), encoder=Own(), **settings)


def test_an_unsupported_operation_is_named_with_the_users_line(tmp_path):
    def sorting(x):
        return jnp.sort(x)

    line = sorting.__code__.co_firstlineno + 1
    with pytest.raises(ExportError, match=f"operation sort in .*test_export.py, line {line},"):
        sandlot.export_policy(Learner(applying(sorting), BehaviorSpec.of(3, 1)), tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())


def test_a_model_that_takes_no_negative_numbers_can_be_checked(tmp_path):
    def made(function):
        return Learner(applying(function, normalize_observations=False), BehaviorSpec.of(2, 1))

    learner = made(jnp.sqrt)
    policy = Policy(sandlot.export_policy(learner, tmp_path / "a.onnx"))
    assert policy.predict([4, 900]) == pytest.approx(learner.predict([4, 900]), abs=1e-5)
    with pytest.raises(ExportError, match=r"cannot be checked.*policy itself gives NaN"):
        Exporter(made(lambda x: jnp.sqrt(x - 2))).check()


def test_angles_in_every_quadrant_and_on_the_axes(tmp_path):
    class Angle(PPO):
        def predict(self, model, obs, mask):
            return jnp.arctan2(obs["obs"][:, :1], obs["obs"][:, 1:]), obs["obs"][:, :0]

    learner = Learner(Angle(hidden=(2,)), BehaviorSpec(Box((2,)), Box((1,))))
    points = np.float32([(y, x) for y in (-2, 0, 3) for x in (-1, 0, 5)])
    angles = run(sandlot.export_policy(learner, tmp_path / "a.onnx"), obs=points)["action"]
    assert angles[:, 0] == pytest.approx(np.arctan2(*points.T), abs=1e-6)


def test_the_mean_of_a_whole_picture_keeps_its_digits(tmp_path):
    class Averages(PPO):
        def predict(self, model, obs, mask):
            colour = (obs["obs"] / 255).mean(axis=(1, 2))
            return colour, colour[:, :0]

    spec = BehaviorSpec(Box((84, 84, 2), "uint8", image="hwc"), Box((2,)))
    learner = Learner(Averages(hidden=(1,), encoder=Encoder(images="flat")), spec)
    path = Exporter(learner).write(tmp_path / "a.onnx", brief=True)
    levels = np.uint8([[77, 201]])
    colour = run(path, obs=np.tile(levels, (1, 84, 84, 1)))["action"]
    assert colour == pytest.approx(levels / 255, abs=3e-6)


class SeesRed(DQN):
    def predict(self, model, obs, mask):
        red = obs["obs"][..., 0].astype(jnp.float32).mean(axis=(1, 2))[:, None]
        return red[:, :0], (red > 160).astype(jnp.int32)


def test_the_check_finds_a_fault_that_noise_would_hide(monkeypatch):
    spec = BehaviorSpec.of(Box((16, 16, 3), "uint8", image="hwc"), branches=(2,))
    exporter = Exporter(Learner(SeesRed(hidden=(2,), encoder=Encoder(images="flat")), spec), unity=True)
    exporter.check()
    monkeypatch.setitem(translate._RULES, "div", lambda graph, x, y, **_: graph.apply("Div", x, 2 * y))
    with pytest.raises(ExportError, match="acts differently"):
        exporter.check(brief=True)


def test_a_file_has_the_whole_check_once_and_a_brief_one_does_not_count(everything, monkeypatch):
    exporter, decide, rows = Exporter(everything[0]), Learner.decide, []

    def counted(self, obs, *rest):
        rows[-1] += len(obs["obs"])
        return decide(self, obs, *rest)

    monkeypatch.setattr(Learner, "decide", counted)
    for brief in (True, False, False):
        rows.append(0)
        exporter.check(brief=brief)
    assert rows == [128, 1024, 0]


class Dice(PPO):
    def sample(self, model, obs, mask, key):
        continuous, discrete = self.predict(model, obs, mask)
        return continuous, jax.random.randint(key, discrete.shape, 0, 2), continuous.sum(1)


def test_sampling_without_a_translation_costs_only_sampling(tmp_path, caplog):
    learner = Learner(Dice(hidden=(2,)), BehaviorSpec.of(1, branches=(2,)))
    policy = Policy(sandlot.export_policy(learner, tmp_path / "a.onnx"))
    assert "can predict but not sample" in caplog.text and policy.predict([0.5], [0, 1]) == 1
    with pytest.raises(ExportError, match="no way to sample"):
        policy.sample([0.5])
    with pytest.raises(ExportError, match="cannot sample in Unity"):
        sandlot.export_policy(learner, tmp_path / "b.onnx", unity=True)


@pytest.mark.parametrize(
    ("rule", "wrong", "what"),
    [
        (
            "mul",
            lambda graph, *both, **_: graph.apply("Mul", graph.apply("Mul", *both), 1.001),
            "continuous action",
        ),
        ("argmax", translate._RULES["argmin"], "a choice"),
        ("select_n", lambda graph, which, *cases: arithmetic.select(graph, which, *cases[::-1]), "a choice"),
    ],
)
def test_a_wrong_translation_leaves_the_earlier_file(everything, tmp_path, monkeypatch, rule, wrong, what):
    monkeypatch.setitem(translate._RULES, rule, wrong)
    (tmp_path / "a.onnx").write_bytes(b"earlier")
    with pytest.raises(ExportError, match=f"acts differently.*{what}"):
        sandlot.export_policy(everything[0], tmp_path / "a.onnx")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]


def test_rounding_and_ties_fail_no_check(lively, tmp_path):
    """Large weights that cancel magnify rounding far past 1e-5, and two choices differ by rounding alone."""
    learner = lively(PPO(hidden=(128,), activation="tanh"), BehaviorSpec.of(4, 1, (2,)))
    weights, rng = learner.get_weights(), np.random.default_rng(0)
    first, bias, last = (weights[f"actor.layers.{name}"] for name in ("0.weight", "0.bias", "1.weight"))
    first[:, 64:], bias[64:] = first[:, :64], bias[:64]
    last[:64] = 300 * rng.standard_normal((64, 3))
    last[64:] = -last[:64]
    weights["actor.layers.1.bias"][:] = 0
    learner.set_weights(weights)
    policy, obs = Policy(sandlot.export_policy(learner, tmp_path / "a.onnx")), rng.standard_normal((64, 4))
    assert np.abs(policy.predict(obs)["continuous"]).max() < 0.01


def test_an_exporter_follows_the_weights_and_changes_nothing(lively, tmp_path):
    learner, twin = (lively(PPO(hidden=(8,)), BehaviorSpec.of(2, branches=(4, 3))) for _ in range(2))
    exporter, obs = Exporter(learner), np.random.default_rng(0).standard_normal((64, 2))
    before = exporter.write(tmp_path / "new" / "a.onnx").read_bytes()
    assert exporter.check() == before and np.array_equal(learner.sample(obs), twin.sample(obs))
    learner.set_weights(
        {name: array * (1, -1)["actor" in name] for name, array in learner.get_weights().items()}
    )
    path = exporter.write(tmp_path / "new" / "a.onnx")
    assert path.read_bytes() != before and np.array_equal(Policy(path).predict(obs), learner.predict(obs))
    with pytest.raises(ExportError, match="other spaces"):
        exporter.check(Learner(PPO(hidden=(8,)), BehaviorSpec.of(2, branches=(3, 4))))
    with pytest.raises(SettingsError, match="A Learner takes none"):
        sandlot.export_policy(learner, path, latest=True)
    places = {
        "run.json": "no .onnx file",
        "new/a.onnx/b.onnx": "not a folder",
        "a" * 300 + ".onnx": "too long",
    }
    for out, reason in places.items():
        with pytest.raises(ExportError, match=reason):
            exporter.write(tmp_path / out)
