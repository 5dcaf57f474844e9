"""Finds the order of a `.demo` file's float images. That depends on the package, which no field names."""

import logging

import numpy as np

from sandlot.bridges.unity.decoder import unscrambled
from sandlot.bridges.unity.demo_file import DemoFile

log = logging.getLogger("sandlot")

_SAMPLED_VALUES = 2**20
_CLEARLY = 2  # times as rough


def in_order(file: DemoFile, sensor: str, images: np.ndarray, flat: bool | None) -> np.ndarray:
    """`images` are [N, channels, height, width] as declared. In the right order, neighbours are alike."""
    if flat is None and not file.brain.is_training:
        sample = images[:: images.size // _SAMPLED_VALUES + 1]
        declared, moved = _roughness(sample), _roughness(unscrambled(sample))
        flat = declared <= _CLEARLY * moved
        if flat and moved <= _CLEARLY * declared and not np.array_equal(sample, unscrambled(sample)):
            log.warning(
                f"{file.path} does not show where the channels of {sensor} lie. Reading them as declared. "
                "If a package from 3.0 to 4.0.0 recorded it, give read_demo flat_images=False."
            )
    return np.ascontiguousarray(unscrambled(images)) if flat is False else images


def _roughness(images: np.ndarray) -> float:
    return sum(float(np.abs(np.diff(images.astype(float), axis=axis)).sum()) for axis in (2, 3))
