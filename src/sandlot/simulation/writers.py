"""Passes single agents' decisions and endings on to those who record them."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from sandlot.core.environment import Actions, Endings, Reports, Step
from sandlot.core.errors import WorldError
from sandlot.core.specs import BehaviorSpec
from sandlot.simulation.state import STAYS

if TYPE_CHECKING:
    from sandlot.simulation.agent import Agent


class Writer(Protocol):
    """Gets one row at a time. `key` tells apart the agents that share it, and is new each time one joins."""

    def decision(
        self, key: Hashable, behavior: str, spec: BehaviorSpec, report: Reports, action: Actions, /
    ) -> None: ...

    def ending(self, key: Hashable, behavior: str, spec: BehaviorSpec, report: Endings, /) -> None: ...


class Writers(dict[int, list[tuple[Writer, Hashable]]]):
    """By slot, the writers on one cohort's agents, each with its key."""

    def __init__(self) -> None:
        self._unanswered: dict[int, Reports] = {}

    def add(self, agent: Agent, writer: Writer) -> None:
        if not (hasattr(writer, "decision") and hasattr(writer, "ending")):
            raise WorldError(f"add_writer needs a writer, as in `DemoWriter(path)`, but got {writer!r}.")
        if not agent._life.taken:
            raise WorldError(f"This {type(agent).__name__} is dead, so there is nothing to record.")
        attached = self.setdefault(agent._life.slot, [])
        if not any(each is writer for each, _ in attached):
            attached.append((writer, object()))

    def remove(self, agent: Agent, writer: Writer) -> None:
        if attached := [pair for pair in self.pop(agent._life.slot, ()) if pair[0] is not writer]:
            self[agent._life.slot] = attached

    def observe(self, behavior: str, spec: Any, step: Step, fates: np.ndarray) -> None:
        endings, decisions = step
        for row in np.flatnonzero(np.isin(endings.slot, list(self))):
            slot = int(endings.slot[row])
            self._unanswered.pop(slot, None)
            for writer, key in self[slot] if fates[row] == STAYS else self.pop(slot):
                writer.ending(key, behavior, spec, endings.select(np.array([row])))
        for row in np.flatnonzero(np.isin(decisions.slot, list(self))):
            self._unanswered[int(decisions.slot[row])] = decisions.select(np.array([row]))

    def answer(self, behavior: str, spec: Any, slots: np.ndarray, by_slot: Actions) -> None:
        for slot in slots[np.isin(slots, list(self._unanswered))].tolist():
            report = self._unanswered.pop(slot)
            for writer, key in self.get(slot, ()):
                writer.decision(key, behavior, spec, report, Actions(*(table[[slot]] for table in by_slot)))
