"""Finds an agent's sensors, and writes out the code that runs them."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from sandlot.core.errors import WorldError
from sandlot.core.spaces import Box
from sandlot.simulation.generated import static_method, subclass
from sandlot.simulation.sensors.base import Sensor
from sandlot.simulation.sensors.entities import EntitySensor
from sandlot.simulation.sensors.search import Item, Path, parts_of, paths_to_sensors

VECTOR = "obs"  # the name of what `collect_observations` adds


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
    """Gives agents their rigs. Parts may lead to a whole game, so only a kind's first is searched."""

    def __init__(self) -> None:
        self._in_parts: dict[tuple[type, str], list[Path]] = {}

    def equip(self, agent: Any, behavior: str) -> tuple[Form, ...]:
        """Set the agent's rig, and return its sensors' forms."""
        cls, own = agent.__class__, parts_of(agent)
        if (cls, behavior) not in self._in_parts:
            inside = [(name, *path) for name, part in own.items() for path in paths_to_sensors(part) if path]
            self._in_parts[cls, behavior] = sorted(inside, key=len)
        paths: list[Path] = [(name,) for name, part in own.items() if isinstance(part, Sensor)]
        found: dict[str, tuple[Path, Sensor]] = {}
        for path in paths + self._in_parts[cls, behavior]:
            sensor = _follow(agent, path)
            if any(sensor is other for _, other in found.values()):
                continue
            name = sensor._sensor_name or ".".join(
                str(key.key if isinstance(key, Item) else key) for key in path
            )
            if name == VECTOR or name in found:
                raise WorldError(f"{cls.__name__} has two sensors named {name!r}. Give one another `name=`.")
            sensor.check(agent)
            found[name] = path, sensor
        ordered = sorted(found.items())
        agent._rig = _rig(
            tuple(
                (path, bool(each._space.image), isinstance(each, EntitySensor)) for _, (path, each) in ordered
            )
        )
        return tuple(Form(name, sensor._space, sensor._stack) for name, (_, sensor) in ordered)


def _follow(agent: Any, path: Path) -> Sensor:
    where, value = f"{type(agent).__name__}{_source(path)}", agent
    try:
        for key in path:
            value = value[key.key] if isinstance(key, Item) else getattr(value, key)
    except (AttributeError, LookupError, TypeError):
        value = None
    if not isinstance(value, Sensor):
        raise WorldError(
            f"{where} is a sensor in some agents only. All of a behaviour need the same sensors."
        )
    if not hasattr(value, "_space"):
        raise WorldError(f"{where} has no shape. Call `super().__init__(shape)` in {type(value).__name__}.")
    return value


def _source(path: Path) -> str:
    for key in path:
        if isinstance(key, Item) and type(key.key) not in (int, str):
            raise WorldError(
                f"A dictionary of sensors needs strings or whole numbers as keys, but has {key.key!r}."
            )
    return "".join(f"[{key.key!r}]" if isinstance(key, Item) else f".{key}" for key in path)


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
