"""An arena's agents of one class."""

from __future__ import annotations

import enum
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from sandlot.core.errors import WorldError, suggest
from sandlot.simulation.agent import AGENT_SETTINGS, Agent, begin_episode, enter, refuse_while_closing
from sandlot.simulation.fields import NUMBER, Field, as_number, check_count, is_changeable, own_copy
from sandlot.simulation.generated import static_method, subclass
from sandlot.simulation.state import Census

A = TypeVar("A", bound=Agent)


class Agents(Generic[A]):
    """Declares, in an `Arena`, `count` agents of a class and room for `capacity`.

    `team` and `group` are one number, or one per slot; `group=True` makes a group of each team.
    `settings` override the class's settings, sensors and field defaults.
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
        group: bool | int | Sequence[int] | None = None,
        **settings: Any,
    ) -> None:
        if not (isinstance(cls, type) and issubclass(cls, Agent)):
            raise WorldError(f"Agents needs a class derived from Agent, but got {cls!r}.")
        where = f"Agents({cls.__name__}, ...)"
        count = as_number(int, count, f"count in {where}")
        capacity = count if capacity is None else as_number(int, capacity, f"capacity in {where}")
        if not 0 <= count <= capacity or not capacity:
            raise WorldError(f"{where} has count {count} and capacity {capacity}: it needs room for all.")
        for name in settings.keys() - (
            valid := AGENT_SETTINGS | cls._fields.keys() | cls._class_sensors.keys()
        ):
            raise WorldError(f"{where}: there is no setting or field {name!r}. {suggest(name, valid)}")
        for name in settings.keys() & cls._fields.keys():
            if kind := cls._fields[name].number_type:
                settings[name] = as_number(kind, settings[name], f"{name} in {where}")
        self.agent_class = cls
        self.count = count
        self.capacity = capacity
        self.settings = settings
        self.teams = _each_slot(team, "team", capacity, where)
        self.groups = (
            [group] * capacity if isinstance(group, bool) else _each_slot(group, "group", capacity, where)
        )
        self._bound_class = subclass(Agents, _reset_fields=_resetter(cls._fields, settings))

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
        match = self._census.match
        refuse_while_closing(match)
        agent = self._slots[first_free(self._census, self._slots)]
        match.population_changed = True
        agent._life.born_at = match.clock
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
        if agent._life.has_model:
            agent._life._host._drop_model_of(agent)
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


def first_free(census: Census, slots: Sequence[Agent]) -> int:
    """The first slot that is not taken. There must be one."""
    while slots[census.first_free]._life.taken:
        census.first_free += 1
    return census.first_free


def agent_name(agent: Agent) -> str:
    """Name an agent by its `Agents` and its slot there, as `sheep_3`."""
    names = (each.name for each in agent.arena._all_agents if each._census is agent._life.census)
    return f"{next(names, type(agent).__name__)}_{agent.index}"


def _each_slot(numbers: Any, kind: str, capacity: int, where: str) -> list[int | None]:
    if numbers is None:
        return [None] * capacity
    if np.ndim(numbers) and np.shape(numbers) != (capacity,):
        raise WorldError(
            f"{where} has {np.size(numbers)} {kind}s for {capacity} slots. Give one, or one each."
        )
    return [check_count(each, f"{kind} in {where}") for each in np.broadcast_to(numbers, capacity).tolist()]


def _resetter(fields: dict[str, Field], settings: dict[str, Any]) -> Any:
    """Write out a function that sets each field to its default."""
    defaults, statements = {}, []
    for number, (name, field) in enumerate(fields.items()):
        value = defaults[f"DEFAULT_{number}"] = settings.get(name, field.default)
        if isinstance(field.default, np.ndarray) or _is_state(value):
            statements.append(f"agent.{name} = DEFAULT_{number}")
        else:
            # Compiled hooks cannot change a colour or a trail, so neither stands in their way.
            guard = "if _as_python: " * (not _holds_objects(value))
            statements.append(f"{guard}agent.{name} = own_copy(DEFAULT_{number})")
    return static_method("agent", statements, own_copy=own_copy, **defaults)


def _is_state(value: Any) -> bool:
    parts = value if isinstance(value, tuple) and value else [value]
    return value is None or all(isinstance(part, (*NUMBER, enum.Enum)) for part in parts)


def _holds_objects(value: Any) -> bool:
    if isinstance(value, list | tuple | set | dict | deque):
        return any(map(_holds_objects, value))
    return is_changeable(value)
