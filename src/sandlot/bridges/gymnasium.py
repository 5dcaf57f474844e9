"""Gymnasium environments as a source of experience: an id, a factory, or one that is ready made."""

import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from typing import Any
from weakref import WeakValueDictionary

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv
from gymnasium.wrappers import OrderEnforcing, TimeLimit

from sandlot.bridges.gym_copies import GymCopies
from sandlot.bridges.gym_spaces import ImageLayout, to_spec
from sandlot.bridges.gym_steps import StepBuilder
from sandlot.bridges.gym_vector import GymVector, declared_mode
from sandlot.core.environment import Environment
from sandlot.core.errors import SettingsError, SpaceError, suggest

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
        target: str | Callable[..., AnyEnv] | AnyEnv,
        parameters: Mapping[str, Any] | None = None,
        *,
        image_layout: ImageLayout | None = None,
        info_masks: bool = True,
    ) -> None:
        self.ready_made = isinstance(target, AnyEnv)
        self.longest_episode: int | None = None
        """The declared `max_episode_steps`, which is known once a copy has been opened."""
        self._target = target
        self._parameters = dict(parameters or {})
        self._image_layout = image_layout
        self._info_masks = info_masks
        self._made: WeakValueDictionary[int, AnyEnv] = WeakValueDictionary()
        if self.ready_made and self._parameters:
            raise SettingsError("world.* goes to a constructor, but this environment is already made.")
        if callable(target) and not self.ready_made:
            _check_arguments(target, self._parameters)

    def open(self, copies: int, seed: int | np.random.SeedSequence) -> Environment:
        # Copy i gets this plus i. It is hashed so that runs share no stream, and small enough for any seeder.
        first_seed = int(np.random.default_rng(seed).integers(2**30))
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
                opened = _open_vector(first, builder, first_seed, owned)
            else:
                builder = self._builder(_spaces(first), copies if owned else 1)
                envs = [first, *(make() for _ in builder.everyone[1:])]
                for env in envs[1:]:
                    if _spaces(env) != _spaces(first):
                        raise SpaceError(
                            f"Copies differ in their spaces: {_spaces(first)} and {_spaces(env)}."
                        )
                opened = GymCopies(envs, builder, first_seed, owned)
            unless_opened.pop_all()
        return opened

    def _builder(self, spaces: tuple[Any, Any], copies: int) -> StepBuilder:
        return StepBuilder(to_spec(*spaces, self._image_layout), copies, self._info_masks)

    def _make(self) -> AnyEnv:
        target: Any = self._target
        env = _make_id(target, self._parameters) if isinstance(target, str) else target(**self._parameters)
        if not isinstance(env, AnyEnv):
            raise SettingsError(
                f"{_name(target)} returned a {type(env).__name__}. A target is an Agent or Arena class, "
                "or a function or class that returns a Gymnasium environment."
            )
        if id(env.unwrapped) in self._made:
            raise SettingsError(
                f"{_name(target)} returned the same environment twice. Make a new one on every call."
            )
        self._made[id(env.unwrapped)] = env.unwrapped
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


def _make_id(env_id: str, parameters: dict[str, Any]) -> gymnasium.Env:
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
    except TypeError as error:
        refused = re.search(r"unexpected keyword argument '(\w+)'", str(error))
        if not refused or refused[1] not in parameters:
            raise
        raise SettingsError(
            f"world.{refused[1]}: the constructor of {env_id} has no such argument."
        ) from None


def _unchecked(env: gymnasium.Env) -> gymnasium.Env:
    """Take out the wrapper that only checks that reset comes before step."""
    if isinstance(env, TimeLimit):
        env.env = _unchecked(env.env)
    return env.env if isinstance(env, OrderEnforcing) else env


def _check_arguments(factory: Callable[..., Any], parameters: dict[str, Any]) -> None:
    try:
        signature = inspect.signature(factory)
    except ValueError:
        return  # native code may not tell
    try:
        signature.bind(**parameters)
    except TypeError as error:
        unknown = [name for name in parameters if name not in signature.parameters]
        hint = suggest(unknown[0], signature.parameters) if unknown else "Pass arguments as world.NAME."
        raise SettingsError(f"Cannot call {_name(factory)}: {error}. {hint}") from None


def _spaces(env: gymnasium.Env) -> tuple[Any, Any]:
    return getattr(env, "observation_space", None), getattr(env, "action_space", None)


def _name(factory: Any) -> str:
    return getattr(factory, "__name__", repr(factory))
