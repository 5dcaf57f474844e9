import json
import re
from dataclasses import replace
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest
from gymnasium import spaces

import sandlot
from sandlot import PPO, Agent, Encoder, GridSensor, Learner, Sensor
from sandlot.bridges.gym_spaces import to_spec
from sandlot.core.errors import CheckpointError, SettingsError, WorldError
from sandlot.core.spaces import Box, Choices, Composite
from sandlot.core.specs import BehaviorSpec
from sandlot.learning.convolution import Convolution
from sandlot.learning.devices import choose_device
from sandlot.learning.model import named_arrays
from sandlot.learning.registry import describe, has_own_parts
from sandlot.learning.vision import Stage
from sandlot.simulation.world import World

LIST = Box((4, 2), entities=True)
MIX = {
    "camera": Box((9, 7, 3), "uint8", image="hwc"),
    "floor": Box((15, 3, 3), grid="chw"),
    "obs": Box((2,)),
    "others": LIST,
    "wish": Choices((), (3,), (0,), goal=True),
}

run = jax.jit(lambda inputs, obs: inputs(obs))
include = jax.jit(lambda inputs, obs, valid: inputs.including(obs, valid))


def build(observations, normalize=True, **settings):
    return Encoder(**settings).build(observations, normalize, np.random.default_rng(0))


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def spec_of(observations):
    return BehaviorSpec.of(Composite(tuple(observations.values()), tuple(observations)), continuous=1)


@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "border", "padding"),
    [
        ((16, 12, 3), 8, 4, 0, [(0, 0), (0, 0)]),
        ((7, 2, 2), 4, 2, 0, [(0, 1), (0, 2)]),  # one side is odd, and the other shorter than the kernel
        ((4, 5, 2), 3, 1, 1, [(1, 1), (1, 1)]),
    ],
)
def test_convolution_and_its_gradients_are_those_of_lax(shape, kernel, stride, border, padding):
    layer = Convolution(shape, 5, kernel, stride, np.random.default_rng(0), border)
    x, outer, reach = noise(2, *shape), noise(2, *layer.shape), kernel // stride

    def oracle(layer, x):
        weight = layer.dense.weight.reshape(reach, reach, stride, stride, shape[2], 5).swapaxes(1, 2)
        weight = weight.reshape(kernel, kernel, shape[2], 5)
        axes = ("NHWC", "HWIO", "NHWC")
        y = jax.lax.conv_general_dilated(x, weight, (stride, stride), padding, dimension_numbers=axes)
        return y + layer.dense.bias

    def results(function):
        y, backward = jax.vjp(function, layer, x)
        return jax.tree.leaves((y, backward(outer)))

    ours, theirs = jax.jit(lambda: (results(Convolution.__call__), results(oracle)))()
    for mine, right in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(mine, right, atol=1e-4)


def test_a_tiny_grid_is_flattened_unless_a_design_is_named():
    tiny = {"obs": Box((5, 5, 2), grid="hwc")}
    assert (build(tiny).size, build(tiny).trainable) == (50, False)
    assert build(tiny, images="small").trainable and build({"obs": Box((5, 5, 6), grid="hwc")}).trainable


def test_an_84_by_84_image_gets_the_nature_network():
    inputs = build({"obs": Box((84, 84, 4), "uint8", image="hwc")})
    shapes = [array.shape for array in named_arrays(inputs).values() if array.ndim == 2]
    assert shapes == [(8 * 8 * 4, 32), (4 * 4 * 32, 64), (3 * 3 * 64, 64), (7 * 7 * 64, 512)]
    assert inputs.flops == 2 * (400 * 256 * 32 + 81 * 512 * 64 + 49 * 576 * 64 + 3136 * 512)


@pytest.mark.parametrize("images", ["small", "nature", "residual"])
@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 5, 40), (3, 101, 3), (400, 600, 3)])
def test_every_design_takes_any_size(images, shape):
    inputs = build({"obs": Box(shape, "uint8", image="hwc")}, images=images, image_width=3)
    assert jax.eval_shape(inputs, {"obs": np.zeros((2, *shape), np.uint8)}).shape == (2, 3)
    assert len(inputs.networks["obs"].last.weight) <= 24 * 24 * 64


def test_a_residual_stage_pools_an_odd_side_and_adds_its_blocks():
    stage = Stage((9, 2, 1), 2, np.random.default_rng(0))
    # Each block now answers with its bias alone.
    for _, outer in stage.blocks:
        outer.dense.weight[:], outer.dense.bias[:] = 0, 1
    result, first = jax.device_get(jax.jit(lambda x: (stage(x), stage.first(x)))(noise(1, 9, 2, 1)))
    pooled = [first[0, row : row + 2].max(axis=(0, 1)) for row in range(0, 9, 2)]
    np.testing.assert_allclose(result[0, :, 0], np.array(pooled) + 2, atol=1e-6)


