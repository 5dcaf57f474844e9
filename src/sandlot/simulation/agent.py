"""The class that users derive their agents from."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, ClassVar

from sandlot.core.errors import NonFiniteError
from sandlot.simulation.fields import Field, declare_fields
from sandlot.simulation.state import ABANDONED, ACT, DECIDE, INTERRUPTED, TERMINATED, Life

if TYPE_CHECKING:
    from sandlot.simulation.actions import Action, ActionMask
    from sandlot.simulation.rng import Rng
    from sandlot.simulation.sensors.vector import VectorSensor

AGENT_SETTINGS = frozenset(
    {
        "behavior_name",
        "continuous_actions",
        "decision_period",
        "discrete_branches",
        "max_step",
        "observation_size",
        "repeat_actions",
        "team",
    }
)


class Agent:
    """One actor in a world. Set its settings, annotate its fields and override its hooks."""

    continuous_actions: int = 0
    """How many numbers in [-1, 1] it controls."""
    discrete_branches: tuple[int, ...] = ()
    """The number of choices in each of its discrete actions."""
    max_step: int = 0
    """Ticks after which its episode is interrupted. 0 means never."""
    decision_period: int = 1
    """Ticks from one decision to the next. 0 means only on request."""
    repeat_actions: bool = True
    """Whether it acts again, with its last action, on the ticks between periodic decisions."""
    observation_size: int = 0
    """How many values it observes. 0 takes the size from its first observation."""
    behavior_name: str = ""
    """Agents with one name share one policy. Empty means the name of the class."""
    team: int = 0

    arena: Any
    rng: Rng
    _life: Life
    _fields: ClassVar[dict[str, Field]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._fields = declare_fields(cls, AGENT_SETTINGS | {"arena", "rng"})

    # Hooks

    def initialize(self) -> None:
        """Runs each time the agent is enabled, before its first episode."""

    def on_episode_begin(self) -> None:
        """Set up an episode. Fields still hold what the last one left."""

    def collect_observations(self, sensor: VectorSensor) -> None:
        """Write what the policy sees. It runs before each decision, and once when an episode ends."""

    def collect_action_masks(self, mask: ActionMask) -> None:
        """Forbid discrete choices for this decision."""

    def on_action_received(self, action: Action) -> None:
        """Carry out an action."""

    def heuristic(self, action: Action) -> None:
        """Fill in a zeroed action when no policy drives the agent."""
        for branch in range(len(action.discrete)):
            while not action.allowed(branch, action.discrete[branch]):
                action.discrete[branch] += 1

    # Rewards

    def add_reward(self, reward: float) -> None:
        """Add to the reward pending since the last decision."""
        if not math.isfinite(reward):
            raise NonFiniteError(f"{describe(self)} was given a reward of {reward}. Rewards must be finite.")
        life = self._life
        life.reward += reward
        life.total_reward += reward

    def set_reward(self, reward: float) -> None:
        """Replace the reward pending since the last decision."""
        life = self._life
        life.total_reward -= life.reward
        life.reward = 0.0
        self.add_reward(reward)

    # Requests hold for the next tick, and endings take effect at the end of this one.

    def request_decision(self) -> None:
        """Ask for a decision, and the action that follows it."""
        self._life.request = DECIDE

    def request_action(self) -> None:
        """Ask to act again with `last_action`."""
        self._life.request = max(self._life.request, ACT)

    def end_episode(self) -> None:
        """End the episode for good: nothing after it counts toward its value."""
        self._life.end(TERMINATED)

    def interrupt_episode(self) -> None:
        """Cut the episode short: its value still includes what would have followed."""
        self._life.end(INTERRUPTED)

    def despawn(self) -> None:
        """Die: end the episode for good, begin no other, and give up the slot."""
        life = self._life
        self._life.leave(TERMINATED)
        if life.playing:
            life.dying = True
        elif life.taken:
            life.free_slot()

    def disable(self) -> None:
        """Stop taking part. The open episode is interrupted, and is neither counted nor reported."""
        if self._life.enabled:
            self._life.leave(ABANDONED)

    def enable(self) -> None:
        """Take part again after `disable`. It does nothing to an agent that is enabled or dead."""
        life = self._life
        if life.taken and not life.enabled and not life.dying:
            if life.playing:
                life.set_enabled(True)
                life.returning = True
            else:
                enter(self)
                begin_episode(self)

    # Read-only

    @property
    def index(self) -> int:
        """Its slot in its `Agents`."""
        return self._life.index

    @property
    def enabled(self) -> bool:
        return self._life.enabled

    @property
    def step_count(self) -> int:
        """Ticks in this episode, the current one included."""
        return self._life.steps

    @property
    def completed_episodes(self) -> int:
        return self._life.episodes

    @property
    def cumulative_reward(self) -> float:
        """All reward in this episode."""
        return self._life.total_reward

    @property
    def episode_id(self) -> int:
        """Differs between agents and between episodes."""
        return self._life.episode_id

    @property
    def last_action(self) -> Action:
        """Zeros until the episode's first decision."""
        return self._life.action


# Functions and not methods, so that no name of the user's can replace them.


def enter(agent: Agent) -> None:
    agent._life.clear()
    agent._life.set_enabled(True)
    agent.initialize()


def begin_episode(agent: Agent) -> None:
    """Do so unless the agent is playing or disabled, or the first tick is still to come."""
    life = agent._life
    if life.census.match.started and life.enabled and not life.playing:
        life.playing = True
        life.episode_id += 2**32
        life.action._zero()
        agent.on_episode_begin()


def describe(agent: Agent) -> str:
    return f"Agent {agent.index} of {type(agent).__name__}, at step {agent.step_count} of its episode,"
