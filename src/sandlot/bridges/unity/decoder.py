"""Turns the infos of one behaviour's agents into arrays, a whole column at a time."""

import logging
import re
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from sandlot.bridges.unity.errors import ProtocolError
from sandlot.bridges.unity.messages import Columns, Infos, Rows
from sandlot.bridges.unity.pngs import PngReader
from sandlot.bridges.unity.specs import spec_of
from sandlot.core.spaces import Box

log = logging.getLogger("sandlot")
_observations = attrgetter("observations")


class Decoded(NamedTuple):
    """A row for each info, in their order."""

    id: list[int]
    obs: dict[str, np.ndarray]  # [N, *shape] each
    mask: np.ndarray | None  # [N, sum(branches)] bool, true = allowed, which is the reverse of the wire
    reward: np.ndarray  # [N] float64
    group_reward: np.ndarray  # [N] float64
    group_id: np.ndarray  # [N] int, 0 for none
    done: np.ndarray  # [N] bool
    interrupted: np.ndarray  # [N] bool


class Decoder:
    """Reads infos that have the same sensors as `first`. Images that are not flat get unscrambled."""

    def __init__(self, brain: Any, first: Any, flat_images: bool = True) -> None:
        self.spec = spec_of(brain, first)
        self._boxes = {name: box for name, box in self.spec.observations.items() if isinstance(box, Box)}
        self._floats = [name for name, box in self._boxes.items() if box.size and not box.image]
        self._pngs = {
            name: PngReader(*_channels_last(box), observation.channel_mapping)
            for (name, box), observation in zip(self._boxes.items(), first.observations, strict=True)
            if box.image
        }
        self._flat_images = flat_images
        self._choices = sum(self.spec.branches)
        self._warned = False
        sensors = Columns.FromString(Infos(infos=[first]).SerializeToString()).infos.observations
        self._shapes, self._mappings = sensors.shape[:], sensors.channel_mapping[:]
        self.row_bytes = self._choices + sum(
            box.size * (1 if box.image else 4) for box in self._boxes.values()
        )
        """What one info takes once decoded. PNGs can be a thousand times smaller, so callers set a limit."""

    def decode_each(self, infos: Sequence[Any]) -> Decoded:
        """Like `decode`, for a list of `Info` messages."""
        return self.decode(Infos(infos=infos).SerializeToString())

    def decode(self, data: bytes) -> Decoded:
        """`data` is a serialised `Infos`."""
        rows, columns = Rows.FromString(data).infos[:], Columns.FromString(data).infos
        count = len(rows)

        def values(name: str) -> list[Any]:
            # Zeros are left out of a message, so only a full column says whose each value is.
            found = getattr(columns, name)
            return found[:] if len(found) == count else list(map(attrgetter(name), rows))

        def array(name: str, dtype: type) -> np.ndarray:
            return (
                np.fromiter(values(name), dtype, count) if getattr(columns, name) else np.zeros(count, dtype)
            )

        sensors = columns.observations
        if (
            set(map(len, map(_observations, rows))) - {len(self._boxes)}
            or sensors.shape[:] != self._shapes * count
            or sensors.channel_mapping[:] != self._mappings * count
        ):
            raise self._unlike_the_first(rows)
        return Decoded(
            values("id"),
            self._observed(sensors.floats.data[:], sensors.compressed[:], count),
            self._allowed(values("forbidden")) if self._choices and columns.forbidden else None,
            array("reward", float),
            array("group_reward", float),
            array("group_id", np.int64),
            array("done", bool),
            array("interrupted", bool),
        )

    def _observed(self, floats: list[bytes], pngs: list[bytes], count: int) -> dict[str, np.ndarray]:
        if len(floats) != count * len(self._floats) or len(pngs) != count * len(self._pngs):
            raise ProtocolError("An observation has no values, or is not compressed as it was at first.")
        obs = {}
        for name, box in self._boxes.items():
            if box.image:
                parts = pngs[list(self._pngs).index(name) :: len(self._pngs)]
                obs[name] = np.empty((count, *box.shape), np.uint8)
                target = obs[name].transpose(0, 2, 3, 1) if box.image == "chw" else obs[name]
                for row, part in enumerate(parts):
                    target[row] = self._pngs[name].read(part)
            elif box.size:
                obs[name] = self._numbers(name, box, floats[self._floats.index(name) :: len(self._floats)])
            else:
                obs[name] = np.zeros((count, *box.shape), np.float32)
        return obs

    def _numbers(self, name: str, box: Box, parts: list[bytes]) -> np.ndarray:
        if wrong := set(map(len, parts)) - {4 * box.size}:
            raise ProtocolError(f"{name} has {wrong.pop() / 4:g} values, but its shape is {box.shape}.")
        values = np.frombuffer(bytearray().join(parts), "<f4").reshape(-1, *box.shape)
        if box.grid == "chw" and not self._flat_images:
            return np.ascontiguousarray(unscrambled(values))
        return values

    def _allowed(self, masks: list[bytes]) -> np.ndarray:
        """No mask allows everything. So does one of another length, as it does for Unity's own trainer."""
        if others := set(map(len, masks)) - {self._choices}:
            if any(others) and not self._warned:
                self._warned = True
                log.warning(f"An action mask has {max(others)} entries for {self._choices} choices: ignored.")
            masks = [mask if len(mask) == self._choices else bytes(self._choices) for mask in masks]
        return np.frombuffer(b"".join(masks), np.uint8).reshape(-1, self._choices) == 0

    def _unlike_the_first(self, rows: list[Any]) -> ProtocolError:
        shapes = [box.shape for box in self._boxes.values()]
        problem = "other channel mappings than at first"
        for row in rows:
            if len(row.observations) != len(shapes):
                problem = f"{len(row.observations):,} sensors"
                break
            sensors = Infos.FromString(Rows(infos=[row]).SerializeToString()).infos[0].observations
            if (found := [tuple(sensor.shape[:5]) for sensor in sensors]) != shapes:
                problem = f"observations of shapes {found}"
                break
        return ProtocolError(
            f"An agent has {problem}, where the first had the shapes {shapes}. "
            "All agents of a behaviour need the same sensors, all the time."
        )


def scrambles_images(package_version: str) -> bool:
    """Before 4.0.1, sensors that declare channels first send floats with the channels last."""
    found = re.match(r"([0-9]{1,9})\.([0-9]{1,9})\.([0-9]{1,9})", package_version)
    return found is not None and tuple(map(int, found.groups())) < (4, 0, 1)


def unscrambled(images: np.ndarray) -> np.ndarray:
    """Take and return [N, channels, height, width], whose values came with the channels last."""
    count, channels, height, width = images.shape
    return images.reshape(count, height, width, channels).transpose(0, 3, 1, 2)


def _channels_last(box: Box) -> tuple[int, int, int]:
    first, second, third = box.shape
    return (second, third, first) if box.layout == "chw" else (first, second, third)
