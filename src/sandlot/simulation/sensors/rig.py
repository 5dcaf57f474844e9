"""Finds an agent's sensors, and writes out the code that runs them."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from sandlot.core.errors import WorldError
from sandlot.core.installed import is_library
from sandlot.core.spaces import Box
from sandlot.simulation.generated import static_method, subclass
from sandlot.simulation.sensors.base import Sensor
from sandlot.simulation.sensors.entities import EntitySensor

VECTOR = "obs"  # the name of what `collect_observations` adds
MAX_DEPTH = 6
Path = tuple[str | int, ...]  # the attributes and indices that lead from an agent to a sensor


class Form(NamedTuple):
    """What one sensor gives, before stacking."""

    name: str
    space: Box
    stack: int


class Rig:
    """Runs sensors in the order of their names. It reaches them through the agent, which may replace them."""

    reset_sensors: Any  # (agent)
    update_sensors: Any  # (agent)
    send_sensors: Any  # (agent, outbox)


class Outfitter:
    """Gives agents their rigs. Parts may lead to a whole game, so they are searched once for each class."""

    def __init__(self, boundary: tuple[type, ...]) -> None:
        self._boundary = boundary
        self._in_parts: dict[type, list[Path]] = {}

    def equip(self, agent: Any, initialized: bool = True) -> tuple[Form, ...]:
        """Set the agent's rig, and return its sensors' forms."""
        cls = agent.__class__
        paths: list[Path] = [(name,) for name, value in vars(agent).items() if isinstance(value, Sensor)]
        if (in_parts := self._in_parts.get(cls)) is None:
            in_parts = [path for path in self._search(agent, agent, (), set()) if len(path) > 1]
            if initialized:
                self._in_parts[cls] = in_parts
        found: dict[str, tuple[Path, Sensor]] = {}
        for path in paths + in_parts:
            sensor = _follow(agent, path)
            name = sensor._sensor_name or ".".join(map(str, path))
            if name == VECTOR or (name in found and found[name][1] is not sensor):
                raise WorldError(f"{cls.__name__} has two sensors named {name!r}. Give one another `name=`.")
            sensor.check(agent)
            if not any(sensor is other for _, other in found.values()):
                found[name] = path, sensor
        ordered = sorted(found.items())
        agent._rig = _rig(
            tuple(
                (path, bool(each._space.image), isinstance(each, EntitySensor)) for _, (path, each) in ordered
            )
        )
        return tuple(Form(name, sensor._space, sensor._stack) for name, (_, sensor) in ordered)

    def _search(self, agent: Any, value: Any, path: Path, seen: set[int]) -> Iterator[Path]:
        if isinstance(value, Sensor):
            yield path
        elif len(path) < MAX_DEPTH and id(value) not in seen:
            seen.add(id(value))
            parts = (
                vars(agent) if value is agent else {} if isinstance(value, self._boundary) else _parts(value)
            )
            # What holds a list of other agents is a game, not a part.
            if value is agent or not any(self._holds_others(agent, part) for part in parts.values()):
                for key, part in parts.items():
                    yield from self._search(agent, part, (*path, key), seen)

    def _holds_others(self, agent: Any, value: Any) -> bool:
        items = value if isinstance(value, list | tuple) else ()
        return any(isinstance(item, self._boundary) and item is not agent for item in items)


def _parts(value: Any) -> dict[Any, Any]:
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    module = type(value).__module__
    own = not (is_library(module) or module.startswith("sandlot.simulation") or callable(value))
    return getattr(value, "__dict__", {}) if own else {}


def _follow(agent: Any, path: Path) -> Sensor:
    where, value = f"{type(agent).__name__}{_source(path)}", agent
    try:
        for key in path:
            value = value[key] if isinstance(key, int) else getattr(value, key)
    except (AttributeError, IndexError, TypeError):
        value = None
    if not isinstance(value, Sensor):
        raise WorldError(f"{where} is a sensor in some agents only. All of a class need the same sensors.")
    if not hasattr(value, "_space"):
        raise WorldError(f"{where} has no shape. Call `super().__init__(shape)` in {type(value).__name__}.")
    return value


def _source(path: Path) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)


@functools.cache
def _rig(sensors: tuple[tuple[Path, bool, bool], ...]) -> Rig:
    resets, updates, sends = [], [], []
    for path, is_image, is_list in sensors:
        sensor = f"agent{_source(path)}"
        resets += [f"{sensor}.values.fill(0)", f"{sensor}.reset()"]
        updates += [f"{sensor}.values.fill(0)", f"{sensor}.update(agent)"]
        sends.append(f"outbox.{'pixels' if is_image else 'sensed'}.extend({sensor}.values)")
        if is_list:
            sends.append(f"{sensor}._collecting = False")
    return subclass(
        Rig,
        reset_sensors=static_method("agent", resets),
        update_sensors=static_method("agent", updates),
        send_sensors=static_method("agent, outbox", sends),
    )()
