"""Runs a world in which another library drives some agents, the guests. The host plays all the others."""

import os
import pkgutil
import secrets
import sys
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from sandlot.bridges.out.offer import Offer, first_allowed
from sandlot.core.checks import check_steps
from sandlot.core.environment import Actions, Actor, Reports, Step
from sandlot.core.errors import SettingsError, WorldError, suggest
from sandlot.core.specs import BehaviorSpec
from sandlot.simulation.arena import Arena
from sandlot.simulation.copies import classes_of
from sandlot.simulation.parameters import check_parameters, parameter_names
from sandlot.simulation.pictures import ticks_per_second
from sandlot.simulation.policies import HEURISTIC, as_policy, check_policy, fitted, own_actor
from sandlot.simulation.world import World
from sandlot.worlds import BUILT_IN

NOBODY = np.zeros(0, np.int64)
MOST_TURNS = 20_000
"""How often in a row the other agents may decide while a guest is waited for."""


class Host:
    """`policies` is as in `Academy`. `alone` says that there will be one guest in each copy."""

    def __init__(
        self,
        world: type | str,
        policies: Mapping[str, Any] | None,
        parameters: Mapping[str, Any] | None,
        compiled: bool | None,
        alone: bool,
    ) -> None:
        cls = _world_class(world)
        self.name = cls.__name__
        self.policies = _as_policies({} if policies is None else policies)
        heuristics = HEURISTIC in self.policies.values() or (alone and issubclass(cls, Arena))
        self._world = World(cls, compiled, parameters, heuristics)
        self._arguments = cls, dict(policies or {}), compiled, alone
        self._parameter_names = parameter_names(classes_of(self._world.arena_class))
        self._guests: dict[str, np.ndarray | None] = {}
        self._silence: dict[str, Step] = {}  # for the steps before a guest's behaviour first reports
        self.is_seeded = False
        self.open(1, 0)
        for name in self.policies:
            if name not in (known := self._world.behavior_names):
                raise SettingsError(f"{self.name} has no behaviour {name!r}. {suggest(str(name), known)}")
            if name in self.env.fixed:
                raise SettingsError(f"The behavior_type of {name} fixes its policy. Take it out of policies.")

    @property
    def free_behaviors(self) -> list[str]:
        """Those that the world does not play itself."""
        return [name for name in self._world.behavior_names if name not in self.env.fixed]

    def recipe(self, kind: type, *arguments: Any) -> tuple[Any, ...]:
        """Tell pickle to build `kind(host, *arguments)` anew, as Gymnasium's `EzPickle` does.

        Libraries multiply an environment in this way, and a living world cannot be pickled.
        """
        cls, given, compiled, alone = self._arguments
        policies = {name: os.fspath(p) if isinstance(p, os.PathLike) else p for name, p in given.items()}
        host = policies, self._world.parameters, compiled, alone
        return _rebuild, (kind, _address(cls) or cls, host, arguments)

    def steps_per_second(self, offers: Iterable[Offer]) -> float:
        """The pace at which these guests' steps show the world at its own speed."""
        pace = ticks_per_second(self.env.arenas[0])
        period = min(offer.spec.decision_period or 1 for offer in offers)
        return pace if period == 1 else pace / period

    def describe(self, names: Collection[str]) -> dict[str, Offer]:
        """Play a spare copy until these behaviours have shown their spaces."""
        env, seen = self.env, self._silence
        for _ in range(MOST_TURNS):
            news = env.advance()
            for name in news.keys() & set(names) - seen.keys():
                seen[name] = Step(news[name].endings.select(NOBODY), news[name].decisions.select(NOBODY))
            if len(seen) == len(names):
                masked = {name: seen[name].decisions.mask is not None for name in names}
                return {name: Offer(name, env.behaviors[name], masked[name]) for name in names}
            for name, (_, decisions) in news.items():
                env.answer(name, decisions.slot, _first_actions(env.behaviors[name], decisions))
        missing = next(name for name in names if name not in seen)
        raise WorldError(
            f"{missing} has observed nothing in {MOST_TURNS:,} steps, so its spaces are unknown. "
            "Set observation_size in its class."
        )

    def open(self, copies: int, seed: int) -> None:
        """Begin anew, with fresh objects."""
        self.env = self._world.open(copies, seed)
        self._actors: dict[str, Actor] = {}
        self._turns = 0

    def seed(self, copies: int, seed: int | None) -> None:
        """Open the copies that guests will play in. With no seed, each call gives other episodes."""
        self.open(copies, secrets.randbits(64) if seed is None else seed)
        self.is_seeded = True

    def invite(self, name: str, slots: np.ndarray | None = None) -> None:
        """Make guests of a behaviour's agents: those where `slots` is true, or all."""
        self._guests[name] = None if slots is None or slots.all() else slots

    def take_options(self, options: Mapping[str, Any] | None) -> bool:
        """Apply the "parameters" among a reset's options. Return whether there were any."""
        # Other keys must pass, since libraries and their API tests add their own.
        if options and (loose := self._parameter_names & (options.keys() - {"parameters"})):
            raise SettingsError(f'Pass a parameter as options={{"parameters": {{{min(loose)!r}: ...}}}}.')
        if parameters := (options or {}).get("parameters"):
            self.env.set_parameters(parameters)
            self._world.parameters |= check_parameters(classes_of(self._world.arena_class), parameters)
        return bool(parameters)

    def advance(self, only: np.ndarray | None = None, restart: bool = False) -> dict[str, Step]:
        """Tick on as the environment does, answer for the others, and return the guests' news."""
        env, news = self.env, self._silence.copy()
        steps = env.advance(only, restart)
        self._turns += 1
        check_steps(steps, env.behaviors, self._turns)
        for name, step in steps.items():
            if name not in self._guests:
                self._play(name, step)
            elif (invited := self._guests[name]) is None:
                news[name] = step
            else:
                self._play(name, _select(step, ~invited))
                news[name] = _select(step, invited)
        return news

    def impatient(self, who: str) -> WorldError:
        return WorldError(
            f"In {MOST_TURNS:,} steps, {self.name} has not asked {who} for a decision. "
            "Only an agent that takes part in the world's episodes can be driven from outside."
        )

    def _play(self, name: str, step: Step) -> None:
        if name not in self._actors:
            self._actors[name] = self._actor_for(name)
        if len(step.decisions) or len(step.endings):
            actions = self._actors[name].act(step)
            if len(step.decisions):
                self.env.answer(name, step.decisions.slot, actions)

    def _actor_for(self, name: str) -> Actor:
        if name in self.env.fixed:
            return self.env.fixed[name]
        policy = self.policies.get(name, HEURISTIC)
        if policy is HEURISTIC:
            return self.env.heuristic(name)
        check_policy(policy, name, self.env.behaviors[name])
        return own_actor(fitted(policy, name, self.env.behaviors[name]))


