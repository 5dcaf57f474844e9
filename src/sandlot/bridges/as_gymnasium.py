"""A world as a Gymnasium environment or vector environment, so that other libraries can train on it."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from sandlot.bridges.out.host import Host
from sandlot.bridges.out.lanes import Lanes, View
from sandlot.bridges.out.screen import Screen
from sandlot.bridges.values import MASK, split
from sandlot.core.errors import SettingsError


def as_gymnasium(
    world: type | str,
    *,
    agent: str | None = None,
    policies: Mapping[str, Any] | None = None,
    parameters: Mapping[str, Any] | None = None,
    compiled: bool | None = None,
    render_mode: str | None = None,
) -> "WorldEnv":
    """Offer one agent of a world as a Gymnasium environment. A step runs to that agent's next decision.

    `world` is an Agent or Arena class, or a built-in world's name. `agent` is a name such as "sheep_3", or
    a behaviour, which stands for its first agent; by default it is the world's first. All other agents act
    by what `policies` gives for their behaviour, or else by their heuristic.
    """
    return WorldEnv(Host(world, policies, parameters, compiled, alone=True), agent, render_mode)


def as_gymnasium_vector(
    world: type | str,
    copies: int,
    *,
    agent: str | None = None,
    policies: Mapping[str, Any] | None = None,
    parameters: Mapping[str, Any] | None = None,
    compiled: bool | None = None,
    render_mode: str | None = None,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
) -> "WorldVectorEnv":
    """Like `as_gymnasium`, for many copies that are stepped as one batch."""
    try:
        mode = AutoresetMode(autoreset_mode)
    except ValueError:
        valid = ", ".join(repr(mode.value) for mode in AutoresetMode)
        raise SettingsError(f"autoreset_mode is {autoreset_mode!r}. Use an AutoresetMode: {valid}.") from None
    return WorldVectorEnv(
        Host(world, policies, parameters, compiled, alone=True), agent, copies, render_mode, mode
    )


class WorldEnv(gymnasium.Env):
    """What `as_gymnasium` returns."""

    def __init__(self, host: Host, agent: str | None, render_mode: str | None) -> None:
        self._host = host
        self._lanes = Lanes(host, agent, 1)
        self._screen = Screen(render_mode, host.name, host.steps_per_second([self._lanes.offer]))
        self.metadata, self.render_mode = self._screen.metadata, render_mode
        self.observation_space = self._lanes.offer.observation_space()
        self.action_space = self._lanes.offer.action_space()

    def __reduce__(self) -> tuple[Any, ...]:
        return self._host.recipe(type(self), self._lanes.agent, self.render_mode)

    @property
    def arena(self) -> Any:
        """The living arena. A reset with a seed replaces it."""
        return self._host.env.arenas[0]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        _reset(self._host, self._lanes, seed, options, np.ones(1, bool))
        super().reset(seed=seed)
        return self._show(self._lanes.deciding)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        lanes = self._lanes
        if lanes.over[0]:
            raise SettingsError("No episode is under way. Call reset() first, and after each one ends.")
        reward, terminated, truncated = lanes.step(lanes.offer.actions(action))
        obs, info = self._show(lanes.final if lanes.over[0] else lanes.deciding)
        if lanes.over[0] and not math.isnan(outcome := lanes.outcome.item()):
            info["outcome"] = outcome
        return obs, reward.item(), terminated.item(), truncated.item(), info

    def action_masks(self) -> np.ndarray:
        """Return the branches end to end, true where allowed. sb3-contrib's MaskablePPO calls this."""
        return self._lanes.deciding.mask[0].copy()

    def render(self) -> Any:
        return self._screen.render(self.arena)

    def close(self) -> None:
        self._screen.close()

    def _show(self, view: View) -> tuple[Any, dict[str, Any]]:
        offer = self._lanes.offer
        if self.render_mode == "human":
            self.render()
        return offer.observation(view.obs, 0), {MASK: offer.mask(view.mask[0])} if offer.masked else {}


