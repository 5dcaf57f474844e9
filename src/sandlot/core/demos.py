"""Demonstrations: what agents saw and did, as read from a recording."""

from __future__ import annotations

import contextlib
import itertools
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from sandlot.core import demo_file
from sandlot.core.demo_file import DemoError
from sandlot.core.environment import Actions
from sandlot.core.errors import SpaceError
from sandlot.core.specs import BehaviorSpec

log = logging.getLogger("sandlot")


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
        check_spaces(self.path, self.spec, spec, "Undo the change, or record again.")
        if self.spec.decision_period != spec.decision_period:
            log.warning(
                f"{self.path} was recorded with decision_period {self.spec.decision_period}, "
                f"but the agent now has {spec.decision_period}."
            )


def read_recording(path: Path) -> Demo:
    """Read Sandlot's own format. One that was killed or cut short gives what it holds, with a warning."""
    parts: dict[int, list[np.ndarray]] = defaultdict(list)
    with explained("read", path), path.open("rb") as file:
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


def joined(demos: Sequence[Demo], path: Path) -> Demo:
    """Put recordings end to end. The first gives the name."""
    first = demos[0]
    for demo in demos[1:]:
        if (demo.spec.observations, demo.spec.action_space) != (
            first.spec.observations,
            first.spec.action_space,
        ):
            raise SpaceError(
                f"{demo.path} is for other spaces than {first.path}: {demo.spec.observation_space} and "
                f"{demo.spec.action_space}, against {first.spec.observation_space} and "
                f"{first.spec.action_space}. Keep each behaviour's recordings in a folder of their own."
            )
    columns: dict[str, Any] = {
        field.name: np.concatenate([getattr(demo, field.name) for demo in demos])
        for field in fields(first)
        if isinstance(getattr(first, field.name), np.ndarray)
    }
    starts = itertools.accumulate(map(len, demos), initial=0)
    return replace(
        first,
        path=path,
        observations=[np.concatenate([demo.obs[name] for demo in demos]) for name in first.spec.observations],
        actions=Actions(*map(np.concatenate, zip(*(demo.actions for demo in demos), strict=True))),
        episodes=[
            slice(start + rows.start, start + rows.stop)
            for demo, start in zip(demos, starts, strict=False)
            for rows in demo.episodes
        ],
        **columns,
    )


def check_spaces(path: Path, recorded: BehaviorSpec, spec: BehaviorSpec, advice: str) -> None:
    if recorded.observations != spec.observations:  # by name, in any order
        role, saved, current = "observation", recorded.observation_space, spec.observation_space
    elif recorded.action_space != spec.action_space:
        role, saved, current = "action", recorded.action_space, spec.action_space
    else:
        return
    raise SpaceError(f"{path} is for the {role} space {saved}, but the agent has {current}. {advice}")


@contextlib.contextmanager
def explained(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DemoError(f"Cannot {verb} the recording {path}: {error.strerror}.") from None