def _address(cls: type) -> str | None:
    """cloudpickle would send a script's class by value, and that loses the source that compiling needs."""
    module = sys.modules.get(cls.__module__)
    return f"{cls.__module__}:{cls.__name__}" if getattr(module, cls.__name__, None) is cls else None


def _rebuild(kind: type, world: type | str, host: tuple[Any, ...], arguments: tuple[Any, ...]) -> Any:
    return kind(Host(pkgutil.resolve_name(world) if isinstance(world, str) else world, *host), *arguments)


def _first_actions(spec: BehaviorSpec, decisions: Reports) -> Actions:
    choices = np.zeros((len(decisions), len(spec.branches)), np.int64)
    if decisions.mask is not None:
        choices = first_allowed(choices, decisions.mask, spec.branches)
    return Actions(np.zeros((len(decisions), spec.continuous_size)), choices)


def _select(step: Step, slots: np.ndarray) -> Step:
    endings, decisions = step
    return Step(endings.select(slots[endings.slot]), decisions.select(slots[decisions.slot]))


def _world_class(world: Any) -> Any:
    if not isinstance(world, str):
        if not isinstance(world, type):
            raise SettingsError(
                f"A world is an Agent or Arena class, or a built-in's name, but got {world!r}."
            )
        return world
    if world not in BUILT_IN:
        raise SettingsError(f"There is no built-in world {world!r}. {suggest(world, BUILT_IN)}")
    return pkgutil.resolve_name(BUILT_IN[world])


def _as_policies(policies: Any) -> dict[str, Any]:
    if not isinstance(policies, Mapping):
        raise SettingsError(f"policies maps behaviours to policies, but got a {type(policies).__name__}.")
    return {
        name: HEURISTIC if each in (HEURISTIC, None) else as_policy(each, name)
        for name, each in policies.items()
    }
