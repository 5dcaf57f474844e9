"""Evaluates a saved policy on its world."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from sandlot.core.environment import Actor
from sandlot.core.errors import SettingsError, SpaceError
from sandlot.core.settings import Settings
from sandlot.core.specs import BehaviorSpec
from sandlot.training.episodes import Evaluation, play
from sandlot.training.folder import RECORD, SETTINGS, Record, read_json
from sandlot.training.run import Checkpoint, Run, algorithms_of
from sandlot.training.seeds import derive, own_global_random
from sandlot.training.settings import MOST_COPIES, Amount, RunSettings, Seed, merged
from sandlot.training.settings_file import read_settings
from sandlot.training.targets import Target, find_target
from sandlot.training.user_code import refuse_while_importing

if TYPE_CHECKING:
    from sandlot.learning.learner import Learner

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
    checkpoint = Checkpoint.find(run, latest)
    with own_global_random(request.seed):
        found, settings = _find_world(run, checkpoint, target, world or {})
    learners = checkpoint.load_all(algorithm=algorithm or algorithms_of(run))
    others = run.actors if isinstance(run, Run) else {}
    alone = len(learners) == 1 and not checkpoint.fixed
    met: list[str] = []

    def actor_for(name: str, spec: BehaviorSpec) -> Actor:
        if name in others:
            return deepcopy(others[name])
        met.append(name)
        if alone and len(met) > 1:
            raise SettingsError(f"The world has the behaviours {met}, but the run holds only one policy.")
        # A single policy may drive a single behaviour of any name.
        learner = next(iter(learners.values())) if alone else learners.get(name)
        if learner is None:
            raise SettingsError(f"The world has the behaviour {name!r}, for which the run holds no policy.")
        check_fit(name, learner, spec)
        return learner.actor(request.sample, derive(request.seed, f"actor {name}"))

    result = play(
        found,
        actor_for,
        None if alone else [name for name in learners if name not in checkpoint.fixed],
        episodes=request.episodes,
        seed=derive(request.seed, "evaluate"),
        max_steps=request.max_steps or max(MAX_STEPS, settings.eval_max_steps or 0),
        sampled=request.sample,
        or_declared=request.max_steps is None,
    )
    warn_if_capped(result, "max_steps")
    return result


def check_fit(behavior: str, learner: Learner, spec: BehaviorSpec) -> None:
    """Refuse a policy that was made for other spaces."""
    for role in ("observation", "action"):
        saved, current = getattr(learner.spec, f"{role}_space"), getattr(spec, f"{role}_space")
        if saved != current:
            raise SpaceError(
                f"The policy for {behavior} was trained on the {role} space {saved}, but the world now has "
                f"{current}. Undo the change, or train again."
            )
    if learner.spec.decision_period != spec.decision_period:
        log.warning(
            f"The policy for {behavior} was trained with decision_period {learner.spec.decision_period}, "
            f"but the world now has {spec.decision_period}."
        )


def warn_if_capped(result: Evaluation, setting: str) -> None:
    if result.capped.any():
        log.warning(
            f"{result.capped.sum()} of {len(result.capped)} evaluation episodes were cut off after "
            f"{result.max_steps:,} steps. Give the world a step limit, or raise {setting}."
        )


def _find_world(
    run: Any, checkpoint: Checkpoint, target: Any, world: Mapping[str, Any]
) -> tuple[Target, RunSettings]:
    if isinstance(run, Run) and target is None and not world:
        return run.target, run.settings
    folder = next((path for path in checkpoint.path.parents[:3] if (path / RECORD).exists()), None)
    saved = RunSettings(**read_settings(folder / SETTINGS)) if folder else RunSettings()
    # A world that compiled once may not any more, and that is no reason to refuse it.
    changes = {"world": merged(saved.world, world), "compiled": None if saved.compiled else saved.compiled}
    settings = saved.model_copy(update=changes)
    if target is not None:
        return find_target(target, settings), settings
    if folder is None or settings.target is None:
        raise SettingsError(
            f"{os.fspath(run)} does not remember its world, which had no name to be imported by, or "
            "arguments that a file cannot hold. Name it with --target, or pass target= and world=."
        )
    record = read_json(Record, folder / RECORD)
    found = find_target(_moved(settings.target, Path(record.home), folder), settings)
    now = set(found.files.values())
    # A run started from Python knows fewer of its files than an import finds, so only its own are compared.
    if changed := [Path(file).name for file, digest in record.files.items() if digest not in now]:
        log.warning(f"The world's source has changed since training: {', '.join(changed)}.")
    return found, settings


def _moved(address: str, home: Path, folder: Path) -> str:
    """Follow a world's file that was moved or copied along with the run."""
    where, _, name = address.rpartition(":")
    file = Path(where)
    if not where.endswith(".py"):
        return address
    for old, new in zip([home, *home.parents], [folder, *folder.parents], strict=False):
        if file.is_relative_to(old):
            if (moved := new / file.relative_to(old)).is_file():
                return f"{moved}:{name}"
            break
    if not file.is_file():
        raise SettingsError(
            f"The run's world was in {file}, which is gone. Name its new place with --target."
        )
    return address
