"""Steps a Gymnasium vector environment, in whichever of the three ways it resets."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from sandlot.bridges.gym_steps import BEHAVIOR, NOBODY, StepBuilder, take
from sandlot.core.environment import Actions, Step
from sandlot.core.errors import WorldError


class GymVector:
    """An `Environment` over a vector environment."""

    compiled = False

    def __init__(self, env: VectorEnv, builder: StepBuilder, seed: int, owned: bool) -> None:
        self.behaviors = {BEHAVIOR: builder.spec}
        self.copies = env.num_envs
        self.render_fps = env.metadata.get("render_fps")
        self._env = env
        self._mode = declared_mode(env)
        self._builder = builder
        self._seed = seed
        self._owned = owned
        self._resetting = NOBODY  # copies whose next step is only a reset

    def reset(self) -> Mapping[str, Step]:
        builder = self._builder
        obs, info = self._env.reset(seed=self._seed)
        reward = np.zeros(self.copies)
        return builder.step(None, builder.spec.encode(obs), _masks(info), reward, builder.everyone)

    def step(self, actions: Mapping[str, Actions]) -> Mapping[str, Step]:
        builder, spec = self._builder, self._builder.spec
        raw_obs, rewards, terminated, truncated, info = self._env.step(spec.decode(*self._for_all(actions)))
        obs, masks, reward = spec.encode(raw_obs), _masks(info), builder.rewards(rewards)
        done = np.logical_or(terminated, truncated)
        ended, begun = done.nonzero()[0], self._resetting
        self._resetting = NOBODY
        if not len(ended):
            return builder.step(None, obs, masks, reward, begun)

        if self._mode is AutoresetMode.SAME_STEP:
            if "final_obs" not in info:
                raise WorldError("The vector environment resets in the same step, but gave no 'final_obs'.")
            final_obs = spec.encode_each([info["final_obs"][i] for i in ended])
            all_masks = _masks(info.get("final_info", {}))
        else:
            final_obs, all_masks = take(obs, ended), masks
        final_masks = all_masks and [all_masks[i] for i in ended]
        endings = builder.endings(
            ended, final_obs, final_masks, reward[ended], np.asarray(terminated, bool)[ended]
        )

        if self._mode is AutoresetMode.NEXT_STEP:
            self._resetting = ended
            return builder.step(endings, obs, masks, reward, begun, deciding=(~done).nonzero()[0])
        if self._mode is AutoresetMode.DISABLED:
            masks = self._reset_finished(done, obs, masks)
        return builder.step(endings, obs, masks, reward, begun=ended)

    def render(self) -> Any:
        """Return what the first copy's own `render` does."""
        frames = self._env.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        if self._owned:
            self._env.close()

    def _for_all(self, actions: Mapping[str, Actions]) -> Actions:
        """Add a row for each copy that is only resetting, which ignores it."""
        if not len(self._resetting):
            return actions[BEHAVIOR]
        spec = self._builder.spec
        continuous = np.zeros((self.copies, spec.continuous_size), np.float32)
        discrete = np.zeros((self.copies, len(spec.branches)), np.int64)
        deciding = np.ones(self.copies, bool)
        deciding[self._resetting] = False
        if deciding.any():
            continuous[deciding], discrete[deciding] = actions[BEHAVIOR]
        return Actions(continuous, discrete)

    def _reset_finished(
        self, done: np.ndarray, obs: dict[str, np.ndarray], masks: list | None
    ) -> list | None:
        """Reset the copies that are done, put their first observations into `obs` and return all masks."""
        raw_obs, info = self._env.reset(options={"reset_mask": done.copy()})
        for name, values in self._builder.spec.encode(raw_obs).items():
            obs[name][done] = values[done]
        first_masks = _masks(info)
        if masks is None and first_masks is None:
            return None
        absent = [None] * self.copies
        return [((first_masks if done[i] else masks) or absent)[i] for i in range(self.copies)]


def declared_mode(env: VectorEnv) -> AutoresetMode:
    declared = env.metadata.get("autoreset_mode")
    try:
        return AutoresetMode(declared)
    except ValueError:
        raise WorldError(
            f"The vector environment's metadata['autoreset_mode'] is {declared!r}. Set it to "
            "gymnasium.vector.AutoresetMode.NEXT_STEP, SAME_STEP or DISABLED, whichever it follows."
        ) from None


def _masks(info: dict[str, Any]) -> list | None:
    """Return each copy's `action_mask`, or None for a copy that gave none."""
    if "action_mask" not in info:
        return None
    masks = info["action_mask"]
    given = info.get("_action_mask", [True] * len(masks))
    return [mask if has else None for mask, has in zip(masks, given, strict=True)]
