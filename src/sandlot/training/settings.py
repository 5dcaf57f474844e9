"""Everything that decides a run's result, as plain data. Nothing here needs JAX."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from sandlot.bridges.unity.settings import UnitySettings
from sandlot.core.errors import SettingsError
from sandlot.core.settings import Count, Number, Settings, Whole
from sandlot.core.spellings import NUMBER, SWITCHES
from sandlot.simulation.policies import HEURISTIC
from sandlot.training.merging import merged as merged

USUAL_EVAL_SHARE = 0.04
MOST_COPIES = 2**20
NO_LIMIT = 10**15  # steps
OTHERS = "*"  # in place of a behaviour's name: each that is not named
_SECONDS = {"s": 1, "min": 60, "m": 60, "h": 3600, "d": 86_400}
_TIME = rf"([0-9]{{1,12}}(?:\.[0-9]+)?) ?({'|'.join(_SECONDS)}) ?"
DURATION = f"(?:{_TIME}){{1,4}}"


def _read_duration(value: Any) -> Any:
    if not isinstance(value, str) or re.fullmatch(NUMBER, value.strip()):
        return value
    text = value.strip().lower()
    if not re.fullmatch(DURATION, text):
        raise ValueError("Input should be a number of seconds, or a time such as 90s, 10m or 1h30m")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_TIME, text))


def _with_lower_name(algorithm: Any) -> Any:
    named = isinstance(algorithm, Mapping) and isinstance(algorithm.get("name"), str)
    return {**algorithm, "name": algorithm["name"].lower()} if named else algorithm


def _read_driver(value: Any) -> Any:
    if isinstance(value, Mapping):
        return _with_lower_name(dict(value))
    if isinstance(value, str) and value.lower() == HEURISTIC:
        return HEURISTIC
    if not isinstance(value, str | os.PathLike):
        raise ValueError('Input should be settings for the algorithm, "heuristic", or the path of a run')
    return os.fspath(value)


def _read_path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


Amount = Annotated[Count, Field(le=NO_LIMIT)]
Driver = Annotated[Any, BeforeValidator(_read_driver)]
Seed = Annotated[Whole, Field(ge=0)]
Duration = Annotated[Number, Field(gt=0), BeforeValidator(_read_duration)]
RunPath = Annotated[str, BeforeValidator(_read_path)]
Mode = Literal["auto", "min", "max"]


class Patience(Settings):
    """When to stop a run that no longer improves."""

    monitor: str | None = None
    """The metric to follow. By default the run's."""
    min_delta: Annotated[Number, Field(ge=0)] = 0.0
    """An epoch improves when it beats the best by more than this."""
    patience: Annotated[Whole, Field(ge=0)] = 3
    """How many epochs in a row may fail to improve."""
    mode: Mode = "auto"
    """Whether lower or higher is better. `auto` goes by the metric's name."""


