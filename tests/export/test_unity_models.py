"""Files for Unity keep to its contract, and Unity's own files play."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser

import sandlot
from sandlot import PPO, BehaviorSpec, Encoder, Learner, Policy
from sandlot.bridges.playback.tensors import unity_inputs
from sandlot.core.errors import ExportError, SpaceError
from sandlot.core.players import MEMORY
from sandlot.core.spaces import Box, Choices, Composite

MODELS = ["3DBall", "GridWorldColab", "Hallway", "Pyramids"]
CONSTANTS = (
    "version_number",
    "memory_size",
    "continuous_action_output_shape",
    "discrete_action_output_shape",
)


def sensors(*parts):
    return Composite(parts, tuple(f"obs_{index}" for index in range(len(parts))))


def contract(path):
    """Return each tensor's type and shape by name, and the constants."""
    session = onnxruntime.InferenceSession(path)
    kinds = {
        each.name: (each.type, *each.shape[1:]) for each in (*session.get_inputs(), *session.get_outputs())
    }
    blank = {each.name: np.ones((1, *each.shape[1:]), np.float32) for each in session.get_inputs()}
    names = [name for name in CONSTANTS if name in kinds]
    return kinds, {
        name: values.tolist() for name, values in zip(names, session.run(names, blank), strict=True)
    }


def test_the_contract(everything):
    path, real, whole = everything[1][True], "tensor(float)", "tensor(int64)"
    kinds, constants = contract(path)
    assert kinds == {
        "obs_0": (real, 3),
        "action_masks": (real, 5),
        "recurrent_in": (real, 1, 8),
        "recurrent_out": (real, 1, 8),
        **dict.fromkeys(["continuous_actions", "deterministic_continuous_actions"], (real, 2)),
        **dict.fromkeys(["discrete_actions", "deterministic_discrete_actions"], (whole, 2)),
        **dict.fromkeys(CONSTANTS[:3], (real,)),
        CONSTANTS[3]: (real, 2),
    }
    assert list(constants.values()) == [[3], [8], [2], [[3, 2]]]
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert [each.version for each in model.opset_import] == [13]
    assert set(CONSTANTS) <= {each.name for each in model.graph.initializer}
    assert not [
        name for node in model.graph.node for name in node.output if "action" in name and name not in kinds
    ]


@pytest.mark.parametrize("name", MODELS)
def test_our_tensors_match_those_of_unitys_models(unity_samples, tmp_path, name):
    spec, memory = {
        "3DBall": (BehaviorSpec.of(sensors(Box((8,))), 2), 0),
        "GridWorldColab": (BehaviorSpec.of(sensors(Box((64, 84, 3), "uint8", image="hwc")), 0, (5,)), 0),
        "Hallway": (BehaviorSpec.of(sensors(Box((105,)), Box((3,))), 0, (5,)), 64),
        "Pyramids": (BehaviorSpec.of(sensors(*[Box((56,))] * 3, Box((4,))), 0, (5,)), 0),
    }[name]
    learner = Learner(PPO(hidden=(2,), memory=memory, encoder=Encoder(images="flat")), spec)
    ours, our_constants = contract(sandlot.export_policy(learner, tmp_path / "a.onnx", unity=True))
    theirs, their_constants = contract(unity_samples / "models" / f"{name}.onnx")
    assert our_constants == their_constants and theirs.items() <= ours.items()
    assert all(name.startswith("deterministic_") for name in ours.keys() - theirs.keys())


@pytest.mark.parametrize("name", MODELS)
def test_unitys_models_play(unity_samples, name):
    path, rng = unity_samples / "models" / f"{name}.onnx", np.random.default_rng(0)
    policy = Policy(path)
    obs = {key: rng.random((7, *leaf.shape), np.float32) for key, leaf in policy.spec.observations.items()}
    best = policy.session().predict(obs)
    alone = [
        policy.session().predict([each[row] for each in obs.values()] if len(obs) > 1 else obs["obs_0"][row])
        for row in range(7)
    ]
    assert best == pytest.approx(np.array(alone), abs=1e-5)
    session = onnxruntime.InferenceSession(path)
    given = obs | ({"action_masks": np.ones((7, 5), np.float32)} if policy.spec.branches else {})
    for output in (each.name for each in session.get_outputs() if each.name.startswith("deterministic")):
        assert best.ravel() == pytest.approx(session.run([output], given)[0].ravel(), abs=1e-5)
    if policy.spec.branches:
        only = np.eye(5, dtype=bool)[np.arange(7) % 5]
        for method in (policy.session().predict, policy.session().sample):
            assert method(obs, only).tolist() == [0, 1, 2, 3, 4, 0, 1]
    else:
        assert (policy.sample(obs) != best).any()
    if policy.memory_size:
        first = policy.decide(obs | {MEMORY: np.zeros((7, 128), np.float32)}, None, None)[2]
        last = {key: each[6:] for key, each in obs.items()} | {MEMORY: np.zeros((1, 128), np.float32)}
        assert policy.decide(last, None, None)[2] == pytest.approx(first[6:], abs=1e-5)
        assert not np.allclose(policy.decide(obs | {MEMORY: first}, None, None)[2], first)


