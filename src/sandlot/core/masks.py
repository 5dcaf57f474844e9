"""Reads an action mask in the forms that users and environments write it."""

import math
from typing import Any

import numpy as np

from sandlot.core.errors import SpaceError


def read_mask(mask: Any, branches: tuple[int, ...], rows: int | None = None) -> np.ndarray:
    """Return one mask, or a batch of `rows`, as booleans with the branches end to end on the last axis.

    It may arrive in that form, with an axis for the branches, or as a tuple with an array for each.
    """
    batch = () if rows is None else (rows,)
    shape = (*batch, sum(branches))
    try:
        in_parts = isinstance(mask, tuple) and mask and np.ndim(mask[0]) > len(batch)
        array = np.concatenate(mask, axis=-1) if in_parts else np.asarray(mask)
    except ValueError:
        array = None
    if array is None or array.shape[: len(batch)] != batch or array.size != math.prod(shape):
        raise SpaceError(
            f"The mask {'is ragged' if array is None else f'has shape {array.shape}'}; expected {shape}, "
            f"the branches {branches} laid end to end, or a tuple with an array for each."
        )
    if array.dtype.kind not in "biuf":
        raise SpaceError(f"The mask holds {array.dtype} values; use true or 1 to allow, and 0 to forbid.")
    allowed = array.astype(bool)
    if np.count_nonzero(wrong := allowed != array):
        raise SpaceError(f"The mask holds {array[wrong][0]}; use true or 1 to allow, and 0 to forbid.")
    return allowed.reshape(shape)
