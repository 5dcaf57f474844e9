"""Evaluates a saved policy on its world."""

import logging
import os
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

from pydantic import Field

from sandlot.core.settings import Settings
from sandlot.training.episodes import Evaluation, play
from sandlot.training.saved import SavedRun
from sandlot.training.seeds import derive, own_global_random
from sandlot.training.settings import MOST_COPIES, Amount, Seed
from sandlot.training.user_code import refuse_while_importing

log = logging.getLogger("sandlot")
MAX_STEPS = 10_000


class _Request(Settings):
    episodes: Annotated[Amount, Field(le=MOST_COPIES)]
    seed: Seed
    sample: bool
    max_steps: Amount | None


def evaluate(
    run: str | os.PathLike[str],
    *,
    episodes: Any = 100,
    seed: int = 0,
    sample: bool = False,
    latest: bool = False,
    max_steps: Any = None,
    target: Any = None,
    world: Mapping[str, Any] | None = None,
    algorithm: Any = None,
) -> Evaluation:
    """Play fresh episodes with the best policy of a run, or with a checkpoint.

    Actions are the best ones unless `sample` is set. An episode is cut off and flagged after `max_steps`.
    `target` stands in for the world that the run remembers, and `world` changes its parameters.
    `algorithm` is as in `load`, or maps behaviours to such classes.
    """
    refuse_while_importing()
    request = _Request(episodes=episodes, seed=seed, sample=sample, max_steps=max_steps)
    with own_global_random(request.seed):
        saved = SavedRun(run, latest, target, world, algorithm)
    result = play(
        saved.target,
        partial(saved.actor_for, sample=request.sample, seed=request.seed),
        saved.trained,
        episodes=request.episodes,
        seed=derive(request.seed, "evaluate"),
        max_steps=request.max_steps or max(MAX_STEPS, saved.settings.eval_max_steps or 0),
        sampled=request.sample,
        or_declared=request.max_steps is None,
    )
    warn_if_capped(result, "max_steps")
    return result


def warn_if_capped(result: Evaluation, setting: str) -> None:
    if result.capped.any():
        log.warning(
            f"{result.capped.sum()} of {len(result.capped)} evaluation episodes were cut off after "
            f"{result.max_steps:,} steps. Give the world a step limit, or raise {setting}."
        )
