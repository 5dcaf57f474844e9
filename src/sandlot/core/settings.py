"""The base of every settings class: frozen, checked on creation, and unchanged by a trip through JSON."""

from collections.abc import Mapping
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


class Settings(BaseModel):
    """Plain data. A wrong key or value raises `SettingsError`, which names the key."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def __init__(self, /, **values: Any) -> None:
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
                raise ValueError(f"There is no setting {key!r}. {suggest(str(key), cls.model_fields)}")
        return values


def _describe(error: ValidationError) -> str:
    first = error.errors()[0]
    where = ".".join(map(str, first["loc"])) or error.title
    problem = first["msg"].removeprefix("Value error, ").rstrip(".")
    if isinstance(first["input"], Mapping):
        return f"{where}: {problem}{'' if problem.endswith('?') else '.'}"
    return f"{where}: {problem}, but got {first['input']!r}."
