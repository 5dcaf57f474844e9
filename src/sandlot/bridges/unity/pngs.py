"""Unity's compressed observations: PNGs end to end, whose colour planes make up the channels."""

import io
import struct
import zlib
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngImageFile

from sandlot.bridges.unity.errors import ProtocolError

MOST_CHANNELS = 1024

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_START = _SIGNATURE + b"\0\0\0\rIHDR"
_CHUNK = struct.Struct(">I4s")  # its length and kind; the data and a checksum follow


class PngReader:
    """Reads one sensor's pictures. `mapping` has each plane's channel, or -1 for a plane that is unused."""

    def __init__(self, height: int, width: int, channels: int, mapping: Sequence[int]) -> None:
        if channels > MOST_CHANNELS:
            raise ProtocolError(f"An image has {channels:,} channels; the limit is {MOST_CHANNELS:,}.")
        if not mapping:
            mapping = [0, 0, 0] if channels == 1 else range(channels)
        if len(mapping) > 4 * channels or set(mapping) - {-1} != set(range(channels)):
            raise ProtocolError(
                f"The channel mapping {list(mapping[:16])} does not fit an image with {channels} channels."
            )
        self._size, self._planes = (height, width), len(mapping)
        # The planes of each channel lie together, so that one call can add them up.
        self._order = np.argsort(mapping, kind="stable")[list(mapping).count(-1) :]
        self._counts = np.bincount(np.take(mapping, self._order))
        self._as_they_come = np.array_equal(self._order, np.arange(channels))

    def read(self, data: bytes) -> np.ndarray:
        """Return [height, width, channels] values from 0 to 255. Planes that share a channel are averaged."""
        files = list(self._split(data))
        # An alpha plane counts only where there would be too few without it.
        alpha = 3 * len(files) < self._planes
        pictures = [self._decode(file, alpha) for file in files]
        planes = np.concatenate(pictures, axis=2) if len(pictures) > 1 else pictures[0]
        if planes.shape[2] < self._planes:
            raise ProtocolError(
                f"An image has {planes.shape[2]} colour planes; expected {self._planes}. Packages before 4.1 "
                "send too few for a stacked sensor with over 3 channels: turn its compression off."
            )
        if self._as_they_come:
            return planes[..., : len(self._order)]
        counts, by_plane = self._counts[:, None, None], planes.transpose(2, 0, 1)[self._order]
        sums = np.add.reduceat(by_plane, np.cumsum(self._counts) - self._counts, dtype=np.float32)
        return np.rint(sums / counts).transpose(1, 2, 0)

    def _split(self, data: bytes) -> Iterator[bytes]:
        """Yield the files that are needed, less their optional chunks, which could inflate without end."""
        at = 0
        for _ in range(0, self._planes, 3):
            if (size := picture_size(data, at)) != self._size:
                raise ProtocolError(f"A PNG's height and width are {size}; its sensor declared {self._size}.")
            at, chunks, kind = at + len(_SIGNATURE), [_SIGNATURE], b""
            while kind != b"IEND":
                length, kind = _CHUNK.unpack_from(data, at) if at + 12 <= len(data) else (0, b"")
                chunk, at = data[at : at + length + 12], at + length + 12
                if at > len(data) or zlib.crc32(chunk[4:-4]) != int.from_bytes(chunk[-4:]):
                    raise ProtocolError("A PNG is cut off or corrupt.")
                if kind in (b"PLTE", b"IDAT", b"IEND") or len(chunks) == 1:
                    chunks.append(chunk)
            yield b"".join(chunks)
            if at == len(data):
                return

    def _decode(self, file: bytes, alpha: bool) -> np.ndarray:
        try:
            picture: Image.Image = PngImageFile(io.BytesIO(file))
            if picture.mode.startswith("I"):
                raise ValueError("it is grey with 16 bits")
            kept = picture.mode == "RGB" or (alpha and picture.mode == "RGBA")
            pixels = (picture if kept else picture.convert("RGB")).tobytes()
        except (OSError, SyntaxError, ValueError) as error:
            raise ProtocolError(f"A PNG cannot be decoded: {error}.") from None
        return np.frombuffer(pixels, np.uint8).reshape(*self._size, -1)


def picture_size(data: bytes, at: int = 0) -> tuple[int, int]:
    """Return the height and width of the PNG that starts at `at`."""
    if not data.startswith(_START, at) or len(data) < at + len(_START) + 8:
        raise ProtocolError("A compressed observation is not a PNG.")
    width, height = struct.unpack_from(">II", data, at + len(_START))
    return height, width
