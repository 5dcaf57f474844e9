"""Checks on what any environment reports, made before a policy or a statistic sees it."""

from collections.abc import Mapping

import numpy as np

from sandlot.core.environment import Reports, Step
from sandlot.core.errors import NonFiniteError, WorldError
from sandlot.core.specs import BehaviorSpec


def check_steps(steps: Mapping[str, Step], specs: Mapping[str, BehaviorSpec], number: int) -> None:
    """Refuse NaN, infinity and masks that leave no choice. `number` is the step to name in the message."""
    for behavior, (endings, decisions) in steps.items():
        for reports in (endings, decisions):
            if len(reports):
                _check_finite(behavior, reports, number)
        if decisions.mask is not None and len(decisions):
            _check_mask(behavior, decisions, decisions.mask, specs[behavior].branches, number)


def _is_finite(values: np.ndarray) -> bool:
    # Counting has a third of the overhead of `all`, and this runs on every step.
    return bool(np.count_nonzero(np.isfinite(values)) == values.size)


def _check_finite(behavior: str, reports: Reports, number: int) -> None:
    for name, values in reports.obs.items():
        if values.dtype.kind == "f" and not _is_finite(values):
            rows = values.reshape(len(values), -1)
            row, index = np.argwhere(~np.isfinite(rows))[0]
            raise NonFiniteError(
                f"Observation {name!r} holds {rows[row, index]} at index {index}, "
                f"{_source(behavior, reports, row, number)}. Observations must be finite in float32."
            )
    if not _is_finite(reports.reward):
        _refuse_reward("reward", reports.reward, behavior, reports, number)
    if np.count_nonzero(reports.group_reward) and not _is_finite(reports.group_reward):
        _refuse_reward("group reward", reports.group_reward, behavior, reports, number)


def _refuse_reward(kind: str, values: np.ndarray, behavior: str, reports: Reports, number: int) -> None:
    row = np.flatnonzero(~np.isfinite(values))[0]
    raise NonFiniteError(
        f"The {kind} is {values[row]} {_source(behavior, reports, row, number)}. Rewards must be finite."
    )


def _check_mask(
    behavior: str, reports: Reports, mask: np.ndarray, branches: tuple[int, ...], number: int
) -> None:
    start = 0
    for branch, count in enumerate(branches):
        # A product is several times faster than `any` along a short axis.
        left = mask[:, start : start + count] @ np.ones(count, bool)
        if not left.all():
            raise WorldError(
                f"Every action of branch {branch} is masked "
                f"{_source(behavior, reports, left.argmin(), number)}. "
                "Leave at least one allowed, or end the episode."
            )
        start += count


def _source(behavior: str, reports: Reports, row: int | np.integer, number: int) -> str:
    return f"for agent {reports.slot[row]} of {behavior} (copy {reports.copy[row]}) at step {number}"