class RunSettings(Settings):
    """A setting left at None is chosen when the run starts, and saved with it."""

    target: str | None = None
    """What to train on. None in a saved run means that it has no name to be found by."""
    steps: Amount | None = None
    """The budget, in decisions by all learning agents together."""
    seed: Seed | None = None
    """Fixes the result. Without it one is drawn and recorded."""
    copies: Annotated[Amount, Field(le=MOST_COPIES)] | None = None
    """How many copies of the world run together."""
    compiled: bool | None = None
    """None compiles the world if it can be compiled."""
    world: dict[str, Any] = Field(default_factory=dict)
    """A world's or a Unity scene's parameters, or the arguments of an environment's constructor."""
    algorithm: dict[str, Any] = Field(default_factory=dict)
    """The `name` and settings of every behaviour's algorithm."""
    behaviors: dict[str, Driver] = Field(default_factory=dict)
    """By behaviour, the settings in which its algorithm differs; or "heuristic", or the path of a run."""
    budgets: dict[str, Amount] = Field(default_factory=dict)
    """By behaviour, after how many of its own decisions it stops learning. "*" stands for each other one."""
    device: Literal["cpu", "gpu"] | None = None
    """Where the networks run."""
    epoch_steps: Amount | None = None
    """The steps between checkpoints, lines of metrics and chances to evaluate."""
    evaluate: bool | None = None
    """Whether to evaluate, along the way and at the end. By default it does, except in Unity."""
    eval_episodes: Annotated[Amount, Field(le=MOST_COPIES)] | None = None
    """The episodes in each evaluation during training."""
    eval_share: Annotated[Number, Field(ge=0)] | None = None
    """The work that those evaluations may take, as a share of the training work so far."""
    eval_every: Amount | None = None
    """Evaluate after this many epochs, whatever it costs. None goes by `eval_share`."""
    eval_max_steps: Amount | None = None
    """Where evaluation cuts off an episode that goes on and on."""
    stop_at: Number | None = None
    """Stop once evaluation reaches this return."""
    early_stopping: Patience | None = None
    """Stop once a metric no longer improves. `true` takes the defaults."""
    time_limit: Duration | None = None
    """Stop after this much time on the clock, such as 90s, 10m or 1h30m. Each resume has it anew."""
    monitor: str | None = None
    """The metric that picks the best policy and that a plateau schedule follows."""
    monitor_mode: Mode = "auto"
    """Whether lower or higher is better. `auto` goes by the metric's name."""
    keep_checkpoints: Annotated[Count, Field(le=10_000)] = 1
    """How many epochs' checkpoints stay, besides the best."""
    init_from: RunPath | None = None
    """A run or checkpoint whose weights to start from."""
    init_behaviors: dict[str, RunPath] = Field(default_factory=dict)
    """By behaviour, a run or checkpoint that takes the place of `init_from`."""
    init_partial: bool = False
    """Whether to take those of its weights that fit, where some do not."""
    image_layout: Literal["hwc", "chw"] | None = None
    """Gymnasium and PettingZoo only: the order of an image's axes."""
    info_masks: bool = True
    """Gymnasium and PettingZoo only: whether to obey `action_mask` in the info."""
    unity: UnitySettings | None = None
    """Unity only: how to reach it, and how it is to run."""

    @field_validator("algorithm", "behaviors", "budgets", "init_behaviors", "world", mode="before")
    @classmethod
    def _empty_section(cls, value: Any) -> Any:
        return {} if value is None else value

    @field_validator("algorithm", mode="before")
    @classmethod
    def _read_name(cls, value: Any) -> Any:
        return _with_lower_name({"name": value} if isinstance(value, str) else value)

    @field_validator("early_stopping", mode="before")
    @classmethod
    def _read_switch(cls, value: Any) -> Any:
        switch = SWITCHES.get(value.lower(), value) if isinstance(value, str) else value
        return {} if switch is True else None if switch is False else value

    @model_validator(mode="after")
    def _check_stop_at(self) -> Self:
        if self.stop_at is not None and self.evaluate is False:
            raise SettingsError(
                "stop_at goes by evaluation, which evaluate=false turns off. Leave one out.", key=("stop_at",)
            )
        return self

    def budget_of(self, behavior: str) -> int | None:
        """Return a behaviour's own budget, if it has one."""
        return self.budgets.get(behavior, self.budgets.get(OTHERS))


class Plan(RunSettings):
    """Settings with nothing left open, which reproduce a run."""

    steps: Amount
    seed: Seed
    copies: Amount
    compiled: bool
    epoch_steps: Amount
    evaluate: bool
    eval_episodes: Amount
    eval_share: Number
    eval_max_steps: Amount


def driver_settings(algorithms: Mapping[str, dict[str, Any]], fixed: Mapping[str, str]) -> dict[str, Any]:
    """Return the settings `algorithm` and `behaviors`, with all that the algorithms share under the first."""
    first, *others = algorithms.values() or [{}]
    shared = {k: v for k, v in first.items() if all(k in other and other[k] == v for other in others)}
    shared = shared if "name" in shared else {}  # without it, they would be read as PPO's
    own = {name: {k: v for k, v in data.items() if k not in shared} for name, data in algorithms.items()}
    return {"algorithm": shared, "behaviors": {name: v for name, v in own.items() if v} | dict(fixed)}
