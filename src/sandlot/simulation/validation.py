"""Catches slips in a world's classes that would otherwise be ignored in silence."""

import dataclasses
import difflib
import dis
import inspect
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any

import numpy as np

from sandlot.core.errors import WorldError, suggest
from sandlot.core.installed import is_library
from sandlot.simulation.agent import AGENT_SETTINGS, Agent
from sandlot.simulation.arena import ARENA_SETTINGS, Arena
from sandlot.simulation.fields import check_count

BEHAVIOR_TYPES = ("default", "heuristic", "inference")
MAX_STACK = 1000
HOOKS = {
    Agent: (
        "initialize",
        "on_episode_begin",
        "collect_observations",
        "collect_action_masks",
        "on_action_received",
        "heuristic",
        "collect_shapes",
    ),
    Arena: ("initialize", "on_episode_begin", "on_tick", "collect_shapes"),
}
_SETTINGS = {Agent: AGENT_SETTINGS, Arena: ARENA_SETTINGS}
# What ML-Agents and Gymnasium call the same things, where the spelling is too far off to match.
_OTHER_NAMES = {
    "agentaction": "on_action_received",
    "agentreset": "on_episode_begin",
    "collectdiscreteactionmasks": "collect_action_masks",
    "discreteactions": "discrete_branches",
    "maxepisodesteps": "max_step",
    "numstackedvectorobservations": "stacked_observations",
    "onaction": "on_action_received",
    "onepisodestart": "on_episode_begin",
    "stackedvectors": "stacked_observations",
    "takeactionsbetweendecisions": "repeat_actions",
    "writediscreteactionmask": "collect_action_masks",
}
_NOT_HOOKS = {
    "on_tick": "An arena has `on_tick`; an agent acts in `on_action_received`.",
    "on_episode_end": "The next episode's `on_episode_begin` still sees the fields that this one left.",
}


def check_classes(arena: type[Arena]) -> None:
    """Check an arena's class and its agents'."""
    classes = dict.fromkeys([arena, *(agents.agent_class for agents in arena._declarations.values())])
    used = _names(classes, "LOAD_")
    for cls in classes:
        members = (value for base in _own_bases(cls) for value in vars(base).values())
        if dataclasses.is_dataclass(cls) or any(isinstance(each, dataclasses.Field) for each in members):
            raise WorldError(
                f"{cls.__name__}: A declared agent or arena is no dataclass. "
                "Annotate its fields and give them plain defaults."
            )
        _check_class(cls, used)
        _check_arguments(cls, "__init__", ["self"])


def swaps_models(classes: Iterable[type]) -> bool:
    """Whether their code may move agents to behaviours that no class declares."""
    return "set_model" in _names(classes, "LOAD_")


def check_added(agent: Agent) -> None:
    """Check an agent that a game made. Code that is out of sight may use what looks like a slip."""
    used = _names([type(agent)], "LOAD_") | _NOT_HOOKS.keys()
    _check_class(type(agent), used)
    _check_agent(agent, used)


def check_settings(arena: Arena) -> None:
    """Check the settings of a built arena, which `__init__` and `initialize` may have changed."""
    members: list[Any] = [arena, *(agents._slots[0] for agents in arena._all_agents)]
    used = _names(map(type, members), "LOAD_")
    check_count(arena.max_step, f"{type(arena).__name__}.max_step")
    for agent in members[1:]:
        _check_agent(agent, used)


def _check_class(cls: type, used: set[str]) -> None:
    """Refuse misspelt hooks and settings, hooks with wrong arguments, and names that hide built-in ones."""
    base = Agent if issubclass(cls, Agent) else Arena
    for owner in _own_bases(cls):
        _check_spelling(cls, dict(vars(owner)), used | set(getattr(cls, "_declarations", ())))
    own = {name for owner in _own_bases(cls) for name in vars(owner)}
    private = {name for name in inspect.get_annotations(base) if name.startswith("_")}
    read_only = {name for name, value in vars(base).items() if isinstance(value, property)}
    if base is Arena and "time" in cls._fields:  # type: ignore[attr-defined]
        read_only.remove("time")
    taken = (own - {"_fields", "_declarations", "_class_sensors"}) & (private | read_only)
    for name in sorted(taken | (_names([cls], "STORE_ATTR") & private)):
        raise WorldError(f"{cls.__name__}.{name} hides the built-in `{name}`. Choose another name.")
    for name in HOOKS[base]:
        _check_arguments(cls, name, list(inspect.signature(getattr(base, name)).parameters))


