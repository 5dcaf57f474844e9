"""Gathers what the agents of one behaviour report in PettingZoo games, and turns it into a step."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sandlot.bridges.values import MASK, keep, read_masks, split
from sandlot.bridges.zoo_cast import Form
from sandlot.core.environment import Actions, Endings, Reports, Step
from sandlot.core.errors import SpaceError
from sandlot.core.spaces import Box, Leaf


@dataclass(slots=True)
class Seat:
    """One agent's episode, and its latest report."""

    agent: Hashable
    behavior: "Gatherer"
    slot: int
    copy: int
    team: int
    obs: Any = None
    mask: Any = None
    reward: float = 0.0
    elapsed: int = 0
    decided_at: int | None = None
    action: Any = None
    truncated: bool = False
    outcome: float = np.nan


class Gatherer:
    """One behaviour's seats that have news, in all copies."""

    def __init__(self, form: Form, info_masks: bool) -> None:
        self.spec, self._observes_mask = form
        self.deciding: list[Seat] = []
        self.ended: list[Seat] = []
        self._info_masks = info_masks
        self._slots = 0
        self._free: dict[int, list[int]] = {}  # by copy, so that a slot stays in one
        self._nobody = Step(self._endings(), Reports(*self._columns([])))

    def seat(self, agent: Hashable, copy: int, team: int) -> Seat:
        if free := self._free.get(copy):
            return Seat(agent, self, free.pop(), copy, team)
        self._slots += 1
        return Seat(agent, self, self._slots - 1, copy, team)

    def receive(self, seat: Seat, obs: Any, info: Any) -> None:
        seat.obs = keep(obs)
        if not self._observes_mask:
            if isinstance(obs, dict) and MASK in obs:
                raise SpaceError(
                    f"The observation of {seat.agent!r} has an {MASK!r} that its space lacks. Declare "
                    f"Dict({{'observation': ..., {MASK!r}: MultiBinary(n)}}), or move the mask to the info."
                )
            seat.mask = keep(info[MASK]) if info and self._info_masks and MASK in info else None
        elif isinstance(obs, dict) and MASK in obs:
            seat.mask = seat.obs[MASK]
        else:
            raise SpaceError(f"The observation of {seat.agent!r} lacks the {MASK!r} that its space has.")

    def answer(self, actions: Actions) -> None:
        for seat, action in zip(self.deciding, split(self.spec.decode(*actions)), strict=True):
            seat.action = action
        self.deciding = []

    def step(self) -> Step:
        endings = self._endings() if self.ended else self._nobody.endings
        # Freed only now, a slot cannot end twice in one step.
        for seat in reversed(self.ended):
            self._free.setdefault(seat.copy, []).append(seat.slot)
        self.ended = []
        return Step(
            endings, Reports(*self._columns(self.deciding)) if self.deciding else self._nobody.decisions
        )

    def _endings(self) -> Endings:
        truncated = np.array([seat.truncated for seat in self.ended], bool)
        outcome = np.array([seat.outcome for seat in self.ended], float)
        columns: Any = (*self._columns(self.ended), truncated, np.ones(len(outcome), bool), outcome)
        return Endings(*columns)

    def _columns(self, seats: list[Seat]) -> tuple[Any, ...]:
        """Return the fields of `Reports`."""
        spec, count = self.spec, len(seats)
        if seats:
            obs = spec.encode_each([seat.obs for seat in seats])
        else:
            obs = {name: np.zeros((0, *leaf.shape), _dtype(leaf)) for name, leaf in spec.observations.items()}
        masks = [seat.mask for seat in seats] if spec.branches else []
        return (
            np.array([seat.slot for seat in seats], np.int64),
            obs,
            read_masks(masks, spec.branches, self._observes_mask),
            np.array([seat.reward for seat in seats], float),
            np.zeros(count),
            np.array([seat.elapsed for seat in seats], float),
            np.array([seat.copy for seat in seats], np.int64),
            np.array([seat.team for seat in seats], np.int64),
            np.full(count, -1),
        )


def _dtype(leaf: Leaf) -> type:
    return (np.uint8 if leaf.image else np.float32) if isinstance(leaf, Box) else np.int32
