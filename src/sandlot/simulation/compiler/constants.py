"""Values that are built into compiled code: their frozen form, and a text that identifies them."""

import enum
import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from sandlot.simulation.compiler.sources import Refusal
from sandlot.simulation.fields import NUMBER, ArraySlot, WholeArray


class Table(Mapping[Any, Any]):
    """A constant dictionary. Compiled code can look keys up in it, and do nothing else."""

    def __init__(self, items: dict[Any, Any]) -> None:
        self._items = items
        self.halves = freeze(tuple(items)), freeze(tuple(items.values()))

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)


def freeze(value: Any) -> Any:
    """Return `value` in a form that Numba takes as a constant. Raise `Refusal` if there is none."""
    if value is None or isinstance(value, (*NUMBER, str, np.dtype)) or is_member(value):
        return value
    if isinstance(value, np.ndarray) and holds_numbers(value):
        return np.array(value, order="C")
    if type(value) is dict:
        return Table(dict(value))
    if isinstance(value, tuple | list | range | set | frozenset):
        items = tuple(map(freeze, value))
        # Only a tuple of one type can be indexed by a variable.
        return _floats(items) if {int, float} == set(map(type, _leaves(items))) else items
    raise Refusal(f"a {type(value).__name__}")


def holds_numbers(array: np.ndarray) -> bool:
    """Whether it is a plain array, of a type that compiled code reads as it lies."""
    plain = (
        type(array) in (np.ndarray, WholeArray, ArraySlot) and array.flags.aligned and array.dtype.isnative
    )
    return plain and array.dtype.kind in "biuf" and array.dtype != np.float16


def is_member(value: Any) -> bool:
    """Whether it belongs to an enumeration of whole numbers."""
    return isinstance(value, enum.Enum) and type(value.value) is int and not isinstance(value, enum.Flag)


def _leaves(value: Any) -> list[Any]:
    return [leaf for item in value for leaf in _leaves(item)] if isinstance(value, tuple) else [value]


def _floats(value: Any) -> Any:
    return tuple(map(_floats, value)) if isinstance(value, tuple) else float(value)


def fingerprint(value: Any) -> str:
    """Return a text that is the same in every process, and differs when the value does."""
    if isinstance(value, enum.Enum):
        return f"{fingerprint(type(value))}.{value.name}"
    if isinstance(value, enum.EnumType):
        return f"{value.__qualname__}{[(name, repr(each.value)) for name, each in value.__members__.items()]}"  # type: ignore[var-annotated]
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
    if isinstance(value, tuple | list):
        return f"({','.join(map(fingerprint, value))})"
    if isinstance(value, Mapping):
        return fingerprint(list(value.items()))
    if callable(value) and hasattr(value, "__qualname__"):
        return f"{getattr(value, '__module__', '')}.{value.__qualname__}"
    return repr(value)
