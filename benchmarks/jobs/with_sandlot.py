"""Sandlot's jobs."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import sandlot
from jobs.method import EPISODES, EVALUATION_SEED, stepping_rate


def simulate(copies: int, seconds: float, seed: int, compiled: bool) -> dict[str, float]:
    """Step cart-poles through the contract that the trainer uses."""
    from sandlot.simulation.world import World
    from sandlot.worlds.cartpole import CartPole

    environment = World(CartPole, compiled=compiled).open(copies, seed)
    environment.reset()
    no_continuous: np.ndarray = np.zeros((copies, 0), np.float32)

    def step(actions: np.ndarray) -> None:
        news = environment.step({"CartPole": sandlot.Actions(no_continuous, actions[:, None])})
        assert len(news["CartPole"].decisions) == copies, "the rate counts a decision for every copy"

    return {"rate": stepping_rate(step, copies, seconds)}


def train(task: str, copies: int, steps: int, seed: int, ppo: dict[str, Any]) -> dict[str, float]:
    """Train PPO with the given settings."""
    with _trained(task, sandlot.PPO(**ppo), steps=steps, seed=seed, copies=copies) as run:
        return {"rate": run.steps_per_second, "return": float(np.mean(_judge(run)))}


def train_on(device: str, width: int, steps: int, seed: int) -> dict[str, float]:
    """Train PPO on cart-poles with the defaults, but for the networks' width."""
    algorithm = sandlot.PPO(hidden=(width, width))
    with _trained("cartpole", algorithm, steps=steps, seed=seed, device=device) as run:
        weights = sum(values.size for values in run.learner.get_weights().values())
        return {"rate": run.steps_per_second, "weights": weights}


def learn(task: str, steps: int | None, seed: int) -> dict[str, Any]:
    """Train with the defaults."""
    with _trained(task, steps=steps, seed=seed) as run:
        return {"steps": run.steps, "returns": _judge(run)}


def launch(task: str, steps: int) -> dict[str, float]:
    """Train with the defaults, and do nothing else."""
    with _trained(task, steps=steps, seed=0) as run:
        return {"steps": run.steps}


@contextmanager
def _trained(task: str, algorithm: Any = None, **settings: Any) -> Iterator[Any]:
    with tempfile.TemporaryDirectory() as folder:
        yield sandlot.train(task, algorithm, out=Path(folder, "run"), evaluate=False, quiet=True, **settings)


def _judge(run: Any) -> list[float]:
    return [float(value) for value in sandlot.evaluate(run, episodes=EPISODES, seed=EVALUATION_SEED).returns]