def _check_arguments(cls: type, name: str, expected: list[str]) -> None:
    try:
        inspect.signature(getattr(cls, name)).bind(*expected)
    except TypeError:
        raise WorldError(
            f"{cls.__name__}.{name} must be a method that takes ({', '.join(expected)})."
        ) from None


def _check_agent(agent: Agent, used: set[str]) -> None:
    cls = type(agent)
    _check_spelling(cls, {name: getattr(agent, name) for name in set(dir(agent)) - set(dir(cls))}, used)
    for name in ("continuous_actions", "max_step", "decision_period", "observation_size", "team"):
        check_count(getattr(agent, name), f"{cls.__name__}.{name}")
    if check_count(agent.stacked_observations, f"{cls.__name__}.stacked_observations", 1) > MAX_STACK:
        raise WorldError(f"{cls.__name__}.stacked_observations is above the limit of {MAX_STACK:,}.")
    branches = agent.discrete_branches
    if not (isinstance(branches, tuple | list) and all(map(_is_choice_count, branches))):
        raise WorldError(
            f"{cls.__name__}.discrete_branches must be a tuple with the number of choices in "
            f"each branch, such as (3,) or (3, 2), but got {branches!r}."
        )
    if agent.behavior_type not in BEHAVIOR_TYPES:
        raise WorldError(
            f"{cls.__name__}.behavior_type is {agent.behavior_type!r}. "
            + suggest(str(agent.behavior_type), BEHAVIOR_TYPES)
        )


def _is_choice_count(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool) and int(value) > 0


def _check_spelling(cls: type, members: dict[str, Any], used: set[str]) -> None:
    """A near miss counts as a slip only if no code reads it, and the real name is not beside it."""
    base = Agent if issubclass(cls, Agent) else Arena
    known = {name.replace("_", ""): name for name in (*HOOKS[base], *_SETTINGS[base])}
    known |= {other: name for other, name in _OTHER_NAMES.items() if hasattr(base, name)}
    for name, value in members.items():
        if name in used or name.startswith("_") or hasattr(base, name):
            continue
        if name in _NOT_HOOKS:
            raise WorldError(f"{cls.__name__}.{name} is no hook, and nothing uses it. {_NOT_HOOKS[name]}")
        for near in difflib.get_close_matches(name.lower().replace("_", ""), known, n=1, cutoff=0.89):
            is_hook = known[near] in HOOKS[base]
            if is_hook == callable(value) and known[near] not in members:
                raise WorldError(
                    f"{cls.__name__}.{name} is no {'hook' if is_hook else 'setting'}, and nothing uses it. "
                    f"Did you mean {known[near]!r}?"
                )


def _own_bases(cls: type) -> list[type]:
    return [base for base in cls.__mro__ if base not in (object, Agent, Arena)]


def _names(classes: Iterable[type], instruction: str) -> set[str]:
    """The names in one kind of instruction, in the classes' methods and in the helpers that they call."""
    members = [value for cls in classes for base in _own_bases(cls) for value in vars(base).values()]
    names, seen = set(), set()
    for member in members:
        function = member.fget if isinstance(member, property) else member
        function = inspect.unwrap(function) if callable(function) else None
        if inspect.isfunction(function) and function not in seen:
            seen.add(function)
            for step in _instructions(function.__code__):
                if step.opname.startswith(instruction):
                    names.add(step.argval)
                helper = function.__globals__.get(step.argval)
                if inspect.isfunction(helper) and not is_library(helper.__module__):
                    members.append(helper)
    return names


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (step for step in dis.get_instructions(code) if step.opcode in dis.hasname)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
