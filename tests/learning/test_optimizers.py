import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sandlot.core.errors import SettingsError
from sandlot.learning.moments import Moments
from sandlot.learning.optimizers import Adam


def first_step(settings, **options):
    """Return how two weights with a gradient of 3 and 4 move, and the statistics that lie beside them."""

    @jax.jit
    def run(model):
        def loss(model):
            return 3 * model["a"] + 4 * model["b"] + model["seen"].mean

        return settings.build(model).backward_step(loss, model, **options)[0]

    model = run({"a": np.float32(0), "b": np.float32(0), "seen": Moments.start()})
    return [float(model["a"]), float(model["b"]), float(model["seen"].mean)]


def test_the_first_step_is_the_rate_times_gradient_over_its_size_plus_epsilon():
    assert first_step(Adam(lr=0.1, eps=1, max_grad_norm=None)) == pytest.approx([-0.075, -0.08, 0], abs=1e-6)


def test_the_gradient_is_clipped_as_a_whole_and_a_given_rate_wins():
    moved = first_step(Adam(lr=0.1, eps=1, max_grad_norm=1), lr=1.0)
    assert moved == pytest.approx([-0.6 / 1.6, -0.8 / 1.8, 0], abs=1e-5)


def test_it_fits_any_equinox_model():
    model = eqx.nn.Linear(1, 1, key=jax.random.key(0))
    optimizer = Adam(lr=0.05).build(model)
    x = np.float32([[-1], [0], [1]])

    @eqx.filter_jit
    def step(model, optimizer):
        return optimizer.backward_step(
            lambda model: jnp.square(jax.vmap(model)(x) - (2 * x + 1)).mean(), model
        )

    for _ in range(300):
        model, optimizer, loss = step(model, optimizer)
    assert [model.weight.item(), model.bias.item(), loss.item()] == pytest.approx([2, 1, 0], abs=1e-3)


def test_settings_survive_json_and_wrong_ones_are_named():
    settings = Adam(lr=3e-4, eps=1e-5, betas=(0.8, 0.99), max_grad_norm=None)
    assert Adam.model_validate_json(settings.model_dump_json()) == settings
    with pytest.raises(SettingsError, match=r"lr: .* but got -1"):
        Adam(lr=-1)
