"""The settings that a user leaves open. They follow the spaces, the budget and the kind of world."""

import math

from sandlot.core.specs import BehaviorSpec
from sandlot.learning.networks import Inputs
from sandlot.learning.ppo import PPO

# Each agent's share of a rollout: long enough for advantages to look well ahead before they bootstrap.
_HORIZON = 64


def default_steps(compiled: bool) -> int:
    """Return the budget of a run that names none."""
    return 1_000_000 if compiled else 500_000


def default_copies(compiled: bool, agents_per_copy: int, steps: int, algorithm: PPO) -> int:
    """Return how many copies of the world to run."""
    # Any other copy may be costly to make, and a few dozen already hide the cost of calling the policy.
    agents = min(_rollout_steps(algorithm, compiled, steps) // _HORIZON, 1024 if compiled else 32)
    return max(1, agents // max(1, agents_per_copy))


def resolve(algorithm: PPO, spec: BehaviorSpec, compiled: bool, steps: int) -> PPO:
    """Return `algorithm` with every open setting filled in."""
    rollout_steps = _rollout_steps(algorithm, compiled, steps)
    width = 64 if Inputs.of(spec.observations, normalize=False).size <= 32 else 128
    chosen = {
        "rollout_steps": rollout_steps,
        "minibatch_size": min(rollout_steps, max(64, math.ceil(rollout_steps / 8))),
        "passes": 4 if _plentiful(compiled, steps) else 6,
        "hidden": (width, width),
    }
    still_open = {name: value for name, value in chosen.items() if getattr(algorithm, name) is None}
    return algorithm.model_copy(update=still_open)


def _rollout_steps(algorithm: PPO, compiled: bool, steps: int) -> int:
    """A larger budget buys both more updates and steadier ones: each grows with its square root."""
    if algorithm.rollout_steps is not None:
        return algorithm.rollout_steps
    ideal = math.sqrt(steps) * (6 if _plentiful(compiled, steps) else 3)
    # Powers of two let runs with similar budgets share a compiled update.
    size = 2 ** round(math.log2(min(max(ideal, 64), 32_768)))
    return max(size, algorithm.minibatch_size or 1)


def _plentiful(compiled: bool, steps: int) -> bool:
    """Whether fresh steps are a cheaper way to learn than another pass over old ones."""
    return compiled and steps >= 500_000
