"""Which behaviour each agent reports to, and by which model it acts. Only `set_model` changes either.

An agent stays in the tables of the cohort that it was declared in. Where it has moved to another behaviour,
its rows are handed over under a slot of that behaviour's.
"""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from sandlot.core.environment import Actions, Actor, Reports, Step
from sandlot.core.errors import WorldError
from sandlot.core.returns import covering
from sandlot.core.specs import BehaviorSpec, misfit
from sandlot.simulation.policies import as_policy
from sandlot.simulation.state import GONE

if TYPE_CHECKING:
    from sandlot.simulation.agent import Agent
    from sandlot.simulation.cohort import Cohort

R = TypeVar("R", bound=Reports)


class Route(NamedTuple):
    behavior: str
    policy: Actor | None = None


class Routes:
    def __init__(self) -> None:
        self.cohorts: dict[str, Cohort] = {}
        self.specs: dict[str, BehaviorSpec] = {}
        self.types: dict[str, str] = {}
        """Each behaviour's `behavior_type`."""
        self.models: dict[str, np.ndarray] = {}
        """For the behaviours in which `set_model` has named a model: by slot, the policy or None."""
        self.slot_counts: Counter[str] = Counter()
        self._moves: dict[Cohort, _Moves] = {}
        self._visitors: dict[str, dict[Cohort, np.ndarray]] = defaultdict(dict)  # their slots at home, or -1
        self._listed: set[tuple[str, Cohort]] = set()
        self._loaded: dict[tuple[str, str, str | None], Actor | None] = {}

    def join(self, cohort: Cohort) -> None:
        self.cohorts[cohort.name] = cohort
        self.types.setdefault(cohort.name, cohort.behavior_type)

    def new_slot(self, behavior: str) -> int:
        self.slot_counts[behavior] += 1
        return self.slot_counts[behavior] - 1

    def swap(self, agent: Agent, behavior: str, model: Any, device: str | None, under_way: bool) -> bool:
        """Note a route for the agent's next episode, or for this one. Return whether it is a change."""
        if not (isinstance(behavior, str) and behavior):
            raise WorldError(
                f"set_model takes a behaviour's name first, and then a model, but got {behavior!r}."
            )
        if isinstance(model, str | os.PathLike):
            if (key := (os.fspath(model), behavior, device)) not in self._loaded:
                self._loaded[key] = as_policy(model, behavior, device)
            policy = self._loaded[key]
        else:
            policy = as_policy(model, behavior, device)
        cohort, slot = agent._life._cohort, agent._life.slot
        if cohort not in self._moves:
            self._moves[cohort] = _Moves(cohort.name)
        moves, route = self._moves[cohort], Route(behavior, policy)
        before, at_once = moves.asked.get(slot) or (moves.routes.get(slot, Route(cohort.name)), False)
        changed = before.behavior != behavior or before.policy is not policy
        moves.asked[slot] = route, not under_way or (at_once and not changed)
        agent.behavior_name = behavior
        return changed

    def forget(self, cohort: Cohort, slot: int) -> None:
        """Send a slot's next agent the way that it was declared."""
        if cohort in self._moves:
            self._moves[cohort].asked[slot] = Route(cohort.name), True

    def members(self, behavior: str) -> list[Any]:
        """By slot, the agents that report to a behaviour or have done so."""
        found = dict(self.cohorts[behavior].agents) if behavior in self.cohorts else {}
        for cohort, homes in self._visitors.get(behavior, {}).items():
            found |= {slot: cohort.agents[home] for slot, home in enumerate(homes.tolist()) if home >= 0}
        return [found[slot] for slot in sorted(found)]

    def homes(self, behavior: str, slots: np.ndarray) -> Iterator[tuple[Cohort, Any, np.ndarray]]:
        """For some of a behaviour's slots, yield each cohort, its rows among them, and their slots there."""
        at_home = np.ones(len(slots), bool)
        for cohort, homes in self._visitors.get(behavior, {}).items():
            own = covering(homes, slots, -1)[slots]
            at_home &= own < 0
            yield cohort, own >= 0, own[own >= 0]
        if behavior in self.cohorts:
            yield self.cohorts[behavior], at_home, slots[at_home]

    def answer(self, behavior: str, slots: np.ndarray, actions: Actions) -> None:
        if behavior not in self._visitors:
            self.cohorts[behavior].apply(slots, actions)
            return
        for cohort, rows, own in self.homes(behavior, slots):
            cohort.apply(own, Actions(actions.continuous[rows], actions.discrete[rows]))

    def list_specs(self) -> None:
        """List the behaviours that have declared their size."""
        for cohort in self.cohorts.values():
            if cohort.settle_spec():
                self._list(cohort.name, cohort)

    def take_steps(self) -> dict[str, Step]:
        """Collect what each behaviour has reported since the last call."""
        steps: dict[str, Step] = {}
        for cohort in self.cohorts.values():
            if (whole := cohort.take_step()) is None:
                continue
            for name, step in self._deal(cohort, whole) if cohort in self._moves else [(cohort.name, whole)]:
                if (name, cohort) not in self._listed:
                    self._list(name, cohort)
                if name in steps:
                    step = Step(
                        _joined(steps[name].endings, step.endings),
                        _joined(steps[name].decisions, step.decisions),
                    )
                steps[name] = step
        return steps

    def _list(self, behavior: str, cohort: Cohort) -> None:
        assert cohort.spec
        self.types.setdefault(behavior, cohort.behavior_type)
        if difference := misfit(self.specs.setdefault(behavior, cohort.spec), cohort.spec):
            raise WorldError(
                f"set_model put agents with different spaces in behaviour {behavior!r}: {difference}"
            )
        self._listed.add((behavior, cohort))

    def _deal(self, cohort: Cohort, step: Step) -> Iterator[tuple[str, Step]]:
        """Endings go the way that their episodes went, and decisions the new way."""
        moves, (endings, decisions) = self._moves[cohort], step
        moves.cover(np.concatenate([endings.slot, decisions.slot]))
        before = moves.behavior_of[endings.slot]
        for slot in moves.routes.keys() & endings.slot[cohort.fates == GONE].tolist():
            if not moves.asked.get(slot, (None, False))[1]:
                self.forget(cohort, slot)
                cohort.agents[slot].behavior_name = cohort.name
        ended = set(endings.slot.tolist()) if moves.asked else set()
        for slot in [slot for slot, (_, at_once) in moves.asked.items() if at_once or slot in ended]:
            self._move(cohort, slot, moves.asked.pop(slot)[0])
        after = moves.behavior_of[decisions.slot]
        for number, (name, slots) in enumerate(moves.slots.items()):
            part = Step(endings.select(before == number), decisions.select(after == number))
            for reports in part if number else ():
                reports.slot = slots[reports.slot]
            yield name, part

    def _move(self, cohort: Cohort, home: int, route: Route) -> None:
        moves, name, slot = self._moves[cohort], route.behavior, home
        moves.slots.setdefault(name, np.zeros(0, np.int64))
        moves.cover(np.array([home]))
        moves.routes[home], moves.behavior_of[home] = route, list(moves.slots).index(name)
        if name != cohort.name:
            if moves.slots[name][home] < 0:
                moves.slots[name][home] = self.new_slot(name)
            slot, visitors = int(moves.slots[name][home]), self._visitors[name]
            visitors[cohort] = covering(visitors.get(cohort, np.zeros(0, np.int64)), np.array([slot]), -1)
            visitors[cohort][slot] = home
        if route.policy is not None or name in self.models:
            self.models[name] = covering(self.models.get(name, np.zeros(0, object)), np.array([slot]), None)  # type: ignore[arg-type]
            self.models[name][slot] = route.policy


