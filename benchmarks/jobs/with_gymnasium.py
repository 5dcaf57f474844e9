"""Gymnasium's jobs."""

import gymnasium

from jobs.method import stepping_rate


def simulate(copies: int, seconds: float, seed: int, mode: str) -> dict[str, float]:
    """Step cart-poles in the vector environment that `mode` names."""
    environment = gymnasium.make_vec("CartPole-v1", copies, vectorization_mode=mode)
    environment.reset(seed=seed)
    return {"rate": stepping_rate(environment.step, copies, seconds)}
