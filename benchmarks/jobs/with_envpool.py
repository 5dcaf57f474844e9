"""EnvPool's jobs."""

import envpool
import numpy as np

from jobs.method import stepping_rate


def simulate(copies: int, seconds: float, seed: int, threads: int, batches: int) -> dict[str, float]:
    """Step cart-poles. With several batches, some copies run while others are being answered."""
    batch = copies // batches
    pool = envpool.make(
        "CartPole-v1", "gymnasium", num_envs=copies, batch_size=batch, num_threads=threads, seed=seed
    )
    pool.async_reset()

    def step(actions: np.ndarray) -> None:
        *_, info = pool.recv()
        pool.send(actions, info["env_id"])

    return {"rate": stepping_rate(step, batch, seconds)}
