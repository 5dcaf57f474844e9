"""The settings that a user leaves open. They follow the spaces, the budget and the kind of world."""

import math

from sandlot.core.specs import BehaviorSpec
from sandlot.learning.networks import Inputs
from sandlot.learning.ppo import PPO


def default_steps(compiled: bool) -> int:
    """Return the budget of a run that names none."""
    return 2_000_000 if compiled else 1_000_000


def default_copies(compiled: bool, agents_per_copy: int, steps: int, algorithm: PPO) -> int:
    """Return how many copies of the world to run."""
    agents = _rollout_steps(algorithm, compiled, steps) // 64
    return max(1, min(agents, 1024 if compiled else 32) // max(1, agents_per_copy))


def resolve(algorithm: PPO, spec: BehaviorSpec, compiled: bool, steps: int) -> PPO:
    """Return `algorithm` with every open setting filled in."""
    rollout_steps = _rollout_steps(algorithm, compiled, steps)
    width = 64 if Inputs.of(spec.observations, normalize=False).size <= 32 else 128
    chosen = {
        "rollout_steps": rollout_steps,
        "minibatch_size": min(rollout_steps, max(64, rollout_steps // 8)),
        "passes": 4 if compiled else 8,
        "hidden": (width, width),
    }
    return algorithm.model_copy(update={k: v for k, v in chosen.items() if getattr(algorithm, k) is None})


def _rollout_steps(algorithm: PPO, compiled: bool, steps: int) -> int:
    size = 2 ** round(math.log2(min(max(steps / 200, 256), 8192)))
    return algorithm.rollout_steps or max(size, algorithm.minibatch_size or 1)
