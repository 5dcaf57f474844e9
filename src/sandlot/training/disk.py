"""Replacing, syncing and removing a run's files, with nothing else in its folder at risk.

Any folder may look like a checkpoint, so none is deleted for its looks. A run puts a mark beside a checkpoint
before it writes it or gives it up, and only a marked one is ever deleted.
"""

import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from sandlot.core.errors import CheckpointError
from sandlot.core.stored import is_stored_file, read_state

SETTINGS = "settings.yaml"
CONTENTS, TRAINING, LEARNER = "checkpoint", "training", "learner"  # names for `write_state`
DRAFT = ".sandlot-draft"  # an ending that no file of the user's has
_MARK = ".unsettled"
_CHECKPOINT = re.compile(r"step-\d+(-\d+)?")


def replace_text(file: Path, text: str, durable: bool) -> None:
    """Replace a file in one go."""
    draft = file.with_name(file.name + DRAFT)
    try:
        draft.write_text(text, encoding="utf-8")
        sync([draft] if durable else [])
        draft.replace(file)
        sync([file.parent] if durable else [])
    finally:
        draft.unlink(missing_ok=True)


def sync(paths: Iterable[Path]) -> None:
    """Force files and folders to disk, so that they outlast a power cut."""
    for path in paths:
        # Windows and some network file systems cannot do it for a folder.
        with suppress(OSError if path.is_dir() else FileNotFoundError):
            descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def draft_of(checkpoint: Path) -> Path:
    return checkpoint.with_suffix(".draft")


def mark(checkpoint: Path) -> None:
    """Leave it to `settle`, in this process or the next, whether a checkpoint stays."""
    if _CHECKPOINT.fullmatch(checkpoint.name):
        checkpoint.parent.mkdir(exist_ok=True)
        checkpoint.with_suffix(_MARK).touch()


def settle(parent: Path, wanted: Collection[str]) -> None:
    """Delete the marked checkpoints that are not wanted, and then the marks."""
    for file in list(parent.glob(f"step-*{_MARK}")):
        if _CHECKPOINT.fullmatch(file.stem):
            with suppress(OSError):  # the mark stays, for another try
                if file.stem not in wanted:
                    _remove_checkpoint(draft_of(parent / file.stem))
                    _remove_checkpoint(parent / file.stem)
                file.unlink()


def _remove_checkpoint(folder: Path) -> None:
    """Delete what a run wrote in one of its checkpoints. Whatever else is there stays, as does a link."""
    if not is_real_folder(folder):
        return
    learners: Collection[str] = os.listdir(folder) if folder == draft_of(folder) else ()
    with suppress(CheckpointError, KeyError):
        learners = read_state(folder, CONTENTS)["learners"].values()
    for inner in list(folder.iterdir()):
        if inner.name in learners and is_real_folder(inner):
            remove_stored(inner, LEARNER)
    (folder / SETTINGS).unlink(missing_ok=True)
    remove_stored(folder, TRAINING, CONTENTS)  # the contents go last, since they list the learners


def remove_stored(folder: Path, *names: str) -> None:
    """Delete what `write_state` wrote under some names, and the folder if that was all."""
    for file in os.listdir(folder):
        if any(is_stored_file(file, name) for name in names):
            (folder / file).unlink()
    if not os.listdir(folder):
        folder.rmdir()


def is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
