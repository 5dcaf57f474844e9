"""Serves agents that have no cohort yet: `initialize` runs first, since it may change their settings."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sandlot.simulation.agent import Agent


class Backstage:
    """Takes the calls that a `Cohort` takes from agents, and makes them again once they have one."""

    def __init__(self) -> None:
        self._calls: list[tuple[Agent, Callable[[], Any]]] = []

    def equip(self, agent: Agent) -> None:
        """Joining a cohort does this."""

    def swap(self, agent: Agent, *route: Any) -> bool:
        self._calls.append((agent, lambda: agent.set_model(*route[:3])))
        return False

    def attach(self, agent: Agent, writer: Any) -> None:
        self._calls.append((agent, lambda: agent.add_writer(writer)))

    def detach(self, agent: Agent, writer: Any) -> None:
        self._calls.append((agent, lambda: agent.remove_writer(writer)))

    def catch_up(self) -> None:
        calls, self._calls = self._calls, []
        for agent, call in calls:
            if agent._life.taken:
                call()
