"""One behaviour as its trainer sees it: agents with ids, in a list for each team."""

import itertools
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from sandlot.bridges.unity.serving.encoder import InfoEncoder, brain_of
from sandlot.bridges.unity.serving.link import TrainerError
from sandlot.core.environment import Actions, Reports, Step
from sandlot.core.returns import covering
from sandlot.core.specs import BehaviorSpec

log = logging.getLogger("sandlot")


class Troupe:
    """`ids` issues the ids of the whole player. `able` is the trainer's `Capabilities`."""

    def __init__(self, name: str, spec: BehaviorSpec, ids: Iterator[int], able: Any) -> None:
        listed = any(getattr(leaf, "entities", False) for leaf in spec.observations.values())
        for need, used, offered in (
            (
                "continuous and discrete actions together",
                spec.continuous_size and spec.branches,
                able.hybrid_actions,
            ),
            ("lists of entities", listed, able.variable_length),
        ):
            if used and not offered:
                raise TrainerError(f"{name} has {need}, which this trainer does not take. Upgrade it.")
        self._name, self._spec, self._new_ids = name, spec, ids
        self._encoder = InfoEncoder(spec, png=able.joined_pngs and able.channel_mapping)
        self._warn_of_groups = not able.groups
        self._ids = np.zeros(0, np.int64)  # by slot
        self._keys: dict[int, str] = {}  # by team
        self._asked: list[tuple[str, Any, int]] = []  # each key, its rows among the decisions, their number

    def report(self, step: Step, infos: dict[str, bytes], brains: list[Any]) -> None:
        """Put each team's infos under its key, and add the `Brain` of a team that is new."""
        endings, decisions = step
        if self._warn_of_groups and (decisions.group >= 0).any():
            log.warning(f"{self._name} has groups, which this trainer will ignore.")
            self._warn_of_groups = False
        teams = {*endings.team.tolist(), *decisions.team.tolist()}
        self._asked = []
        for team in sorted(teams):
            if team not in self._keys:
                brains.append(brain_of(self._name, team, self._spec))
                self._keys[team] = brains[-1].name
            rows: Any = slice(None)
            if len(teams) > 1:
                rows = step.decisions.team == team
                endings, decisions = (
                    step.endings.select(step.endings.team == team),
                    step.decisions.select(rows),
                )
            infos[self._keys[team]] = self._encode(endings) + self._encode(decisions)
            if len(decisions):
                self._asked.append((self._keys[team], rows, len(decisions)))

    def read_actions(self, answers: Mapping[str, Any]) -> Actions:
        """Gather the teams' `ActionList`s into the order of the latest decisions."""
        total, width, branches = (
            sum(n for *_, n in self._asked),
            self._spec.continuous_size,
            self._spec.branches,
        )
        actions = Actions(np.empty((total, width)), np.empty((total, len(branches)), np.int64))
        for key, rows, count in self._asked:
            given = list(answers[key].actions) if key in answers else []
            if len(given) != count:
                raise TrainerError(f"The trainer sent {len(given)} actions for {count} agents of {key}.")
            if given[0].continuous or given[0].discrete:
                if width:
                    actions.continuous[rows] = _table([each.continuous for each in given], width, key)
                if branches:
                    actions.discrete[rows] = _table([each.discrete for each in given], len(branches), key)
            else:  # before protocol 1.3, one field held either kind
                values = _table([each.joined for each in given], width + len(branches), key)
                actions.continuous[rows], actions.discrete[rows] = values[:, :width], values[:, width:]
        return actions

    def _encode(self, reports: Reports) -> bytes:
        if not len(reports):
            return b""
        known = len(self._ids)
        self._ids = covering(self._ids, reports.slot)
        if fresh := len(self._ids) - known:
            self._ids[known:] = list(itertools.islice(self._new_ids, fresh))
        return self._encoder.encode(reports, self._ids[reports.slot])


def _table(rows: list[Any], width: int, key: str) -> np.ndarray:
    if wrong := set(map(len, rows)) - {width}:
        raise TrainerError(
            f"The trainer sent an action of {min(wrong)} values for {key}, which takes {width}."
        )
    return np.array([row[:] for row in rows])
