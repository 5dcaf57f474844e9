"""How each attribute of the world's objects is stored, worked out from its values.

An object is a run of 8-byte words. Classes are named by their place in `Program.classes`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sandlot.simulation import column
from sandlot.simulation.actions import Action
from sandlot.simulation.compiler.constants import fingerprint, freeze, holds_numbers, is_member
from sandlot.simulation.compiler.sources import Refusal
from sandlot.simulation.fields import ArraySlot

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
class Part:
    """An object, or a list of `count`, that lies inside its owner. The compiler then knows where it is."""

    to: int
    count: int | None


@dataclass(frozen=True)
class Row:
    """A tuple of numbers, a word each."""

    types: tuple[type, ...]


@dataclass(frozen=True)
class Grid:
    """An array, as the address of its data. Its shape follows, unless that is known."""

    dtype: str
    ndim: int
    shape: tuple[int, ...] | None
    writeable: bool
    assignable: bool  # assignment copies into it in Python too


@dataclass(frozen=True)
class Column:
    """A column of an outbox, as the distance to three words: the data's address, its length, and its room."""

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


Kind = Number | Member | Link | Links | Part | Row | Grid | Column | Constant | Opaque


@dataclass(frozen=True)
class Slot:
    kind: Kind | None  # None while it has only ever held None, or nothing
    nullable: bool = False
    maybe_absent: bool = False
    fixed: bool = False  # an annotation set its type

    @property
    def words(self) -> int:
        match self.kind:
            case Constant() | Opaque() | Part():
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


def infer(owner: type, name: str, values: Sequence[Any], place: Callable[[type], int | None]) -> Slot:
    """Find the slot for an attribute's values. `place` numbers a class, if its objects can be laid out."""
    declared = getattr(owner, "_fields", {}).get(name)
    assignable = owner is Action or isinstance(getattr(owner, name, None), ArraySlot)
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
        for kind in _kinds(sample, alike, assignable, place):
            slot = slot and slot.widened(kind)
    if slot is None or (not isinstance(slot.kind, Number | Member | Link | None) and (nullable or absent)):
        if slot and isinstance(slot.kind, Opaque):
            return slot
        kinds = " or ".join(sorted({type(value).__name__ for value in values if value is not ABSENT}))
        where = f", but is annotated {annotated.__name__}" if annotated else ", not alike in all objects"
        return Slot(Opaque(f"a {kinds}{where}"))
    return slot


def _kinds(
    sample: Any, values: Sequence[Any], assignable: bool, place: Callable[[type], int | None]
) -> set[Kind]:
    cls = type(sample)
    if kind := number_type(cls):
        if kind is int and not -(2**63) <= min(values) <= max(values) < 2**63:
            return {Opaque("an integer of more than 64 bits")}
        return {Number(kind)}
    if isinstance(sample, np.ndarray):
        if all(value.flags.c_contiguous and holds_numbers(value) for value in values):
            known = assignable and len({value.shape for value in values}) == 1
            forms = {(value.dtype, value.ndim, value.flags.writeable) for value in values}
            shape = sample.shape if known else None
            return {Grid(dtype.name, ndim, shape, writeable, assignable) for dtype, ndim, writeable in forms}
        return {Opaque("an array that is not a contiguous block of numbers")}
    if cls is column.Column:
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
    opaque = Opaque(f"a {cls.__module__}.{cls.__name__}".replace("builtins.", ""))
    return {as_constant(value) or opaque for value in {id(value): value for value in values}.values()}


def as_constant(value: Any) -> Constant | None:
    try:
        frozen = freeze(value)
    except Refusal:
        return None
    return Constant(fingerprint(frozen), frozen)


@dataclass
class Layout:
    """The attributes that compiled code uses, for all objects of one class."""

    cls: type
    layouts: list[Layout] = field(repr=False)  # of all classes
    objects: list[Any] = field(default_factory=list)
    slots: dict[str, Slot] = field(default_factory=dict)
    shared: set[str] = field(default_factory=set)  # the constants that the class holds

    def offsets(self) -> dict[str, int]:
        starts = itertools.accumulate(map(self._words, self.slots.values()), initial=1)
        return dict(zip(self.slots, starts, strict=False))

    @property
    def words(self) -> int:
        """The first is empty, which keeps an object's address apart from that of its first part."""
        return 1 + sum(map(self._words, self.slots.values()))

    def _words(self, slot: Slot) -> int:
        return (
            self.layouts[slot.kind.to].words * (slot.kind.count or 1)
            if isinstance(slot.kind, Part)
            else slot.words
        )
