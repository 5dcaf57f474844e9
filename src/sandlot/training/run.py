"""A run once it is over: its results, and reading its policies back."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from sandlot.core.environment import Actor
from sandlot.core.errors import CheckpointError, SettingsError, suggest
from sandlot.training.folder import CHECKPOINTS, CONTENTS, RECORD, Contents, Record, Status, read_json
from sandlot.training.settings import RunSettings

if TYPE_CHECKING:
    from sandlot.learning.learner import Learner
    from sandlot.training.targets import Target


@dataclass(frozen=True)
class Run:
    """What `train` returns. It can stand wherever the path of its folder can."""

    path: Path
    status: Status
    """"finished" when the budget ran out, "reached" when `stop_at` was reached."""
    steps: int
    seconds: float
    """Spent on collecting, learning and saving. Start-up and evaluation are left out."""
    eval_return: float | None
    """The mean return of `learners` on fresh episodes, if they were evaluated."""
    compiled: bool
    learners: dict[str, Learner] = field(repr=False)
    """By behaviour, the policies that `load` gives."""
    settings: RunSettings = field(repr=False)
    target: Target = field(repr=False)
    actors: Mapping[str, Actor] = field(repr=False)
    """The fixed actors that a checkpoint cannot hold."""

    @property
    def learner(self) -> Learner:
        """The policy of the only behaviour."""
        if len(self.learners) != 1:
            raise SettingsError(
                f"This run has the behaviours {list(self.learners)}. Pick one of run.learners."
            )
        return next(iter(self.learners.values()))

    @property
    def steps_per_second(self) -> float:
        return self.steps / self.seconds

    def __fspath__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class Checkpoint:
    """The policies of a run's behaviours at one moment."""

    path: Path
    learners: dict[str, Path]
    fixed: tuple[str, ...] = ()

    @classmethod
    def find(cls, run: str | os.PathLike[str], latest: bool = False) -> Checkpoint:
        """Open a run's best or latest checkpoint, one named by its folder, or a learner saved alone."""
        path = Path(run).expanduser().resolve()
        if (path / RECORD).exists():
            record = read_json(Record, path / RECORD)
            name = record.best if record.use_best and not latest else record.latest
            if name is None:
                raise CheckpointError(f"The run in {path} has saved no checkpoint.")
            path = path / CHECKPOINTS / name
        elif (path / "learner.json").exists():
            return cls(path, {"agent": path})
        elif not (path / CONTENTS).exists():
            raise CheckpointError(f"There is no run or checkpoint in {path}.{_runs_near(path)}")
        contents = read_json(Contents, path / CONTENTS)
        return cls(path, {name: path / folder for name, folder in contents.learners.items()}, contents.fixed)

    def load(self, behavior: str, device: str | None = None) -> Learner:
        if behavior not in self.learners:
            raise SettingsError(
                f"{self.path} has no behaviour {behavior!r}. {suggest(behavior, self.learners)}"
            )
        from sandlot.learning.learner import Learner  # JAX, only once the path is known to be good

        return Learner.load(self.learners[behavior], device)

    def load_all(self, device: str | None = None) -> dict[str, Learner]:
        return {behavior: self.load(behavior, device) for behavior in self.learners}


def load(run: str | os.PathLike[str], behavior: str | None = None, *, latest: bool = False) -> Learner:
    """Return the best policy of a run, or the one in a checkpoint. The world is never imported."""
    checkpoint = Checkpoint.find(run, latest)
    if behavior is None:
        if len(checkpoint.learners) != 1:
            raise SettingsError(
                f"{os.fspath(run)} has the behaviours {list(checkpoint.learners)}. Pass behavior=."
            )
        (behavior,) = checkpoint.learners
    return checkpoint.load(behavior)


def _runs_near(path: Path) -> str:
    for folder in (path, path.parent):
        if names := [record.parent.name for record in folder.glob(f"*/{RECORD}")]:
            return f" {folder} has runs. {suggest(path.name, names)}"
    return ""
