"""The bytes of a recording: a signature, then blocks that are only ever appended, each with checksums.

The first block is JSON that describes the rest. Each later one is safetensors, with some records of one
episode. An empty block marks a proper end.
"""

import dataclasses
import functools
import json
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors.numpy

from sandlot.core.errors import SandlotError
from sandlot.core.spaces import Box
from sandlot.core.specs import BehaviorSpec

FORMAT = 1
SIGNATURE = b"Sandlot demo\n"
# A block begins with its length and checksum, and a checksum of those: a wrong length would look like a cut.
_HEAD = struct.Struct("<QI")
_CHECK = struct.Struct("<I")


class DemoError(SandlotError):
    """A recording that cannot be written or read."""


def record_type(spec: BehaviorSpec) -> np.dtype:
    """The columns of a record."""
    observed = [
        (f"obs/{name}", ("u1" if leaf.image else "<f4") if isinstance(leaf, Box) else "<i4", leaf.shape)
        for name, leaf in spec.observations.items()
    ]
    return np.dtype(
        [
            *observed,
            ("continuous", "<f8", (spec.continuous_size,)),
            ("discrete", "<i8", (len(spec.branches),)),
            ("masks", "?", (sum(spec.branches),)),
            *((name, "<f8") for name in ("rewards", "group_rewards", "elapsed")),
            *((name, "?") for name in ("terminated", "truncated", "abandoned")),
        ]
    )


def block(contents: bytes) -> bytes:
    head = _HEAD.pack(len(contents), zlib.crc32(contents))
    return head + _CHECK.pack(zlib.crc32(head)) + contents


def read_blocks(file: BinaryIO, path: Path) -> Iterator[bytes]:
    """Yield each whole block. One that is cut short ends them, and a damaged one is an error."""
    size = os.fstat(file.fileno()).st_size
    if not SIGNATURE.startswith(file.read(len(SIGNATURE))):
        raise DemoError(f"{path} is not a Sandlot recording, or its first bytes are damaged.")
    while (start := file.tell()) + _HEAD.size + _CHECK.size <= size:
        head = file.read(_HEAD.size)
        length, checksum = _HEAD.unpack(head)
        if file.read(_CHECK.size) != _CHECK.pack(zlib.crc32(head)):
            raise _damaged(path, start)
        if length > size - file.tell():
            return
        if zlib.crc32(contents := file.read(length)) != checksum:
            raise _damaged(path, start)
        yield contents


def encode_header(behavior_name: str, spec: BehaviorSpec) -> bytes:
    return json.dumps(
        {"format": FORMAT, "behavior": behavior_name, "spec": dataclasses.asdict(spec)}
    ).encode()


def decode_header(contents: bytes, path: Path) -> tuple[str, BehaviorSpec, np.dtype]:
    try:
        header = json.loads(contents)
        if header["format"] != FORMAT:
            raise DemoError(
                f"{path} has format {header['format']!r}, and this Sandlot reads format {FORMAT}. "
                "Upgrade Sandlot to read a newer recording."
            )
        spec = _spec_reader().validate_python(header["spec"])
        return str(header["behavior"]), spec, record_type(spec)
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        raise DemoError(f"{path} is damaged: it does not describe its spaces.") from None


def encode_records(episode: int, records: np.ndarray) -> bytes:
    columns = {name: records[name].copy() for name in records.dtype.names or ()}
    return safetensors.numpy.save(columns | {"episode": np.array([episode], "<i8")})


def decode_records(contents: bytes, kind: np.dtype, path: Path) -> tuple[int, np.ndarray]:
    """Return an episode's number and some of its records."""
    try:
        columns = safetensors.numpy.load(contents)
        (episode,), count = columns.pop("episode"), len(columns["rewards"])
        expected = {name: (kind[name].base, (count, *kind[name].shape)) for name in kind.names or ()}
        if count and expected == {name: (column.dtype, column.shape) for name, column in columns.items()}:
            records = np.empty(count, kind)
            for name, column in columns.items():
                records[name] = column
            return int(episode), records
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError):
        pass
    raise DemoError(f"{path} is damaged: its records do not fit the spaces that it describes.")


@functools.cache
def _spec_reader() -> Any:
    from pydantic import TypeAdapter  # slow to import, and a game that only records has no use for it

    return TypeAdapter(BehaviorSpec)


def _damaged(path: Path, start: int) -> DemoError:
    return DemoError(
        f"{path} is damaged in the block at byte {start}. A copy of its first {start} bytes holds all that "
        "was recorded before that."
    )
