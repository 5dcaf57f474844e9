"""One guest in each copy of a world, all moved from decision to decision together. `N` is the copies."""

from typing import NamedTuple

import numpy as np

from sandlot.bridges.out.host import MOST_TURNS, Host
from sandlot.bridges.out.offer import Offer
from sandlot.core.environment import Actions, Reports
from sandlot.core.errors import SettingsError, suggest
from sandlot.simulation.agents import agent_name


class Result(NamedTuple):
    """What came of a step, [N] each. The caller may keep them."""

    reward: np.ndarray  # the group's included
    terminated: np.ndarray
    truncated: np.ndarray


class View:
    """An observation and a mask for each copy, overwritten as reports arrive."""

    def __init__(self, offer: Offer, copies: int) -> None:
        self.obs = offer.blank(copies)
        self.mask = np.ones((copies, sum(offer.spec.branches)), bool)

    def note(self, reports: Reports, rows: np.ndarray | slice) -> None:
        for name, values in reports.obs.items():
            self.obs[name][rows] = values
        if reports.mask is not None:
            self.mask[rows] = reports.mask


class Lanes:
    """A world begins an episode as soon as the last one ends. This holds it back until it is asked for."""

    def __init__(self, host: Host, agent: str | None, copies: int) -> None:
        self.agent, self._name, index, per_copy = _find_agent(host, agent)
        self.offer = host.describe([self._name])[self._name]
        host.open(copies, 0)  # which refuses a wrong number
        host.invite(self._name, np.arange(per_copy * copies) % per_copy == index)
        self.copies = copies
        self.deciding = View(self.offer, copies)
        self.final = View(self.offer, copies)
        self.outcome = np.full(copies, np.nan)
        """Of each copy's last episode."""
        self.over = np.ones(copies, bool)
        """Where the guest's episode has ended, and the next has not been asked for."""
        self._host = host
        self._slots = index + per_copy * np.arange(copies)
        self._ready = np.zeros(copies, bool)  # the guest has an open decision
        self._owed = np.zeros(copies)  # reported, but not yet handed on

    def open(self, seed: int | None) -> None:
        """Begin anew, and run to the first decisions."""
        self._host.seed(self.copies, seed)
        self._members = self._host.env.members(self._name)
        self.over[:] = self._ready[:] = self._owed[:] = 0
        self._wait(~self._ready)

    def reset(self, which: np.ndarray, anew: bool = False) -> None:
        """Run some copies to an episode's first decision. One that nobody has seen is used, unless `anew`."""
        if np.count_nonzero(abandoned := which if anew else which & ~self.over):
            self._restart(abandoned)
            self.over[abandoned] = False
        if np.count_nonzero(waiting := which & ~self._ready):
            self._wait(waiting)
        self.over[which] = False

    def step(self, actions: Actions) -> Result:
        """Act where the episode is not over, and run on until each guest decides again or is done."""
        running = ~self.over if np.count_nonzero(self.over) else None  # None is quicker, and means all
        self._answer(actions, running)
        reward, terminated, truncated = (
            np.zeros(self.copies),
            np.zeros(self.copies, bool),
            np.zeros(self.copies, bool),
        )
        for _ in range(MOST_TURNS):
            endings, decisions = self._host.advance(running)[self._name]
            if running is None and len(decisions) == self.copies and not len(endings):  # lock-step
                self.deciding.note(decisions, slice(None))
                reward = self._owed + decisions.reward + decisions.group_reward
                self._owed.fill(0)
                return Result(reward, terminated, truncated)
            self._ready &= self.over if running is None else ~running
            if len(endings):
                rows = endings.copy
                self.final.note(endings, rows)
                reward[rows] = self._owed[rows] + endings.reward + endings.group_reward
                terminated[rows], truncated[rows] = ~endings.truncated, endings.truncated
                self.outcome[rows], self.over[rows], self._owed[rows] = endings.outcome, True, 0
            self._note(decisions)
            running = ~(self._ready | self.over)
            if not np.count_nonzero(running):
                # What a new episode has earned before its first decision comes with its first step.
                np.copyto(reward, self._owed, where=(going_on := ~self.over))
                np.copyto(self._owed, 0, where=going_on)
                return Result(reward, terminated, truncated)
        raise self._host.impatient(self.agent)

    def _answer(self, actions: Actions, acting: np.ndarray | None) -> None:
        if self.offer.masked:
            allowed = self.deciding.mask
            actions = self.offer.within(actions, allowed if acting is None else allowed | self.over[:, None])
        slots = self._slots
        if acting is not None:
            rows = acting.nonzero()[0]
            slots, actions = slots[rows], Actions(*(part.take(rows, axis=0) for part in actions))
        self._host.env.answer(self._name, slots, actions)

    def _note(self, decisions: Reports) -> None:
        # Copies report in order, so a full batch needs no scattering.
        rows = slice(None) if len(decisions) == self.copies else decisions.copy
        self.deciding.note(decisions, rows)
        self._owed[rows] += decisions.reward + decisions.group_reward
        self._ready[rows] = True

    def _restart(self, which: np.ndarray) -> None:
        self._ready[which] = self._owed[which] = 0
        self._note(self._host.advance(which, restart=True)[self._name].decisions)

    def _wait(self, waiting: np.ndarray) -> None:
        """Run copies until the guest decides. Episodes in which it never does are passed over."""
        suspects = (waiting & self.over).nonzero()[0]
        for _ in range(MOST_TURNS):
            # A guest that has died or been disabled may never come back, unless its arena begins anew.
            if gone := [copy for copy in suspects if not self._members[self._slots[copy]].enabled]:
                self._restart(np.isin(np.arange(self.copies), gone))
            waiting = waiting & ~self._ready
            if not np.count_nonzero(waiting):
                return
            endings, decisions = self._host.advance(waiting)[self._name]
            self._note(decisions)
            suspects = endings.copy
        raise self._host.impatient(self.agent)


def _find_agent(host: Host, wanted: str | None) -> tuple[str, str, int, int]:
    """Return an agent's name, its behaviour, its place among that behaviour's agents, and their number."""
    places: dict[str | None, tuple[str, str, int, int]] = {}
    for behavior in host.free_behaviors:
        members = host.env.members(behavior)
        for index, member in enumerate(members):
            place = (agent_name(member), behavior, index, len(members))
            for key in (place[0], behavior, None):
                places.setdefault(key, place)
    if wanted not in places:
        names = [name for name in places if name is not None]
        raise SettingsError(
            f"{host.name} has no agent or behaviour {wanted!r} that can be driven from outside. "
            f"{suggest(str(wanted), names)}"
        )
    return places[wanted]
