"""Starts a run: finds the target, settles the settings, and proves that one step works."""

from __future__ import annotations

import logging
import math
import os
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sandlot.core.errors import SettingsError
from sandlot.simulation.policies import is_heuristic
from sandlot.training.census import take_census
from sandlot.training.folder import RunFolder, check_out
from sandlot.training.progress import display, short
from sandlot.training.run import Run
from sandlot.training.seeds import derive, own_global_random
from sandlot.training.settings import Plan, RunSettings
from sandlot.training.targets import FORMS, Target, find_target
from sandlot.training.user_code import refuse_while_importing

if TYPE_CHECKING:
    from sandlot.training.roster import Roster

log = logging.getLogger("sandlot")


def train(
    target: Any,
    algorithm: Any = None,
    *,
    steps: int | float | str | None = None,
    seed: int | None = None,
    out: str | os.PathLike[str] | None = None,
    world: Mapping[str, Any] | None = None,
    force: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Train policies on a target, and leave them in a run folder.

    `target` is a name as the command line takes it, an Agent or Arena class, a Gymnasium factory or
    environment, or an `Environment`. `algorithm` serves every behaviour, or maps behaviours to algorithms
    and to fixed policies: "heuristic", a run's path or an actor. `steps` counts the decisions of those
    that learn. `force` replaces a run that is already in `out`.
    Further keywords are the fields of `RunSettings`, such as `copies`, `compiled` and `stop_at`.
    """
    settings |= {"steps": steps, "seed": seed, "world": world}
    return train_with(RunSettings(**settings), target, algorithm, out=out, force=force, quiet=quiet)


def train_with(
    settings: RunSettings,
    target: Any = None,
    algorithm: Any = None,
    *,
    out: str | os.PathLike[str] | None = None,
    force: bool = False,
    quiet: bool = False,
) -> Run:
    """Like `train`, from settings. A `target` or `algorithm` given here takes the place of theirs."""
    refuse_while_importing()
    target = settings.target if target is None else target
    if target is None:
        raise SettingsError(f"There is no target to train on. {FORMS}")
    folder = None if out is None else Path(out).expanduser()
    if folder:
        check_out(folder, force)
    seed = secrets.randbelow(2**31) if settings.seed is None else settings.seed
    with own_global_random(seed):
        found = find_target(target, settings, _names_a_heuristic(algorithm, settings))
        if settings.stop_at is not None and found.evaluable != "anytime":
            raise SettingsError(
                "stop_at evaluates during training, which takes a second environment. "
                "Pass a function that makes one, in place of one that is ready made."
            )
        return _train(found, algorithm, settings, seed, folder, force, quiet)


def _names_a_heuristic(algorithm: Any, settings: RunSettings) -> bool:
    named = [*settings.behaviors.values(), *(algorithm.values() if isinstance(algorithm, Mapping) else ())]
    return any(map(is_heuristic, named))


def _train(
    target: Target, algorithm: Any, asked: RunSettings, seed: int, out: Path | None, force: bool, quiet: bool
) -> Run:
    # These import JAX, which a wrong target or setting need not wait for.
    from sandlot.training.epochs import Epochs
    from sandlot.training.loop import Loop
    from sandlot.training.roster import Roster

    roster = Roster(algorithm, asked)
    plan = _plan(asked, seed, target, roster)
    with target.open(plan.copies, derive(seed, "training")) as env:
        if asked.copies not in (None, env.copies):
            raise SettingsError(
                f"copies is {asked.copies}, but this environment has {env.copies} of its own."
            )
        cap = asked.eval_max_steps or target.at_least_an_episode(plan.eval_max_steps)
        plan = plan.model_copy(update={"copies": env.copies, "eval_max_steps": cap})
        loop = Loop(env, plan.steps, lambda name: roster.build(env, name, target, plan))
        names = {*env.behaviors, *target.behavior_names}
        roster.check_names(names, target.swaps_models)
        roster.check_something_learns(env, names)
        # Most mistakes show in the first step. Until it is over, nothing on disk is touched.
        loop.run(until=1)
        epochs = Epochs(loop, roster, target, plan, RunFolder(out, target.name, force, target.files))
        how = f"{env.copies:,} copies, {'compiled' if plan.compiled else 'as Python'}, seed {seed}"
        with display(f"Training {target.name} for {short(plan.steps)} steps: {how}", quiet) as show:
            return epochs.run(show)


def _plan(asked: RunSettings, seed: int, target: Target, roster: Roster) -> Plan:
    """Choose every setting that was left open."""
    from sandlot.training import defaults

    compiled = target.source.compiled
    steps = asked.steps or defaults.default_steps(compiled)
    chosen: dict[str, Any] = {
        "steps": steps,
        "seed": seed,
        "copies": asked.copies
        or defaults.default_copies(compiled, take_census(target, roster.fixed), steps, roster.leading),
        "epoch_steps": min(math.ceil(steps / 20), 1_000_000 if compiled else 20_000),
        "eval_episodes": 32 if compiled else 10,
        # A run that waits for a return loses more by noticing late than by looking often.
        "eval_share": 0.04 if asked.stop_at is None else 0.3,
        "eval_max_steps": min(max(steps // 500, 2_000), 100_000),
    }
    chosen |= {name: value for name, value in asked if value is not None}
    chosen |= {"target": target.address, "world": {}}
    for name, value in asked.world.items():
        try:
            chosen["world"][name] = _plain(value)
        except TypeError as kind:
            log.warning(
                f"A settings file cannot hold the {kind} in world.{name}, so the run will not remember its "
                "target. To evaluate it from its folder, pass target= and that argument in world=."
            )
            chosen["target"] = None
    chosen["compiled"] = compiled
    return Plan(**chosen)


def _plain(value: Any) -> Any:
    """Return a value as a settings file will give it back. Raise `TypeError` if a file cannot hold it."""
    if isinstance(value, np.generic):
        value = value.item()
    if type(value) is dict:
        return {_plain(key): _plain(part) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise TypeError(type(value).__name__)
