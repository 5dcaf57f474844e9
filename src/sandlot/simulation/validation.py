"""Catches slips in a world's classes that would otherwise be ignored in silence."""

import difflib
import dis
import inspect
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any

import numpy as np

from sandlot.core.errors import WorldError
from sandlot.simulation.agent import AGENT_SETTINGS, Agent
from sandlot.simulation.arena import ARENA_SETTINGS, Arena

_HOOKS = {
    Agent: (
        "initialize",
        "on_episode_begin",
        "collect_observations",
        "collect_action_masks",
        "on_action_received",
        "heuristic",
    ),
    Arena: ("initialize", "on_episode_begin", "on_tick"),
}
_SETTINGS = {Agent: AGENT_SETTINGS, Arena: ARENA_SETTINGS}
# What ML-Agents and Gymnasium call the same things, where the spelling is too far off to match.
_OTHER_NAMES = {
    "agentaction": "on_action_received",
    "agentreset": "on_episode_begin",
    "collectdiscreteactionmasks": "collect_action_masks",
    "discreteactions": "discrete_branches",
    "maxepisodesteps": "max_step",
    "onaction": "on_action_received",
    "onepisodestart": "on_episode_begin",
    "takeactionsbetweendecisions": "repeat_actions",
    "writediscreteactionmask": "collect_action_masks",
}


def check_classes(arena: type[Arena]) -> None:
    """Refuse misspelt hooks and settings, hooks with wrong arguments, and fields that hide built-in names."""
    classes = dict.fromkeys([arena, *(group.agent_class for group in arena._groups.values())])
    used = {name for cls in classes for name in _names_read(cls)}
    for cls in classes:
        base = Agent if issubclass(cls, Agent) else Arena
        own = _own_members(cls)
        _check_spelling(cls, [name for name in own if name not in getattr(cls, "_groups", ())], used)
        for name in own.keys() & vars(base).keys():
            if isinstance(vars(base)[name], property):
                raise WorldError(f"{cls.__name__}.{name} hides the built-in `{name}`. Choose another name.")
        for name in (*_HOOKS[base], "__init__"):
            expected = (
                list(inspect.signature(getattr(base, name)).parameters) if name in vars(base) else ["self"]
            )
            try:
                inspect.signature(getattr(cls, name)).bind(*expected)
            except TypeError:
                raise WorldError(
                    f"{cls.__name__}.{name} must be a method that takes ({', '.join(expected)})."
                ) from None


def check_settings(arena: Arena) -> None:
    """Check the settings of a built arena, which `__init__` and `initialize` may have changed."""
    members: list[Any] = [arena, *(group._slots[0] for group in arena._all_groups)]
    used = {name for member in members for name in _names_read(type(member))}
    _check_count(arena, "max_step")
    for agent in members[1:]:
        _check_spelling(type(agent), dir(agent), used)
        for name in ("continuous_actions", "max_step", "decision_period", "observation_size", "team"):
            _check_count(agent, name)
        branches = agent.discrete_branches
        if not (isinstance(branches, tuple | list) and all(_is_count(n) and n > 0 for n in branches)):
            raise WorldError(
                f"{type(agent).__name__}.discrete_branches must be a tuple with the number of choices in "
                f"each branch, such as (3,) or (3, 2), but got {branches!r}."
            )


def _is_count(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool) and int(value) >= 0


def _check_count(member: Any, name: str) -> None:
    if not _is_count(value := getattr(member, name)):
        raise WorldError(
            f"{type(member).__name__}.{name} must be a whole number, 0 or more, but got {value!r}."
        )


def _check_spelling(cls: type, names: Iterable[str], used: set[str]) -> None:
    """A near miss counts as a slip only if no code reads it, and the real name is not there as well."""
    base = Agent if issubclass(cls, Agent) else Arena
    known = {name.replace("_", ""): name for name in (*_HOOKS[base], *_SETTINGS[base])}
    known |= {other: name for other, name in _OTHER_NAMES.items() if hasattr(base, name)}
    for name in names:
        if name in used or name.startswith("_") or hasattr(base, name):
            continue
        for near in difflib.get_close_matches(name.lower().replace("_", ""), known, n=1, cutoff=0.87):
            if known[near] not in _own_members(cls):
                kind = "hook" if known[near] in _HOOKS[base] else "setting"
                raise WorldError(
                    f"{cls.__name__}.{name} is no {kind}, and nothing uses it. Did you mean {known[near]!r}?"
                )


def _own_members(cls: type) -> dict[str, Any]:
    bases = (base for base in reversed(cls.__mro__) if base not in (object, Agent, Arena))
    return {name: value for base in bases for name, value in vars(base).items()}


def _names_read(cls: type) -> Iterator[str]:
    for base in set(cls.__mro__) - {object, Agent, Arena}:
        for value in vars(base).values():
            function = inspect.unwrap(value.fget if isinstance(value, property) and value.fget else value)
            if inspect.isfunction(function):
                yield from _loads(function.__code__)


def _loads(code: CodeType) -> Iterator[str]:
    yield from (
        step.argval
        for step in dis.get_instructions(code)
        if step.opname.startswith("LOAD_") and step.opcode in dis.hasname
    )
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _loads(constant)
