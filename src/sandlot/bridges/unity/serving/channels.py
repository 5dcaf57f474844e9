"""What a player does with the side channels: it takes parameters, and sends statistics."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sandlot.bridges.unity.errors import ProtocolError
from sandlot.bridges.unity.serving.scene import Scene
from sandlot.bridges.unity.side_channels import PARAMETERS, frames, read_parameter, statistic_frame
from sandlot.core.statistics import Summary

MOST_REPEATS = 1000


def apply_messages(data: bytes, scene: Scene) -> None:
    """A world has no engine to configure, so it skips all other channels."""
    for channel, payload in frames(data):
        if channel == PARAMETERS:
            name, value = read_parameter(payload)
            numbers = value.values() if isinstance(value, dict) else [value]
            if not all(np.isfinite(each).all() for each in numbers):
                raise ProtocolError(f"The trainer set the parameter {name!r} to {value}. It must be finite.")
            # By way of its shortest text, a float32 becomes the number that was typed: 0.1, not 0.100000001.
            scene.set_parameter(
                name, _sampler(value) if isinstance(value, dict) else float(str(np.float32(value)))
            )


def statistics_bytes(statistics: Mapping[str, Summary]) -> bytes:
    """The trainer averages over frames, so a mean is repeated to give it its weight."""
    return b"".join(
        statistic_frame(name, each.mean) * min(each.count, MOST_REPEATS) for name, each in statistics.items()
    )


def _sampler(described: dict[str, Any]) -> Callable[[], float]:
    rng = np.random.default_rng(described["seed"] % 2**32)
    if "gaussian" in described:
        mean, deviation = described["gaussian"]
        return lambda: mean + deviation * rng.normal()
    ranges = np.sort(described.get("ranges") or [described["uniform"]])
    # Laid end to end, the ranges are hit in proportion to their widths.
    ends = np.cumsum(ranges[:, 1] - ranges[:, 0])

    def draw() -> float:
        place = rng.random() * ends[-1]
        row = ends.searchsorted(place)
        return float(ranges[row, 1] - (ends[row] - place))

    return draw
