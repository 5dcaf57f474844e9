"""The frames that travel beside steps and actions, in both directions. Frames may be joined end to end."""

import struct
from collections.abc import Iterator, Mapping
from typing import Any
from uuid import UUID

import numpy as np

from sandlot.bridges.unity.errors import ProtocolError
from sandlot.bridges.unity.settings import UnitySettings
from sandlot.core.errors import SettingsError

ENGINE = UUID("e951342c-4f7e-11ea-b238-784f4387d1f7").bytes_le
PARAMETERS = UUID("534c891e-810f-11ea-a9d0-822485860400").bytes_le
STATISTICS = UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520").bytes_le
PROPERTIES = UUID("60ccf7d0-4f7e-11ea-b238-784f4387d1f7").bytes_le
AVERAGE, MOST_RECENT, SUM, HISTOGRAM = range(4)
LONGEST_KEY = 1024

_SAMPLERS = ("uniform", "gaussian", "ranges")  # by their numbers on the wire
_FORMS = 'a number, {"uniform": [min, max]}, {"gaussian": [mean, sd]} or {"ranges": [[min, max], ...]}'


def frames(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the channel and payload of each frame."""
    reader = _Reader(data)
    while reader.at < len(data):
        yield reader.take(16), reader.take(*reader.unpack("i"))


def engine_frames(settings: UnitySettings) -> bytes:
    payloads = (
        struct.pack("<iii", 0, settings.width, settings.height),
        struct.pack("<ii", 1, settings.quality),
        struct.pack("<if", 2, settings.time_scale),
        struct.pack("<ii", 3, settings.target_frame_rate),
        struct.pack("<ii", 4, settings.capture_frame_rate),
    )
    return b"".join(_frame(ENGINE, payload) for payload in payloads)


def parameter_frame(name: str, value: Any, seed: int = 0) -> bytes:
    """`value` is a number or a sampler, whose own "seed" takes the place of `seed`."""
    if not isinstance(value, Mapping):
        return _frame(PARAMETERS, _key(name) + struct.pack("<if", 0, _numbers(name, value, 0)))
    kinds, seed = [key for key in value if key != "seed"], value.get("seed", seed)
    if len(kinds) != 1 or kinds[0] not in _SAMPLERS:
        raise SettingsError(f"It is {value!r}; expected {_FORMS}.", (name,))
    if type(seed) is not int:
        raise SettingsError(f"Its seed is {seed!r}; expected a whole number.", (name,))
    [kind] = kinds
    pairs = _numbers(name, value[kind], 2 if kind == "ranges" else 1)
    if pairs[1] < 0 if kind == "gaussian" else (pairs[..., 0] > pairs[..., 1]).any():
        problem = "a negative deviation" if kind == "gaussian" else "a minimum above its maximum"
        raise SettingsError(f"{value[kind]!r} has {problem}.", (name,))
    count = struct.pack("<i", pairs.size) if kind == "ranges" else b""
    sampler = struct.pack("<iii", 1, seed % 2**31, _SAMPLERS.index(kind))
    return _frame(PARAMETERS, _key(name) + sampler + count + pairs.tobytes())


def read_parameter(payload: bytes) -> tuple[str, Any]:
    """Return the name, and the number or sampler as `parameter_frame` takes it."""
    reader = _Reader(payload)
    name = reader.key()
    if reader.unpack("i") == (0,):
        return name, reader.unpack("f")[0]
    seed, number = reader.unpack("ii")
    if number not in range(len(_SAMPLERS)):
        raise ProtocolError(f"The parameter {name!r} has sampler {number}, which does not exist.")
    if (kind := _SAMPLERS[number]) != "ranges":
        return name, {kind: list(reader.unpack("ff")), "seed": seed}
    [count] = reader.unpack("i")
    if count < 2 or count % 2:
        raise ProtocolError(f"The ranges of the parameter {name!r} are {count} numbers, and not pairs.")
    return name, {kind: np.frombuffer(reader.take(4 * count), "<f4").reshape(-1, 2).tolist(), "seed": seed}


def statistic_frame(name: str, value: float, mode: int = AVERAGE) -> bytes:
    with np.errstate(over="ignore"):
        number = np.array(value, "<f4").tobytes()
    return _frame(STATISTICS, _sized(name.encode("ascii", "replace")) + number + struct.pack("<i", mode))


def read_statistic(payload: bytes) -> tuple[str, float, int]:
    """Return the name, value and mode."""
    reader = _Reader(payload)
    name, (value, mode) = reader.key(), reader.unpack("fi")
    if not AVERAGE <= mode <= HISTOGRAM:
        raise ProtocolError(f"The statistic {name!r} has mode {mode}, which does not exist.")
    return name, value, mode


def property_frame(name: str, value: float) -> bytes:
    return _frame(PROPERTIES, _key(name) + _numbers(name, value, 0).tobytes())


def read_property(payload: bytes) -> tuple[str, float]:
    reader = _Reader(payload)
    return reader.key(), reader.unpack("f")[0]


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self.at = data, 0

    def take(self, count: int) -> bytes:
        left = len(self._data) - self.at
        if not 0 <= count <= left:
            raise ProtocolError(
                f"A side channel's frame is corrupt: it asks for {count:,} of {left:,} bytes."
            )
        self.at += count
        return self._data[self.at - count : self.at]

    def unpack(self, kinds: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{kinds}", self.take(4 * len(kinds)))

    def key(self) -> str:
        if len(text := self.take(*self.unpack("i"))) > LONGEST_KEY:
            raise ProtocolError(
                f"A side channel's key has {len(text):,} bytes; the limit is {LONGEST_KEY:,}."
            )
        return text.decode(errors="replace")


def _frame(channel: bytes, payload: bytes) -> bytes:
    return channel + _sized(payload)


def _sized(data: bytes) -> bytes:
    return struct.pack("<i", len(data)) + data


def _key(name: str) -> bytes:
    if not (isinstance(name, str) and name.isascii()):
        raise SettingsError("Unity reads names as ASCII, and this one is not.", (name,))
    return _sized(name.encode())


def _numbers(name: str, value: Any, rank: int) -> np.ndarray:
    """Return a number, a pair or a list of pairs as float32."""
    values = np.array(value, object)
    if values.ndim == rank and values.size and values.shape[-1:] in ((), (2,)):
        numeric: Any = (int, float, np.integer, np.floating)
        if all(isinstance(each, numeric) and abs(each) < 3.4e38 for each in values.flat):
            return values.astype("<f4")
    raise SettingsError(f"It has {value!r}; expected {_FORMS}, all finite in float32.", (name,))
