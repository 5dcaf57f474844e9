"""Checks on the observations and masks that a user hands to a policy."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sandlot.core.errors import NonFiniteError, SpaceError
from sandlot.core.masks import read_mask
from sandlot.core.specs import BehaviorSpec


def read_query(
    spec: BehaviorSpec, obs: Any, mask: Any
) -> tuple[dict[str, np.ndarray], np.ndarray | None, bool]:
    """Return a policy's arrays for one observation or a batch, its mask, and whether it was a batch."""
    # PettingZoo's games put the mask beside what is observed.
    if mask is None and spec.branches and isinstance(obs, Mapping) and "action_mask" not in spec.observations:
        mask = obs.get("action_mask")
    batch = spec.is_batch(obs)
    arrays = spec.encode(obs, batch)
    rows = len(next(iter(arrays.values())))
    for name, values in arrays.items():
        if len(values) != rows:
            lengths = {name: len(values) for name, values in arrays.items()}
            raise SpaceError(f"The parts of a batch must be equally long, but got {lengths}.")
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            flat = values.reshape(rows, -1)
            row, index = np.argwhere(~np.isfinite(flat))[0]
            raise NonFiniteError(
                f"Observation {name!r} holds {flat[row, index]} at index {index}{_in_row(row, batch)}. "
                "Observations must be finite in float32."
            )
    return arrays, None if mask is None else _usable_mask(spec.branches, mask, rows, batch), batch


def _usable_mask(branches: tuple[int, ...], mask: Any, rows: int, batch: bool) -> np.ndarray:
    if not branches:
        raise SpaceError("A mask was given, but this policy has no discrete actions.")
    allowed = read_mask(mask, branches, rows if batch else None).reshape(rows, sum(branches))
    left = np.logical_or.reduceat(allowed, np.cumsum((0, *branches[:-1])), axis=1)
    if not left.all():
        row, branch = np.argwhere(~left)[0]
        raise SpaceError(
            f"Every action of branch {branch} is masked{_in_row(row, batch)}. In a mask, true means allowed."
        )
    return allowed


def _in_row(row: int, batch: bool) -> str:
    return f" in row {row}" if batch else ""
