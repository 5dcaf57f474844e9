"""Ways to use a policy that keep a state of their own: its agents' memories, and a random stream."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol, TypeVar

import numpy as np

from sandlot.core.environment import Actions, Reports, Step
from sandlot.core.errors import SettingsError, SpaceError
from sandlot.core.queries import read_query
from sandlot.core.returns import covering
from sandlot.core.specs import BehaviorSpec

MEMORY = "$memory"  # among the observations of a policy that has one: the agent's state on receiving them
SomeReports = TypeVar("SomeReports", bound=Reports)


class Decider(Protocol):
    """A learner, or an exported policy."""

    spec: BehaviorSpec
    memory_size: int

    def decide(
        self, obs: dict[str, np.ndarray], mask: np.ndarray | None, rng: np.random.Generator | None
    ) -> tuple[Actions, Any, np.ndarray]:
        """Return actions, any log-probabilities, and new states. Without `rng` the actions are the best."""


def answer(policy: Decider, obs: Any, mask: Any, rng: np.random.Generator | None) -> Any:
    """Act on observations in the environment's own form. Without `rng` the actions are the best."""
    refuse_memory(policy, "sample" if rng else "predict", "session(), which has predict, sample and reset")
    arrays, mask, batch = read_query(policy.spec, obs, mask)
    return policy.spec.decode(*policy.decide(arrays, mask, rng)[0], batch)


def best_actions(policy: Decider, step: Step) -> Actions:
    refuse_memory(policy, "act", "an actor() for each behaviour of each environment")
    return policy.decide(step.decisions.obs, step.decisions.mask, None)[0]


def refuse_memory(policy: Decider, method: str, instead: str) -> None:
    if policy.memory_size:
        raise SettingsError(f"This policy has a memory, which {method} would lose. Use {instead}.")


def stream(seed: int, *key: int) -> np.random.Generator:
    """Return the random stream of a user's `seed`, or the one of its children that `key` names."""
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
        raise SettingsError(f"seed must be a whole number from 0, but got {seed!r}.")
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


class Memories:
    """Each slot's state, which only its own decisions advance. With a `size` of 0 it does nothing."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.states = np.zeros((0, size), np.float32)

    def attach(self, step: Step) -> Step:
        """Return a step whose observations include the memory. Call it once: it forgets ended episodes."""
        if not self.size:
            return step
        endings = self.of(step.endings)
        self.states[endings.slot] = 0
        return Step(endings, self.of(step.decisions))

    def of(self, reports: SomeReports) -> SomeReports:
        if not self.size:
            return reports
        self.states = covering(self.states, reports.slot)
        return replace(reports, obs={**reports.obs, MEMORY: self.states[reports.slot]})

    def keep(self, slots: np.ndarray, states: np.ndarray) -> None:
        if self.size:
            self.states[slots] = states


class Player:
    """An actor for one behaviour of one environment. With an `rng` it samples."""

    def __init__(self, policy: Decider, rng: np.random.Generator | None) -> None:
        self.policy, self._rng = policy, rng
        self._memories = Memories(policy.memory_size)

    def act(self, step: Step) -> Actions:
        decisions = self._memories.attach(step).decisions
        actions, _, memory = self.policy.decide(decisions.obs, decisions.mask, self._rng)
        self._memories.keep(decisions.slot, memory)
        return actions

    def get_state(self) -> np.ndarray:
        return self._memories.states

    def set_state(self, state: np.ndarray) -> None:
        self._memories.states = state


class Session:
    """One agent's episode, or those of a batch of agents in a fixed order."""

    def __init__(
        self, policy: Decider, rng: np.random.Generator, prepare: Callable[[Any], Any] | None = None
    ) -> None:
        """`prepare` brings observations into the form of the policy's space."""
        self._policy, self._rng, self._prepare = policy, rng, prepare
        self._states: np.ndarray | None = None

    def predict(self, obs: Any, mask: Any = None) -> Any:
        """Return the best action, and remember the observation. In `mask`, true = allowed."""
        return self._answer(obs, mask, None)

    def sample(self, obs: Any, mask: Any = None) -> Any:
        """Like `predict`, but explore."""
        return self._answer(obs, mask, self._rng)

    def reset(self, rows: Any = None) -> None:
        """Forget, as when an episode begins: in all of a batch, or in the rows given by numbers or flags."""
        if rows is None:
            self._states = None
        elif self._states is not None and np.size(rows):
            self._states[np.asarray(rows)] = 0

    def _answer(self, obs: Any, mask: Any, rng: np.random.Generator | None) -> Any:
        policy = self._policy
        arrays, mask, batch = read_query(policy.spec, self._prepare(obs) if self._prepare else obs, mask)
        if policy.memory_size:
            rows = len(next(iter(arrays.values())))
            if self._states is not None and len(self._states) != rows:
                raise SpaceError(
                    f"This session remembers {len(self._states)} agents, but got observations of {rows}. "
                    "Call reset(), or use a session for each agent."
                )
            fresh = np.zeros((rows, policy.memory_size), np.float32)
            arrays[MEMORY] = fresh if self._states is None else self._states
        actions, _, memory = policy.decide(arrays, mask, rng)
        self._states = memory.copy()
        return policy.spec.decode(*actions, batch)