class _Moves:
    """The routes of one cohort's agents, by their slots in it."""

    def __init__(self, home: str) -> None:
        self.routes: dict[int, Route] = {}
        self.asked: dict[int, tuple[Route, bool]] = {}  # and whether it holds without waiting for an ending
        self.slots = {home: np.zeros(0, np.int64)}  # in each behaviour that one has gone to, or -1
        self.behavior_of = np.zeros(0, np.int64)  # as its place in `slots`

    def cover(self, slots: np.ndarray) -> None:
        self.behavior_of = covering(self.behavior_of, slots)
        self.slots = {name: covering(each, slots, -1) for name, each in self.slots.items()}


def _joined(a: R, b: R) -> R:
    masks = [each.mask for each in (a, b) if each.mask is not None]
    for each in (a, b) if masks else ():
        each.mask = np.ones((len(each), masks[0].shape[1]), bool) if each.mask is None else each.mask
    names = [name for name in a.__dataclass_fields__ if name not in ("obs", "mask")]
    return type(a)(
        obs={name: np.concatenate([values, b.obs[name]]) for name, values in a.obs.items()},
        mask=np.concatenate([a.mask, b.mask]) if masks else None,
        **{name: np.concatenate([getattr(a, name), getattr(b, name)]) for name in names},
    )
