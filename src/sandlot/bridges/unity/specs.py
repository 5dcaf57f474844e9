"""A behaviour's spaces, from what Unity says of its actions and from one agent's observations."""

import math
import re
from typing import Any, Literal

from sandlot.bridges.unity.errors import ProtocolError
from sandlot.bridges.unity.pngs import picture_size
from sandlot.core.spaces import Box, Composite
from sandlot.core.specs import BehaviorSpec

MOST_SENSORS = 256
MOST_VALUES = 2**24  # in all of one agent's observations
MOST_ACTIONS = 2**16  # continuous ones, and choices in all branches
LONGEST_NAME = 256

_PNG = _GOAL = _OLD_CONTINUOUS = 1
_CHANNELS_FIRST, _CHANNELS_LAST, _VARIABLE = [1, 2, 2], [2, 2, 1], 4  # dimension properties


def split_name(key: str) -> tuple[str, int]:
    """Return the behaviour and the team in `Name?team=N`."""
    if not 0 < len(key) <= LONGEST_NAME:
        raise ProtocolError(f"A behaviour's name has {len(key):,} characters; it needs 1 to {LONGEST_NAME}.")
    found = re.fullmatch(r"(.+)\?team=(-?[0-9]{1,10})", key, re.DOTALL)
    return (found[1], int(found[2])) if found else (key, 0)


def spec_of(brain: Any, info: Any) -> BehaviorSpec:
    """The observations are `obs_0`, `obs_1` and so on, each in its declared shape."""
    if not 0 < len(info.observations) <= MOST_SENSORS:
        raise ProtocolError(f"An agent has {len(info.observations):,} sensors; it needs 1 to {MOST_SENSORS}.")
    boxes = tuple(_box_of(index, observation) for index, observation in enumerate(info.observations))
    if not 0 < (values := sum(box.size for box in boxes)) <= MOST_VALUES:
        raise ProtocolError(f"An agent observes {values:,} values; it needs 1 to {MOST_VALUES:,}.")
    names = tuple(f"obs_{index}" for index in range(len(boxes)))
    return BehaviorSpec.of(Composite(boxes, names), *actions_of(brain))


def actions_of(brain: Any) -> tuple[int, tuple[int, ...]]:
    """Return the number of continuous actions, and the size of each discrete branch."""
    spec, old = brain.action_spec, brain.old_action_sizes
    if spec.continuous or spec.discrete:
        continuous, branches = spec.continuous, spec.branches
    else:
        continuous, branches = (sum(old[:1]), []) if brain.old_action_kind == _OLD_CONTINUOUS else (0, old)
    if (
        continuous < 0
        or len(branches) > MOST_ACTIONS
        or min(branches, default=1) < 1
        or not 0 < continuous + sum(branches) <= MOST_ACTIONS
    ):
        raise ProtocolError(
            f"An agent has {continuous:,} continuous actions and branches of sizes {list(branches[:16])}. "
            f"It needs 1 to {MOST_ACTIONS:,} actions and choices in all, and no empty branch: "
            "see its Behavior Parameters."
        )
    return continuous, tuple(branches)


def _box_of(index: int, observation: Any) -> Box:
    shape, properties = tuple(observation.shape[:5]), list(observation.dimension_properties[:5])
    goal, sensor = observation.kind == _GOAL, f"Sensor {index} ({observation.name[:LONGEST_NAME]!r})"
    if not 0 < len(shape) <= 4 or not all(0 <= side <= MOST_VALUES for side in shape):
        raise ProtocolError(f"{sensor} has the shape {shape}; it needs 1 to 4 sizes up to {MOST_VALUES:,}.")
    if observation.compression == _PNG:
        if len(shape) != 3 or not math.prod(shape):
            raise ProtocolError(f"{sensor} sends PNGs, but its shape {shape} is not that of an image.")
        # Old builds do not say where the channels are, but the picture's own size does.
        layout = _layout(properties) or (
            "hwc" if shape[:2] == picture_size(observation.compressed) else "chw"
        )
        return Box(shape, "uint8", image=layout, goal=goal)
    if observation.compression:
        raise ProtocolError(f"{sensor} uses compression {observation.compression}; only none and PNG exist.")
    if len(shape) == 3 and math.prod(shape):
        return Box(shape, grid=_layout(properties) if any(properties) else "hwc", goal=goal)
    return Box(shape, entities=len(shape) == 2 and properties[:1] == [_VARIABLE] and all(shape), goal=goal)


def _layout(properties: list[int]) -> Literal["hwc", "chw"] | None:
    return "chw" if properties == _CHANNELS_FIRST else "hwc" if properties == _CHANNELS_LAST else None
