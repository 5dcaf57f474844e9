"""The fields that a class declares: their defaults, and the rules for storing into arrays."""

from __future__ import annotations

import copy
import dataclasses
import enum
import inspect
from collections import deque
from typing import Any, TypeVar, cast

import numpy as np

from sandlot.core.errors import WorldError
from sandlot.core.installed import is_library

T = TypeVar("T")
NUMBER = (float, int, np.number, np.bool_)
_NUMBER_TYPES = {"float": float, "int": int, "bool": bool}


@dataclasses.dataclass(frozen=True)
class Field:
    default: Any
    annotation: str = ""
    is_parameter: bool = False

    @property
    def number_type(self) -> type | None:
        """`float`, `int` or `bool`, if it is annotated as one."""
        return _NUMBER_TYPES.get(self.annotation)


def parameter(default: T) -> T:
    """Declare a field that settings can change with no recompiling: `--set world.NAME=VALUE`."""
    if not isinstance(default, NUMBER):
        raise WorldError(f"A parameter is a number or a boolean, but got {default!r}.")
    return cast(T, Field(default, is_parameter=True))


class WholeArray(np.ndarray):
    """An integer array field. NumPy would drop the fraction of a float stored in it."""

    def __setitem__(self, index: Any, value: Any) -> None:
        if type(value) is not int and self.dtype.kind in "iu":
            values = np.asarray(value)
            if values.dtype.kind == "f" and (values != np.trunc(values)).any():
                raise WorldError(
                    f"An integer array cannot hold {value}. Give the field a float default, or round."
                )
        super().__setitem__(index, value)

    def fill(self, value: Any) -> None:
        self[...] = value

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array


def guarded(array: np.ndarray) -> np.ndarray:
    return array.view(WholeArray) if array.dtype.kind in "iu" else array


class ArraySlot(np.ndarray):
    """On the class, an array field's default. It makes assignment copy into an object's own array.

    With no `__get__`, reading that array stays a plain look-up.
    """

    name: str

    @classmethod
    def of(cls, name: str, default: np.ndarray) -> ArraySlot:
        slot = default.view(cls)
        slot.name, slot.flags.writeable = name, False
        return slot

    def __set__(self, owner: object, value: Any) -> None:
        vars(owner)[self.name][...] = value


def declare_fields(cls: type, reserved: frozenset[str]) -> dict[str, Field]:
    """Collect a new class's fields, its bases' included, and put their defaults in place."""
    fields: dict[str, Field] = {}
    for base in reversed(cls.__mro__[1:]):
        fields.update(vars(base)["_fields"] if "_fields" in vars(base) else _own_fields(base, {}, reserved))
    for name in fields.keys() & vars(cls).keys():
        if hasattr(vars(cls)[name], "__get__") or is_sensor(vars(cls)[name]):  # it is a field no more
            del fields[name]
    own = _own_fields(cls, fields, reserved)
    for name, field in (fields | own).items():
        if isinstance(field.default, np.ndarray):
            setattr(cls, name, ArraySlot.of(name, field.default))
        # One with no default stays out of the class, where a dataclass would take it for one.
        elif hasattr(cls, name) and (name in own or isinstance(getattr(cls, name), Field)):
            setattr(cls, name, field.default)
    return fields | own


def _own_fields(cls: type, inherited: dict[str, Field], reserved: frozenset[str]) -> dict[str, Field]:
    annotations = {name: _text(hint) for name, hint in inspect.get_annotations(cls).items()}
    fields = {}
    for name in annotations | vars(cls):
        value = vars(cls).get(name)
        before = inherited.get(name, Field(None))
        hint = annotations.get(name, before.annotation)
        if (
            name in reserved
            or name.startswith("__")
            or "ClassVar" in hint
            or is_sensor(value)
            or hasattr(value, "__get__")
        ):
            continue
        if isinstance(value, dataclasses.Field):
            continue
        holds_state = isinstance(value, (*NUMBER, np.ndarray, enum.Enum)) and not name.isupper()
        if not (hint or holds_state or isinstance(value, Field) or name in inherited):
            continue
        field = value if isinstance(value, Field) else Field(value, is_parameter=before.is_parameter)
        default = field.default if name in vars(cls) else before.default
        if "ndarray" in hint and isinstance(default, list | tuple):
            default = np.array(default)
        if hint in _NUMBER_TYPES and (default is not None or name not in vars(cls)):
            default = as_number(
                _NUMBER_TYPES[hint], 0 if default is None else default, f"{cls.__name__}.{name}"
            )
        fields[name] = Field(default, hint, field.is_parameter)
    return fields


def _text(annotation: Any) -> str:
    return annotation.__name__ if type(annotation) is type else str(annotation).strip("'\"")


def as_number(kind: type, value: Any, where: str) -> Any:
    """Convert `value` to `float`, `int` or `bool`, unless that would change it."""
    try:
        if isinstance(value, NUMBER) and (kind is float or kind(value) == value):
            return kind(value)
    except (ValueError, OverflowError):
        pass
    raise WorldError(f"{where} is of type {kind.__name__}, so it cannot hold {value!r}.")


def check_count(value: Any, where: str, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise WorldError(f"{where} must be a whole number, {least} or more, but got {value!r}.")
    return int(value)


def is_sensor(value: Any) -> bool:
    return hasattr(type(value), "_own_copy")


def give_fields(owner: Any) -> None:
    """Give a new object its own copy of each default."""
    for name, field in owner._fields.items():
        if isinstance(field.default, np.ndarray):
            vars(owner)[name] = guarded(np.array(field.default, order="C"))
        else:
            setattr(owner, name, own_copy(getattr(owner, name, field.default)))


def own_copy(default: Any) -> Any:
    """Copy a default that could be changed in place. A library's objects, such as sprites, stay shared."""
    if is_sensor(default):
        return default._own_copy()
    return copy.deepcopy(default) if is_changeable(default) else default


def is_changeable(value: Any) -> bool:
    if value is None or isinstance(value, (*NUMBER, enum.Enum)) or callable(value):
        return False
    frozen = getattr(getattr(value, "__dataclass_params__", None), "frozen", isinstance(value, tuple))
    return isinstance(value, list | dict | set | deque) or not (frozen or is_library(type(value).__module__))
