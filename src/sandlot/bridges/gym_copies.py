"""Steps a list of Gymnasium environments in one tight loop, which costs far less than `SyncVectorEnv`."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np

from sandlot.bridges.gym_steps import BEHAVIOR, StepBuilder
from sandlot.core.environment import Actions, Step
from sandlot.core.errors import WorldError


class GymCopies:
    """An `Environment` over single environments, each reset as soon as its episode ends."""

    compiled = False

    def __init__(self, envs: Sequence[gymnasium.Env], builder: StepBuilder, seed: int, owned: bool) -> None:
        self.behaviors = {BEHAVIOR: builder.spec}
        self.copies = len(envs)
        self._envs = envs
        self._builder = builder
        self._seed = seed
        self._owned = owned

    def reset(self) -> Mapping[str, Step]:
        builder = self._builder
        obs, masks = zip(*(_reset(env, self._seed + i) for i, env in enumerate(self._envs)), strict=True)
        reward = np.zeros(self.copies)
        return builder.step(None, builder.spec.encode_each(obs), _given(masks), reward, builder.everyone)

    def step(self, actions: Mapping[str, Actions]) -> Mapping[str, Step]:
        builder, spec = self._builder, self._builder.spec
        observed: list[Any] = []
        rewards, masks, finished = [], [], []
        for env, action in zip(self._envs, _rows(spec.decode(*actions[BEHAVIOR])), strict=True):
            result = env.step(action)
            try:
                obs, reward, terminated, truncated, info = result
                mask = _keep(info["action_mask"]) if info and "action_mask" in info else None
            except (TypeError, ValueError):
                raise _misshapen("step", result, "(obs, reward, terminated, truncated, info)") from None
            obs = _keep(obs)
            if terminated or truncated:
                finished.append((len(observed), obs, mask, bool(terminated)))
                obs, mask = _reset(env, None)
            observed.append(obs)
            rewards.append(reward)
            masks.append(mask)

        reward = builder.rewards(rewards)
        if not finished:
            return builder.step(None, spec.encode_each(observed), _given(masks), reward)
        slots, final_obs, final_masks, terminations = zip(*finished, strict=True)
        ended = np.array(slots)
        endings = builder.endings(
            ended, spec.encode_each(final_obs), _given(final_masks), reward[ended], np.array(terminations)
        )
        return builder.step(endings, spec.encode_each(observed), _given(masks), reward, begun=ended)

    def close(self) -> None:
        for env in self._envs if self._owned else ():
            env.close()


def _reset(env: gymnasium.Env, seed: int | None) -> tuple[Any, Any]:
    result = env.reset() if seed is None else env.reset(seed=seed)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise _misshapen("reset", result, "(obs, info)")
    return _keep(result[0]), _keep(result[1]["action_mask"]) if "action_mask" in result[1] else None


def _keep(value: Any) -> Any:
    """Copy on receipt, since an environment may write over what it returned."""
    return value.copy() if type(value) is np.ndarray else deepcopy(value)


def _given(masks: Sequence[Any]) -> Sequence[Any] | None:
    for mask in masks:
        if mask is not None:
            return masks
    return None


def _rows(batch: Any) -> Iterable[Any]:
    """Split a batch of actions into one action for each copy."""
    if isinstance(batch, dict):
        return [dict(zip(batch, row, strict=True)) for row in _rows(tuple(batch.values()))]
    return zip(*map(_rows, batch), strict=True) if isinstance(batch, tuple) else batch


def _misshapen(method: str, result: Any, expected: str) -> WorldError:
    parts = result if isinstance(result, tuple) else [result]
    got = ", ".join(type(part).__name__ for part in parts)
    return WorldError(f"The environment's {method}() returned ({got}). In Gymnasium it returns {expected}.")
