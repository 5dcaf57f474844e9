"""A run's folder on disk.

    run.json         how the run stands, and which checkpoints count
    settings.yaml    the resolved settings
    metrics.jsonl    a line for each epoch
    checkpoints/step-N/checkpoint.json, and a folder for each behaviour's learner

A checkpoint is whole before run.json names it, and is deleted only once run.json no longer does.
"""

from __future__ import annotations

import itertools
import json
import re
import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from pydantic import Field

import sandlot
from sandlot.core.errors import CheckpointError
from sandlot.core.settings import Settings

if TYPE_CHECKING:
    from sandlot.learning.learner import Learner

FORMAT = 1
RECORD, SETTINGS, METRICS, CHECKPOINTS = "run.json", "settings.yaml", "metrics.jsonl", "checkpoints"
CONTENTS = "checkpoint.json"

FolderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]
Status = Literal["running", "finished", "reached", "interrupted", "failed"]
Stored = TypeVar("Stored", bound=Settings)


class Record(Settings):
    """The contents of run.json."""

    format: int = FORMAT
    sandlot: str
    status: Status = "running"
    latest: FolderName | None = None
    best: FolderName | None = None
    """The checkpoint with the highest evaluation."""
    use_best: bool = False
    """Whether it has shown itself better than what came later, and so is the one to load."""
    eval_return: float | None = None
    files: dict[str, str]
    """The SHA-256 of each source file of the world."""
    home: str
    """Where the folder was written, so that a world that moved along with it can be found."""


class Contents(Settings):
    """The contents of checkpoint.json."""

    format: int = FORMAT
    steps: int
    learners: dict[str, FolderName]
    fixed: tuple[str, ...]
    """The behaviours that played without being trained."""
    heuristic: tuple[str, ...] = ()
    """Those of them that were told to play by their heuristic."""


def read_json(kind: type[Stored], file: Path) -> Stored:
    """Read run.json or checkpoint.json."""
    try:
        data = json.loads(file.read_bytes())
        if (version := data["format"]) == FORMAT:
            return kind(**data)
    except OSError as error:
        raise CheckpointError(f"Cannot read {file}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise CheckpointError(f"{file} is cut off, or was not written by Sandlot ({error}).") from None
    raise CheckpointError(
        f"{file} has format {version!r}, and this Sandlot reads format {FORMAT}. Upgrade it."
    )


def check_out(out: Path, force: bool) -> None:
    """Refuse a folder in which a new run would destroy something unasked."""
    if not out.exists():
        return
    if not out.is_dir():
        raise CheckpointError(f"{out} is a file. A run needs a folder.")
    if not force and any(out.iterdir()):
        raise CheckpointError(
            f"{out} already exists. Choose another folder, or replace its run with --force or force=True."
        )
    if (out / RECORD).exists():
        read_json(Record, out / RECORD)
    elif foreign := [name for name in (SETTINGS, METRICS, CHECKPOINTS) if (out / name).exists()]:
        raise CheckpointError(
            f"{out / foreign[0]} was not written by a run, so it stays. Choose another folder."
        )


class RunFolder:
    """Writes one run."""

    def __init__(self, out: Path | None, name: str, force: bool, files: dict[str, str]) -> None:
        """Take over `out`, or else make `runs/NAME-N`."""
        try:
            if out is None:
                out = _new_folder(Path("runs"), _safe(name))
            else:
                check_out(out, force)
                out.mkdir(parents=True, exist_ok=True)
            if not force:
                (out / RECORD).touch(exist_ok=False)  # of two runs aimed here at once, one fails
        except OSError as error:
            raise CheckpointError(f"Cannot start a run in {out or 'runs'}: {error.strerror}.") from None
        self.path = out.resolve()
        self.replacing = force and (out / RECORD).exists()
        """Whether an earlier run is still in the folder. It stays untouched until the first checkpoint."""
        self._held_back: dict[str, str] = {}
        self.record = Record(sandlot=sandlot.__version__, files=files, home=str(self.path))
        self.update()
        self.write(METRICS, "")

    def update(self, **changes: Any) -> None:
        """Change the record, then delete the checkpoints that it no longer names."""
        self.record = self.record.model_copy(update=changes)
        self.write(RECORD, self.record.model_dump_json(indent=2) + "\n")
        if self.replacing:
            return
        for folder in (self.path / CHECKPOINTS).glob("step-*"):
            ours = re.fullmatch(r"step-\d+(\.draft)?", folder.name)
            if ours and folder.name not in (self.record.latest, self.record.best):
                shutil.rmtree(folder, ignore_errors=True)

    def save(
        self,
        steps: int,
        learners: Mapping[str, Learner | Path],
        fixed: Collection[str],
        heuristic: Collection[str],
    ) -> None:
        """Write a checkpoint and make it the latest. A path is a saved learner, which is copied."""
        name = f"step-{steps}"
        if name == self.record.latest:
            return
        draft = self.path / CHECKPOINTS / f"{name}.draft"
        folders = {behavior: f"{index}-{_safe(behavior)}" for index, behavior in enumerate(learners)}
        for behavior, learner in learners.items():
            if isinstance(learner, Path):
                shutil.copytree(learner, draft / folders[behavior], dirs_exist_ok=True)
            else:
                learner.save(draft / folders[behavior])
        contents = Contents(steps=steps, learners=folders, fixed=tuple(fixed), heuristic=tuple(heuristic))
        draft.mkdir(parents=True, exist_ok=True)
        (draft / CONTENTS).write_text(contents.model_dump_json(indent=2) + "\n", encoding="utf-8")
        if self.replacing:
            self.replacing = False
            for file, text in self._held_back.items():
                self.write(file, text)
            shutil.rmtree(draft.with_name(name), ignore_errors=True)
        draft.rename(draft.with_name(name))
        self.update(latest=name)

    def log(self, metrics: Mapping[str, Any]) -> None:
        with (self.path / METRICS).open("a", encoding="utf-8") as file:
            file.write(json.dumps(metrics, allow_nan=False) + "\n")

    def write(self, name: str, text: str) -> None:
        """Replace a file in one go."""
        if self.replacing:
            self._held_back[name] = text
            return
        draft = self.path / f"{name}.draft"
        draft.write_text(text, encoding="utf-8")
        draft.replace(self.path / name)


def _new_folder(parent: Path, name: str) -> Path:
    parent.mkdir(exist_ok=True)
    taken = (re.fullmatch(rf"{name}-(\d+)", folder.name) for folder in parent.iterdir())
    numbers = itertools.count(1 + max((int(found[1]) for found in taken if found), default=0))
    while True:
        folder = parent / f"{name}-{next(numbers)}"
        with suppress(FileExistsError):
            folder.mkdir()
            return folder


def _safe(name: str) -> str:
    """Make a name fit for any file system."""
    return re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")[:60] or "run"
