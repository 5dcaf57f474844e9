"""Agents that a game made itself, and added to an arena."""

from __future__ import annotations

import sys
from typing import Any

from sandlot.core.errors import WorldError
from sandlot.simulation.agent import NO_LIFE, Agent, begin_episode, enter
from sandlot.simulation.agents import first_free
from sandlot.simulation.cohort import Cohort
from sandlot.simulation.copies import MAX_AGENTS, Copies, join_group
from sandlot.simulation.state import Census, Match
from sandlot.simulation.validation import check_added


class Guests:
    """They live in the first copy of the world."""

    def __init__(self, copies: Copies) -> None:
        self._copies = copies
        self._arena = copies.arenas[0]
        self._everyone = self._arena._everyone = list(self._arena._everyone)
        self._seats: dict[Cohort, _Seats] = {}
        self._checked: set[type] = set()

    def check(self, agent: Any) -> None:
        if not isinstance(agent, Agent):
            raise WorldError(f"add needs an object of a class derived from Agent, but got {agent!r}.")
        name, life = type(agent).__name__, agent._life
        if life.taken:
            raise WorldError(
                f"This {name} is in a world already. One that has died can return after its tick."
            )
        if life is NO_LIFE and getattr(agent, "arena", None) not in (None, self._arena):
            raise WorldError(f"{name}.arena hides the built-in `arena`. Choose another name.")
        if life is not NO_LIFE and not isinstance(life.census, _Seats):
            raise WorldError(
                f"This {name} belongs to an arena's `Agents`. Use `spawn()` to bring one to life."
            )
        if type(agent) not in self._checked:
            check_added(agent)
            self._checked.add(type(agent))

    def add(self, agent: Agent, group: bool | int | None) -> None:
        copies, arena, before = self._copies, self._arena, agent._life
        if not hasattr(agent, "rng") or (before is not NO_LIFE and agent.rng is agent.arena.rng):
            agent.rng = arena.rng
        agent.arena = arena
        agent.behavior_name = agent.behavior_name or type(agent).__name__
        agent._parameters = copies.parameters_for(type(agent))
        cohort = copies.cohort_for(agent)
        if before is not NO_LIFE and isinstance(before.census, _Seats):
            before.census.vacate(before.index, agent)
        if cohort not in self._seats:
            self._seats[cohort] = _Seats(arena._match, self._everyone, cohort)
        seats = self._seats[cohort]
        index = seats.free_index()
        agent._life = copies.new_life(seats, index)
        join_group(agent, group)
        copies.seat(agent, cohort, seats.put(index, agent))
        agent._life.take_slot()
        enter(agent)
        begin_episode(agent)

    def dismiss(self) -> None:
        """Let them all go, so that they can join another academy."""
        for seats in self._seats.values():
            for agent in seats.agents:
                if agent._life.taken:
                    agent._life.free_slot()


class _Seats(Census):
    """One behaviour's places for guests. A newcomer takes a dead one's, so memory follows the living."""

    def __init__(self, match: Match, everyone: list[Agent], cohort: Cohort) -> None:
        super().__init__(match, count=sys.maxsize)
        self.agents: list[Agent] = []
        self._everyone, self._cohort = everyone, cohort
        self._places: list[tuple[int, int]] = []  # each one's slot, and its place among the arena's agents
        cohort.in_order = False

    def free_index(self) -> int:
        if self.taken < len(self.agents):
            index = first_free(self, self.agents)
            self.vacate(index, self.agents[index])
            return index
        if len(self._everyone) >= MAX_AGENTS:
            raise WorldError(f"An academy holds at most {MAX_AGENTS:,} agents.")
        return len(self.agents)

    def put(self, index: int, agent: Agent) -> int:
        """Return its slot."""
        if index == len(self.agents):
            self._places.append((self._cohort.routes.new_slot(self._cohort.name), len(self._everyone)))
            self.agents.append(agent)
            self._everyone.append(agent)
        slot, place = self._places[index]
        self.agents[index] = self._everyone[place] = self._cohort.agents[slot] = agent
        return slot

    def vacate(self, index: int, agent: Agent) -> None:
        """If a dead agent is still in that place, put a blank one there, and forget what it had set."""
        if self.agents[index] is agent:
            blank, life = Agent(), agent._life
            blank._life = life
            slot = self.put(index, blank)
            self._cohort.routes.forget(self._cohort, slot)
            if life.group is not None:
                life.group._lives.remove(life)
                life.group = None