def test_pixels_in_either_order_are_scaled_once():
    pixels = np.random.default_rng(0).integers(0, 256, (2, 13, 14, 3), np.uint8)
    image = build({"obs": Box((3, 13, 14), "uint8", image="chw")})
    grid = build({"obs": Box((13, 14, 3), grid="hwc")}, normalize=False)
    features = run(image, {"obs": pixels.transpose(0, 3, 1, 2)})
    assert features.any()
    np.testing.assert_allclose(features, run(grid, {"obs": pixels / np.float32(255)}), atol=1e-5)


@pytest.mark.parametrize("entities", ["attention", "self_attention"])
def test_attention_ignores_order_and_padding_and_survives_an_empty_list(entities):
    inputs = build({"others": LIST, "obs": Box((1,))}, entities=entities)
    # With a mean of 3, normalised padding is no longer zero.
    inputs = eqx.tree_at(lambda inputs: inputs.moments["others"].mean, inputs, np.float32([3, 3]))
    a, b, none = [1, 2], [0, -1], [0, 0]
    lists = np.float32([[a, b, none, none], [none, b, none, a], [a, a, none, none], [none] * 4])
    obs = {"others": lists, "obs": np.ones((4, 1), np.float32)}

    @jax.jit
    def results(inputs):
        short, once = (inputs(obs | {"others": lists[:, :length]}) for length in (2, 1))
        return inputs(obs), short, once[2], jax.grad(lambda inputs: inputs(obs).sum())(inputs).networks

    features, short, once, gradient = jax.device_get(results(inputs))
    np.testing.assert_allclose(features[0], features[1], atol=1e-5)
    np.testing.assert_allclose(features[0], short[0], atol=1e-5)
    # Twice the same entity has the means of one, and twice its sum.
    np.testing.assert_allclose(features[2], np.concatenate([once[:-32], 2 * once[-32:]]), atol=1e-4)
    assert np.abs(features[0] - features[2]).max() > 0.1
    assert not features[3, 1:].any()
    assert all(np.isfinite(array).all() for array in jax.tree.leaves(gradient))


def test_statistics_are_shared_over_entities_and_cells_and_leave_padding_out():
    inputs = build({"others": LIST, "floor": MIX["floor"]})
    lists = np.zeros((3, 4, 2), np.float32)
    obs, valid = {"others": lists, "floor": noise(3, 15, 3, 3)}, np.array([True, True, False])
    empty = include(inputs, obs, valid)
    assert empty.moments["others"].variance.tolist() == [1, 1]
    lists[0, 1], lists[1, 3], lists[2, 0] = [8, 1], [12, 1], [99, 99]
    moments = include(empty, obs, valid).moments
    assert (moments["others"].mean.tolist(), moments["others"].variance.tolist()) == ([10, 1], [4, 0])
    np.testing.assert_allclose(moments["floor"].mean.ravel(), obs["floor"][:2].mean((0, 2, 3)), atol=1e-6)


def test_a_goal_changes_how_the_other_features_are_read():
    inputs = build({"obs": Box((1,)), "wish": Box((1,))}, goals=["wish"])
    features = run(
        inputs, {"obs": np.float32([[0], [1], [0], [1]]), "wish": np.float32([[1], [1], [2], [2]])}
    )
    active = (features > 0).all(axis=0)  # where the units are linear, joining would give equal slopes
    assert np.abs((features[1] - features[0]) - (features[3] - features[2]))[active].max() > 0.05
    assert not build({"wish": MIX["wish"]}).trainable  # there is nothing to modulate


def test_plain_and_flattened_observations_have_no_weights_and_draw_nothing():
    rng = np.random.default_rng(0)
    plain = Encoder().build({"obs": Box((2,)), "pick": Choices((), (3,), (0,))}, True, rng)
    flat = Encoder(images="flat", entities="flat", goal="flat").build(MIX, True, rng)
    assert (plain.size, plain.trainable, plain.flops) == (5, False, 0)
    assert (flat.size, flat.trainable, flat.moments["others"].mean.shape) == (337, False, (4, 2))
    assert rng.random() == np.random.default_rng(0).random()


