"""A world as a PettingZoo environment, turn by turn or parallel, so that other libraries can train on it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from sandlot.bridges.out.host import Host
from sandlot.bridges.zoo_names import require_pettingzoo

if TYPE_CHECKING:
    from sandlot.bridges.out.zoo_envs import WorldAEC, WorldParallel


def as_pettingzoo(
    world: type | str,
    *,
    policies: Mapping[str, Any] | None = None,
    parameters: Mapping[str, Any] | None = None,
    compiled: bool | None = None,
    render_mode: str | None = None,
) -> "WorldAEC":
    """Offer a world as an `AECEnv`, in which an agent has a turn whenever it is asked for a decision.

    `world` is an Agent or Arena class, or a built-in world's name. The behaviours in `policies` are played
    by those policies, and their agents are left out.
    """
    require_pettingzoo()
    from sandlot.bridges.out.zoo_envs import WorldAEC

    return WorldAEC(Host(world, policies, parameters, compiled, alone=False), render_mode)


def as_pettingzoo_parallel(
    world: type | str,
    *,
    policies: Mapping[str, Any] | None = None,
    parameters: Mapping[str, Any] | None = None,
    compiled: bool | None = None,
    render_mode: str | None = None,
) -> "WorldParallel":
    """Like `as_pettingzoo`, as a `ParallelEnv`. An action counts only where `info["deciding"]` is true."""
    require_pettingzoo()
    from sandlot.bridges.out.zoo_envs import WorldParallel

    return WorldParallel(Host(world, policies, parameters, compiled, alone=False), render_mode)
