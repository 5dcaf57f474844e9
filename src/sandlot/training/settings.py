"""Everything that decides a run's result, as plain data. Nothing here needs JAX."""

import os
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from sandlot.core.settings import Count, Number, Settings, Whole

MOST_COPIES = 2**20
_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}


def _read_amount(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    found = re.fullmatch(
        r"(-?\d{1,20}(?:\.\d+)?(?:e\+?\d\d?)?) ?([kmb]?)", value.strip().lower().replace("_", "")
    )
    if not found:
        raise ValueError("Input should be a whole number such as 2000000, 2M, 500k or 1e6")
    amount = Decimal(found[1]) * _MULTIPLES[found[2]]
    return int(amount) if amount == int(amount) else float(amount)


def _read_driver(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if not isinstance(value, str | os.PathLike):
        raise ValueError('Input should be settings for the algorithm, "heuristic", or the path of a run')
    return os.fspath(value)


Amount = Annotated[Count, Field(le=10**15), BeforeValidator(_read_amount)]
Driver = Annotated[Any, BeforeValidator(_read_driver)]
Seed = Annotated[Whole, Field(ge=0)]


class RunSettings(Settings):
    """A setting left at None is chosen when the run starts, and saved with it."""

    target: str | None = None
    """What to train on. None in a saved run means that it has no name to be found by."""
    steps: Amount | None = None
    """The budget, in decisions by all learning agents together."""
    seed: Seed | None = None
    copies: Annotated[Amount, Field(le=MOST_COPIES)] | None = None
    compiled: bool | None = None
    """None compiles the world if it can be compiled."""
    world: dict[str, Any] = Field(default_factory=dict)
    """A world's parameters, or the arguments of an environment's constructor."""
    algorithm: dict[str, Any] = Field(default_factory=dict)
    """The `name` and settings of every behaviour's algorithm."""
    behaviors: dict[str, Driver] = Field(default_factory=dict)
    """By behaviour, the settings in which its algorithm differs; or "heuristic", or the path of a run."""
    device: Literal["cpu", "gpu"] | None = None
    epoch_steps: Amount | None = None
    """The steps between checkpoints, lines of metrics and chances to evaluate."""
    evaluate: bool = True
    eval_episodes: Annotated[Amount, Field(le=MOST_COPIES)] | None = None
    """The episodes in each evaluation during training."""
    eval_share: Annotated[Number, Field(ge=0)] | None = None
    """The work that those evaluations may take, as a share of the training work so far."""
    eval_max_steps: Amount | None = None
    """Where evaluation cuts off an episode that goes on and on."""
    stop_at: Number | None = None
    """Stop once evaluation reaches this return."""
    image_layout: Literal["hwc", "chw"] | None = None
    """Gymnasium and PettingZoo only: the order of an image's axes."""
    info_masks: bool = True
    """Gymnasium and PettingZoo only: whether to obey `action_mask` in the info."""

    @field_validator("algorithm", "behaviors", "world", mode="before")
    @classmethod
    def _empty_section(cls, value: Any) -> Any:
        return {} if value is None else value

    @field_validator("algorithm", mode="before")
    @classmethod
    def _read_name(cls, value: Any) -> Any:
        data = {"name": value} if isinstance(value, str) else value
        named = isinstance(data, Mapping) and isinstance(data.get("name"), str)
        return {**data, "name": data["name"].lower()} if named else data

    @model_validator(mode="after")
    def _check_stop_at(self) -> Self:
        if self.stop_at is not None and not self.evaluate:
            raise ValueError("stop_at goes by evaluation, which evaluate=false turns off. Leave one out")
        return self


class Plan(RunSettings):
    """Settings with nothing left open, which reproduce a run."""

    steps: Amount
    seed: Seed
    copies: Amount
    compiled: bool
    epoch_steps: Amount
    eval_episodes: Amount
    eval_share: Number
    eval_max_steps: Amount


def driver_settings(algorithms: Mapping[str, dict[str, Any]], fixed: Mapping[str, str]) -> dict[str, Any]:
    """Return the settings `algorithm` and `behaviors`, with all that the algorithms share under the first."""
    first, *others = algorithms.values() or [{}]
    shared = {k: v for k, v in first.items() if all(k in other and other[k] == v for other in others)}
    own = {name: {k: v for k, v in data.items() if k not in shared} for name, data in algorithms.items()}
    return {"algorithm": shared, "behaviors": {name: v for name, v in own.items() if v} | dict(fixed)}


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with `changes` laid over it, section by section."""
    result = dict(base)
    for key, value in changes.items():
        both_sections = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if both_sections else value
    return result
