"""The results folder, as ML-Agents lays it out. It is also the folder of our own run."""

import json
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import sandlot
from sandlot.core.errors import CheckpointError
from sandlot.training.disk import LEARNER, is_real_folder, remove_stored, replace_text
from sandlot.training.folder import LOCK, check_out
from sandlot.training.logs import TENSORBOARD
from sandlot.training.mlagents.names import CONFIGURATION, LOGS, METADATA, Names
from sandlot.training.records import RECORD
from sandlot.training.settings_file import to_yaml

STATUS, TIMERS = f"{LOGS}/training_status.json", f"{LOGS}/timers.json"
NO_TORCH = "Sandlot cannot read the .pt checkpoints of mlagents-learn."
_PLAYER_LOG = re.compile(r"Player-\d+(-prev)?\.log")


def check_folder(folder: Path, resume: bool, force: bool) -> None:
    """Refuse to resume what is not our run, and to write among earlier results unasked."""
    if resume:
        check_run(folder, "resume")
    elif folder.is_dir() and not force and not _is_unused(folder):
        resuming = " carry it on with --resume," * (folder / RECORD).exists()
        raise CheckpointError(
            f"{folder} holds earlier results. Choose another --run-id,{resuming} or replace it with --force."
        )
    check_out(folder, force=True)


def check_run(folder: Path, purpose: str) -> None:
    if not (folder / RECORD).exists():
        reason = NO_TORCH if any(folder.glob("*/*.pt")) else "Check the run id and --results-dir."
        raise CheckpointError(f"{folder} holds no run of Sandlot's to {purpose}. {reason}")


def _is_unused(folder: Path) -> bool:
    """Whether it holds no more than a start at which no player connected."""
    logs = folder / LOGS
    only_players = not logs.exists() or (
        logs.is_dir() and all(_PLAYER_LOG.fullmatch(file.name) for file in logs.iterdir())
    )
    return only_players and all(file.name in (LOCK, LOGS) for file in folder.iterdir())


class Results:
    """No path is ever read back from training_status.json: each is worked out from a name and a step."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.names = Names()
        self._status: dict[str, dict[str, Any]] = {}

    def carry_on(self) -> None:
        """Take up the earlier names, in their order, and the lists of checkpoints."""
        for entry in self._read_status().values():
            with suppress(KeyError, TypeError):
                kept = [each for each in entry["checkpoints"] if type(each["steps"]) is int]
                self._status[self.names[str(entry["behavior"])]] = entry | {"checkpoints": kept}

    def clear(self) -> None:
        """Delete what a trainer wrote here, ours or ML-Agents', but for the run's own files."""
        listed = self._read_status()
        for inner in filter(is_real_folder, list(self.folder.iterdir())):
            if inner.name != TENSORBOARD and (inner.name in listed or any(_checkpoints_in(inner))):
                self.clear_behavior(inner.name)
        for name in (STATUS, TIMERS):
            (self.folder / name).unlink(missing_ok=True)

    def clear_behavior(self, stem: str) -> None:
        if is_real_folder(folder := self.folder / stem):
            others = [folder / "checkpoint.pt", folder / "last_replay_buffer.hdf5", model_of(folder)]
            for file in [*_checkpoints_in(folder), *folder.glob("events.out.tfevents.*"), *others]:
                _remove(file)
            if not any(folder.iterdir()):
                folder.rmdir()

    def open(self, behavior: str) -> Path:
        """Return a behaviour's folder."""
        stem = self.names[behavior]
        if stem not in self._status:
            self._status[stem] = {"behavior": behavior, "checkpoints": []}
            self._write_status()
        (self.folder / stem).mkdir(exist_ok=True)
        return self.folder / stem

    def checkpoint(self, behavior: str, steps: int) -> Path:
        """Return the folder for a policy at some step. Its model has that name too."""
        return self.open(behavior) / f"{self.names[behavior]}-{steps}"

    def final(self, behavior: str) -> Path:
        return model_of(self.open(behavior))

    def record(self, behavior: str, steps: int, reward: float | None, keep: int, final: bool) -> None:
        """List a checkpoint, and delete the oldest beyond `keep`. With 0 or less, all stay."""
        place, entry = self.checkpoint(behavior, steps), self._status[self.names[behavior]]
        new = {
            "steps": steps,
            "file_path": str(model_of(place)),
            "reward": reward,
            "creation_time": time.time(),
            "auxillary_file_paths": [str(place)],  # spelt as ML-Agents does
        }
        entry["checkpoints"] = [*(each for each in entry["checkpoints"] if each["steps"] != steps), new]
        while 0 < keep < len(entry["checkpoints"]):
            old = self.checkpoint(behavior, entry["checkpoints"].pop(0)["steps"])
            _remove(old)
            _remove(model_of(old))
        if final:
            entry["final_checkpoint"] = new | {"file_path": str(self.final(behavior))}
        self._write_status()

    def write_configuration(self, options: Mapping[str, Any]) -> None:
        replace_text(self.folder / CONFIGURATION, to_yaml(options), durable=False)

    def write_timers(self, seconds: float, parts: Mapping[str, float], gauges: Mapping[str, Any]) -> None:
        children = {name: {"total": total, "count": 1, "self": total} for name, total in parts.items()}
        metadata = {"timer_format_version": "0.1.0", "sandlot_version": sandlot.__version__}
        times = {"total": seconds, "count": 1, "self": seconds - sum(parts.values()), "children": children}
        self._write_json(TIMERS, {"name": "root", "gauges": gauges, "metadata": metadata, **times})

    def _write_status(self) -> None:
        metadata = {"stats_format_version": "0.3.0", "sandlot_version": sandlot.__version__}
        self._write_json(STATUS, self._status | {METADATA: metadata})

    def _write_json(self, name: str, data: Mapping[str, Any]) -> None:
        (self.folder / LOGS).mkdir(exist_ok=True)
        replace_text(self.folder / name, json.dumps(data, indent=4) + "\n", durable=False)

    def _read_status(self) -> dict[str, Any]:
        with suppress(OSError, ValueError, RecursionError):  # nothing depends on it but tidiness
            status = json.loads((self.folder / STATUS).read_bytes())
            return status if isinstance(status, dict) else {}
        return {}


def model_of(place: Path) -> Path:
    return place.with_name(f"{place.name}.onnx")


def _checkpoints_in(folder: Path) -> Iterator[Path]:
    pattern = re.compile(rf"{re.escape(folder.name)}-\d+(\.onnx|\.pt|\.nn)?")
    for file in list(folder.iterdir()):
        if (found := pattern.fullmatch(file.name)) and (found[1] or (file / f"{LEARNER}.json").exists()):
            yield file


def _remove(path: Path) -> None:
    if is_real_folder(path):
        remove_stored(path, LEARNER)
    else:
        path.unlink(missing_ok=True)
