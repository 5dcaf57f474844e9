"""Who plays a behaviour that does not learn: a policy, its heuristic, or whatever the world has fixed."""

from collections.abc import Mapping
from typing import Any

from sandlot.core.environment import Actor, Environment
from sandlot.core.errors import SettingsError
from sandlot.simulation.policies import HEURISTIC, fitted, own_actor


def fixed_by(env: Environment) -> Mapping[str, Actor]:
    """Return the behaviours that a world fixes by their `behavior_type`, each with its actor."""
    return getattr(env, "fixed", {})


def fixed_actor(env: Any, name: str, given: Actor | str | None) -> Actor | None:
    """Return the actor for a behaviour for which the user has `given` a policy, `HEURISTIC` or nothing.

    None means that neither the user nor the world has fixed it.
    """
    own = fixed_by(env).get(name)
    if given is None:
        return own
    wanted = HEURISTIC if isinstance(given, str) else "inference"
    if own is not None and (kind := env.members(name)[0].behavior_type) != wanted:
        raise SettingsError(
            f"{name} has behavior_type {kind!r}, so {'its heuristic' if wanted == HEURISTIC else 'a policy'} "
            "cannot play it. Change its behavior_type."
        )
    if not isinstance(given, str):
        return own_actor(fitted(given, name, env.behaviors[name]))
    if not hasattr(env, "heuristic"):
        raise SettingsError(
            f"{name} is to play by its heuristic, but only an Agent class has one. Give it a run's path."
        )
    return env.heuristic(name)
