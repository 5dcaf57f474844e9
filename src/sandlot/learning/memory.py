"""An LSTM between a policy's inputs and its heads.

An agent's state travels as one more observation, under `MEMORY`: the state that it had on receiving the
others. So every table that stores observations stores memory too, and any row can start a sequence.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from sandlot.core.players import MEMORY
from sandlot.learning.networks import Dense, Observations, tanh


class Memory(eqx.Module):
    """Adds what it remembers to each row of features. With a `width` of 0 it does nothing."""

    reading: Dense | None
    recalling: Dense | None
    size: int = eqx.field(static=True)
    """Of the features that it gives."""

    def __init__(self, inputs: int, width: int, rng: np.random.Generator) -> None:
        self.reading = Dense(inputs, 4 * width, 2.0, rng) if width else None
        self.recalling = Dense(width, 4 * width, 1.0, rng) if width else None
        self.size = inputs + width

    def __call__(
        self, features: jax.Array, obs: Observations, linked: jax.Array | None = None
    ) -> tuple[jax.Array, jax.Array]:
        """Return features [B, size], and the state [B, 2 * width] after each row.

        With `linked` [S, L], the rows are S sequences of L. A row that it marks carries on from the row
        before, and any other from its own stored state. So sequences need no padding.
        """
        if self.reading is None:
            return features, features[:, :0]
        gates, stored = self.reading(features), obs[MEMORY]  # one large product, outside the loop
        if linked is None:
            state = self._step(stored, gates)
        else:

            def step(state: jax.Array, row: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
                gates, stored, follows = row
                state = self._step(jnp.where(follows[:, None], state, stored), gates)
                return state, state

            gates, stored = (
                x.reshape(*linked.shape, -1).swapaxes(0, 1) for x in (gates, stored)
            )  # [L, S, ·]
            _, states = jax.lax.scan(step, stored[0], (gates, stored, linked.T))
            state = states.swapaxes(0, 1).reshape(len(features), -1)
        return jnp.concatenate([features, state[:, : state.shape[1] // 2]], axis=1), state

    def _step(self, state: jax.Array, gates: jax.Array) -> jax.Array:
        assert self.recalling is not None
        output, cell = jnp.split(state, 2, axis=1)
        keep, write, show, news = jnp.split(gates + self.recalling(output), 4, axis=1)
        # The 1 makes it start out by remembering (Jozefowicz et al., 2015).
        cell = _sigmoid(keep + 1) * cell + _sigmoid(write) * tanh(news)
        return jnp.concatenate([_sigmoid(show) * tanh(cell), cell], axis=1)


def _sigmoid(x: jax.Array) -> jax.Array:
    return 0.5 + 0.5 * tanh(0.5 * x)
