"""Writes batches of reports as the bytes of Unity's `Info`s.

Making a protobuf object for each agent would cost more than the world's step. Protobuf lets an integer
take more bytes than it needs, so every info of a behaviour has one layout, and NumPy fills them all at once.
"""

from typing import Any

import numpy as np

from sandlot.bridges.unity.messages import Brain, Info
from sandlot.bridges.unity.serving.sensors import sensors_of
from sandlot.core.environment import Endings, Reports
from sandlot.core.specs import BehaviorSpec

_SHIFTS = np.arange(0, 35, 7)
_MORE = np.array([128, 128, 128, 128, 0])


def varint(number: int) -> bytes:
    digits = bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    return bytes([*digits, number])


def field(number: int, contents: bytes) -> bytes:
    """A field that holds a message, a string or bytes."""
    return _head(number, len(contents)) + contents


def brain_of(name: str, team: int, spec: BehaviorSpec) -> Any:
    """Describe a behaviour's actions. Unity fills in the older fields too, where they can say the same."""
    continuous, branches = spec.continuous_size, spec.branches
    sizes = {"continuous": continuous, "discrete": len(branches), "branches": branches}
    brain = Brain(name=f"{name}?team={team}", is_training=True, action_spec=sizes)
    if not (continuous and branches):
        brain.old_action_sizes.extend(branches or [continuous])
        brain.old_action_kind = int(not branches)
    return brain


class InfoEncoder:
    """For one behaviour. Without `png`, images go as floats."""

    def __init__(self, spec: BehaviorSpec, png: bool = True) -> None:
        self._choices = sum(spec.branches)
        self._sensors = [
            (sensor, Info(observations=[sensor.description()]).observations[0].SerializeToString())
            for sensor in sensors_of(spec, png)
        ]
        self._templates = {masked: self._template(masked) for masked in (False, True)}

    def encode(self, reports: Reports, ids: np.ndarray) -> bytes:
        """Return the infos as a list in field 1, which is what an `Infos` is."""
        if not len(reports):
            return b""
        rows, cuts = self._templates[reports.mask is not None]
        rows = np.frombuffer(bytearray(rows.tobytes()) * len(reports), rows.dtype)
        rows["id"], rows["group"] = _wide(ids), _wide(reports.group + 1)
        rows["reward"], rows["group_reward"] = reports.reward, reports.group_reward
        if isinstance(reports, Endings):
            rows["done"], rows["interrupted"] = True, reports.truncated
        if reports.mask is not None:
            rows["forbidden"] = ~reports.mask
        pictures = []
        for sensor, description in self._sensors:
            values = reports.obs[sensor.name]
            if sensor.png:
                pictures.append([field(13, description + field(3, png)) for png in sensor.pngs(values)])
            else:
                rows[f"obs/{sensor.name}"] = sensor.floats(values)
        return _with_pictures(rows, cuts, pictures) if pictures else rows.tobytes()

    def _template(self, masked: bool) -> tuple[np.ndarray, list[int]]:
        """Return a row with all its tags and lengths in place, and the offsets at which PNGs go in."""
        columns: list[tuple[bytes, str, Any]] = [
            (b"\x0a", "length", ("u1", 5)),
            (bytes([7 << 3 | 5]), "reward", "<f4"),
            (bytes([8 << 3]), "done", "?"),
            (bytes([9 << 3]), "interrupted", "?"),
            (bytes([10 << 3]), "id", ("u1", 5)),
            (bytes([14 << 3]), "group", ("u1", 5)),
            (bytes([15 << 3 | 5]), "group_reward", "<f4"),
        ]
        if masked:
            columns.append((_head(11, self._choices), "forbidden", ("?", (self._choices,))))
        for sensor, description in self._sensors:
            size = 0 if sensor.png else 4 * sensor.size
            floats = _head(1, size)
            inner = description + _head(4, len(floats) + size) + floats
            before = b"" if sensor.png else _head(13, len(inner) + size) + inner
            columns.append((before, f"obs/{sensor.name}", ("<f4", (size // 4,))))

        blank, offsets = bytearray(), {}
        for before, name, kind in columns:
            offsets[name] = len(blank) + len(before)
            blank += before + bytes(np.dtype(kind).itemsize)
        layout: Any = {
            "names": list(offsets),
            "formats": [kind for _, _, kind in columns],
            "offsets": list(offsets.values()),
        }
        row = np.frombuffer(blank, np.dtype(layout))
        row["length"] = _wide(np.array([len(blank) - offsets["length"] - 5]))
        return row, [offsets[f"obs/{sensor.name}"] for sensor, _ in self._sensors if sensor.png]


def _with_pictures(rows: np.ndarray, cuts: list[int], pictures: list[list[bytes]]) -> bytes:
    extra = np.array([list(map(len, each)) for each in pictures]).sum(axis=0)
    rows["length"] = _wide(rows.itemsize - 6 + extra)
    data, pieces, done = rows.tobytes(), list[bytes](), 0
    for row, own in enumerate(zip(*pictures, strict=True)):
        for cut, picture in zip(cuts, own, strict=True):
            place = row * rows.itemsize + cut
            pieces += data[done:place], picture
            done = place
    return b"".join([*pieces, data[done:]])


def _head(number: int, length: int) -> bytes:
    return varint(number << 3 | 2) + varint(length)


def _wide(numbers: np.ndarray) -> np.ndarray:
    """[N, 5]: each as a varint of five bytes."""
    return numbers[:, None] >> _SHIFTS & 127 | _MORE
