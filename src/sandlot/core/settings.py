"""The base of every settings class: frozen, checked on creation, and unchanged by a trip through JSON."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from sandlot.core.errors import SettingsError, suggest


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


Number = Annotated[float, BeforeValidator(_not_boolean)]
Whole = Annotated[int, BeforeValidator(_not_boolean)]
Count = Annotated[Whole, Field(gt=0)]
Share = Annotated[Number, Field(ge=0, le=1)]

# Where a run's settings keep what other libraries know by these names.
_KNOWN_AS = {
    "lr": ("algorithm", "optimizer", "lr"),
    "learning_rate": ("algorithm", "optimizer", "lr"),
    "gamma": ("algorithm", "discount"),
}


class Settings(BaseModel):
    """Plain data. A wrong key or value raises `SettingsError`, which names the key."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def __init__(self, /, *unnamed: Any, **values: Any) -> None:
        if unnamed:
            cls = type(self)
            example = next((name for name in cls.model_fields if name != "name"), "name")
            raise SettingsError(
                f"{cls.__name__} takes settings by name, as in {cls.__name__}({example}=...)."
            )
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise SettingsError(_describe(error)) from None

    # Without this mark, pydantic builds nested settings through __init__ and their errors lose the path.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown(cls, values: Any) -> Any:
        for key in values if isinstance(values, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(f"There is no setting {key!r}. {_hint(str(key), cls.model_fields)}")
        return values


def _hint(key: str, fields: Collection[str]) -> str:
    path = _KNOWN_AS.get(key, ())
    for start, name in enumerate(path):
        if name in fields:
            return f"Did you mean {'.'.join(path[start:])!r}?"
    return suggest(key, fields)


def _describe(error: ValidationError) -> str:
    first = error.errors()[0]
    where = ".".join(map(str, first["loc"])) or error.title
    problem = first["msg"].removeprefix("Value error, ").rstrip(".")
    if isinstance(first["input"], Mapping):
        return f"{where}: {problem}{'' if problem.endswith('?') else '.'}"
    return f"{where}: {problem}, but got {first['input']!r}."
