import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandlot.simulation.rng import Rng


def test_the_stream_is_splitmix64():
    # The reference generator's first outputs for the seed 1234567.
    outputs = [6457827717110365317, 3203168211198807973, 9817491932198370423, 4593380528125082431]
    assert Rng(1234567).random(4).tolist() == [(word >> 11) / 2**53 for word in outputs]


@pytest.mark.parametrize(
    ("method", "arguments", "options"),
    [
        ("random", (), {}),
        ("uniform", (-1, 3), {}),
        ("uniform", ([0, 10], [1, 12]), {}),
        ("normal", (2, 3), {}),
        ("normal", (np.array([0.0, 5.0]),), {"size": (3, 2)}),
        ("exponential", (2,), {}),
        ("integers", (5,), {}),
        ("integers", (-2, 2), {"endpoint": True, "size": 3}),
        ("integers", ([0, 10], 12), {}),
        ("choice", (4,), {"p": [0.1, 0.0, 0.6, 0.3]}),
        ("choice", ([3, 5, 9],), {}),
        ("choice", (np.eye(3),), {}),
        ("choice", (5, 3), {"replace": False}),
        ("choice", (3, 2, False, [0.7, 0.2, 0.1]), {}),
        ("permutation", (4,), {}),
        ("permutation", ([1.5, 2.5, 7.0],), {}),
    ],
)
def test_draws_are_distributed_as_numpys(method, arguments, options):
    count = 4000
    ours, numpys = (
        np.array([getattr(rng, method)(*arguments, **options) for _ in range(count)])
        for rng in (Rng(0), np.random.default_rng(0))
    )
    assert (ours.shape, ours.dtype) == (numpys.shape, numpys.dtype)
    for cut in np.quantile(numpys, [0.0, 0.05, 0.25, 0.5, 0.75, 0.95, 1.0], axis=0):
        np.testing.assert_allclose((ours <= cut).mean(0), (numpys <= cut).mean(0), atol=0.04)


@given(st.integers(-(2**63), 2**63 - 1), st.integers(-1000, 1000), st.integers(1, 2**40))
def test_draws_stay_in_range(key, low, span):
    rng = Rng(key)
    assert 0 <= rng.random() < 1
    assert low <= rng.integers(low, low + span) < low + span
    items = list(range(6))
    rng.shuffle(items)
    assert sorted(items) == sorted(rng.permutation(6)) == sorted(rng.choice(6, 6, replace=False))


@pytest.mark.parametrize(
    "call",
    [
        "integers(0)",
        "integers(3, 3)",
        "normal(0, -1)",
        "choice([])",
        "choice(2, 3, False)",
        "choice(2, p=[1, 1])",
    ],
)
def test_impossible_draws_are_refused_as_numpy_refuses_them(call):
    for rng in (Rng(0), np.random.default_rng(0)):
        with pytest.raises(ValueError):
            eval(f"rng.{call}", {"rng": rng})
