"""How an algorithm's `optimizer` setting is read from plain data, and written to it."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Union

from pydantic import BeforeValidator, PlainSerializer, PlainValidator

from sandlot.core.errors import suggest
from sandlot.core.spellings import optimizer_section
from sandlot.learning.optimizers import SGD, Adam, AdamW, Muon, OptimizerSettings, RMSprop
from sandlot.learning.own_parts import describe_part, refuse_own_class

OPTIMIZERS: dict[str, type[OptimizerSettings]] = {
    cls.model_fields["name"].default: cls for cls in (Adam, AdamW, SGD, RMSprop, Muon)
}


def _read(value: Any) -> OptimizerSettings:
    if isinstance(value, OptimizerSettings):
        return value
    if not isinstance(value, Mapping):
        raise ValueError("Input should be an optimizer such as Adam(), its name, or its settings")
    refuse_own_class(value, "optimizer")
    given = value.get("name", "adam")
    name = str(given).lower()
    if name not in OPTIMIZERS:
        raise ValueError(f"There is no optimizer {given!r}. {suggest(name, OPTIMIZERS)}")
    return OPTIMIZERS[name].model_validate({**value, "name": name})


def describe_optimizer(optimizer: OptimizerSettings) -> dict[str, Any]:
    """Return plain data, which names the class of an optimizer that its `name` would not build."""
    return describe_part(optimizer, OPTIMIZERS.get(optimizer.name))


_SCHEMA: Any = Union[*OPTIMIZERS.values(), Literal[*OPTIMIZERS]]

# Not a union, whose errors would have a member's name in their path, and which drops a subclass's settings.
AnyOptimizer = Annotated[
    OptimizerSettings,
    PlainValidator(_read, json_schema_input_type=_SCHEMA),
    BeforeValidator(optimizer_section),
    PlainSerializer(describe_optimizer),
]
