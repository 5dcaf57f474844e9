"""Lays settings over others, where a section may also be written as its bare name."""

from collections.abc import Mapping
from typing import Any

from sandlot.core.spellings import optimizer_section

NAME_KEYS = {
    "algorithm": "name",
    "optimizer": "name",
    "schedule": "sched",
    "entropy_schedule": "sched",
    "clip_schedule": "sched",
}
"""The sections that a bare name can stand for, each with the key that holds the name."""


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with `changes` laid over it, section by section. Both are a run's, or an algorithm's."""
    result = dict(base)
    for key, value in changes.items():
        result[key] = _laid_over(key, result[key], value) if key in result else value
    return result


def spelled_out(key: object, value: Any) -> Any:
    """Return a bare name, or border's `{"Adam": {...}}`, as a section with the name in it."""
    if key == "optimizer":
        return optimizer_section(value)
    return {NAME_KEYS[str(key)]: value} if key in NAME_KEYS and isinstance(value, str) else value


def surviving(section: Mapping[str, Any], former: Any, later: Any) -> dict[str, Any]:
    """Drop settings that the class `former` has and `later` lacks. A misspelt key stays, to be refused."""
    dropped = {"class", *former.model_fields} - later.model_fields.keys()
    return {key: value for key, value in section.items() if key not in dropped}


def _laid_over(key: str, old: Any, new: Any) -> Any:
    if key == "world":
        return merged_as_data(old, new)
    if key == "early_stopping" and new is True and isinstance(old, Mapping):
        return old
    if isinstance(new, str) and (not isinstance(old, Mapping) or new.lower() == "none"):
        return new
    under, over = spelled_out(key, old), spelled_out(key, new)
    if not (isinstance(under, Mapping) and isinstance(over, Mapping)):
        return new
    if key == "behaviors":  # whose keys are the user's names, and so may be "world" or "optimizer"
        both = under.keys() & over.keys()
        return {**under, **over, **{name: _laid_over("", under[name], over[name]) for name in both}}
    if key in ("optimizer", "algorithm", "") and "name" in over:  # the last is a behaviour's algorithm
        under = _kept_for(str(over["name"]).lower(), under, key == "optimizer")
    return merged(under, over)


def _kept_for(name: str, section: Mapping[str, Any], is_optimizer: bool) -> Mapping[str, Any]:
    """Return what is left of a section when its class becomes the one called `name`."""
    former = str(section.get("name", "adam" if is_optimizer else "ppo")).lower()
    if former == name:
        return section
    from sandlot.learning.optimizer_field import OPTIMIZERS  # late, since these import JAX
    from sandlot.learning.registry import ALGORITHMS

    kinds: Mapping[str, Any] = OPTIMIZERS if is_optimizer else ALGORITHMS
    return surviving(section, kinds[former], kinds[name]) if {former, name} <= kinds.keys() else section


def merged_as_data(old: Any, new: Any) -> Any:
    """Lay mappings over each other at every depth, with no regard to what their keys mean."""
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return new
    return {**old, **{key: merged_as_data(old.get(key), value) for key, value in new.items()}}
