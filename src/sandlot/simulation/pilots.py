"""What drives a behaviour that no trainer does: each agent's model, or else its heuristic."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

import numpy as np

from sandlot.core.environment import Actions, Actor, Step
from sandlot.core.errors import SettingsError
from sandlot.core.returns import covering
from sandlot.core.specs import BehaviorSpec
from sandlot.simulation import tick
from sandlot.simulation.agent import Agent
from sandlot.simulation.policies import check_policy, fitted, own_actor

if TYPE_CHECKING:
    from sandlot.simulation.engine import Engine

logger = logging.getLogger("sandlot")


class Heuristic:
    """Answers a behaviour's decisions by running its agents' `heuristic`."""

    def __init__(self, engine: Engine, behavior: str) -> None:
        self._engine = engine
        self._behavior = behavior

    def act(self, step: Step) -> Actions:
        routes, slots = self._engine.routes, step.decisions.slot
        actions = _blank(routes.specs[self._behavior], len(slots))
        if not len(slots):
            return actions
        homes = list(routes.homes(self._behavior, slots))
        if self._behavior not in self._engine.scripted:
            self._engine.scripted.add(self._behavior)
            if any(cls.heuristic is Agent.heuristic for cohort, _, _ in homes for cls in cohort.classes):
                logger.warning("%s has no policy and no heuristic, so it takes zero actions.", self._behavior)
        for cohort, _, own in homes:
            cohort.by_heuristic[own] = True
        self._engine.run(tick.HEURISTICS)
        for cohort, rows, own in homes:
            cohort.by_heuristic[own] = False
            actions.continuous[rows], actions.discrete[rows] = cohort.chosen(own)
        return actions


class Pilot:
    """Drives each agent by the model that `set_model` gave it, else by `policy`, else by its heuristic."""

    def __init__(self, engine: Engine, behavior: str, policy: Actor | None = None) -> None:
        self._routes = engine.routes
        self._behavior = behavior
        self._default = policy
        if policy is None and self._routes.types[behavior] != "inference":
            self._default = Heuristic(engine, behavior)
        self._drivers = np.zeros(0, object)  # by slot, the model that its open episode began with
        self._actors: dict[int, tuple[Actor, Actor]] = {}  # by id, a policy and what plays by it
        self._tidy_at = 64

    def act(self, step: Step) -> Actions:
        routes, name, (endings, decisions) = self._routes, self._behavior, step
        if name not in routes.models:
            return self._ask(self._default, step)
        both = np.concatenate([endings.slot, decisions.slot])
        self._drivers = covering(self._drivers, both, None)  # type: ignore[arg-type]
        ended = self._drivers[endings.slot].tolist()
        self._drivers[endings.slot] = None
        self._drivers[decisions.slot] = covering(routes.models[name], both, None)[decisions.slot]  # type: ignore[arg-type]
        asking = self._drivers[decisions.slot].tolist()

        actions = _blank(routes.specs[name], len(decisions))
        ended_ids, asking_ids = (np.array(list(map(id, each)), np.int64) for each in (ended, asking))
        for key, model in dict(zip(map(id, ended + asking), ended + asking, strict=True)).items():
            rows = asking_ids == key
            part = Step(endings.select(ended_ids == key), decisions.select(rows))
            answer = self._ask(self._default if model is None else model, part)
            if rows.any():
                actions.continuous[rows], actions.discrete[rows] = answer
        if len(self._actors) > self._tidy_at:  # a game may swap in new models without end
            playing = {id(self._default), *map(id, self._drivers)}
            self._actors = {key: pair for key, pair in self._actors.items() if key in playing}
            self._tidy_at = 2 * len(self._actors) + 64
        return actions

    def _ask(self, policy: Actor | None, step: Step) -> Actions:
        spec = self._routes.specs[self._behavior]
        if policy is None:
            if len(step.decisions):
                raise SettingsError(
                    f"{self._behavior} has behavior_type 'inference', but no model. "
                    "Give it a policy, or call `set_model`."
                )
            return _blank(spec, 0)
        if id(policy) not in self._actors:
            check_policy(policy, self._behavior, spec)
            self._actors[id(policy)] = policy, own_actor(fitted(policy, self._behavior, spec))
        return self._actors[id(policy)][1].act(step)


def _blank(spec: BehaviorSpec, count: int) -> Actions:
    return Actions(np.zeros((count, spec.continuous_size)), np.zeros((count, len(spec.branches)), np.int64))
