"""How each attribute of the world's objects is stored, worked out from its values.

An object is a run of 8-byte words. Classes are named by their place in `Program.classes`.
"""

from __future__ import annotations

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sandlot.simulation.compiler.constants import fingerprint, freeze, is_member
from sandlot.simulation.compiler.sources import Refusal
from sandlot.simulation.fields import Field

ABSENT: Any = object()
# Words that stand for None and for a missing attribute: as floats they are NaNs that arithmetic never makes.
NONE_WORD, ABSENT_WORD = 0x7FF5_A4D1_0700_0001, 0x7FF5_A4D1_0700_0002
_RANKS = (bool, int, float)


@dataclass(frozen=True)
class Number:
    type: type  # bool, int or float


@dataclass(frozen=True)
class Member:
    """A member of an enumeration, as its value."""

    of: int


@dataclass(frozen=True)
class Link:
    """Another object, as its distance in words."""

    to: int


@dataclass(frozen=True)
class Links:
    """A list of objects, as the distance to its length, which their distances follow."""

    to: int


@dataclass(frozen=True)
class Row:
    """A tuple of numbers, a word each."""

    types: tuple[type, ...]


@dataclass(frozen=True)
class Grid:
    """An array, as the distance to its data in bytes. Unless a default fixed the shape, that follows."""

    dtype: str
    ndim: int
    shape: tuple[int, ...] | None


@dataclass(frozen=True)
class Column:
    """An `array.array`, as the distance to three words: the data's address, its length, and its room."""

    typecode: str


@dataclass(frozen=True)
class Constant:
    """The same in all objects and never changed, so it is built into the code."""

    text: str
    value: Any = field(compare=False, repr=False)


@dataclass(frozen=True)
class Opaque:
    """Stays a Python object, so compiled code cannot use it."""

    holds: str


Kind = Number | Member | Link | Links | Row | Grid | Column | Constant | Opaque


@dataclass(frozen=True)
class Slot:
    kind: Kind | None  # None while it has only ever held None, or nothing
    nullable: bool = False
    maybe_absent: bool = False
    fixed: bool = False  # an annotation set its type

    @property
    def words(self) -> int:
        match self.kind:
            case Constant() | Opaque():
                return 0
            case Row(types):
                return len(types)
            case Grid(ndim=ndim, shape=None):
                return 1 + ndim
        return 1

    def widened(self, kind: Kind | None) -> Slot | None:
        """Return a slot that also holds `kind` (None stands for the value None), if there is one."""
        if kind is None:
            return (
                replace(self, nullable=True) if isinstance(self.kind, Number | Member | Link | None) else None
            )
        both = kind if self.kind is None else _join(self.kind, kind)
        if both is None or (self.fixed and both != self.kind):
            return None
        return None if self.nullable and isinstance(both, Row) else replace(self, kind=both)


def _join(a: Kind, b: Kind) -> Kind | None:
    if isinstance(a, Number) and isinstance(b, Number):
        return Number(max(a.type, b.type, key=_RANKS.index))
    if isinstance(a, Row) and isinstance(b, Row) and len(a.types) == len(b.types):
        return Row(tuple(max(pair, key=_RANKS.index) for pair in zip(a.types, b.types, strict=True)))
    return a if a == b else None


def number_type(cls: type) -> type | None:
    """The Python type that behaves like `cls`. NumPy's narrow numbers behave like none."""
    return {bool: bool, np.bool_: bool, int: int, np.int64: int, float: float, np.float64: float}.get(cls)


def infer(values: Sequence[Any], declared: Field | None, place: Callable[[type], int | None]) -> Slot:
    """Find the slot for an attribute's values. `place` numbers a class, if its objects can be laid out."""
    by_type = {type(value): value for value in values}
    absent, nullable = by_type.pop(object, None) is ABSENT, type(None) in by_type
    by_type.pop(type(None), None)
    annotated = declared and declared.number_type
    slot: Slot | None = Slot(annotated and Number(annotated), nullable, absent, fixed=bool(annotated))
    for cls, sample in by_type.items():
        alike = (
            values
            if len(by_type) == 1 and not (absent or nullable)
            else [v for v in values if type(v) is cls]
        )
        for kind in _kinds(sample, alike, declared, place):
            slot = slot and slot.widened(kind)
    if slot is None or (not isinstance(slot.kind, Number | Member | Link | None) and (nullable or absent)):
        if slot and isinstance(slot.kind, Opaque):
            return slot
        kinds = " or ".join(sorted({type(value).__name__ for value in values if value is not ABSENT}))
        where = f", but is annotated {annotated.__name__}" if annotated else ", not alike in all objects"
        return Slot(Opaque(f"a {kinds}{where}"))
    return slot


def _kinds(
    sample: Any, values: Sequence[Any], declared: Field | None, place: Callable[[type], int | None]
) -> set[Kind]:
    cls = type(sample)
    if kind := number_type(cls):
        if kind is int and not -(2**63) <= min(values) <= max(values) < 2**63:
            return {Opaque("an integer of more than 64 bits")}
        return {Number(kind)}
    if isinstance(sample, np.ndarray):
        fixed = declared is not None and isinstance(declared.default, np.ndarray)
        if all(value.flags.c_contiguous and value.dtype.kind in "biuf" for value in values):
            forms = {(value.dtype, value.ndim, value.shape if fixed else None) for value in values}
            return {Grid(dtype.name, *form) for dtype, *form in forms}
        return {Opaque("an array that is not a contiguous block of numbers")}
    if cls is array:
        return {Column(value.typecode) for value in values}
    if (index := place(cls)) is not None:
        return {Member(index) if is_member(sample) else Link(index)}
    if cls in (list, tuple) and len(inside := {type(item) for value in values for item in value}) == 1:
        item = next(item for value in values for item in value)
        if not is_member(item) and (index := place(*inside)) is not None:
            return {Links(index)}
    if cls is tuple and sample:
        rows = {tuple(number_type(type(item)) for item in value) for value in values}
        if all(row and all(row) for row in rows):
            return {Row(row) for row in rows}  # type: ignore[arg-type]
    try:
        frozen = [freeze(value) for value in {id(value): value for value in values}.values()]
    except Refusal:
        return {Opaque(f"a {cls.__module__}.{cls.__name__}".replace("builtins.", ""))}
    return {Constant(fingerprint(value), value) for value in frozen}


@dataclass
class Layout:
    """The attributes that compiled code uses, for all objects of one class."""

    cls: type
    objects: list[Any] = field(default_factory=list)
    slots: dict[str, Slot] = field(default_factory=dict)

    def offsets(self) -> dict[str, int]:
        starts = np.cumsum([0, *(slot.words for slot in self.slots.values())])
        return dict(zip(self.slots, starts.tolist(), strict=False))

    @property
    def words(self) -> int:
        return max(1, sum(slot.words for slot in self.slots.values()))
