"""PettingZoo environments, parallel or turn-based, as a source of experience."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from threading import Event
from typing import Any

import numpy as np
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.conversions import aec_to_parallel_wrapper
from pettingzoo.utils.wrappers import AssertOutOfBoundsWrapper, OrderEnforcingWrapper

from sandlot.bridges.factory import Factory, first_seed
from sandlot.bridges.gym_spaces import ImageLayout
from sandlot.bridges.zoo_cast import Cast
from sandlot.bridges.zoo_games import ParallelGame, Table, TurnGame
from sandlot.bridges.zoo_steps import Gatherer, Seat
from sandlot.core.environment import Actions, Environment, Step
from sandlot.core.specs import BehaviorSpec


class ZooSource:
    """Opens copies of a PettingZoo environment.

    One that is ready made stays the caller's: every `open` drives that same object, and nothing closes it.
    """

    compiled = False

    def __init__(
        self,
        target: Factory | AECEnv | ParallelEnv,
        *,
        image_layout: ImageLayout | None = None,
        info_masks: bool = True,
    ) -> None:
        self._target = target
        self.maker = target.function if isinstance(target, Factory) else None
        self._image_layout = image_layout
        self._info_masks = info_masks
        sample = target.peek() if isinstance(target, Factory) else target
        roles = Cast(sample, image_layout).listed.values()
        self.agents_per_copy = max(1, len(roles))
        names = [role.behavior for role in roles]
        self.shares = {name: names.count(name) / len(names) for name in dict.fromkeys(names)}
        """Each behaviour's share of `possible_agents`."""
        limit = getattr(sample.unwrapped, "max_cycles", None)
        self.longest_episode = limit if isinstance(limit, int) and limit > 0 else None

    def open(self, copies: int, seed: int | np.random.SeedSequence) -> Environment:
        with ExitStack() as owned:
            if isinstance(target := self._target, Factory):
                envs = [_unchecked(owned.enter_context(closing(target.make()))) for _ in range(copies)]
            else:
                envs = [target]
            cast = Cast(envs[0], self._image_layout)
            return ZooCopies(envs, cast, self._info_masks, first_seed(seed), owned.pop_all())


class ZooCopies:
    """An `Environment` over PettingZoo environments, each reset as soon as it has no agents left."""

    compiled = False

    def __init__(
        self, envs: Sequence[Any], cast: Cast, info_masks: bool, seed: int, owned: ExitStack
    ) -> None:
        self.behaviors: dict[str, BehaviorSpec] = {}
        self.copies = len(envs)
        self.render_fps = getattr(envs[0], "metadata", {}).get("render_fps")
        self._first = envs[0]
        self._cast = cast
        self._info_masks = info_masks
        self._seed = seed
        self._owned = owned
        self._gatherers: dict[str, Gatherer] = {}
        parallel_game = partial(ParallelGame, warned=Event())
        self._games = [
            (parallel_game if isinstance(env, ParallelEnv) else TurnGame)(
                env, Table(partial(self._seat, env, copy), cast.is_duel)
            )
            for copy, env in enumerate(envs)
        ]
        for name in cast.forms:
            self._add_behavior(name)

    def reset(self) -> Mapping[str, Step]:
        for copy, game in enumerate(self._games):
            game.reset(self._seed + copy)
        return self._news()

    def step(self, actions: Mapping[str, Actions]) -> Mapping[str, Step]:
        for name, gatherer in self._gatherers.items():
            if gatherer.deciding:
                gatherer.answer(actions[name])
        for game in self._games:
            game.step()
        return self._news()

    def render(self) -> Any:
        """Return what the first copy's own `render` does."""
        return self._first.render()

    def close(self) -> None:
        self._owned.close()

    def _news(self) -> dict[str, Step]:
        return {name: gatherer.step() for name, gatherer in self._gatherers.items()}

    def _add_behavior(self, name: str) -> None:
        self._gatherers[name] = Gatherer(self._cast.forms[name], self._info_masks)
        self.behaviors[name] = self._cast.forms[name].spec

    def _seat(self, env: Any, copy: int, agent: Hashable) -> Seat:
        name, team = self._cast.role_of(env, agent)
        if name not in self._gatherers:
            self._add_behavior(name)
        return self._gatherers[name].seat(agent, copy, team)


def _unchecked(env: Any) -> Any:
    """Take out the wrappers that only check calls, since each one slows every attribute that is read."""
    if type(env) is aec_to_parallel_wrapper:
        env.aec_env = _unchecked(env.aec_env)
    return _unchecked(env.env) if type(env) in (OrderEnforcingWrapper, AssertOutOfBoundsWrapper) else env
