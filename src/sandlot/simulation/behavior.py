"""All agents that share a policy, across all copies: their actions in, their reports out, as arrays."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from sandlot.core.environment import Actions, Endings, Reports, Step
from sandlot.core.errors import NonFiniteError, SpaceError, WorldError
from sandlot.core.specs import BehaviorSpec
from sandlot.simulation.actions import Action, ActionMask
from sandlot.simulation.agent import Agent
from sandlot.simulation.outbox import Outbox, Width
from sandlot.simulation.state import ABANDONED, TERMINATED


class Behavior:
    def __init__(self, name: str, agents: Sequence[Agent], copy: Sequence[int]) -> None:
        first = agents[0]
        for setting in ("continuous_actions", "discrete_branches", "observation_size"):
            if len(values := {tuple(np.ravel(value).tolist()) for value in _distinct(agents, setting)}) > 1:
                raise WorldError(
                    f"Agents of behaviour {name!r} differ in {setting}: {sorted(values)}. "
                    "Give each kind its own behavior_name."
                )
        self.name = name
        self.branches = tuple(int(count) for count in first.discrete_branches)
        self._limits = np.array(self.branches, np.uint64)
        self.period = int(first.decision_period)
        self.classes = list(dict.fromkeys(type(agent) for agent in agents))
        self.continuous = np.zeros((len(agents), first.continuous_actions))
        self.discrete = np.zeros((len(agents), len(self.branches)), np.int64)
        self._given = Actions(self.continuous.copy(), self.discrete.copy())
        self.copy_of = np.array(copy)
        self.team_of = np.array([agent.team for agent in agents])
        self.group_of = np.full(len(agents), -1)
        self.no_rewards = np.zeros(len(agents))
        self.waiting: Any = slice(0)  # the slots that owe an action
        self.waiting_count = 0

        masked = any(cls.collect_action_masks is not Agent.collect_action_masks for cls in self.classes)
        self.width = Width(int(first.observation_size) or -1)
        self.size = -1  # the same, once known: quicker to read in a compiled world
        self.decisions = Outbox(self.width, masked)
        self.endings = Outbox(self.width, masked)
        starts = np.cumsum((0, *self.branches))
        allowed = np.ones((len(agents), starts[-1]), bool)
        for slot, agent in enumerate(agents):
            life = agent._life
            life.slot, life.decisions, life.endings = slot, self.decisions, self.endings
            mask = ActionMask(starts, allowed[slot])
            life.action = Action(self.continuous[slot], self.discrete[slot], mask)
            life.given = Action(self._given.continuous[slot], self._given.discrete[slot], mask)

    def spec(self) -> BehaviorSpec:
        """Its spaces. They are known once it has observed."""
        return BehaviorSpec.of(self.size, self.continuous.shape[1], self.branches, self.period)

    def take_step(self) -> Step | None:
        """Empty the outboxes. Return None if nothing has ever been observed."""
        if self.size < 0:
            self.size = self.width.size
            if self.size < 0:
                return None
        slot, kinds, outcomes = (
            self._endings.slots.take(),
            self._endings.kinds.take(),
            self._endings.outcomes.take(),
        )
        ends = [kinds != TERMINATED, kinds != ABANDONED, outcomes]
        endings = Endings(*self._take_columns(self._endings, slot, slot), *ends)
        slot = self._decisions.slots.take()
        # Slots report in order, so a full batch needs no gathering.
        self.waiting = slice(None) if len(slot) == len(self.copy_of) else slot
        self.waiting_count = len(slot)
        return Step(endings, Reports(*self._take_columns(self._decisions, slot, self.waiting)))

    def _take_columns(self, outbox: Any, slot: np.ndarray, rows: Any) -> tuple[Any, ...]:
        count = len(slot)
        obs = {"obs": outbox.obs.take().reshape(count, self.size)}
        mask = outbox.masks.take().reshape(count, sum(self.branches)) if outbox.masked else None
        rewards = outbox.rewards.take(), self.no_rewards[:count], outbox.elapsed.take()
        return slot, obs, mask, *rewards, self.copy_of[rows], self.team_of[rows], self.group_of[rows]

    @property
    def has_news(self) -> bool:
        return bool(len(self._decisions.slots) or len(self._endings.slots))

    # Looked up once, after compiling has put its own columns in place.

    @cached_property
    def _decisions(self) -> Any:
        return self.decisions.columns()

    @cached_property
    def _endings(self) -> Any:
        return self.endings.columns()

    def chosen(self) -> Actions:
        """What the waiting agents' heuristics have filled in."""
        return Actions(self._given.continuous[self.waiting], self._given.discrete[self.waiting])

    def apply(self, actions: Actions) -> None:
        """Check the answers to the last decisions, and hand them to their agents."""
        continuous, discrete = actions
        if self.continuous.shape[1]:
            self._check_shape(continuous, self.continuous)
            if not np.isfinite(continuous).all():
                raise NonFiniteError(self._blame(continuous, ~np.isfinite(continuous), "finite"))
            self.continuous[self.waiting] = self._given.continuous[self.waiting] = continuous.clip(-1.0, 1.0)
        if self.branches:
            self._check_shape(discrete, self.discrete)
            if discrete.dtype.kind not in "iu":
                raise SpaceError(f"{self.name} needs whole numbers as choices, but got {discrete.dtype}.")
            outside = discrete.astype(np.uint64) >= self._limits  # a negative one becomes too large
            if np.count_nonzero(outside):
                raise SpaceError(self._blame(discrete, outside, f"from 0 and below {self.branches}"))
            self.discrete[self.waiting] = self._given.discrete[self.waiting] = discrete

    def _check_shape(self, values: np.ndarray, table: np.ndarray) -> None:
        if values.shape != (expected := (self.waiting_count, table.shape[1])):
            raise SpaceError(f"{self.name} needs actions of shape {expected}, but got {values.shape}.")

    def _blame(self, values: np.ndarray, wrong: np.ndarray, rule: str) -> str:
        row, index = np.argwhere(wrong)[0]
        slot = np.arange(len(self.copy_of))[self.waiting][row]
        return f"Agent {slot} of {self.name} got {values[row, index]} as action {index}. It must be {rule}."


def _distinct(agents: Sequence[Agent], setting: str) -> list[Any]:
    return list({id(value): value for value in (getattr(agent, setting) for agent in agents)}.values())
