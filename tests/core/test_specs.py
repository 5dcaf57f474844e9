import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandlot.core.errors import SpaceError
from sandlot.core.spaces import Box, Choices, Composite, leaves
from sandlot.core.specs import BehaviorSpec

shapes = st.lists(st.integers(1, 3), max_size=2).map(tuple)


def each_element(shape, values):
    return st.tuples(*[values] * math.prod(shape))


@st.composite
def boxes(draw):
    shape = draw(shapes)
    pairs = st.tuples(st.integers(-50, 50), st.integers(0, 50)).map(lambda pair: (pair[0], pair[0] + pair[1]))
    return Box(shape, draw(st.sampled_from(["float32", "float64"])), draw(each_element(shape, pairs)))


@st.composite
def choices(draw):
    shape = draw(shapes)
    return Choices(
        shape, draw(each_element(shape, st.integers(1, 5))), draw(each_element(shape, st.integers(-3, 3)))
    )


@st.composite
def composites(draw, inner):
    parts = tuple(draw(st.lists(inner, min_size=1, max_size=3)))
    return Composite(parts, draw(st.sampled_from([None, ("z", "a", "m")[: len(parts)]])))


any_space = st.recursive(boxes() | choices(), composites, max_leaves=5)


def answers(spec, rows, seed):
    rng = np.random.default_rng(seed)
    return rng.normal(0, 1, (rows, spec.continuous_size)), rng.integers(
        spec.branches, size=(rows, len(spec.branches))
    )


@given(any_space, st.integers(1, 4), st.integers(0, 99))
def test_encoding_a_decoded_action_gives_back_its_choices_and_its_scaled_values(space, rows, seed):
    spec = BehaviorSpec(space, space)
    continuous, discrete = answers(spec, rows, seed)
    encoded = spec.encode(spec.decode(continuous, discrete))

    def joined(kind):
        parts = [encoded[name] for name, leaf in spec.observations.items() if isinstance(leaf, kind)]
        return np.hstack([np.zeros((rows, 0)), *(part.reshape(rows, -1) for part in parts)])

    bounds = [pair for _, leaf in leaves(space) if isinstance(leaf, Box) for pair in leaf.bounds]
    scaled = [
        [np.interp(x, (-1, 1), pair) for x, pair in zip(row, bounds, strict=True)] for row in continuous
    ]
    np.testing.assert_array_equal(joined(Choices), discrete)
    np.testing.assert_allclose(joined(Box), scaled, atol=1e-4)


@given(any_space, st.integers(0, 99))
def test_one_at_a_time_agrees_with_a_batch(space, seed):
    spec = BehaviorSpec(space, space)
    continuous, discrete = answers(spec, 3, seed)
    batch = spec.decode(continuous, discrete)
    singles = [spec.decode(continuous[[i]], discrete[[i]], batch=False) for i in range(3)]
    assert spec.is_batch(batch) and not spec.is_batch(singles[0])
    np.testing.assert_equal(spec.encode_each(singles), spec.encode(batch))
    np.testing.assert_equal(spec.encode(singles[0], batch=False), spec.encode_each(singles[:1]))


def test_an_agents_spec_has_both_kinds_of_action():
    spec = BehaviorSpec.of(4, continuous=1, branches=(3, 2))
    action = spec.decode(np.array([[1.7]]), np.array([[2, 0]]), batch=False)
    assert (action["continuous"].tolist(), action["discrete"].tolist()) == ([1], [2, 0])


def test_encoding_copies():
    obs = np.zeros((1, 2), np.float32)
    assert not np.shares_memory(BehaviorSpec.of(2, 1).encode(obs)["obs"], obs)


@pytest.mark.parametrize(
    ("space", "obs", "message"),
    [
        (Box((2,)), [1, 2, 3], r"shape \(3,\); its space has \(2,\)"),
        (Box((2,)), [1, [2, 3]], "ragged"),
        (Box((1,)), ["a"], "holds numbers"),
        (Box((1,), "uint8"), [0.5], "holds 0.5, but its space declares uint8"),
        (Choices((), (3,), (-1,)), 2, "runs from -1 to 1"),
        (Composite((Box((1,)),), ("pos",)), {"place": [0]}, "no part 'pos'"),
    ],
)
def test_an_observation_that_does_not_fit_is_refused(space, obs, message):
    with pytest.raises(SpaceError, match=message):
        BehaviorSpec(space, Box((1,))).encode(obs, batch=False)
