"""A file from elsewhere plays or is refused. It reads nothing else, and takes bounded memory."""

import copy
import pickle

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import parser

from sandlot import Policy, SandlotError
from sandlot.core.errors import ExportError, NonFiniteError, SettingsError, SpaceError


def model_of(body="continuous_actions = Identity(obs_0)", inputs="float[B,2] obs_0", version=3):
    return parser.parse_model(f"""<ir_version: 7, opset_import: ["" : 13, "other" : 1]> model ({inputs})
        => (float[B,2] continuous_actions, float[1] version_number, float[1] continuous_action_output_shape)
        <float[1] version_number = {{{version}}}, float[1] continuous_action_output_shape = {{2}},
         float[2] weight = {{1, 2}}, int64[2] huge = {{100000, 1000000}}> {{ {body} }}""")


def play(tmp_path, model):
    (tmp_path / "a.onnx").write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    return Policy(tmp_path / "a.onnx").predict([0.25, 0.5])


def test_weights_in_another_file_are_never_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = model_of("continuous_actions = Mul(obs_0, weight)")
    assert play(tmp_path, model).tolist() == [0.25, 1]
    (tmp_path / "notes").write_bytes(bytes(8))
    weight = model.graph.initializer[2]
    weight.ClearField("float_data")
    weight.data_location = weight.EXTERNAL
    weight.external_data.add(key="location", value="notes")
    inside = model_of("held = Constant<value = float[1] {1}>()\n continuous_actions = Mul(obs_0, held)")
    inside.graph.node[0].attribute[0].t.CopyFrom(weight)
    for each in (model, inside):
        with pytest.raises(ExportError, match="other files"):
            play(tmp_path, each)


def overstated():
    model = model_of("continuous_actions = Mul(obs_0, weight)")
    model.graph.initializer[2].dims[0] = 2**40
    return model


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (b"", "not ONNX"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"),
        (model_of().SerializeToString()[:-20], "cut short"),
        (model_of(version=4), "version 4"),
        (model_of(inputs="float[B,2] obs_0, float[B,1,9999999999] recurrent_in"), "numbers for each agent"),
        (model_of(inputs="float[B,2] obs_0, float[B,1] prev_action"), "prev_action"),
        (model_of(inputs="float[B,2] obs_0, float[B,1,9999999] recurrent_in"), "agent's memory"),
        (model_of("continuous_actions = RandomNormalLike<scale=0.0>(obs_0)"), "no range"),
        (overstated(), "declares more weights"),
        (model_of("continuous_actions = other.Thing(obs_0)"), "not one of ONNX's own"),
        (model_of("continuous_actions = Concat<axis=1>(obs_0, obs_0)"), "sizes that it declares"),
        (
            model_of("a = ConstantOfShape(huge)\n b = ReduceMax(a)\n continuous_actions = Add(obs_0, b)"),
            "Available memory",
        ),
        (
            model_of('continuous_actions = Loop<body = g () => (x) { x = Identity(obs_0) }>("", "")'),
            "never end",
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_file_is_refused_with_the_reason(tmp_path, model, reason):
    with pytest.raises(ExportError, match=reason):
        play(tmp_path, model)


@pytest.mark.parametrize("change", [("[3]", "[99999999999]"), ("[3, 2]", "[3]"), ("float32", "x"), ("{", "")])
def test_damaged_metadata_is_refused(everything, tmp_path, change):
    model = onnx.load(everything[1][False])
    model.metadata_props[0].value = model.metadata_props[0].value.replace(*change)
    with pytest.raises(ExportError, match="metadata"):
        play(tmp_path, model)


@settings(max_examples=80)
@given(st.booleans(), st.randoms(use_true_random=False))
def test_a_corrupt_file_plays_or_gets_a_clear_error(everything, tmp_path_factory, unity, random):
    data = bytearray(everything[1][unity].read_bytes())
    place = np.random.default_rng(random.getrandbits(32)).integers(len(data))
    data[place] = random.getrandbits(8)
    path = tmp_path_factory.getbasetemp() / "corrupt.onnx"
    path.write_bytes(data)
    try:
        session = Policy(path).session()
        actions = [session.predict([0, 1, 2]), session.sample([0, 1, 2])]
    except SandlotError as error:
        assert str(error)
    else:
        assert all(np.isfinite(part).all() for action in actions for part in action.values())


def test_queries_are_checked_as_a_learners_are(everything, tmp_path):
    policy = Policy(everything[1][False])
    with pytest.raises(SettingsError, match="session"):
        policy.predict([0, 0, 0])
    with pytest.raises(SpaceError, match="shape"):
        policy.session().predict([0, 0])
    with pytest.raises(NonFiniteError):
        policy.session().predict([0, np.nan, 0])
    with pytest.raises(SpaceError, match="branch 1 is masked"):
        policy.session().predict([0, 0, 0], [1, 1, 1, 0, 0])
    with pytest.raises(ExportError, match="It is a folder"):
        Policy(tmp_path)
    assert policy.session().predict(np.zeros((0, 3)))["discrete"].shape == (0, 2)
    assert copy.deepcopy(policy) is policy and pickle.loads(pickle.dumps(policy)).spec == policy.spec
