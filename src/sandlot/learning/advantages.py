"""Advantages that follow each agent's links, however its decisions are interleaved with others'."""

import jax
import jax.numpy as jnp


def generalized_advantages(
    reward: jax.Array, discount: jax.Array, following: jax.Array, value: jax.Array, gae_lambda: float
) -> jax.Array:
    """Return GAE(lambda) (Schulman et al., 2016) for B decisions.

    `discount` [B] is 0 where the episode terminated. `following` [B] is the row of `value` that comes
    next. Rows of `value` past B only bootstrap, so the sum stops there.
    """
    rows = len(reward)
    error = reward + discount * value[following] - value[:rows]
    weight = jnp.where(following < rows, discount * gae_lambda, 0)

    # advantage = total + weight * advantage[link] holds throughout. Each round substitutes it into
    # itself, which doubles the reach of every link: T steps take log2(T) rounds over whole arrays.
    def double(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        total, weight, link = state
        return total + weight * total[link], weight * weight[link], link[link]

    start: tuple[jax.Array, ...] = (error, weight, jnp.minimum(following, rows - 1))
    return jax.lax.while_loop(lambda state: state[1].max() > 0, double, start)[0]
