"""An arena's agents of one class."""

from __future__ import annotations

import enum
import itertools
import linecache
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from sandlot.core.errors import WorldError, suggest
from sandlot.simulation.agent import AGENT_SETTINGS, Agent, begin_episode, enter
from sandlot.simulation.fields import NUMBER, Field, as_number, is_changeable, own_copy
from sandlot.simulation.state import Census

A = TypeVar("A", bound=Agent)
_serials = itertools.count()


class Agents(Generic[A]):
    """Declares, in an `Arena`, `count` agents of a class and room for `capacity`.

    `team` is one number, or one per slot. `settings` override the class's settings and field defaults.
    Read from an arena, it holds that arena's agents.
    """

    _slots: list[A]
    _census: Census

    def __init__(
        self,
        cls: type[A],
        count: int = 1,
        capacity: int | None = None,
        team: int | Sequence[int] | None = None,
        **settings: Any,
    ) -> None:
        if not (isinstance(cls, type) and issubclass(cls, Agent)):
            raise WorldError(f"Agents needs a class derived from Agent, but got {cls!r}.")
        where = f"Agents({cls.__name__}, ...)"
        count = as_number(int, count, f"count in {where}")
        capacity = count if capacity is None else as_number(int, capacity, f"capacity in {where}")
        if not 0 <= count <= capacity or not capacity:
            raise WorldError(f"{where} has count {count} and capacity {capacity}: it needs room for all.")
        if team is not None and np.ndim(team) and np.shape(team) != (capacity,):
            raise WorldError(
                f"{where} has {np.size(team)} teams for {capacity} slots. Give one, or one each."
            )
        for name in settings.keys() - (valid := AGENT_SETTINGS | cls._fields.keys()):
            raise WorldError(f"{where}: there is no setting or field {name!r}. {suggest(name, valid)}")
        for name in settings.keys() & cls._fields.keys():
            if kind := cls._fields[name].number_type:
                settings[name] = as_number(kind, settings[name], f"{name} in {where}")
        self.agent_class = cls
        self.count = count
        self.capacity = capacity
        self.settings = settings
        self.teams = None if team is None else np.broadcast_to(team, capacity).tolist()
        # The compiler lays objects out by class, so each declaration binds to a class of its own.
        members = {"_reset_fields": staticmethod(_resetter(cls._fields, settings))}
        self._bound_class: Any = type("Agents", (Agents,), {**members, "__module__": __name__})

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, arena: object, owner: type | None = None) -> Agents[A]:
        return self  # each arena shadows the declaration with its own

    def __len__(self) -> int:
        """How many are enabled."""
        return self._census.enabled

    def __getitem__(self, index: int) -> A:
        """The agent in a slot, enabled or not."""
        return self._slots[index]

    def __iter__(self) -> Iterator[A]:
        """Those that are enabled, without this tick's newborns until its actions are over."""
        index = self._next(0)
        while index < self.capacity:
            yield self._slots[index]
            index = self._next(index + 1)

    @property
    def full(self) -> bool:
        """Whether `spawn` would fail. An agent that died in this tick holds its slot until the tick ends."""
        return self._census.taken == self.capacity

    def spawn(self) -> A:
        """Put a new agent, with its fields at their defaults, in the first free slot. Begin its episode."""
        if self.full:
            raise WorldError(
                f"Cannot spawn: all {self.capacity} slots of {self.name!r} are taken. "
                "Check `full` first, or raise the capacity."
            )
        census = self._census
        while self._slots[census.first_free]._life.taken:
            census.first_free += 1
        agent = self._slots[census.first_free]
        census.match.population_changed = True
        agent._life.born_at = census.match.clock
        self._fill(agent)
        begin_episode(agent)
        return agent

    def _bind(self, census: Census) -> Agents[A]:
        bound = object.__new__(self._bound_class)
        bound.name, bound.count, bound.capacity = self.name, self.count, self.capacity
        bound._census, bound._slots = census, []
        return bound

    def _next(self, index: int) -> int:
        while index < self.capacity:
            life = self._slots[index]._life
            if life.enabled and life.born_at <= self._census.match.acted_at:
                break
            index += 1
        return index

    def _fill(self, agent: A) -> None:
        agent._life.take_slot()
        self._reset_fields(agent)  # type: ignore[attr-defined]
        enter(agent)

    def _restore(self) -> None:
        """Go back to the starting count. No episode is open."""
        for agent in self._slots:
            life = agent._life
            if life.index >= self.count:
                if life.taken:
                    life.free_slot()
            elif not life.taken:
                self._fill(agent)
            elif not life.enabled:
                enter(agent)


def _resetter(fields: dict[str, Field], settings: dict[str, Any]) -> Any:
    """Write out a function that sets each field to its default: assignments compile, `setattr` does not."""
    names: dict[str, Any] = {"own_copy": own_copy, "_as_python": True, "__name__": __name__}
    lines = ["def reset_fields(agent):\n", "    pass\n"]
    for number, (name, field) in enumerate(fields.items()):
        if not field.is_parameter:
            value = names[f"DEFAULT_{number}"] = settings.get(name, field.default)
            if isinstance(field.default, np.ndarray) or _is_state(value):
                lines.append(f"    agent.{name} = DEFAULT_{number}\n")
            else:
                # Compiled hooks cannot change a colour or a trail, so neither stands in their way.
                guard = "if _as_python: " * (not _holds_objects(value))
                lines.append(f"    {guard}agent.{name} = own_copy(DEFAULT_{number})\n")
    filename = f"<sandlot spawn {next(_serials)}>"
    linecache.cache[filename] = (0, None, lines, filename)
    exec(compile("".join(lines), filename, "exec"), names)
    return names["reset_fields"]


def _is_state(value: Any) -> bool:
    parts = value if isinstance(value, tuple) and value else [value]
    return value is None or all(isinstance(part, (*NUMBER, enum.Enum)) for part in parts)


def _holds_objects(value: Any) -> bool:
    if isinstance(value, list | tuple | set | dict | deque):
        return any(map(_holds_objects, value))
    return is_changeable(value)
