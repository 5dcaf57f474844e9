"""A run's metrics on disk: metrics.jsonl, and the same numbers as TensorBoard events.

metrics.jsonl is the record. The event file follows it, with two opening events and then one for each line.
"""

import itertools
import json
import math
import os
import re
import struct
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from sandlot.core.errors import SettingsError

METRICS, TENSORBOARD = "metrics.jsonl", "tensorboard"

_EVENT_FILE = re.compile(r"events\.out\.tfevents\.(\d{10})\.sandlot")
_OPENING_EVENTS = 2
_EMPTIED_FILES = 4
_MAX_DEPTH = 32
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class Logs:
    """Appends to a run's logs, having cut them back to their first `keep` lines."""

    def __init__(self, folder: Path, keep: int = 0) -> None:
        self._metrics = folder / METRICS
        self.lines = _keep_lines(self._metrics, keep)
        """The number of lines in metrics.jsonl."""
        self._event_file, self._events = _keep_events(folder / TENSORBOARD, _OPENING_EVENTS + self.lines)
        if self.lines and self._events < _OPENING_EVENTS + self.lines:
            self._write_events()

    def write(self, line: Mapping[str, Any]) -> None:
        """Append a line, and its numbers as scalars at the global step `line["steps"]`."""
        plain = plain_line(line)
        _append(self._metrics, json.dumps(plain).encode() + b"\n")
        self.lines += 1
        self._write_events(plain)

    def _write_events(self, *latest: dict[str, Any]) -> None:
        """Bring the events up to metrics.jsonl, which ends in the lines `latest`."""
        missing = list(latest)
        if (logged := max(self._events - _OPENING_EVENTS, 0)) < self.lines - len(latest):
            with self._metrics.open("rb") as stream:  # a kill or a full disk left the events behind
                missing = [_parse(text) for text in itertools.islice(stream, logged, self.lines)]
        self._event_file.parent.mkdir(exist_ok=True)
        events = [
            {"step": line["steps"], "summary": {"value": scalars({k: line[k] for k in line if k != "steps"})}}
            for line in missing
        ]
        append_events(self._event_file, [*opening_events()[self._events :], *events])
        self._events = _OPENING_EVENTS + self.lines


def plain_line(line: Mapping[str, Any]) -> dict[str, Any]:
    """Return a line as it will be logged, or refuse it."""
    plain = _plain(line, ())
    if not _has_steps(plain):
        raise SettingsError(f"The metric 'steps' must be a count, but is {line.get('steps')!r}.")
    return plain


def event_files(folder: Path) -> list[Path]:
    """Return those in a folder that some run wrote, the oldest first."""
    return sorted(file for file in folder.glob("events.*") if _EVENT_FILE.fullmatch(file.name))


def new_event_file(folder: Path) -> Path:
    """Return a name that sorts after those of the event files in a folder."""
    earlier = event_files(folder)
    stamp = max(int(time.time()), int(earlier[-1].suffixes[-2][1:]) + 1 if earlier else 0)
    return folder / f"events.out.tfevents.{stamp:010d}.sandlot"


def _plain(value: Any, route: tuple[str, ...]) -> Any:
    """Return a value as strict JSON holds it."""
    if getattr(value, "shape", None) == () and hasattr(value, "item"):  # a NumPy or JAX scalar
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, int | str):
        return value
    if len(route) > _MAX_DEPTH:
        raise SettingsError(f"The metric {route[0]!r} holds itself, or is nested over {_MAX_DEPTH} deep.")
    if isinstance(value, list | tuple):
        return [_plain(item, (*route, str(index))) for index, item in enumerate(value)]
    if not isinstance(value, Mapping):
        raise SettingsError(
            f"The metric {'/'.join(route)!r} is a {type(value).__name__}, which JSON cannot hold. "
            "Log a number, text or None, or a list or dict of those."
        )
    for key in value:
        if not isinstance(key, str):
            raise SettingsError(f"The metric {'/'.join((*route, repr(key)))} needs text as its name.")
    return {key: _plain(item, (*route, key)) for key, item in value.items()}


