"""Passes single agents' decisions and endings on to those who record them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from sandlot.core.environment import Actions, Endings, Reports, Step
from sandlot.core.specs import BehaviorSpec


class Writer(Protocol):
    """Gets one row at a time. `key` tells apart the agents that share it, and is new each time one joins."""

    def decision(
        self, key: Hashable, behavior: str, spec: BehaviorSpec, report: Reports, action: Actions, /
    ) -> None: ...

    def ending(self, key: Hashable, behavior: str, spec: BehaviorSpec, report: Endings, /) -> None: ...


class Attachment(NamedTuple):
    writer: Writer
    key: Hashable
    waiting: bool  # it was made while the agent was disabled, and so outlasts that


class Writers:
    """The writers on one cohort's agents."""

    def __init__(self) -> None:
        self._attached: dict[int, Sequence[Attachment]] = {}  # by slot
        # An ending is handed over later than it happens, but goes to the writers of its time.
        self._earlier: dict[int, list[tuple[int, Sequence[Attachment]]]] = {}
        self._unanswered: dict[int, Reports] = {}

    @property
    def busy(self) -> bool:
        return bool(self._attached or self._earlier)

    def on(self, slot: int) -> Sequence[Attachment]:
        return self._attached.get(slot, ())

    def replace(self, slot: int, attachments: Sequence[Attachment], endings: int) -> None:
        """`endings` counts those that have happened and are still to be observed."""
        if endings and (attachments or slot in self._attached):
            self._earlier.setdefault(slot, []).append((endings, self.on(slot)))
        self._attached.pop(slot, None)
        if attachments:
            self._attached[slot] = attachments

    def observe(self, behavior: str, spec: Any, step: Step) -> None:
        endings, decisions = step
        for row in np.flatnonzero(np.isin(endings.slot, [*self._attached, *self._earlier])):
            slot = int(endings.slot[row])
            self._unanswered.pop(slot, None)
            then = (attached for before, attached in self._earlier.get(slot, ()) if row < before)
            for writer, key, _ in next(then, self.on(slot)):
                writer.ending(key, behavior, spec, endings.select(np.array([row])))
        for row in np.flatnonzero(np.isin(decisions.slot, list(self._attached))):
            self._unanswered[int(decisions.slot[row])] = decisions.select(np.array([row]))
        self._earlier.clear()

    def answer(self, behavior: str, spec: Any, slots: np.ndarray, by_slot: Actions) -> None:
        for slot in slots[np.isin(slots, list(self._unanswered))].tolist():
            report = self._unanswered.pop(slot)
            for writer, key, _ in self.on(slot):
                writer.decision(key, behavior, spec, report, Actions(*(table[[slot]] for table in by_slot)))
