"""Writes a `.demo` file as Unity's recorder does today."""

import re

import numpy as np

from sandlot.bridges.unity.demo_file import HEADER_BYTES
from sandlot.bridges.unity.messages import DemoHeader, DemoRecord, Infos
from sandlot.bridges.unity.serving.encoder import InfoEncoder, brain_of, varint
from sandlot.bridges.unity.serving.sensors import sensors_of
from sandlot.core.demo_file import DemoError
from sandlot.core.demo_writer import Totals
from sandlot.core.environment import Endings
from sandlot.core.specs import BehaviorSpec

_LONGEST_NAME = 16


class UnityFormat:
    """`name` is what the editor's Inspector shows."""

    interleaves = False  # mlagents takes each record for the one that follows the record before

    def __init__(self, name: str) -> None:
        self._name = re.sub("[^a-zA-Z0-9 -]", "", name)[:_LONGEST_NAME] or "Demonstration"

    def begin(self, behavior_name: str, team: int, spec: BehaviorSpec) -> bytes:
        if not (any(sensor.size for sensor in sensors_of(spec)) and (spec.continuous_size or spec.branches)):
            raise DemoError(f"{behavior_name} lacks observations or actions, and a .demo file needs both.")
        self._spec, self._encoder = spec, InfoEncoder(spec)
        # It says `is_training`, which Unity's recorder never does, so a reader can trust the channel order.
        brain = brain_of(behavior_name, team, spec)
        # No counts until the end, which is how a reader knows that the recorder was killed.
        return _start(self._header()) + _delimited(brain.SerializeToString())

    def encode(self, episode: int, records: np.ndarray, before: np.ndarray) -> bytes:
        """A record holds the action that led to it. An episode's first holds zeros."""
        zeros, ended = np.zeros(len(records), np.int64), records["terminated"] | records["truncated"]
        obs = {name: records[f"obs/{name}"] for name in self._spec.observations}
        mask = records["masks"] if self._spec.branches else None
        rows = Endings(
            *(zeros, obs, mask, records["rewards"], records["group_rewards"], records["elapsed"]),
            *(zeros, zeros, zeros - 1, records["truncated"], ended, zeros),
        )
        infos = Infos.FromString(self._encoder.encode(rows, zeros + episode)).infos
        first = before if len(before) else np.zeros(1, records.dtype)
        continuous, discrete = (
            first[kind].tolist() + records[kind][:-1].tolist() for kind in ("continuous", "discrete")
        )
        written = []
        for info, done, *action in zip(infos, ended.tolist(), continuous, discrete, strict=True):
            info.done = done
            record = DemoRecord(info=info, action={"continuous": action[0], "discrete": action[1]})
            written.append(_delimited(record.SerializeToString()))
        return b"".join(written)

    def finish(self, totals: Totals) -> tuple[bytes, bytes]:
        """Unity counts the episode that has only just begun, and repeats the header at the end."""
        episodes = totals.endings + 1
        header = self._header(steps=totals.records, episodes=episodes, mean_reward=totals.reward / episodes)
        return _start(header), header

    def _header(self, **counts: float) -> bytes:
        """With large counts, a long name would run into what follows, so it gives way."""
        header = DemoHeader(version=1, name=self._name, **counts)
        while header.ByteSize() >= HEADER_BYTES:
            header.name = header.name[:-1]
        return bytes(header.SerializeToString())


def _start(header: bytes) -> bytes:
    return _delimited(header).ljust(HEADER_BYTES, b"\0")


def _delimited(message: bytes) -> bytes:
    return varint(len(message)) + message