def _has_steps(line: Any) -> bool:
    return isinstance(line, dict) and type(line.get("steps")) is int and 0 <= line["steps"] < 2**63


def _parse(text: bytes) -> dict[str, Any]:
    """Read a line back. One that has been damaged counts, but has no numbers."""
    with suppress(ValueError, RecursionError):
        if _has_steps(line := json.loads(text)):
            return line
    return {"steps": 0}


def _append(file: Path, data: bytes) -> None:
    """Add all of `data`, or none of it, so that what follows a full disk is still readable."""
    size = file.stat().st_size if file.exists() else 0
    try:
        with file.open("ab") as stream:
            stream.write(data)
    except OSError:
        with suppress(OSError):
            os.truncate(file, size)
        raise


def _keep_lines(file: Path, keep: int) -> int:
    """Cut a file after at most `keep` whole lines, in one step that needs no space. Return their number."""
    file.parent.mkdir(parents=True, exist_ok=True)
    if not keep:
        file.unlink(missing_ok=True)  # it may be a link to a file that is not ours to empty
    with file.open("a+b") as stream:
        stream.seek(0)
        sizes = [len(text) for text in itertools.islice(stream, keep) if text.endswith(b"\n")]
        stream.truncate(sum(sizes))
    return len(sizes)


def _keep_events(folder: Path, keep: int) -> tuple[Path, int]:
    """Move at most `keep` events into a file that sorts last. Return it, and their number.

    A TensorBoard that is watching never rereads a file. It moves on to the next, whose opening events
    tell it to forget what it has seen.
    """
    earlier, file = event_files(folder), new_event_file(folder)
    if not earlier:
        return file, 0
    with earlier[-1].open("rb") as stream:
        records = list(itertools.islice(_records(stream), keep))
    _append(file, b"".join(records))
    # TensorBoard's Python reader stops for good if the file that it has reached is gone, so a few stay.
    for old in earlier[-_EMPTIED_FILES:]:
        os.truncate(old, 0)
    for old in earlier[:-_EMPTIED_FILES]:
        old.unlink()
    return file, len(records)


def _records(stream: BinaryIO) -> Iterator[bytes]:
    """Yield an event file's whole records: a length, its checksum, the event, and its checksum."""
    left = os.fstat(stream.fileno()).st_size
    while size := int.from_bytes(length := stream.read(8), "little"):
        left -= size + 16
        if left < 0:
            return
        yield length + stream.read(size + 8)


def opening_events(step: int = 0) -> list[dict[str, Any]]:
    """Return the first events of a file, which tell TensorBoard to forget what it has from `step` on."""
    return [{"file_version": "brain.Event:2"}, {"step": step, "session_log": {"status": "START"}}]


def append_events(file: Path, events: Iterable[Mapping[str, Any]]) -> None:
    """Append TensorBoard events, each given by the fields of its message."""
    # Imported late, to keep it out of the launch. It sets a variable that is not ours to leave behind.
    was_set = "CRC32C_SW_MODE" in os.environ
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    if not was_set:
        os.environ.pop("CRC32C_SW_MODE", None)
    # tensorboardX's RecordWriter frames records like this too, but cannot append to a file.
    parts = []
    for event in events:
        data = Event(wall_time=time.time(), **event).SerializeToString()
        for part in (struct.pack("<Q", len(data)), data):
            parts += [part, struct.pack("<I", masked_crc32c(part))]
    _append(file, b"".join(parts))


def scalars(section: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the numbers in a section, at any depth, as the values of an event's summary."""
    return [{"tag": tag, "simple_value": value} for tag, value in dict(_scalars(section)).items()]


def _scalars(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in section.items():
        if isinstance(value, dict):
            yield from _scalars(value, f"{prefix}{key}/")
        elif isinstance(value, int | float) and abs(value) <= _FLOAT32_MAX:
            yield (prefix + key).encode(errors="replace").decode(), float(value)
