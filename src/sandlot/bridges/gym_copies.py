"""Steps a list of Gymnasium environments in one tight loop, which costs far less than `SyncVectorEnv`."""

import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np

from sandlot.bridges.gym_steps import BEHAVIOR, StepBuilder
from sandlot.bridges.values import keep, misshapen, split
from sandlot.core.environment import Actions, Step
from sandlot.core.errors import WorldError

STEP_RESULT = "(obs, reward, terminated, truncated, info), where terminated and truncated are one bool each"


class GymCopies:
    """An `Environment` over single environments, each reset as soon as its episode ends."""

    compiled = False

    def __init__(self, envs: Sequence[gymnasium.Env], builder: StepBuilder, seed: int, owned: bool) -> None:
        self.behaviors = {BEHAVIOR: builder.spec}
        self.copies = len(envs)
        self.render_fps = envs[0].metadata.get("render_fps")
        self._envs = envs
        self._builder = builder
        self._seed = seed
        self._owned = owned

    def reset(self) -> Mapping[str, Step]:
        builder = self._builder
        for i, env in enumerate(self._envs):
            _seed_spaces(env, self._seed + i)
        obs, masks = zip(*(_reset(env, self._seed + i) for i, env in enumerate(self._envs)), strict=True)
        reward = np.zeros(self.copies)
        return builder.step(None, builder.spec.encode_each(obs), masks, reward, builder.everyone)

    def step(self, actions: Mapping[str, Actions]) -> Mapping[str, Step]:
        builder, spec = self._builder, self._builder.spec
        observed: list[Any] = []
        rewards, masks, finished = [], [], []
        for env, action in zip(self._envs, split(spec.decode(*actions[BEHAVIOR])), strict=True):
            try:
                result = env.step(action)
            except NotImplementedError:
                _refuse_missing_step(env)
                raise
            try:
                obs, reward, terminated, truncated, info = result
                mask = keep(info["action_mask"]) if info and "action_mask" in info else None
                over = bool(terminated) | bool(truncated)
            except (TypeError, ValueError):
                raise misshapen("Gymnasium", "step", result, STEP_RESULT) from None
            obs = keep(obs)
            if over:
                finished.append((len(observed), obs, mask, bool(terminated)))
                obs, mask = _reset(env, None)
            observed.append(obs)
            rewards.append(reward)
            masks.append(mask)

        reward = builder.rewards(rewards)
        if not finished:
            return builder.step(None, spec.encode_each(observed), masks, reward)
        slots, final_obs, final_masks, terminations = zip(*finished, strict=True)
        ended = np.array(slots)
        endings = builder.endings(
            ended, spec.encode_each(final_obs), final_masks, reward[ended], np.array(terminations)
        )
        return builder.step(endings, spec.encode_each(observed), masks, reward, begun=ended)

    def render(self) -> Any:
        """Return what the first copy's own `render` does."""
        return self._envs[0].render()

    def close(self) -> None:
        for env in self._envs if self._owned else ():
            env.close()


def _seed_spaces(env: gymnasium.Env, seed: int) -> None:
    """Seed `sample()` of the spaces, with streams apart from the one that `reset(seed=seed)` starts."""
    inner = env.unwrapped
    for stream, name in enumerate(("observation_space", "action_space"), 1):
        # A space in the class would be one stream for all copies, those in evaluation included.
        shared = getattr(type(inner), name, None)
        if isinstance(shared, gymnasium.Space) and getattr(inner, name) is shared:
            setattr(inner, name, deepcopy(shared))
        for layer in (inner, env):
            if isinstance(space := getattr(layer, name, None), gymnasium.Space):
                space.seed(seed + stream * 2**30)


def _refuse_missing_step(env: gymnasium.Env) -> None:
    if (cls := type(env.unwrapped)).step is gymnasium.Env.step:
        raise WorldError(f"{cls.__name__} has no step(self, action). It returns {STEP_RESULT}.") from None


def _reset(env: gymnasium.Env, seed: int | None) -> tuple[Any, Any]:
    try:
        result = env.reset() if seed is None else env.reset(seed=seed)
    except TypeError as error:
        if not re.search(r"reset\(\) got an unexpected keyword argument '(seed|options)'", str(error)):
            raise
        raise WorldError(
            f"{error}. In Gymnasium it is reset(self, *, seed=None, options=None), "
            "and calls super().reset(seed=seed)."
        ) from None
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise misshapen("Gymnasium", "reset", result, "(obs, info)")
    return keep(result[0]), keep(result[1]["action_mask"]) if "action_mask" in result[1] else None
