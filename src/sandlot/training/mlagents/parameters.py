"""A trainer file's environment parameters: constants, samplers and curricula."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator, model_validator

from sandlot.core.errors import SettingsError
from sandlot.core.settings import Number, Whole
from sandlot.training.mlagents.trainers import Natural, Section, Size, Text


class Draws(Section):
    seed: Annotated[Whole, Field(ge=-1, lt=2**31)] = -1

    def _seeded(self, **sampler: Any) -> dict[str, Any]:
        return sampler | ({} if self.seed == -1 else {"seed": self.seed})


class Constant(Draws):
    value: Number = 0.0

    def translated(self) -> Any:
        return self.value


class Uniform(Draws):
    min_value: Number = 0.0
    max_value: Number = 1.0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min_value > self.max_value:
            raise SettingsError(f"It is above max_value, which is {self.max_value:g}.", ("min_value",))
        return self

    def translated(self) -> Any:
        return self._seeded(uniform=[self.min_value, self.max_value])


class Gaussian(Draws):
    mean: Number = 1.0
    st_dev: Size = 1.0

    def translated(self) -> Any:
        return self._seeded(gaussian=[self.mean, self.st_dev])


class Ranges(Draws):
    intervals: Annotated[
        list[Annotated[list[Number], Field(min_length=2, max_length=2)]], Field(min_length=1)
    ] = Field(default=[[0.0, 1.0]])

    @model_validator(mode="after")
    def _check(self) -> Self:
        for index, (low, high) in enumerate(self.intervals):
            if low > high:
                raise SettingsError(
                    f"It runs from {low:g} down to {high:g}. Swap them.", ("intervals", index)
                )
        return self

    def translated(self) -> Any:
        return self._seeded(ranges=self.intervals)


_SAMPLERS: dict[str, type[Draws]] = {
    "constant": Constant,
    "uniform": Uniform,
    "gaussian": Gaussian,
    "multirangeuniform": Ranges,
}


class Sampler(Section):
    sampler_type: Literal["constant", "uniform", "gaussian", "multirangeuniform"]
    sampler_parameters: SerializeAsAny[Any]

    @field_validator("sampler_parameters")
    @classmethod
    def _by_sampler_type(cls, value: Any, info: ValidationInfo) -> Any:
        return _SAMPLERS[info.data.get("sampler_type", "constant")].model_validate(value)


def read_sampler(value: Any) -> Sampler:
    """A bare number is a constant."""
    if isinstance(value, Sampler):
        return value
    if isinstance(value, Mapping):
        return Sampler(**{str(key): part for key, part in value.items()})
    try:
        number = float(value) if isinstance(value, bool) else value  # a switch is 1 or 0 to the player
        return Sampler(sampler_type="constant", sampler_parameters={"value": number})
    except SettingsError as error:
        raise SettingsError(error.message) from None


class Criteria(Section):
    behavior: Text
    measure: Literal["reward", "progress"] = "reward"
    min_lesson_length: Natural = 0
    signal_smoothing: bool = True
    threshold: Number = 0.0
    require_reset: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.measure == "progress" and not 0 <= self.threshold <= 1:
            raise SettingsError(f"Progress runs from 0 to 1, but got {self.threshold:g}.", ("threshold",))
        return self


class Lesson(Section):
    name: Text
    value: Sampler
    completion_criteria: Criteria | None = None

    _read_value = field_validator("value", mode="before")(read_sampler)


class Parameter(Section):
    curriculum: Annotated[list[Lesson], Field(min_length=1)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        for index, lesson in enumerate(self.curriculum[:-1]):
            if lesson.completion_criteria is None:
                raise SettingsError(
                    "Every lesson but the last needs completion_criteria.", ("curriculum", index)
                )
        return self

    @classmethod
    def of(cls, name: str, value: Any) -> Self:
        """A number or a sampler is a curriculum of one lesson."""
        if isinstance(value, Mapping) and "curriculum" in value:
            return cls(**{str(key): part for key, part in value.items()})
        return cls(curriculum=[Lesson(name=name, value=read_sampler(value))])
