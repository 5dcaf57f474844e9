"""Gymnasium environments as a source of experience: an id, a factory, or one that is ready made."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv
from gymnasium.wrappers import OrderEnforcing, TimeLimit

from sandlot.bridges.factory import Factory, first_seed, refuse_parameters
from sandlot.bridges.gym_copies import GymCopies
from sandlot.bridges.gym_spaces import ImageLayout, to_spec
from sandlot.bridges.gym_steps import StepBuilder
from sandlot.bridges.gym_vector import GymVector, declared_mode
from sandlot.core.environment import Environment
from sandlot.core.errors import SettingsError, SpaceError

AnyEnv = gymnasium.Env | VectorEnv


class GymSource:
    """Opens copies of a Gymnasium environment. `parameters` go to its constructor.

    A vector environment brings its own number of copies. One that is ready made, vector or not,
    stays the caller's: every `open` drives that same object, and nothing closes it.
    """

    compiled = False
    agents_per_copy = 1

    def __init__(
        self,
        target: str | Callable[..., AnyEnv] | Factory | AnyEnv,
        parameters: Mapping[str, Any] | None = None,
        *,
        image_layout: ImageLayout | None = None,
        info_masks: bool = True,
    ) -> None:
        self.ready_made = isinstance(target, AnyEnv)
        self.longest_episode: int | None = None
        """The declared `max_episode_steps`, which is known once a copy has been opened."""
        self._target: Any = target
        self._image_layout = image_layout
        self._info_masks = info_masks
        if self.ready_made:
            refuse_parameters(parameters)
        elif isinstance(target, str):
            self._target = Factory(partial(_make_id, target), parameters, target)
        elif callable(target):
            self._target = Factory(target, parameters)
        self.maker = self._target.function if isinstance(self._target, Factory) else None

    def open(self, copies: int, seed: int | np.random.SeedSequence) -> Environment:
        owned = not self.ready_made
        with ExitStack() as unless_opened:

            def make() -> Any:
                return unless_opened.enter_context(closing(self._make())) if owned else self._target

            first = make()
            self.longest_episode = _step_limit(first)
            opened: Environment
            if isinstance(first, VectorEnv):
                builder = self._builder(
                    (first.single_observation_space, first.single_action_space), first.num_envs
                )
                opened = _open_vector(first, builder, first_seed(seed), owned)
            else:
                builder = self._builder(_spaces(first), copies if owned else 1)
                envs = [first, *(make() for _ in builder.everyone[1:])]
                for env in envs[1:]:
                    if _spaces(env) != _spaces(first):
                        raise SpaceError(
                            f"Copies differ in their spaces: {_spaces(first)} and {_spaces(env)}."
                        )
                opened = GymCopies(envs, builder, first_seed(seed), owned)
            unless_opened.pop_all()
        return opened

    def _builder(self, spaces: tuple[Any, Any], copies: int) -> StepBuilder:
        return StepBuilder(to_spec(*spaces, self._image_layout), copies, self._info_masks)

    def _make(self) -> AnyEnv:
        env = self._target.make()
        if not isinstance(env, AnyEnv):
            raise SettingsError(
                f"{self._target.name} returned a {type(env).__name__}, which is no Gymnasium environment."
            )
        return env


def name_of(env: AnyEnv) -> str:
    """Return an environment's id, or else the name of the class inside its wrappers."""
    inner = env.unwrapped
    return inner.spec.id if inner.spec else type(inner).__name__


def _step_limit(env: Any) -> int | None:
    """Return the lowest limit that an environment or one of its wrappers declares."""
    if isinstance(env.unwrapped, SyncVectorEnv):
        return max(_step_limit(copy) or 0 for copy in env.unwrapped.envs) or None
    if isinstance(env, VectorEnv):
        return env.spec.max_episode_steps if env.spec else None
    limits = []
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, TimeLimit):
            limits.append(env._max_episode_steps)  # its `spec` tells only for a registered environment
        env = env.env
    return min(limits, default=None)


def _open_vector(env: VectorEnv, builder: StepBuilder, seed: int, owned: bool) -> Environment:
    declared_mode(env)
    # A bare SyncVectorEnv only loops over its copies. Our loop is quicker, and copies a final observation
    # before the reset can write over it.
    if type(env) is SyncVectorEnv:
        return GymCopies(env.envs, builder, seed, owned)
    return GymVector(env, builder, seed, owned)


def _make_id(env_id: str, /, **parameters: Any) -> gymnasium.Env:
    try:
        return _unchecked(gymnasium.make(env_id, **{"disable_env_checker": True, **parameters}))
    except gymnasium.error.DependencyNotInstalled as error:
        fix = 'Box2D is missing. In the Sandlot folder, run: pip install ".[box2d]"'
        raise SettingsError(f"gym:{env_id}: {fix if 'Box2D' in str(error) else error}") from None
    except gymnasium.error.Error as error:
        raise SettingsError(f"gym:{env_id}: {error}") from None
    except ModuleNotFoundError as error:
        if not env_id.startswith(f"{getattr(error.__cause__, 'name', None)}:"):
            raise
        raise SettingsError(f"gym:{env_id}: {error}") from None


def _unchecked(env: gymnasium.Env) -> gymnasium.Env:
    """Take out the wrapper that only checks that reset comes before step."""
    if isinstance(env, TimeLimit):
        env.env = _unchecked(env.env)
    return env.env if isinstance(env, OrderEnforcing) else env


def _spaces(env: gymnasium.Env) -> tuple[Any, Any]:
    return getattr(env, "observation_space", None), getattr(env, "action_space", None)
