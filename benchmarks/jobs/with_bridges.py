"""The jobs that go through Sandlot's bridges."""

import statistics
from typing import Any

import gymnasium
import numpy as np

import sandlot
from jobs.method import EPISODES, EVALUATION_SEED, stepping_rate


def step_one(seconds: float, ours: bool, compiled: bool = True) -> dict[str, float]:
    """Step one cart-pole through Gymnasium's interface, resets included."""
    env = sandlot.as_gymnasium("cartpole", compiled=compiled) if ours else gymnasium.make("CartPole-v1")
    env.reset(seed=0)

    def step(actions: np.ndarray) -> None:
        _, _, terminated, truncated, _ = env.step(actions[0])
        if terminated or truncated:
            env.reset()

    return {"rate": stepping_rate(step, 1, seconds)}


def step_many(seconds: float, copies: int, compiled: bool) -> dict[str, float]:
    """Step cart-poles through Gymnasium's vector interface, which resets in the next step as its own do."""
    env = sandlot.as_gymnasium_vector("cartpole", copies, compiled=compiled)
    env.reset(seed=0)
    return {"rate": stepping_rate(env.step, copies, seconds)}


def play_at_random(env_id: str, seed: int) -> dict[str, Any]:
    """Play a game of mpe2's at random, without Sandlot. A return is the mean over its agents."""
    import mpe2  # noqa: F401 (registers its games)
    import pettingzoo

    env, returns = pettingzoo.make("parallel", env_id), []
    rng = np.random.default_rng(seed)
    for episode in range(EPISODES):
        env.reset(seed=EVALUATION_SEED + seed * EPISODES + episode)
        returns.append(0.0)
        while env.agents:
            actions = {agent: rng.integers(env.action_space(agent).n) for agent in env.agents}
            returns[-1] += statistics.fmean(env.step(actions)[1].values())
    return {"returns": returns}