class WorldVectorEnv(VectorEnv):
    """What `as_gymnasium_vector` returns."""

    def __init__(
        self, host: Host, agent: str | None, copies: int, render_mode: str | None, mode: AutoresetMode
    ) -> None:
        self._host = host
        self._lanes = Lanes(host, agent, copies)
        self._screen = Screen(render_mode, host.name, host.steps_per_second([self._lanes.offer]))
        self._mode = mode
        self.metadata, self.render_mode = {**self._screen.metadata, "autoreset_mode": mode}, render_mode
        self.num_envs = copies
        self.single_observation_space = self._lanes.offer.observation_space()
        self.single_action_space = self._lanes.offer.action_space()
        self.observation_space = batch_space(self.single_observation_space, copies)
        self.action_space = batch_space(self.single_action_space, copies)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._host.recipe(type(self), self._lanes.agent, self.num_envs, self.render_mode, self._mode)

    @property
    def arenas(self) -> list[Any]:
        """The living arenas. A reset with a seed replaces them."""
        return self._host.env.arenas

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        which = np.asarray((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        if which.dtype != bool or which.shape != (self.num_envs,):
            raise SettingsError(
                f"reset_mask needs {self.num_envs} booleans, but is {which.dtype} {which.shape}."
            )
        if not which.all() and (seed is not None or not self._host.is_seeded):
            raise SettingsError(
                "The first reset, and one with a seed, is for all copies. Leave reset_mask out."
            )
        _reset(self._host, self._lanes, seed, options, which)
        super().reset(seed=seed)
        return self._show()

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        lanes = self._lanes
        resting = lanes.over.copy()
        any_resting = np.count_nonzero(resting)
        if any_resting and (self._mode is AutoresetMode.DISABLED or not self._host.is_seeded):
            raise SettingsError(f"No episode is under way in copy {resting.argmax()}. Call reset() first.")
        result = lanes.step(lanes.offer.actions(actions, self.num_envs))
        if any_resting:
            lanes.reset(resting)
        if self._mode is not AutoresetMode.SAME_STEP or not np.count_nonzero(lanes.over):
            obs, info = self._show()
            return obs, *result, info
        ended = lanes.over.copy()
        final = self._final(ended)
        lanes.reset(ended)
        obs, info = self._show()
        return obs, *result, info | final

    def action_masks(self) -> np.ndarray:
        """Return [copies, sum(branches)], true where allowed."""
        return self._lanes.deciding.mask.copy()

    def render(self) -> Any:
        """Return a picture of each copy, or show the first in a window."""
        if self.render_mode == "rgb_array":
            return tuple(map(self._screen.render, self.arenas))
        return self._screen.render(self.arenas[0])

    def close_extras(self, **kwargs: Any) -> None:
        self._screen.close()

    def _show(self) -> tuple[Any, dict[str, Any]]:
        """Return each copy's open decision, or how it ended if it has not been reset since."""
        lanes = self._lanes
        if self.render_mode == "human":
            self.render()
        obs = {name: values.copy() for name, values in lanes.deciding.obs.items()}
        ended = lanes.over.nonzero()[0]
        for name, values in lanes.final.obs.items() if len(ended) else ():
            obs[name][ended] = values.take(ended, axis=0)
        return lanes.offer.form(obs), self._info(np.ones(self.num_envs, bool), ended)

    def _info(self, shown: np.ndarray, ended: np.ndarray) -> dict[str, Any]:
        lanes, info = self._lanes, {}
        if lanes.offer.masked:
            mask = lanes.deciding.mask.astype(np.int8)
            mask[ended] = lanes.final.mask[ended]
            info = {MASK: mask, f"_{MASK}": shown}
        if len(ended) and np.count_nonzero(decided := lanes.over & ~np.isnan(lanes.outcome)):
            info |= {"outcome": np.where(decided, lanes.outcome, 0.0), "_outcome": decided}
        return info

    def _final(self, ended: np.ndarray) -> dict[str, Any]:
        """Describe endings as Gymnasium does when it resets in the same step."""
        lanes, rows = self._lanes, ended.nonzero()[0]
        batch = lanes.offer.form({name: values[rows] for name, values in lanes.final.obs.items()})
        final_obs = np.full(self.num_envs, None, object)
        final_obs[rows] = np.fromiter(split(batch), object, len(rows))
        info = self._info(ended.copy(), rows)
        return {
            "final_obs": final_obs,
            "_final_obs": ended.copy(),
            "final_info": info,
            "_final_info": ended.copy(),
        }


def _reset(
    host: Host, lanes: Lanes, seed: int | None, options: dict[str, Any] | None, which: np.ndarray
) -> None:
    changed = host.take_options(options)
    if seed is not None or not host.is_seeded:
        lanes.open(seed)
    else:
        lanes.reset(which, anew=changed)
