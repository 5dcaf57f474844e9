"""Agents that a game made itself, and added to an arena."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from sandlot.core.errors import WorldError
from sandlot.simulation.agent import NO_LIFE, Agent, begin_episode, enter
from sandlot.simulation.agents import first_free
from sandlot.simulation.cohort import Cohort
from sandlot.simulation.copies import MAX_AGENTS, Copies, join_group
from sandlot.simulation.state import Census, Life
from sandlot.simulation.validation import check_added


class Guests(Census):
    """They live in the first copy. A newcomer takes a dead one's place, so memory follows the living."""

    def __init__(self, copies: Copies) -> None:
        self._copies, self._arena = copies, copies.arenas[0]
        super().__init__(self._arena._match)
        self._everyone = self._arena._everyone = list(self._arena._everyone)
        self._declared = len(self._everyone)
        self._agents: list[Agent] = []
        self._free_slots: dict[Cohort, list[int]] = defaultdict(list)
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
        if life is not NO_LIFE and not isinstance(life.census, Guests):
            raise WorldError(
                f"This {name} belongs to an arena's `Agents`. Use `spawn()` to bring one to life."
            )
        if self._declared + self.taken >= MAX_AGENTS:
            raise WorldError(f"An academy holds at most {MAX_AGENTS:,} agents.")

    def add(self, agent: Agent, group: bool | int | None) -> None:
        """If it is refused, the others go on as before."""
        self._give_life(agent)
        try:
            join_group(agent, group)
            enter(agent)
            self._seat(agent)
        except BaseException:
            agent._life.free_slot()
            self._vacate(agent._life.index)
            raise
        begin_episode(agent)

    def dismiss(self) -> None:
        """Let them all go, so that they can join another academy."""
        for agent in self._agents:
            if agent._life.taken:
                agent._life.free_slot()

    def _give_life(self, agent: Agent) -> None:
        before = agent._life
        if not hasattr(agent, "rng") or (before is not NO_LIFE and agent.rng is agent.arena.rng):
            agent.rng = self._arena.rng
        agent.arena, agent._parameters = self._arena, self._copies.parameters_for(type(agent))
        if (
            before is not NO_LIFE
            and isinstance(home := before.census, Guests)
            and home._agents[before.index] is agent
        ):
            home._vacate(before.index)
        if (index := len(self._agents)) > self.taken:
            self._vacate(index := first_free(self, self._agents))
        agent._life = self._copies.new_life(self, index)
        agent._life.take_slot()
        self._put(index, agent)

    def _seat(self, agent: Agent) -> None:
        copies = self._copies
        agent.behavior_name = agent.behavior_name or type(agent).__name__
        if type(agent) not in self._checked:
            check_added(agent)
            self._checked.add(type(agent))
        sensors = copies._outfitter.equip(agent, agent.behavior_name)
        cohort = copies.cohort_for(agent)
        cohort.admit(sensors)
        cohort.in_order = False
        free = self._free_slots[cohort]
        copies.seat(agent, cohort, free.pop() if free else cohort.routes.new_slot(cohort.name))
        copies._backstage.catch_up()

    def _put(self, index: int, agent: Agent) -> None:
        place = self._declared + index
        self._agents[index : index + 1] = self._everyone[place : place + 1] = [agent]

    def _vacate(self, index: int) -> None:
        """Take back all that a dead agent still holds, and put a blank one in its place."""
        dead, blank = self._agents[index], Agent()
        life, blank._life = dead._life, Life(self, index, -1, self._copies._backstage)
        self._put(index, blank)
        if life.group is not None:
            life.group._lives.remove(life)
        if isinstance(cohort := life._host, Cohort):
            cohort.vacate(life.slot, blank)
            self._free_slots[cohort].append(life.slot)
        life.group, life._host = None, self._copies._backstage
