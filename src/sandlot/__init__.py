"""Sandlot: write an agent as a plain Python class, compile it, and train it in seconds."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from sandlot.core.environment import Actions as Actions
    from sandlot.core.environment import Environment as Environment
    from sandlot.core.errors import SandlotError as SandlotError
    from sandlot.core.specs import BehaviorSpec as BehaviorSpec
    from sandlot.learning.algorithm import Algorithm as Algorithm
    from sandlot.learning.learner import Learner as Learner
    from sandlot.learning.model import Model as Model
    from sandlot.learning.optimizers import Adam as Adam
    from sandlot.learning.ppo import PPO as PPO
    from sandlot.simulation.academy import Academy as Academy
    from sandlot.simulation.actions import Action as Action
    from sandlot.simulation.actions import ActionMask as ActionMask
    from sandlot.simulation.actions import scale_action as scale_action
    from sandlot.simulation.agent import Agent as Agent
    from sandlot.simulation.agents import Agents as Agents
    from sandlot.simulation.arena import Arena as Arena
    from sandlot.simulation.fields import parameter as parameter
    from sandlot.simulation.sensors import VectorSensor as VectorSensor
    from sandlot.training.evaluation import evaluate as evaluate
    from sandlot.training.run import load as load
    from sandlot.training.train import train as train

# Names load on first use, so that importing the package pulls in neither JAX nor Numba.
_HOMES = {
    "Academy": "simulation.academy",
    "Action": "simulation.actions",
    "ActionMask": "simulation.actions",
    "Actions": "core.environment",
    "Adam": "learning.optimizers",
    "Agent": "simulation.agent",
    "Agents": "simulation.agents",
    "Algorithm": "learning.algorithm",
    "Arena": "simulation.arena",
    "BehaviorSpec": "core.specs",
    "Environment": "core.environment",
    "Learner": "learning.learner",
    "Model": "learning.model",
    "PPO": "learning.ppo",
    "SandlotError": "core.errors",
    "VectorSensor": "simulation.sensors",
    "evaluate": "training.evaluation",
    "load": "training.run",
    "parameter": "simulation.fields",
    "scale_action": "simulation.actions",
    "train": "training.train",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sandlot' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"sandlot.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
