"""Values on their way from and to another library's environments, which handle them one at a time."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from sandlot.core.errors import SpaceError, WorldError
from sandlot.core.masks import read_mask

MASK = "action_mask"


def keep(value: Any) -> Any:
    """Copy on receipt, since an environment may write over what it returned."""
    if type(value) is np.ndarray:
        return value.copy()
    return {key: keep(part) for key, part in value.items()} if type(value) is dict else deepcopy(value)


def read_rewards(values: Sequence[Any] | np.ndarray) -> np.ndarray:
    """Copy rewards into a [N] array."""
    try:
        # Asking for floats at once would turn None into NaN.
        return np.array(values).astype(np.float64, casting="safe", copy=False).reshape(len(values))
    except (TypeError, ValueError):
        # Numbers mixed with arrays of one number are fine.
        return np.array([read_reward(value) for value in values])


def read_reward(value: Any) -> float:
    try:
        return float(value if isinstance(value, float | int) else np.asarray(value).item())
    except (TypeError, ValueError):
        raise WorldError(f"The environment gave the reward {value!r}. A reward is one number.") from None


def read_masks(masks: Sequence[Any], branches: tuple[int, ...], observed: bool = False) -> np.ndarray | None:
    """Stack an `action_mask` or None for each row. They are from observations, or else from infos."""
    given = [row for row, mask in enumerate(masks) if mask is not None]
    if not given:
        return None
    allowed = np.ones((len(masks), sum(branches)), bool)
    try:
        allowed[given] = read_mask([masks[row] for row in given], branches, len(given))
    except SpaceError:
        # One at a time, they may differ in form, and an error names the shape that the environment gave.
        for row in given:
            try:
                allowed[row] = read_mask(_discrete_parts(masks[row]), branches)
            except SpaceError as error:
                if observed:
                    raise SpaceError(f"In obs[{MASK!r}]: {error}") from None
                raise SpaceError(f"In info[{MASK!r}]: {error} Set info_masks=false to ignore it.") from None
    return allowed


def _discrete_parts(mask: Any) -> Any:
    """Flatten the mask of a Dict or Tuple action space, which has None for each continuous part."""
    if isinstance(mask, dict):
        mask = tuple(mask.values())
    if not isinstance(mask, tuple) or not mask:
        return mask
    return np.concatenate([np.ravel(_discrete_parts(part)) for part in mask if part is not None])


def split(batch: Any) -> Iterable[Any]:
    """Split a batch in a space's form into its rows."""
    if isinstance(batch, dict):
        return [dict(zip(batch, row, strict=True)) for row in split(tuple(batch.values()))]
    return zip(*map(split, batch), strict=True) if isinstance(batch, tuple) else batch


def misshapen(library: str, method: str, result: Any, expected: str) -> WorldError:
    parts = result if isinstance(result, tuple) else [result]
    got = ", ".join(type(part).__name__ for part in parts)
    return WorldError(f"The environment's {method}() returned ({got}). In {library} it returns {expected}.")