def test_a_mix_of_every_kind_is_saved_and_loaded(tmp_path):
    learner = Learner(PPO(), spec_of(MIX))
    learner.save(tmp_path)
    loaded = Learner.load(tmp_path)
    obs = {name: np.ones(space.shape, space.dtype) for name, space in MIX.items()}
    assert sorted(loaded.model.inputs.networks) == ["camera", "floor", "others"]
    assert loaded.spec == learner.spec
    assert loaded.predict(obs) == learner.predict(obs) != 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"goals": ["wsh"]}, "encoder.goals names 'wsh', which is no observation. Did you mean 'wish'"),
        ({"grids": ["obs"]}, r"encoder.grids takes .* 3 axes .* 'obs' is float32 of shape \(2,\)"),
        ({"entity_lists": ["wish"]}, "encoder.entity_lists takes"),
    ],
)
def test_a_mark_that_does_not_fit_is_refused(settings, message):
    with pytest.raises(SettingsError, match=message):
        build(MIX, **settings)


def test_settings_mark_what_a_space_cannot():
    bare = {"floor": replace(MIX["floor"], grid=None), "others": Box((4, 2))}
    inputs = build(bare, grids=["floor"], grid_layout="chw", entity_lists=["others"])
    assert dict(inputs.spaces) == {name: MIX[name] for name in bare}


def test_sensors_and_gymnasium_keys_mark_their_spaces():
    class Seeker(Agent):
        continuous_actions = 1
        floor = GridSensor(["wall"], cells=3, cell_size=1.0, center=(0, 0), stack=2)
        wish = Sensor(2, goal=True)

        def collect_shapes(self, shapes):
            pass

    world = World(Seeker, compiled=False).open(copies=1, seed=0)
    world.reset()
    spec = world.behaviors["Seeker"]
    assert spec.observations == {"floor": Box((3, 3, 2), grid="hwc"), "wish": Box((2,), goal=True)}
    box = spaces.Box(-1, 1, (2,))
    spec = to_spec(spaces.Dict(observation=box, desired_goal=box), box)
    assert [name for name, space in spec.observations.items() if space.goal] == ["desired_goal"]
    with pytest.raises(WorldError, match="only one of"):
        Sensor((3, 3, 1), image=True, grid=True)


def test_heavy_arithmetic_counts_as_a_large_model():
    assert (
        choose_device("cpu", 1000, flops=10**6) is choose_device("cpu", 10**6) is not choose_device("cpu", 1)
    )


def test_the_examples_in_the_docs_work():
    page, names = (Path(__file__).parents[2] / "docs/encoders.md").read_text(), {"__name__": __name__}
    for source in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(source, names)
    assert names["learner"].model.inputs.size == 16
    [step] = World(names["Courier"], compiled=False).open(copies=1, seed=0).reset().values()
    assert step.decisions.obs["order"].sum() == 1


class Layers(eqx.Module):
    mlp: eqx.nn.MLP  # which holds functions as well as arrays

    def __call__(self, x):
        return jax.vmap(self.mlp)(x)


class Mine(Encoder):
    features: int = 3

    def network_for(self, name, space, rng):
        key = jax.random.key(rng.integers(2**31))
        return Layers(eqx.nn.MLP(space.size, self.features, 3, depth=1, key=key))


def test_an_own_encoder_trains_loads_and_resumes(tmp_path):
    algorithm = PPO(encoder=Mine(features=5), hidden=(), rollout_steps=16, passes=1)
    options = {"copies": 1, "evaluate": False, "quiet": True}
    first = sandlot.train("roller", algorithm=algorithm, steps=20, compiled=False, out=tmp_path, **options)
    assert first.learner.model.inputs.size == 5
    assert has_own_parts(algorithm) and not has_own_parts(PPO(encoder={"images": "flat"}))
    assert json.loads(json.dumps(describe(algorithm)))["encoder"]["class"] == "Mine"
    with pytest.raises(CheckpointError, match=r"It is a Mine, .* algorithm=PPO\(encoder=Mine\(\)\)"):
        sandlot.load(tmp_path)
    assert sandlot.load(tmp_path, algorithm=PPO(encoder=Mine())).algorithm.encoder == Mine(features=5)

    resumed = sandlot.train(tmp_path, resume=True, algorithm=algorithm, steps=60, quiet=True)
    name = "inputs.networks.obs.module.mlp.layers.0.weight"
    assert 0 < np.abs(resumed.learner.get_weights()[name] - first.learner.get_weights()[name]).max() < 0.05


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (lambda: np.tanh, "must be an Equinox module"),
        (lambda: eqx.nn.Linear(2, 3, key=jax.random.key(0)), r"shape \(7, 2\).* through jax.vmap"),
        (lambda: eqx.nn.Lambda(lambda x: x.sum()), "a row for each"),
    ],
)
def test_an_own_module_that_cannot_work_is_refused(module, message):
    class Wrong(Encoder):
        def network_for(self, name, space, rng):
            return module()

    with pytest.raises(SettingsError, match=f"(?s)Wrong.network_for returns for 'obs'.*{message}"):
        Wrong().build({"obs": Box((2,))}, True, np.random.default_rng(0))
