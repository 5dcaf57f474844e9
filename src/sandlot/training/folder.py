"""Writes a run's folder.

Replacing run.json is the one step that makes a save count. A checkpoint is whole before run.json names it,
and is deleted only once run.json no longer does.
"""

from __future__ import annotations

import itertools
import os
import re
import shutil
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple

import sandlot
from sandlot.core.errors import CheckpointError
from sandlot.core.stored import is_stored_file, write_state
from sandlot.training.disk import (
    CONTENTS,
    DRAFT,
    LEARNER,
    SETTINGS,
    TRAINING,
    draft_of,
    mark,
    replace_text,
    settle,
    sync,
)
from sandlot.training.logs import METRICS, TENSORBOARD, Logs, event_files, plain_line
from sandlot.training.records import CHECKPOINTS, RECORD, Contents, Record

if TYPE_CHECKING:
    from sandlot.learning.learner import Learner

RUNS = Path("runs")
LOCK = "run.lock"
# A run that has lasted this long is worth the wait for forcing each save to disk.
DURABLE_SECONDS = 5.0


class Save(NamedTuple):
    """What goes into a checkpoint."""

    steps: int
    settings: str
    learners: Mapping[str, Learner | Path]
    """A path is a saved learner, which is copied."""
    fixed: Collection[str]
    heuristic: Collection[str]
    training: Mapping[str, Any] | None = None
    """All else that resuming needs."""


def is_unused(folder: Path) -> bool:
    """Whether it is empty, but for what a run leaves that is killed at its very start."""
    return folder.is_dir() and all(file.name in (LOCK, RECORD + DRAFT) for file in folder.iterdir())


def check_out(out: Path, force: bool) -> None:
    """Refuse a folder in which a new run would destroy something unasked."""
    if not out.exists():
        return
    if not out.is_dir():
        raise CheckpointError(f"{out} is a file. A run needs a folder.")
    if not force and not is_unused(out):
        choices = "carry its run on with --resume or resume=True, " if (out / RECORD).exists() else ""
        raise CheckpointError(
            f"{out} already exists. Choose another folder, {choices}or start afresh in it with --force or "
            "force=True."
        )
    if (out / RECORD).exists():
        Record.read(out)
        return
    taken = [out / name for name in (SETTINGS, METRICS, CHECKPOINTS) if os.path.lexists(out / name)]
    taken += [out / TENSORBOARD] if (out / TENSORBOARD).is_file() else event_files(out / TENSORBOARD)
    if taken:
        raise CheckpointError(f"{taken[0]} was not written by a run, so it stays. Choose another folder.")


def numbered_runs(name: str) -> dict[int, Path]:
    """Return the folders `runs/NAME-N`, by N."""
    found = (re.fullmatch(rf"{safe_name(name)}-(\d+)", folder.name) for folder in RUNS.glob("*"))
    return {int(match[1]): RUNS / match[0] for match in found if match}


