"""How a behaviour's observed arrays appear as Unity's sensors."""

import io
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from sandlot.core.spaces import Choices, Leaf
from sandlot.core.specs import BehaviorSpec

_VECTOR, _PICTURE, _LIST = (1,), (1, 2, 2), (4, 1)  # Unity's dimension properties


@dataclass(frozen=True)
class Sensor:
    """One observed array. Pictures are declared channels first, and what Unity has no shape for is flat."""

    name: str
    leaf: Leaf
    png: bool

    @property
    def form(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The declared shape, and the properties of its dimensions."""
        leaf = self.leaf
        if isinstance(leaf, Choices):
            return (sum(leaf.counts),), _VECTOR
        if leaf.layout:
            return (leaf.shape if leaf.layout == "chw" else (leaf.shape[2], *leaf.shape[:2])), _PICTURE
        return (leaf.shape, _LIST) if leaf.entities else ((leaf.size,), _VECTOR)

    @property
    def size(self) -> int:
        return math.prod(self.form[0])

    def description(self) -> dict[str, Any]:
        """The fields of an `Observation`, less its values."""
        (shape, properties), mapping = self.form, list[int]()
        if self.png:
            mapping = [0, 0, 0] if shape[0] == 1 else [*range(shape[0]), *[-1] * (-shape[0] % 3)]
        return {
            "shape": shape,
            "compression": int(self.png),
            "channel_mapping": mapping,
            "dimension_properties": properties,
            "kind": int(self.leaf.goal),
            "name": self.name,
        }

    def floats(self, values: np.ndarray) -> np.ndarray:
        """[N, size]. A choice becomes one-hot."""
        leaf = self.leaf
        if isinstance(leaf, Choices):
            hot = np.zeros((len(values), sum(leaf.counts)), np.float32)
            starts = np.cumsum((0, *leaf.counts[:-1]))
            np.put_along_axis(hot, values.reshape(len(values), -1) + starts, 1, axis=1)
            return hot
        if leaf.layout == "hwc":
            values = np.moveaxis(values, -1, 1)
        return (values / np.float32(255) if leaf.image else values).reshape(len(values), -1)

    def pngs(self, values: np.ndarray) -> list[bytes]:
        """For each row, RGB pictures end to end, as many as its channels take."""
        if getattr(self.leaf, "image", None) == "chw":
            values = np.moveaxis(values, 1, -1)
        if values.shape[-1] == 1:
            values = values.repeat(3, axis=-1)
        elif spare := -values.shape[-1] % 3:
            values = np.pad(values, [(0, 0)] * 3 + [(0, spare)])
        starts = range(0, values.shape[-1], 3)
        return [b"".join(_png(row[..., start : start + 3]) for start in starts) for row in values]


def sensors_of(spec: BehaviorSpec, png: bool = True) -> list[Sensor]:
    """In the order of `spec.observations`. As in Unity, an empty vector is no sensor."""
    sensors = [
        Sensor(name, leaf, png and not isinstance(leaf, Choices) and leaf.image is not None)
        for name, leaf in spec.observations.items()
    ]
    return [sensor for sensor in sensors if sensor.size] or sensors


def _png(pixels: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()
