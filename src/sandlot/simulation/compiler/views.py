"""Turns a world's Python objects into views of the heap, so that they can still be read, set and drawn."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from sandlot.core.errors import WorldError
from sandlot.simulation.compiler.heap import Heap
from sandlot.simulation.compiler.layout import (
    ABSENT_WORD,
    NONE_WORD,
    Column,
    Constant,
    Grid,
    Layout,
    Link,
    Links,
    Member,
    Number,
    Opaque,
    Part,
    Row,
    number_type,
)
from sandlot.simulation.compiler.program import Program
from sandlot.simulation.compiler.sources import is_ours
from sandlot.simulation.fields import guarded


def attach(program: Program, heap: Heap) -> set[str]:
    """Give each object a subclass whose attributes live in the heap. Return the names set since."""
    touched: set[str] = set()
    for layout in program.layouts:
        if _is_settings(layout, program):
            for name in layout.slots:
                shown = f"{layout.cls.__name__}.{name}"
                program.watched.add(
                    id(layout.objects[0]), shown, functools.partial(getattr, layout.objects[0], name, None)
                )
        elif layout.objects and layout.objects[0] is not program.root:
            _attach_class(layout, heap, touched)
    for behavior in program.root.behaviors:
        behavior.continuous, behavior.discrete = (
            heap.moved(behavior.continuous),
            heap.moved(behavior.discrete),
        )
    return touched


def _is_settings(layout: Layout, program: Program) -> bool:
    """One object that hooks only read may well be a global, which other worlds use too."""
    changes = any(
        name in program.stored or isinstance(slot.kind, Grid) for name, slot in layout.slots.items()
    )
    ours = any(is_ours(base.__module__) for base in layout.cls.__mro__)
    return len(layout.objects) == 1 and not (changes or ours)


def _attach_class(layout: Layout, heap: Heap, touched: set[str]) -> None:
    cls = layout.cls
    members = {"__slots__": (), "__module__": cls.__module__, "__qualname__": cls.__qualname__}
    view: Any = type(cls)(cls.__name__, (cls,), members)
    view._heap = heap
    for name, slot in layout.slots.items():
        if not isinstance(slot.kind, Opaque | Part):
            setattr(view, name, Attribute(layout, name, heap, touched))
    for each in layout.objects:
        if not is_ours(cls.__module__):
            for name, value in getattr(each, "__dict__", {}).items():
                if isinstance(value, np.ndarray) and name not in layout.slots:
                    vars(each)[name] = heap.moved(value)
        object.__setattr__(each, "__class__", view)


class Attribute:
    """One attribute of the objects of one class."""

    def __init__(self, layout: Layout, name: str, heap: Heap, touched: set[str]) -> None:
        self.name = name
        self.slot = layout.slots[name]
        self.shared = name in layout.shared
        self.offset = layout.offsets()[name]
        self.layouts = layout.layouts
        self.heap = heap
        self.touched = touched
        self.ints: Any = heap.words.data
        self.floats: Any = heap.words.view(np.float64).data

    def __get__(self, owner: Any, cls: Any = None) -> Any:
        if owner is None:
            return getattr(cls.__base__, self.name, self)
        if self.shared:
            return getattr(cls.__base__, self.name)
        if isinstance(self.slot.kind, Constant):
            return self.slot.kind.value
        heap = self.heap
        place = heap.places[id(owner)] + self.offset
        word = self.ints[place]
        if word == ABSENT_WORD and self.slot.maybe_absent:
            raise AttributeError(f"{type(owner).__name__!r} object has no attribute {self.name!r}")
        if word == NONE_WORD and self.slot.nullable:
            return None
        match self.slot.kind:
            case Number(kind):
                return self._number(kind, place)
            case Member(of):
                return self.layouts[of].cls(word)
            case Link():
                return heap.object_at(place + word)
            case Links():
                start = place + word
                distances = self.ints[start + 1 : start + 1 + self.ints[start]]
                return tuple(heap.object_at(start + distance) for distance in distances)
            case Column():
                return heap.columns[place + word]
            case Row(types):
                return tuple(self._number(kind, place + index) for index, kind in enumerate(types))
            case Grid(dtype, ndim, shape):
                shape = shape or tuple(self.ints[place + 1 : place + 1 + ndim])
                return guarded(np.ndarray(shape, dtype, heap.bytes, 8 * place + word))

    def __set__(self, owner: Any, value: Any) -> None:
        self.touched.add(self.name)
        place = self.heap.places[id(owner)] + self.offset
        match self.slot.kind:
            case _ if value is None and self.slot.nullable:
                self.ints[place] = NONE_WORD
            case Number(kind) if _fits(kind, value):
                self._set_number(kind, place, value)
            case Member(of) if isinstance(value, self.layouts[of].cls):
                self.ints[place] = value.value  # type: ignore[attr-defined]
            case Link(to) if id(value) in self.heap.places and self.layouts[to].cls in (
                type(value),
                type(value).__base__,
            ):
                self.ints[place] = self.heap.places[id(value)] - place
            case Row(types) if np.shape(value) == (len(types),) and all(map(_fits, types, value)):
                for index, kind in enumerate(types):
                    self._set_number(kind, place + index, value[index])
            case Grid():
                self.__get__(owner)[...] = value
            case _:
                raise WorldError(
                    f"{type(owner).__name__}.{self.name} was compiled to hold values like "
                    f"{getattr(owner, self.name, None)!r}, so it cannot take {value!r}. "
                    "Declare it as a field of that type, or pass compiled=False."
                )

    def _number(self, kind: type, place: int) -> Any:
        return self.floats[place] if kind is float else kind(self.ints[place])

    def _set_number(self, kind: type, place: int, value: Any) -> None:
        if kind is float:
            self.floats[place] = value
        else:
            self.ints[place] = int(value)


def _fits(kind: type, value: Any) -> bool:
    if not (number_type(type(value)) or isinstance(value, np.number)):
        return False
    return kind is float or (np.isfinite(value) and kind(value) == value)
