"""Cuts a `.demo` file into its messages: a header, the behaviour's actions, and the records."""

import array
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from sandlot.bridges.unity.messages import Brain, DemoHeader, DemoRecord, RawInfos, Row
from sandlot.bridges.unity.specs import MOST_SENSORS
from sandlot.core.demo_file import DemoError
from sandlot.core.demos import explained

log = logging.getLogger("sandlot")

HEADER_BYTES = 33
MOST_FILE_BYTES = 2**31
MOST_MESSAGE_BYTES = 2**24
MOST_RECORDS = 2_000_000


class DemoFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        with explained("read", path):
            if (size := path.stat().st_size) > MOST_FILE_BYTES:
                raise DemoError(f"{path} has {size:,} bytes, and the limit is {MOST_FILE_BYTES:,}.")
            with path.open("rb") as file:
                self._data = file.read(size)
        self._starts, self._stops = array.array("q"), array.array("q")
        self.header = self._read_header()
        if (span := self._span(HEADER_BYTES)) is None:
            raise DemoError(f"{path} is cut short: it ends before its first record.")
        self.brain = self._parse(Brain, *span)
        rest = self._find_records(span[1])
        self.longest = int(np.subtract(self._stops, self._starts).max())
        self.has_trailer = rest > 0
        """Whether anything follows the records, as the copy of the header that a recorder puts there."""

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Iterator[Any]:
        return map(self.record, range(len(self)))

    def record(self, number: int) -> Any:
        start, stop = self._starts[number], self._stops[number]
        try:
            # Parts are counted first, since an empty one takes 2 bytes here and a hundred once parsed.
            infos = RawInfos.FromString(data := self._data[start:stop]).infos
            if len(infos) == 1 and len(Row.FromString(infos[0]).observations) <= MOST_SENSORS:
                return DemoRecord.FromString(data)
        except DecodeError:
            pass
        raise self._damaged(start)

    def _read_header(self) -> Any:
        path, data = self.path, self._data
        if data.startswith(b"version https://git-lfs"):
            raise DemoError(f"{path} is only Git LFS's pointer to a recording. Run: git lfs pull")
        if data[:3] == b"\x21\x08\x01":
            raise DemoError(
                f"{path} is damaged: its header ran into what follows. Unity does that to a recording with "
                "a name of 16 letters and over 16,383 episodes. Record again with a shorter name."
            )
        if len(data) < HEADER_BYTES:
            raise DemoError(f"{path} is cut short: it has only {len(data)} bytes.")
        if data[0] >= HEADER_BYTES:
            raise DemoError(f"{path} is not a Unity demonstration, or its first bytes are damaged.")
        header = self._parse(DemoHeader, 1, 1 + data[0])
        if header.version not in (0, 1):
            raise DemoError(f"{path} has version {header.version}, and Sandlot reads versions 0 and 1.")
        if not 0 <= header.steps <= MOST_RECORDS:
            raise DemoError(f"{path} declares {header.steps:,} records, and the limit is {MOST_RECORDS:,}.")
        return header

    def _find_records(self, place: int) -> int:
        """Note where each lies, and return how many bytes follow them."""
        path, size, declared = self.path, len(self._data), self.header.steps
        for count in range(declared or MOST_RECORDS + 1):
            if (not declared and self._is_trailer(place)) or (span := self._span(place)) is None:
                if declared:
                    raise DemoError(f"{path} is cut short: it holds {count:,} of its {declared:,} records.")
                break
            if span[0] == span[1]:
                raise self._damaged(place)
            self._starts.append(span[0])
            self._stops.append(place := span[1])
        if len(self) > MOST_RECORDS:
            raise DemoError(f"{path} holds more than the limit of {MOST_RECORDS:,} records.")
        if not len(self):
            raise DemoError(f"{path} holds no records: its recording stopped before the first.")
        self.record(len(self) - 1)  # so that noise is not taken for an open recording
        if not declared:
            log.warning(
                f"{path} was not closed, or is still being written. Reading the records that it holds."
            )
        elif size - place >= HEADER_BYTES:
            raise DemoError(
                f"{path} goes on after the {declared:,} records that it declares. It is damaged, or two "
                "recordings were joined. Put them side by side in a folder, and read that."
            )
        return size - place

    def _is_trailer(self, place: int) -> bool:
        """A record's length is followed by its first field's tag, which is never 1."""
        return len(self._data) - place < HEADER_BYTES and self._data.startswith(b"\x08\x01", place)

    def _span(self, start: int) -> tuple[int, int] | None:
        """Return where the message lies whose length is written at `start`. None if the file ends first."""
        length = 0
        for index, byte in enumerate(self._data[start : start + 5]):
            length |= (byte & 127) << 7 * index
            if length > MOST_MESSAGE_BYTES or (index == 4 and byte > 127):
                raise DemoError(
                    f"{self.path} is damaged at byte {start}, or a record passes the limit of "
                    f"{MOST_MESSAGE_BYTES:,} bytes."
                )
            if byte < 128:
                first = start + index + 1
                return (first, first + length) if first + length <= len(self._data) else None
        return None

    def _parse(self, kind: Any, start: int, stop: int) -> Any:
        try:
            return kind.FromString(self._data[start:stop])
        except DecodeError:
            raise self._damaged(start) from None

    def _damaged(self, place: int) -> DemoError:
        return DemoError(f"{self.path} is damaged at byte {place}, or is not a Unity demonstration.")
