"""All agents that share a policy, across all copies: their actions in, their reports out, as arrays."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np

from sandlot.core.environment import Actions, Endings, Reports, Step
from sandlot.core.errors import NonFiniteError, SpaceError, WorldError
from sandlot.core.specs import BehaviorSpec
from sandlot.simulation.actions import Action, ActionMask
from sandlot.simulation.agent import Agent
from sandlot.simulation.fields import guarded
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
        self.period = int(first.decision_period)
        self.classes = list(dict.fromkeys(map(type, agents)))
        self.continuous = np.zeros((len(agents), first.continuous_actions))
        self.discrete = guarded(np.zeros((len(agents), len(self.branches)), np.int64))
        self.copy_of = np.array(copy)
        self.team_of = np.array([agent.team for agent in agents])
        self.group_of = np.full(len(agents), -1)
        self.no_rewards = np.zeros(len(agents))
        self.waiting: Any = slice(0)  # the slots that owe an action
        self.waiting_count = 0

        masked = any(cls.collect_action_masks is not Agent.collect_action_masks for cls in self.classes)
        self.width = Width(int(first.observation_size) or -1)
        self.decisions = Outbox(self.width, masked)
        self.endings = Outbox(self.width, masked)
        starts = np.cumsum((0, *self.branches))
        allowed = np.ones((len(agents), starts[-1]), bool)
        for slot, agent in enumerate(agents):
            life = agent._life
            life.slot, life.decisions, life.endings = slot, self.decisions, self.endings
            life.action = Action(
                self.continuous[slot], self.discrete[slot], ActionMask(starts, allowed[slot])
            )

    def spec(self) -> BehaviorSpec:
        """Its spaces. They are known once it has observed."""
        return BehaviorSpec.of(self.width.size, self.continuous.shape[1], self.branches, self.period)

    def take_step(self) -> Step | None:
        """Empty the outboxes. Return None if nothing has ever been observed."""
        if self.width.size < 0:
            return None
        kinds = _take(self.endings.kinds)
        ends = (kinds != TERMINATED, kinds != ABANDONED, _take(self.endings.outcomes))
        endings = Endings(*self._take_columns(self.endings)[1], *ends)
        self.waiting, columns = self._take_columns(self.decisions)
        self.waiting_count = len(columns[0])
        return Step(endings, Reports(*columns))

    def _take_columns(self, outbox: Outbox) -> tuple[Any, tuple[Any, ...]]:
        slot = _take(outbox.slots)
        count = len(slot)
        # Slots report in order, so a full batch needs no gathering.
        rows = slice(None) if count == len(self.copy_of) else slot
        obs = {"obs": _take(outbox.obs).reshape(count, self.width.size)}
        mask = _take(outbox.masks).view(bool).reshape(count, sum(self.branches)) if outbox.masked else None
        rewards = _take(outbox.rewards), self.no_rewards[:count], _take(outbox.elapsed)
        return rows, (slot, obs, mask, *rewards, self.copy_of[rows], self.team_of[rows], self.group_of[rows])

    def chosen(self) -> Actions:
        """The actions that the waiting agents hold now."""
        return Actions(self.continuous[self.waiting], self.discrete[self.waiting])

    def apply(self, actions: Actions) -> None:
        """Check the answers to the last decisions, and hand them to their agents."""
        for values, table in zip(actions, (self.continuous, self.discrete), strict=True):
            expected = (self.waiting_count, table.shape[1])
            if expected[1] and np.shape(values) != expected:
                raise SpaceError(
                    f"{self.name} needs actions of shape {expected}, but got {np.shape(values)}."
                )
        if self.continuous.shape[1]:
            if not np.isfinite(actions.continuous).all():
                raise NonFiniteError(
                    self._blame(actions.continuous, ~np.isfinite(actions.continuous), "finite")
                )
            self.continuous[self.waiting] = actions.continuous.clip(-1.0, 1.0)
        if self.branches:
            outside = (actions.discrete < 0) | (actions.discrete >= self.branches)
            if outside.any():
                raise SpaceError(self._blame(actions.discrete, outside, f"from 0 and below {self.branches}"))
            self.discrete[self.waiting] = actions.discrete

    def _blame(self, values: np.ndarray, wrong: np.ndarray, rule: str) -> str:
        row, index = np.argwhere(wrong)[0]
        slot = np.arange(len(self.copy_of))[self.waiting][row]
        return f"Agent {slot} of {self.name} got {values[row, index]} as action {index}. It must be {rule}."


def _distinct(agents: Sequence[Agent], setting: str) -> list[Any]:
    return list({id(value): value for value in (getattr(agent, setting) for agent in agents)}.values())


def _take(column: Any) -> np.ndarray:
    if not isinstance(column, array):  # a compiled world's column
        return column.take()
    values = np.array(column)
    del column[:]
    return values
