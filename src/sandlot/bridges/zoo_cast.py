"""Decides which behaviour and team each agent of a PettingZoo environment belongs to."""

import re
from collections.abc import Hashable
from typing import Any, NamedTuple

from gymnasium import spaces

from sandlot.bridges.gym_spaces import ImageLayout, to_spec
from sandlot.bridges.values import MASK
from sandlot.core.errors import SpaceError
from sandlot.core.specs import BehaviorSpec


class Form(NamedTuple):
    """What an agent observes and does."""

    spec: BehaviorSpec
    observes_mask: bool


class Role(NamedTuple):
    behavior: str
    team: int


class Cast:
    """Agents share a behaviour if their spaces agree, and so do their names but for a closing number."""

    def __init__(self, env: Any, image_layout: ImageLayout | None) -> None:
        self.forms: dict[str, Form] = {}
        """By behaviour. It grows if an agent appears that `possible_agents` does not list."""
        self._image_layout = image_layout
        self._teams: dict[str, int] = {}
        kin: dict[str, dict[Form, list[Hashable]]] = {}
        listed = list(getattr(env, "possible_agents", ()))
        for agent in listed:
            kin.setdefault(_stem(agent), {}).setdefault(self._form(env, agent), []).append(agent)

        self.is_duel = len(listed) == 2
        self.listed: dict[Hashable, Role] = {}
        for stem, by_form in kin.items():
            for form, agents in by_form.items():
                name = stem if len(by_form) == 1 else _text(agents[0])
                self._enter(name, form, agents[0])
                for agent in agents:
                    self.listed[agent] = Role(name, listed.index(agent) if self.is_duel else self._team(stem))

    def role_of(self, env: Any, agent: Hashable) -> Role:
        if agent in self.listed:
            return self.listed[agent]
        stem = _stem(agent)
        self._enter(stem, self._form(env, agent), agent)
        return Role(stem, self._team(stem))

    def _team(self, stem: str) -> int:
        return self._teams.setdefault(stem, len(self._teams))

    def _enter(self, behavior: str, form: Form, agent: Hashable) -> None:
        if (known := self.forms.setdefault(behavior, form)) != form:
            raise SpaceError(
                f"Agent {agent!r} belongs to the behaviour {behavior!r} by its name, but has "
                f"{_spaces(form)} where the others have {_spaces(known)}. "
                "Give it another name, or list all agents in possible_agents."
            )

    def _form(self, env: Any, agent: Hashable) -> Form:
        observed, actions = env.observation_space(agent), env.action_space(agent)
        observes_mask = isinstance(observed, spaces.Dict) and MASK in observed.spaces
        if observes_mask:
            observed = spaces.Dict([(key, part) for key, part in observed.spaces.items() if key != MASK])
        try:
            return Form(to_spec(observed, actions, self._image_layout), observes_mask)
        except SpaceError as error:
            raise SpaceError(f"Agent {agent!r}: {error}") from None


def _text(agent: Hashable) -> str:
    return "_".join(map(str, agent)) if isinstance(agent, tuple) else str(agent)


def _stem(agent: Hashable) -> str:
    return re.sub(r"[-_ ]?\d+$", "", _text(agent)) or "agent"


def _spaces(form: Form) -> str:
    masked = " with a mask" * form.observes_mask
    return f"observations {form.spec.observation_space}{masked} and actions {form.spec.action_space}"
