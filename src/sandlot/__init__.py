"""Sandlot: write an agent as a plain Python class, compile it, and train it in seconds."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from sandlot.bridges.as_gymnasium import as_gymnasium as as_gymnasium
    from sandlot.bridges.as_gymnasium import as_gymnasium_vector as as_gymnasium_vector
    from sandlot.bridges.as_pettingzoo import as_pettingzoo as as_pettingzoo
    from sandlot.bridges.as_pettingzoo import as_pettingzoo_parallel as as_pettingzoo_parallel
    from sandlot.bridges.gym_spaces import spec_of as spec_of
    from sandlot.bridges.playback.policy import Policy as Policy
    from sandlot.bridges.recordings import DemoWriter as DemoWriter
    from sandlot.bridges.recordings import read_demo as read_demo
    from sandlot.core.demos import Demo as Demo
    from sandlot.core.environment import Actions as Actions
    from sandlot.core.environment import Environment as Environment
    from sandlot.core.errors import SandlotError as SandlotError
    from sandlot.core.specs import BehaviorSpec as BehaviorSpec
    from sandlot.learning.algorithm import Algorithm as Algorithm
    from sandlot.learning.batch import Batch as Batch
    from sandlot.learning.dqn import DQN as DQN
    from sandlot.learning.encoder import Encoder as Encoder
    from sandlot.learning.inputs import Inputs as Inputs
    from sandlot.learning.learner import Learner as Learner
    from sandlot.learning.memory import Memory as Memory
    from sandlot.learning.model import Frozen as Frozen
    from sandlot.learning.model import Model as Model
    from sandlot.learning.networks import MLP as MLP
    from sandlot.learning.networks import Dense as Dense
    from sandlot.learning.off_policy import OffPolicy as OffPolicy
    from sandlot.learning.on_policy import OnPolicy as OnPolicy
    from sandlot.learning.optimizers import SGD as SGD
    from sandlot.learning.optimizers import Adam as Adam
    from sandlot.learning.optimizers import AdamW as AdamW
    from sandlot.learning.optimizers import Muon as Muon
    from sandlot.learning.optimizers import RMSprop as RMSprop
    from sandlot.learning.ppo import PPO as PPO
    from sandlot.learning.sac import SAC as SAC
    from sandlot.learning.schedules import Schedule as Schedule
    from sandlot.learning.schedules import create_scheduler as create_scheduler
    from sandlot.learning.task import Task as Task
    from sandlot.learning.transitions import Transitions as Transitions
    from sandlot.simulation.academy import Academy as Academy
    from sandlot.simulation.actions import Action as Action
    from sandlot.simulation.actions import ActionMask as ActionMask
    from sandlot.simulation.actions import scale_action as scale_action
    from sandlot.simulation.agent import Agent as Agent
    from sandlot.simulation.agents import Agents as Agents
    from sandlot.simulation.arena import Arena as Arena
    from sandlot.simulation.canvas import Canvas as Canvas
    from sandlot.simulation.fields import parameter as parameter
    from sandlot.simulation.group import Group as Group
    from sandlot.simulation.keyboard import keyboard as keyboard
    from sandlot.simulation.sensors.base import Sensor as Sensor
    from sandlot.simulation.sensors.camera import CameraSensor as CameraSensor
    from sandlot.simulation.sensors.entities import EntitySensor as EntitySensor
    from sandlot.simulation.sensors.grid import GridSensor as GridSensor
    from sandlot.simulation.sensors.rays import RaySensor as RaySensor
    from sandlot.simulation.sensors.shapes import Shapes as Shapes
    from sandlot.simulation.sensors.vector import VectorSensor as VectorSensor
    from sandlot.training.callbacks import Callback as Callback
    from sandlot.training.early_stopping import EarlyStopping as EarlyStopping
    from sandlot.training.evaluation import evaluate as evaluate
    from sandlot.training.exporting import Export as Export
    from sandlot.training.exporting import export_policy as export_policy
    from sandlot.training.live import Trainer as Trainer
    from sandlot.training.play import play as play
    from sandlot.training.run import load as load
    from sandlot.training.train import train as train
    from sandlot.training.watch import watch as watch

# Names load on first use, so that importing the package pulls in neither JAX nor Numba.
_HOMES = {
    "Academy": "simulation.academy",
    "Action": "simulation.actions",
    "ActionMask": "simulation.actions",
    "Actions": "core.environment",
    "Adam": "learning.optimizers",
    "AdamW": "learning.optimizers",
    "Agent": "simulation.agent",
    "Agents": "simulation.agents",
    "Algorithm": "learning.algorithm",
    "Arena": "simulation.arena",
    "Batch": "learning.batch",
    "BehaviorSpec": "core.specs",
    "Callback": "training.callbacks",
    "CameraSensor": "simulation.sensors.camera",
    "Canvas": "simulation.canvas",
    "DQN": "learning.dqn",
    "Demo": "core.demos",
    "DemoWriter": "bridges.recordings",
    "Dense": "learning.networks",
    "EarlyStopping": "training.early_stopping",
    "Encoder": "learning.encoder",
    "EntitySensor": "simulation.sensors.entities",
    "Environment": "core.environment",
    "Export": "training.exporting",
    "Frozen": "learning.model",
    "GridSensor": "simulation.sensors.grid",
    "Group": "simulation.group",
    "Inputs": "learning.inputs",
    "Learner": "learning.learner",
    "MLP": "learning.networks",
    "Memory": "learning.memory",
    "Model": "learning.model",
    "Muon": "learning.optimizers",
    "OffPolicy": "learning.off_policy",
    "OnPolicy": "learning.on_policy",
    "PPO": "learning.ppo",
    "Policy": "bridges.playback.policy",
    "RMSprop": "learning.optimizers",
    "RaySensor": "simulation.sensors.rays",
    "SAC": "learning.sac",
    "SGD": "learning.optimizers",
    "SandlotError": "core.errors",
    "Schedule": "learning.schedules",
    "Sensor": "simulation.sensors.base",
    "Shapes": "simulation.sensors.shapes",
    "Task": "learning.task",
    "Trainer": "training.live",
    "Transitions": "learning.transitions",
    "VectorSensor": "simulation.sensors.vector",
    "as_gymnasium": "bridges.as_gymnasium",
    "as_gymnasium_vector": "bridges.as_gymnasium",
    "as_pettingzoo": "bridges.as_pettingzoo",
    "as_pettingzoo_parallel": "bridges.as_pettingzoo",
    "create_scheduler": "learning.schedules",
    "evaluate": "training.evaluation",
    "export_policy": "training.exporting",
    "keyboard": "simulation.keyboard",
    "load": "training.run",
    "parameter": "simulation.fields",
    "play": "training.play",
    "read_demo": "bridges.recordings",
    "scale_action": "simulation.actions",
    "spec_of": "bridges.gym_spaces",
    "train": "training.train",
    "watch": "training.watch",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sandlot' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"sandlot.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
