"""Demonstrations: writing down what agents saw and did, and reading it back."""

from __future__ import annotations

import contextlib
import itertools
import logging
import os
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from sandlot.core import demo_file
from sandlot.core.demo_file import DemoError
from sandlot.core.environment import Actions, Endings, Reports
from sandlot.core.errors import SpaceError
from sandlot.core.specs import BehaviorSpec

log = logging.getLogger("sandlot")
_BLOCK_BYTES = 2**18  # a longer episode goes to the file in parts, so that memory stays flat


@dataclass(frozen=True, eq=False, repr=False)
class Demo:
    """A recording, with a row for each of its `N` records: one for each decision, and one for each ending.

    An action lies in the row of the observation that it answered. What it earned lies in the next row.
    """

    path: Path
    behavior_name: str
    spec: BehaviorSpec
    observations: list[np.ndarray]
    """[N, *shape] for each sensor, in the order of `spec.observations`."""
    actions: Actions
    """As carried out. Zeros where `decided` is false."""
    decided: np.ndarray
    """[N] bool: whether the record has an action."""
    masks: np.ndarray
    """[N, sum(branches)] bool, true = allowed."""
    rewards: np.ndarray
    """[N], since the record before, or else since the episode began."""
    group_rewards: np.ndarray
    elapsed: np.ndarray
    terminated: np.ndarray
    """[N] bool: a true ending, with the final observation."""
    truncated: np.ndarray
    """[N] bool: an interruption, likewise."""
    abandoned: np.ndarray
    """[N] bool: an interruption by disabling or a forced reset, so that the episode has no return."""
    episodes: list[slice]
    """The rows of each episode. One that was still open when recording stopped has no ending."""

    def __len__(self) -> int:
        return len(self.rewards)

    def __repr__(self) -> str:
        return f"<Demo of {self.behavior_name}: {len(self):,} records in {len(self.episodes):,} episodes>"

    @property
    def obs(self) -> dict[str, np.ndarray]:
        """`observations` by sensor name, as a policy takes them."""
        return dict(zip(self.spec.observations, self.observations, strict=True))

    @property
    def returns(self) -> np.ndarray:
        """The sum of rewards of each finished episode."""
        finished = (self.terminated | self.truncated) & ~self.abandoned
        return np.array([self.rewards[rows].sum() for rows in self.episodes if finished[rows.stop - 1]])

    def check_fit(self, spec: BehaviorSpec) -> None:
        """Refuse to serve a behaviour with other spaces."""
        _check_spaces(self.path, self.spec, spec, "Undo the change, or record again.")
        if self.spec.decision_period != spec.decision_period:
            log.warning(
                f"{self.path} was recorded with decision_period {self.spec.decision_period}, "
                f"but the agent now has {spec.decision_period}."
            )


def read_demo(path: str | os.PathLike[str]) -> Demo:
    """Read a recording. One that was killed or cut short gives what it holds, with a warning."""
    path = Path(path).expanduser()
    parts: dict[int, list[np.ndarray]] = defaultdict(list)
    with _explained("read", path), path.open("rb") as file:
        blocks = demo_file.read_blocks(file, path)
        if (contents := next(blocks, None)) is not None:
            name, spec, kind = demo_file.decode_header(contents, path)
        while contents := next(blocks, None):
            number, records = demo_file.decode_records(contents, kind, path)
            parts[number].append(records)
        if contents is not None and file.read(1):
            raise DemoError(f"{path} goes on after its end. Two recordings cannot be joined into one file.")
    if not parts:
        raise DemoError(f"{path} holds no records: its recording stopped before the first episode ended.")
    if contents is None:
        log.warning(f"{path} is cut short, or still being written. Reading the episodes that it holds.")

    episodes = [parts[number] for number in sorted(parts)]
    stops = itertools.accumulate((sum(map(len, episode)) for episode in episodes), initial=0)
    columns = {
        column: np.concatenate([part[column] for episode in episodes for part in episode])
        for column in kind.names or ()
    }
    return Demo(
        path,
        name,
        spec,
        observations=[columns.pop(f"obs/{sensor}") for sensor in spec.observations],
        actions=Actions(columns.pop("continuous"), columns.pop("discrete")),
        decided=~(columns["terminated"] | columns["truncated"]),
        episodes=list(itertools.starmap(slice, itertools.pairwise(stops))),
        **columns,
    )


@dataclass
class _Episode:
    number: int
    unwritten: bytearray = field(default_factory=bytearray)


class DemoWriter:
    """Records the agents that it is attached to with `agent.add_writer`. They must have the same spaces.

    Each episode is in the file once it has ended. `close`, or the end of a `with` block, adds the open ones.
    """

    def __init__(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        self.path = Path(path).expanduser()
        self._new = not os.path.lexists(self.path)
        if not (self._new or overwrite):
            raise DemoError(
                f"{self.path} exists. Name another file, or replace it with --force or overwrite=True."
            )
        with _explained("write", self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            # An old recording stays as it is until there is something to put in its place.
            self._file = self.path.open("xb" if self._new else "r+b")
        self._spec: BehaviorSpec | None = None
        self._header = b""
        self._size = 0
        self._open: dict[Hashable, _Episode] = {}
        self._numbers = itertools.count()

    def decision(
        self, key: Hashable, behavior_name: str, spec: BehaviorSpec, report: Reports, action: Actions
    ) -> None:
        """Take one agent's report, and the action that answered it. `key` tells the agents apart."""
        episode = self._add(key, behavior_name, spec, report, action, (False, False, False))
        if len(episode.unwritten) >= _BLOCK_BYTES:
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
        with _explained("write", self.path), self._file:
            for episode in self._open.values():
                if episode.unwritten:
                    self._save(episode)
            if self._size:
                self._write(b"")
                os.fsync(self._file.fileno())
        if self._new and not self._size:
            self.path.unlink()

    def __enter__(self) -> DemoWriter:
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
            self._header = demo_file.SIGNATURE + demo_file.block(demo_file.encode_header(behavior_name, spec))
            self._spec = spec
        elif spec is not self._spec:
            _check_spaces(self.path, self._spec, spec, f"Give {behavior_name} a writer of its own.")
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
        size = self._write(demo_file.encode_records(episode.number, records))
        # Together and last: after Ctrl-C or a full disk, `close` writes the same block in the same place.
        self._size, episode.unwritten = size, bytearray()

    def _write(self, contents: bytes) -> int:
        """Put a block after the last whole one, and return where it ends."""
        with _explained("write", self.path):
            self._file.seek(self._size)
            self._file.truncate()
            self._file.write((b"" if self._size else self._header) + demo_file.block(contents))
            self._file.flush()
            return self._file.tell()


def _check_spaces(path: Path, recorded: BehaviorSpec, spec: BehaviorSpec, advice: str) -> None:
    if recorded.observations != spec.observations:  # by name, in any order
        role, saved, current = "observation", recorded.observation_space, spec.observation_space
    elif recorded.action_space != spec.action_space:
        role, saved, current = "action", recorded.action_space, spec.action_space
    else:
        return
    raise SpaceError(f"{path} is for the {role} space {saved}, but the agent has {current}. {advice}")


@contextlib.contextmanager
def _explained(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DemoError(f"Cannot {verb} the recording {path}: {error.strerror}.") from None
