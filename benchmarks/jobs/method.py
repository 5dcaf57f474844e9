"""What every library's jobs do alike: how stepping is timed and how a policy is judged."""

import itertools
import time
from collections.abc import Callable

import numpy as np

EPISODES = 100
EVALUATION_SEED = 1_000_003  # far from any training seed, so the episodes are fresh


def stepping_rate(step: Callable[[np.ndarray], object], batch: int, seconds: float) -> float:
    """Return the steps a second made by calling `step` with `batch` random cart-pole actions."""
    actions = itertools.cycle(list(np.random.default_rng(0).integers(2, size=(256, batch), dtype=np.int32)))
    for _ in range(32):  # compiles, and lets the episodes drift out of step
        step(next(actions))
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        step(next(actions))
        calls += 1
    return calls * batch / elapsed
