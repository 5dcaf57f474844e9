"""Reads one player's step messages into steps, and writes the actions that answer them."""

import itertools
import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sandlot.bridges.unity import side_channels
from sandlot.bridges.unity.answers import ActionEncoder
from sandlot.bridges.unity.decoder import Decoder, scrambles_images
from sandlot.bridges.unity.errors import ProtocolError
from sandlot.bridges.unity.messages import Brain, Info, RawEntry, RawInfos, Row
from sandlot.bridges.unity.seats import Seats
from sandlot.bridges.unity.specs import MOST_SENSORS, split_name
from sandlot.core.environment import Actions, Step
from sandlot.core.specs import BehaviorSpec
from sandlot.core.statistics import Summary

MOST_TEAMS = 1024  # pairs of a behaviour and a team
MOST_INFOS = 2**15  # in a message, as are the next two
MOST_DECODED_BYTES = 2**29
MOST_FRAMES = 2**18
MOST_KEYS = 10_000  # statistics and properties

log = logging.getLogger("sandlot")


@dataclass
class Shared:
    """What all players add to."""

    copies: int
    flat_images: bool
    behaviors: dict[str, BehaviorSpec] = field(default_factory=dict)
    slots: dict[str, Iterator[int]] = field(default_factory=lambda: defaultdict(itertools.count))
    statistics: dict[str, Summary] = field(default_factory=dict)
    statistic_modes: dict[str, int] = field(default_factory=dict)
    properties: dict[str, float] = field(default_factory=dict)
    not_finite: set[str] = field(default_factory=set)


@dataclass(slots=True)
class Team:
    """The agents that one player reports under one key."""

    key: str
    behavior: str
    decoder: Decoder
    encoder: ActionEncoder
    seats: Seats
    rows: slice | np.ndarray | None = None
    """The rows of the behaviour's batch that answer its open requests."""


News = list[tuple[Team, Step, np.ndarray | None]]
"""Each has what `Seats.take` returns."""


class Scene:
    """One copy's agents. It lasts through restarts of the player, and so do its slots."""

    def __init__(self, copy: int, shared: Shared) -> None:
        self._copy, self._shared = copy, shared
        self._announced: dict[str, Any] = {}  # the brains whose first agent is yet to be seen
        self._teams: dict[str, Team] = {}
        self.package_version = ""

    def read(self, output: Any) -> News:
        """`output` is that of a `Request`."""
        step, brains = output.step, output.greeting.brains
        _limit(len(step.behaviors), MOST_TEAMS, "behaviours and teams")
        if brains:
            self.announce(brains)
        if step.side_channel:
            self._read_side_channels(step.side_channel)
        news: News = []
        total = size = 0
        # As in any protobuf map, the last entry for a key stands.
        for key, data in {
            entry.key: entry.value for entry in map(RawEntry.FromString, step.behaviors)
        }.items():
            if not (infos := RawInfos.FromString(data).infos):
                continue
            try:
                team = self._team(key, infos)
                total, size = total + len(infos), size + len(infos) * team.decoder.row_bytes
                _limit(total, MOST_INFOS, "agents in one message")
                _limit(size, MOST_DECODED_BYTES, "bytes of observations in one message, once decoded")
                decoded = team.decoder.decode(data)
            except ProtocolError as error:
                raise ProtocolError(f"Behaviour {key[:80]!r}: {error}") from None
            news.append((team, *team.seats.take(decoded)))
            # Agents can vanish without an ending. Those of this message are always among the kept.
            keep = min(MOST_INFOS, MOST_DECODED_BYTES // team.decoder.row_bytes)
            if team.seats.open_episodes > 2 * keep:
                news.append((team, team.seats.abandon(keep), None))
        return news

    def announce(self, brains: Sequence[bytes]) -> None:
        _limit(len(brains), MOST_TEAMS, "behaviours and teams")
        self._announced |= {brain.name: brain for brain in map(Brain.FromString, brains)}
        _limit(len(self._announced.keys() | self._teams), MOST_TEAMS, "behaviours and teams")

    def answer(self, actions: Mapping[str, Actions], entries: Any) -> None:
        """Add an entry to a `Reply` for each team that has asked."""
        for team in self._teams.values():
            if team.rows is not None:
                entries.add(key=team.key, value=team.encoder.encode(actions[team.behavior], team.rows))
                team.rows = None

    def abandon(self) -> News:
        return [(team, team.seats.abandon(), None) for team in self._teams.values()]

    def _team(self, key: str, infos: Sequence[bytes]) -> Team:
        if key not in self._announced:
            if key not in self._teams:
                raise ProtocolError("Its agents came before any word of its actions.")
            return self._teams[key]
        shared, (name, number) = self._shared, split_name(key)
        _limit(len(Row.FromString(infos[0]).observations), MOST_SENSORS, "sensors on an agent")
        flat_images = shared.flat_images or not scrambles_images(self.package_version)
        decoder = Decoder(self._announced.pop(key), Info.FromString(infos[0]), flat_images)
        spec, known = decoder.spec, shared.behaviors.setdefault(name, decoder.spec)
        if spec != known:
            raise ProtocolError(
                f"It observes {spec.observation_space} and acts by {spec.action_space}, but other agents of "
                f"that name have {known.observation_space} and {known.action_space}. Name them apart."
            )
        if key in self._teams:
            seats = self._teams[key].seats
        else:
            seats = Seats(shared.slots[name], decoder.decode(b""), self._copy, shared.copies, number)
        self._teams[key] = Team(key, name, decoder, ActionEncoder(spec), seats)
        return self._teams[key]

    def _read_side_channels(self, data: bytes) -> None:
        shared = self._shared
        for count, (channel, payload) in enumerate(side_channels.frames(data), 1):
            if channel == side_channels.STATISTICS:
                name, value, shared.statistic_modes[name] = side_channels.read_statistic(payload)
                self._record(name, value)
            elif channel == side_channels.PROPERTIES:
                name, shared.properties[name] = side_channels.read_property(payload)
            _limit(count, MOST_FRAMES, "side-channel frames in one message")
            _limit(len(shared.statistic_modes) + len(shared.properties), MOST_KEYS, "names of statistics")

    def _record(self, name: str, value: float) -> None:
        statistics = self._shared.statistics
        if math.isfinite(value):
            summary = Summary(1, value, value)
            statistics[name] = statistics[name] + summary if name in statistics else summary
        elif name not in self._shared.not_finite:  # nothing learns from it, so it need not stop the run
            self._shared.not_finite.add(name)
            log.warning(f"Unity recorded {value} for the statistic {name!r}. Such values are left out.")


def _limit(count: int, most: int, what: str) -> None:
    if count > most:
        raise ProtocolError(f"There are {count:,} {what}; the limit is {most:,}.")
