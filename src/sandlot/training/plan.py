"""Chooses every setting of a run that was left open."""

import logging
import math
from typing import Any

import numpy as np

from sandlot.core.errors import SettingsError
from sandlot.training import defaults
from sandlot.training.census import take_census
from sandlot.training.crew import Crew
from sandlot.training.roster import Roster
from sandlot.training.settings import NO_LIMIT, USUAL_EVAL_SHARE, Plan, RunSettings
from sandlot.training.targets import SECOND_ENVIRONMENT, Target
from sandlot.training.timetable import USUAL_EPOCHS

log = logging.getLogger("sandlot")


def make_plan(asked: RunSettings, seed: int, target: Target, roster: Roster, crew: Crew) -> Plan:
    compiled = target.source.compiled
    steps, epoch_steps = _length(asked, compiled, roster.leading.schedule.num_epochs)
    follows_evaluation = any(monitor.evaluated for monitor in crew.followed(roster.has_plateau))
    copies = asked.copies or (
        1
        if target.external
        else defaults.default_copies(compiled, take_census(target, roster.fixed), steps, roster.leading)
    )
    chosen: dict[str, Any] = {
        "steps": NO_LIMIT if asked.budgets else steps,
        "seed": seed,
        "copies": copies,
        "epoch_steps": epoch_steps,
        "evaluate": not target.external or follows_evaluation or asked.stop_at is not None,
        "eval_episodes": 32 if compiled else 10,
        # A run that waits for a return loses more by noticing late than by looking often.
        "eval_share": USUAL_EVAL_SHARE if asked.stop_at is None else 0.3,
        "eval_every": 1 if follows_evaluation else None,
        "eval_max_steps": min(max(steps // 500, 2_000), 100_000),
    }
    chosen |= {name: value for name, value in asked if value is not None}
    chosen |= {"target": target.address, "world": {}, "compiled": compiled}
    for name, value in asked.world.items():
        try:
            chosen["world"][name] = _plain(value)
        except TypeError as kind:
            log.warning(
                f"A settings file cannot hold the {kind} in world.{name}, so the run will not remember its "
                "target. To evaluate it from its folder, pass target= and that argument in world=."
            )
            chosen["target"] = None
    if chosen["evaluate"] and target.external and target.evaluable != "anytime":
        raise SettingsError(SECOND_ENVIRONMENT.format("The run"), ("evaluate",) * bool(asked.evaluate))
    return Plan(**chosen)


def _length(asked: RunSettings, compiled: bool, epochs: int | None) -> tuple[int, int]:
    """Return the budget and an epoch's share of it. `epochs` is how many the rate's schedule has."""
    given = asked.steps or sum(asked.budgets.values())
    if epochs and asked.epoch_steps and not given:
        return epochs * asked.epoch_steps, asked.epoch_steps
    steps = given or defaults.default_steps(compiled)
    if not asked.epoch_steps:
        longest = steps if epochs else 1_000_000 if compiled else 20_000
        return steps, min(math.ceil(steps / (epochs or USUAL_EPOCHS)), longest)
    if (
        epochs
        and not asked.budgets
        and abs(steps - epochs * asked.epoch_steps) >= max(epochs, asked.epoch_steps)
    ):
        log.warning(
            f"The schedule has {epochs:,} epochs, but steps and epoch_steps make the run last "
            f"{steps / asked.epoch_steps:g}."
        )
    return steps, asked.epoch_steps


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
