"""Builds the objects of some copies of a world."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from sandlot.core.errors import SettingsError, WorldError, suggest
from sandlot.simulation.agent import Agent
from sandlot.simulation.agents import Agents
from sandlot.simulation.arena import Arena
from sandlot.simulation.behavior import Behavior
from sandlot.simulation.fields import as_number, give_fields, own_copy
from sandlot.simulation.rng import Rng
from sandlot.simulation.state import Census, Life, Match
from sandlot.simulation.validation import check_classes, check_settings

T = TypeVar("T", Agent, Arena)
_READ_EACH_TICK = ("max_step", "decision_period", "repeat_actions", "team")
MAX_AGENTS = 2_000_000


class Copies:
    """The arenas, built and initialised, and their agents by behaviour."""

    def __init__(
        self, world: type, count: int, seed: np.random.SeedSequence, parameters: Mapping[str, Any]
    ) -> None:
        cls = arena_class(world)
        if not (isinstance(count, int | np.integer) and 0 < count * agents_per_copy(cls) <= MAX_AGENTS):
            raise SettingsError(
                f"copies must be a whole number above 0 that makes at most {MAX_AGENTS:,} agents, but got "
                f"{count!r} copies of {agents_per_copy(cls):,}."
            )
        self.name = cls.__name__
        self._parameters = check_parameters(cls, parameters)
        self._built = 0
        keys = seed.generate_state(count, np.uint64).view(np.int64).tolist()
        self.arenas = [self._build(cls, key) for key in keys]
        check_settings(self.arenas[0])

        members: dict[str, list[tuple[Agent, int]]] = defaultdict(list)
        for copy, arena in enumerate(self.arenas):
            for agent in arena._everyone:
                members[agent.behavior_name].append((agent, copy))
        self.behaviors = [Behavior(name, *zip(*pairs, strict=True)) for name, pairs in members.items()]

    def _build(self, cls: type[Arena], key: int) -> Arena:
        arena = self._blank(cls, {})
        arena.rng, arena._match, arena._everyone = Rng(key), Match(), ()
        arena._all_groups = tuple(group._bind(Census(arena._match)) for group in cls._groups.values())
        starters = []
        for (name, declared), group in zip(cls._groups.items(), arena._all_groups, strict=True):
            setattr(arena, name, group)
            for index in range(declared.capacity):
                agent = self._blank(declared.agent_class, declared.settings)
                agent.arena, agent.rng = arena, arena.rng
                agent._life = Life(group._census, index, self._built)
                agent.behavior_name = agent.behavior_name or declared.agent_class.__name__
                if declared.teams is not None:
                    agent.team = declared.teams[index]
                if index < declared.count:
                    agent._life.take_slot()
                    agent._life.set_enabled(True)
                    starters.append(agent)
                group._slots.append(agent)
                self._built += 1
            arena._everyone += tuple(group._slots)
        for member in (arena, *arena._everyone):
            member.__init__()  # type: ignore[misc]
        for member in (arena, *starters):
            member.initialize()
        return arena

    def _blank(self, cls: type[T], settings: Mapping[str, Any]) -> T:
        """Make an object whose `__init__` has yet to run, so that it can use `self.rng` and `self.arena`."""
        member = cls.__new__(cls)
        give_fields(member)
        for name in _READ_EACH_TICK:
            if type(value := getattr(cls, name, None)) in (int, bool):
                setattr(member, name, value)  # Python finds it faster here than in the class
        for name, value in settings.items():
            setattr(member, name, own_copy(value))
        for name, value in self._parameters.items():
            if name in cls._fields and cls._fields[name].is_parameter:
                setattr(member, name, value)
        return member


def arena_class(world: Any) -> type[Arena]:
    """Check a world's classes, and give a lone agent an arena."""
    if isinstance(world, type) and issubclass(world, Agent):
        world = type(world.__name__, (Arena,), {"agents": Agents(world), "__module__": __name__})
    if not (isinstance(world, type) and issubclass(world, Arena)):
        raise SettingsError(f"A world is a class derived from Agent or Arena, but got {world!r}.")
    if not world._groups:
        raise WorldError(
            f"{world.__name__} has no agents. Declare some, as in `players = Agents(Player, 2)`."
        )
    check_classes(world)
    return world


def agents_per_copy(cls: type[Arena]) -> int:
    return sum(group.capacity for group in cls._groups.values())


def check_parameters(cls: type[Arena], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values, each as the type of the parameter that it sets."""
    owners: list[Any] = [cls, *(group.agent_class for group in cls._groups.values())]
    fields = {name: field for owner in owners for name, field in owner._fields.items() if field.is_parameter}
    for name in values.keys() - fields.keys():
        raise SettingsError(f"The world has no parameter {name!r}. {suggest(name, fields)}")
    return {
        name: as_number(type(np.array(fields[name].default).item()), value, f"The parameter {name!r}")
        for name, value in values.items()
    }