class RunFolder:
    """Holds a folder against every other run until `close`. Call `begin` or `carry_on` before saving."""

    def __init__(self, path: Path) -> None:
        from filelock import FileLock, Timeout  # slow to import, and readers of a run need none

        self.path = path.resolve()
        self.replacing = False
        """Whether an earlier run is still in the folder. It stays untouched until the first checkpoint."""
        self._begun = False  # whether run.json is ours
        self._handled = sys.exception()  # an error that the caller is handling is not this run's
        self._settings: str | None = None
        self._durable_from = monotonic() + DURABLE_SECONDS
        # The system frees it when its process dies, however that happens.
        self._lock = FileLock(self.path / LOCK, blocking=False, thread_local=False)
        with _explained(f"Cannot write in {path}"):
            try:
                self._lock.acquire()
            except Timeout:
                raise CheckpointError(
                    f"Another run is using {path}. Let it end, or choose another folder."
                ) from None

    @classmethod
    def new(cls, out: Path | None, name: str, force: bool) -> RunFolder:
        """Take over `out`, or else make `runs/NAME-N`."""
        with _explained(f"Cannot start a run in {out or RUNS}"):
            out = out or _new_folder(name)
            check_out(out, force)
            out.mkdir(parents=True, exist_ok=True)
        folder = cls(out)
        try:
            check_out(out, force)  # another run may have come and gone meanwhile
        except BaseException:
            folder.close()
            raise
        return folder

    def close(self) -> None:
        """Let the folder go. If an error is on its way out, note that the run broke off."""
        try:
            error = sys.exception()
            if error and error is not self._handled:
                self.break_off(failed=isinstance(error, Exception))
        finally:
            self._lock.release()

    def break_off(self, failed: bool) -> None:
        """Change the status, if the disk allows. An interruption means nothing to a run that has ended."""
        if self._begun and (self.record.status == "running" or (failed and self.record.status != "failed")):
            with suppress(CheckpointError):
                self.update(status="failed" if failed else "interrupted")

    def begin(self, files: dict[str, str], settings: str | None) -> None:
        """Start a run from nothing."""
        self.replacing = (self.path / RECORD).exists() and Record.read(self.path).latest is not None
        self.record = Record(sandlot=sandlot.__version__, files=files, home=str(self.path))
        if self.replacing:
            self._durable_from = 0
        else:
            self._open(0, settings)

    def carry_on(self, files: dict[str, str], settings: str, lines: int) -> None:
        """Take up the run that is here, at a checkpoint by which it had logged so many lines."""
        changes = {"sandlot": sandlot.__version__, "files": files, "home": str(self.path)}
        ongoing = {"status": "running", "stop_reason": None, "eval_return": None}
        self.record = Record.read(self.path).model_copy(update=changes | ongoing)
        self._durable_from = 0
        self._open(lines, settings)

    def tidy(self, settings: str, lines: int) -> None:
        """Finish what a kill may have left undone in the last save of a run that has ended."""
        self.record = Record.read(self.path)
        self._open(lines, None if (self.path / SETTINGS).exists() else settings)

    def log(self, line: Mapping[str, Any]) -> None:
        """Log a line with no checkpoint. A resume from an earlier one drops it."""
        with _explained(f"Cannot write in {self.path}"):
            self._logs.write(line)

    @property
    def lines(self) -> int:
        """How many have been logged."""
        unlogged = () if self.replacing else self.record.unlogged
        return self._logs.lines if unlogged is None else len(unlogged)

    def update(self, **changes: Any) -> None:
        """Change the record, then delete the checkpoints that it no longer names."""
        record = self.record.model_copy(update=changes)
        file, text = self.path / RECORD, record.to_json()
        with _explained(f"Cannot save in {self.path}"):
            for name in self._named() - record.checkpoints:
                mark(self.path / CHECKPOINTS / name)
            try:
                replace_text(file, text, self._durable)
            finally:  # an interruption may come once the file has been replaced
                if file.exists() and file.read_text(encoding="utf-8") == text:
                    self.record, self.replacing, self._begun = record, False, True
            settle(self.path / CHECKPOINTS, record.checkpoints)

    def save(
        self, save: Save, line: Mapping[str, Any] | None = None, labels: Collection[str] = (), **changes: Any
    ) -> None:
        """Write a checkpoint, log a line and change the record. After a crash, all of it counts or none."""
        replacing = self.replacing
        with _explained(f"Cannot save in {self.path}"):
            if self.record.unlogged is not None:  # the last save broke off just after it counted
                self._open_logs(0)
            try:
                name = self._write_checkpoint(save)
                if replacing:
                    # The earlier run's logs have to last for as long as run.json is that run's.
                    changes["unlogged"] = () if line is None else (plain_line(line),)
                    # With none, readers take the checkpoint's own. So they never pair the two runs' files.
                    (self.path / SETTINGS).unlink(missing_ok=True)
                elif line is not None:
                    self._log(line)
                self.update(latest=name, kept=self.record.kept | dict.fromkeys(labels, name), **changes)
            except BaseException:
                with suppress(OSError, CheckpointError):  # on a full disk, this makes room to note the error
                    settle(self.path / CHECKPOINTS, self._named() | self.record.checkpoints)
                raise
            if replacing:
                self._open_logs(0)
            self._write_settings(save.settings)

    @property
    def _durable(self) -> bool:
        return monotonic() >= self._durable_from

    def _named(self) -> set[str]:
        """Return the checkpoints that run.json names, which may be an earlier run's."""
        return Record.read(self.path).checkpoints if (self.path / RECORD).exists() else set()

    def _open(self, lines: int, settings: str | None) -> None:
        self.update()
        with _explained(f"Cannot write in {self.path}"):
            if settings is not None:
                self._write_settings(settings)
            self._open_logs(lines)

    def _open_logs(self, lines: int) -> None:
        unlogged = self.record.unlogged
        self._logs = Logs(self.path, lines if unlogged is None else 0)
        if unlogged is not None:
            for line in unlogged:
                self._log(line)
            self.update(unlogged=None)

    def _log(self, line: Mapping[str, Any]) -> None:
        self._logs.write(line)
        sync([self.path / METRICS] if self._durable else [])

    def _write_settings(self, text: str) -> None:
        if text != self._settings:
            replace_text(self.path / SETTINGS, text, self._durable)
            self._settings = text

    def _write_checkpoint(self, save: Save) -> str:
        parent = self.path / CHECKPOINTS
        places = (parent / f"step-{save.steps}{f'-{n}' * (n > 1)}" for n in itertools.count(1))
        place = next(each for each in places if not any(map(os.path.lexists, (each, draft_of(each)))))
        draft = draft_of(place)
        mark(place)
        _fill(draft, save)
        sync([*draft.rglob("*"), draft] if self._durable else [])
        draft.rename(place)
        sync([parent] if self._durable else [])
        return place.name


def _fill(folder: Path, save: Save) -> None:
    names = {behavior: f"{index}-{safe_name(behavior)}" for index, behavior in enumerate(save.learners)}
    for behavior, learner in save.learners.items():
        if isinstance(learner, Path):
            shutil.copytree(learner, folder / names[behavior], ignore=_not_a_learners)
        else:
            learner.save(folder / names[behavior])
    if save.training is not None:
        write_state(folder, TRAINING, save.training)
    contents = Contents(
        steps=save.steps,
        learners=names,
        fixed=tuple(save.fixed),
        heuristic=tuple(save.heuristic),
        resumable=save.training is not None,
    )
    write_state(folder, CONTENTS, contents.model_dump())
    (folder / SETTINGS).write_text(save.settings, encoding="utf-8")


def _not_a_learners(_: str, files: list[str]) -> list[str]:
    return [file for file in files if not is_stored_file(file, LEARNER)]


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CheckpointError(f"{failure}: {error.strerror or error}.") from None


def _new_folder(name: str) -> Path:
    RUNS.mkdir(exist_ok=True)
    numbers = itertools.count(1 + max(numbered_runs(name), default=0))
    while True:
        folder = RUNS / f"{safe_name(name)}-{next(numbers)}"
        with suppress(FileExistsError):
            folder.mkdir()
            return folder


def safe_name(name: str) -> str:
    """Make a name fit for any file system."""
    return re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")[:60] or "run"