def test_sensors_keep_their_numbers_past_ten_and_others_their_order():
    keys = sorted(f"obs_{index}" for index in range(11))
    numbered = BehaviorSpec.of(Composite(tuple(Box((int(key[4:]) + 1,)) for key in keys), tuple(keys)), 1)
    assert [(each.name, each.key, each.shape) for each in unity_inputs(numbered)] == [
        (f"obs_{index}", f"obs_{index}", (index + 1,)) for index in range(11)
    ]
    gap = BehaviorSpec.of(sensors(Box((0,)), Box((1,))), 1)
    assert [each.name for each in unity_inputs(gap)] == ["obs_1"]
    named = BehaviorSpec.of(Composite((Box((2,)), Box((0,)), Choices((), (3,), (1,))), ("b", "c", "a")), 1)
    assert [(each.key, each.shape) for each in unity_inputs(named)] == [("b", (2,)), ("a", (1,))]


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        (BehaviorSpec.of(Box((2, 2, 2, 2)), 1), "at most 3 axes"),
        (BehaviorSpec.of(0, 1), "observes nothing"),
        (BehaviorSpec(Box((1,)), Choices((), (3,), (-1,))), r"start at \[-1\]"),
    ],
)
def test_spaces_that_unity_cannot_serve_are_refused(tmp_path, spec, reason):
    with pytest.raises(ExportError, match=reason):
        sandlot.export_policy(Learner(PPO(hidden=(2,)), spec), tmp_path / "a.onnx", unity=True)


def written(tmp_path, text, **constants):
    model = parser.parse_model(f'<ir_version: 6, opset_import: ["" : 9]> model {text}')
    for name, values in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.float32(values), name))
        model.graph.output.append(onnx.helper.make_tensor_value_info(name, 1, np.shape(values)))
    onnx.save(model, tmp_path / "made.onnx")
    return tmp_path / "made.onnx"


def test_version_2_joins_vectors_and_gives_log_probabilities(tmp_path):
    text = """(float[B,5] vector_observation, float[B,1,1,2] visual_observation_0, float[B,5] action_masks)
        => (float[B,5] action) {
        logs = Log(action_masks)
        finite = Clip<min=-1e8>(logs)
        seen = ReduceMean<axes=[2,3], keepdims=0>(visual_observation_0)
        lit = Mul(vector_observation, seen)
        scores = Add(lit, finite)
        a, b = Split<axis=1, split=[3,2]>(scores)
        first = LogSoftmax(a)
        second = LogSoftmax(b)
        action = Concat<axis=1>(first, second)
    }"""
    policy = Policy(
        written(tmp_path, text, version_number=[2], is_continuous_control=[0], action_output_shape=[5])
    )
    assert policy.spec.branches == (3, 2)
    obs = np.full((9000, 1, 1, 2), 255, np.uint8), np.tile(np.log([1, 9, 3, 4, 1]), (9000, 1))
    assert policy.predict(obs)[0].tolist() == [1, 0]
    drawn = policy.sample(obs, np.tile([1, 0, 1, 1, 1], (9000, 1)))
    assert drawn.mean(axis=0) == pytest.approx([2 * 0.75, 0.2], abs=0.03) and 1 not in drawn[:, 0]

    parts = {"a": Box((2,)), "camera": Box((1, 2, 1), "uint8", image="hwc"), "z": Box((3,))}
    agent = BehaviorSpec.of(Composite(tuple(parts.values()), tuple(parts)), branches=(3, 2))
    seen = {"a": [0, 0], "camera": [[[9], [9]]], "z": [1, 0, 1]}
    assert policy.for_agents_of(agent).predict(seen).tolist() == [2, 1]
    with pytest.raises(SpaceError, match="shapes"):
        policy.for_agents_of(BehaviorSpec.of(5, branches=(3, 2)))


def test_version_3_without_deterministic_outputs_still_predicts(tmp_path):
    text = """(float[B,2] obs_0) => (float[B,2] continuous_actions, int64[1,1] discrete_actions) {
        noise = RandomNormalLike(obs_0)
        before = Add(obs_0, noise)
        continuous_actions = Tanh(before)
        discrete_actions = Multinomial<dtype=7>(obs_0)
    }"""
    path = written(tmp_path, text, **dict(zip(CONSTANTS, ([3], [0], [2], [[2]]), strict=True)))
    obs = np.tile([0.5, 0.6], (1000, 1))
    best, drawn = Policy(path).predict(obs), Policy(path).sample(obs)
    assert best["continuous"] == pytest.approx(np.tanh(obs)) and (best["discrete"] == 1).all()
    assert 0.45 < drawn["discrete"].mean() < 0.6 and drawn["continuous"].std() > 0.4
    again, other = (Policy(path, seed).sample(obs)["continuous"] for seed in (0, 1))
    assert np.array_equal(again, drawn["continuous"]) and not np.array_equal(again, other)


def test_a_file_that_masks_by_multiplying_makes_no_illegal_choice(tmp_path):
    text = """(float[B,3] obs_0, float[B,3] action_masks) => (int64[B,1] discrete_actions) {
        scores = Mul(obs_0, action_masks)
        discrete_actions = ArgMax<axis=1>(scores)
    }"""
    path = written(tmp_path, text, version_number=[3], discrete_action_output_shape=[[3]])
    assert Policy(path).predict([-3, -1, -2], [1, 0, 1]) == 2
