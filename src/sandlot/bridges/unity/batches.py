"""Joins what the teams of all players have reported into one step for each behaviour."""

from typing import TypeVar

import numpy as np

from sandlot.bridges.unity.scene import News
from sandlot.core.environment import Reports, Step

Batch = TypeVar("Batch", bound=Reports)


def steps_of(news: News) -> dict[str, Step]:
    """Join each behaviour's parts, and tell each team which rows will answer it."""
    parts: dict[str, list[Step]] = {}
    starts: dict[str, int] = {}
    for team, step, answers in news:
        parts.setdefault(team.behavior, []).append(step)
        if count := len(step.decisions.slot):
            start = starts.get(team.behavior, 0)
            team.rows = slice(start, start + count) if answers is None else start + answers
            starts[team.behavior] = start + count
    return {
        name: steps[0]
        if len(steps) == 1
        else Step(_joined([step.endings for step in steps]), _joined([step.decisions for step in steps]))
        for name, steps in parts.items()
    }


def _joined(batches: list[Batch]) -> Batch:
    batches = [batch for batch in batches if len(batch.slot)] or batches[:1]
    first = batches[0]
    if len(batches) == 1:
        return first
    mask = None
    if width := next((batch.mask.shape[1] for batch in batches if batch.mask is not None), 0):
        mask = np.concatenate(
            [np.ones((len(batch), width), bool) if batch.mask is None else batch.mask for batch in batches]
        )
    plain = (name for name in first.__dataclass_fields__ if name not in ("obs", "mask"))
    return type(first)(
        obs={name: np.concatenate([batch.obs[name] for batch in batches]) for name in first.obs},
        mask=mask,
        **{name: np.concatenate([getattr(batch, name) for batch in batches]) for name in plain},
    )
