"""Gathers agents' decisions into episodes, and appends those to a file in some format."""

from __future__ import annotations

import itertools
import os
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol, Self

import numpy as np

from sandlot.core import demo_file
from sandlot.core.demo_file import DemoError
from sandlot.core.demos import check_spaces, explained
from sandlot.core.environment import Actions, Endings, Reports
from sandlot.core.specs import BehaviorSpec

_BLOCK_BYTES = 2**18  # a longer episode goes to the file in parts, so that memory stays flat


class Totals(NamedTuple):
    """Of what is in the file."""

    records: int = 0
    endings: int = 0
    reward: float = 0.0


class Format(Protocol):
    """The bytes of one recording. Its records are of `demo_file.record_type`."""

    interleaves: bool
    """Whether the parts of several episodes may alternate."""

    def begin(self, behavior_name: str, team: int, spec: BehaviorSpec) -> bytes: ...

    def encode(self, episode: int, records: np.ndarray, before: np.ndarray) -> bytes:
        """`before` holds the episode's record before these, or is empty."""

    def finish(self, totals: Totals) -> tuple[bytes, bytes]:
        """Return what goes over the file's first bytes, and what goes after its last."""


class OwnFormat:
    interleaves = True

    def begin(self, behavior_name: str, team: int, spec: BehaviorSpec) -> bytes:
        return demo_file.SIGNATURE + demo_file.block(demo_file.encode_header(behavior_name, spec))

    def encode(self, episode: int, records: np.ndarray, before: np.ndarray) -> bytes:
        return demo_file.block(demo_file.encode_records(episode, records))

    def finish(self, totals: Totals) -> tuple[bytes, bytes]:
        return b"", demo_file.block(b"")


@dataclass
class _Episode:
    number: int
    unwritten: bytearray = field(default_factory=bytearray)
    last_written: bytes = b""


class EpisodeWriter:
    """Each episode is in the file once it has ended. `close` adds the open ones."""

    def __init__(self, path: Path, form: Format, overwrite: bool) -> None:
        self.path, self._format = path, form
        self._new = not os.path.lexists(self.path)
        if not (self._new or overwrite):
            raise DemoError(
                f"{self.path} exists. Name another file, or replace it with --force or overwrite=True."
            )
        with explained("write", self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            # An old recording stays as it is until there is something to put in its place.
            self._file = self.path.open("xb" if self._new else "r+b")
        self._spec: BehaviorSpec | None = None
        self._header = b""
        self._size = 0
        self._totals = Totals()
        self._open: dict[Hashable, _Episode] = {}
        self._numbers = itertools.count()

    def decision(
        self, key: Hashable, behavior_name: str, spec: BehaviorSpec, report: Reports, action: Actions
    ) -> None:
        """Take one agent's report, and the action that answered it. `key` tells the agents apart."""
        episode = self._add(key, behavior_name, spec, report, action, (False, False, False))
        if len(episode.unwritten) >= _BLOCK_BYTES and (self._format.interleaves or len(self._open) == 1):
            self._save(episode)

    def ending(self, key: Hashable, behavior_name: str, spec: BehaviorSpec, report: Endings) -> None:
        """Take the report that ends one agent's episode."""
        flags = not report.truncated[0], report.truncated[0], not report.counted[0]
        self._save(self._add(key, behavior_name, spec, report, None, flags))
        del self._open[key]

    def close(self) -> None:
        """Finish the file. If nothing was recorded, leave things as they were."""
        if self._file.closed:
            return
        with explained("write", self.path), self._file:
            for episode in self._open.values():
                if episode.unwritten:
                    self._save(episode)
            if self._size:
                start, end = self._format.finish(self._totals)
                self._write(end)
                self._file.seek(0)
                self._file.write(start)
                self._file.flush()
                os.fsync(self._file.fileno())
        if self._new and not self._size:
            self.path.unlink()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _add(
        self,
        key: Hashable,
        behavior_name: str,
        spec: BehaviorSpec,
        report: Reports,
        action: Actions | None,
        flags: tuple[bool, bool, bool],
    ) -> _Episode:
        if self._file.closed:
            raise DemoError(
                f"The writer of {self.path} is closed. Take it off with agent.remove_writer(writer)."
            )
        if self._spec is None:
            self._kind = demo_file.record_type(spec)
            self._header = self._format.begin(behavior_name, int(report.team[0]), spec)
            self._spec = spec
        elif spec is not self._spec:
            check_spaces(self.path, self._spec, spec, f"Give {behavior_name} a writer of its own.")
        values = (
            *(report.obs[name][0] for name in self._spec.observations),
            *((0, 0) if action is None else (action.continuous[0], action.discrete[0])),
            True if report.mask is None else report.mask[0],
            *(report.reward[0], report.group_reward[0], report.elapsed[0], *flags),
        )
        if key not in self._open:
            self._open[key] = _Episode(next(self._numbers))
        self._open[key].unwritten += np.array(values, self._kind).tobytes()
        return self._open[key]

    def _save(self, episode: _Episode) -> None:
        records = np.frombuffer(bytes(episode.unwritten), self._kind)
        before, last = np.frombuffer(episode.last_written, self._kind), records[-1:].tobytes()
        size = self._write(self._format.encode(episode.number, records, before))
        count, endings, reward = self._totals
        ended = int(records["terminated"][-1] or records["truncated"][-1])
        totals = Totals(count + len(records), endings + ended, reward + float(records["rewards"].sum()))
        # Together and last: after Ctrl-C or a full disk, `close` writes the same block in the same place.
        self._size, self._totals, episode.unwritten, episode.last_written = size, totals, bytearray(), last

    def _write(self, contents: bytes) -> int:
        """Put a block after the last whole one, and return where it ends."""
        with explained("write", self.path):
            self._file.seek(self._size)
            self._file.truncate()
            self._file.write((b"" if self._size else self._header) + contents)
            self._file.flush()
            return self._file.tell()
