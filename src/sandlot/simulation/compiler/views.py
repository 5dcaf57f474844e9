"""Turns a world's Python objects into views of the heap, so that they can still be read, set and drawn."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

import numpy as np

from sandlot.core.errors import WorldError
from sandlot.simulation.compiler.heap import Heap
from sandlot.simulation.compiler.layout import (
    ABSENT,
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
    Row,
)
from sandlot.simulation.compiler.program import Program
from sandlot.simulation.compiler.sources import is_ours
from sandlot.simulation.compiler.watch import Watch
from sandlot.simulation.fields import NUMBER

_set_class = vars(object)["__class__"].__set__


class Views:
    """Gives objects a subclass whose attributes live in the heap, until something is set that cannot.

    `written` numbers the classes that compiled code stores into. Setting a name in `fixed` ends the views.
    """

    def __init__(
        self, program: Program, heap: Heap, written: Collection[int], fixed: Collection[str]
    ) -> None:
        self.heap = heap
        self.watched = Watch(program.watched)
        self.released_by: str | None = None
        self._attributes: list[tuple[Layout, dict[str, Attribute]]] = []
        for index, layout in enumerate(program.layouts):
            stored = [name for name, slot in layout.slots.items() if isinstance(slot.kind, _IN_THE_HEAP)]
            # An object of the user's that hooks only read may well be a global, which other worlds use too.
            viewed = index in written or any(is_ours(base.__module__) for base in layout.cls.__mro__)
            if viewed and (stored or not is_ours(layout.cls.__module__)):
                methods = {name for owner, name in program.members if owner == index}
                self._attach(layout, stored, methods | set(fixed))
            if not is_ours(layout.cls.__module__):
                self._watch(layout, viewed)

    def release(self, reason: str) -> None:
        """Copy the heap back, and make plain objects of the views."""
        self.released_by = reason
        for layout, attributes in self._attributes:
            for each in layout.objects:
                _set_class(each, layout.cls)
                for name, attribute in attributes.items():
                    if (value := attribute.read(each)) is not ABSENT:
                        object.__setattr__(each, name, value)
        self._attributes = []

    def _attach(self, layout: Layout, stored: list[str], fixed: set[str]) -> None:
        attributes = {name: Attribute(layout, name, self.heap) for name in stored}
        plain_set: Any = layout.cls.__setattr__

        def set_attribute(owner: Any, name: str, value: Any) -> None:
            kind = layout.slots[name].kind if name in layout.slots else Opaque("")
            if name in attributes and name not in fixed and attributes[name].write(owner, value):
                return
            is_setter = isinstance(getattr(layout.cls, name, None), property)
            copies_into = isinstance(kind, Grid) and (kind.assignable or value is getattr(owner, name))
            if not (is_setter or copies_into) and (name in fixed or not isinstance(kind, Opaque)):
                self.release(f"{layout.cls.__name__}.{name} was set to {value!r:.40}")
            plain_set(owner, name, value)

        members = {"__slots__": (), "__setattr__": set_attribute, "__class__": property(lambda _: layout.cls)}
        names = {name: getattr(layout.cls, name) for name in ("__module__", "__qualname__")}
        metaclass = type(
            "ViewType", (type(layout.cls),), {"mro": lambda cls: [cls, View, *layout.cls.__mro__]}
        )
        view = metaclass(layout.cls.__name__, (layout.cls,), members | names | attributes)
        for each in layout.objects:
            _set_class(each, view)
        self._attributes.append((layout, attributes))

    def _watch(self, layout: Layout, viewed: bool) -> None:
        """A view sees what is set on it, but nothing sees a list change through another name."""
        for name, slot in layout.slots.items():
            if name in layout.shared or isinstance(slot.kind, Opaque):
                continue
            shown = f"{layout.cls.__name__}.{name}"
            read = functools.partial(_values, layout.objects, name)
            if not viewed:
                self.watched.add(layout.cls, shown, read, live_arrays=isinstance(slot.kind, Grid))
            elif isinstance(slot.kind, Constant | Links):
                changeable = {id(value): value for value in read() if not isinstance(value, str)}
                self.watched.add(layout.cls, shown, list(changeable.values()).copy)


_IN_THE_HEAP = Number | Member | Link | Row | Column | None


def _values(objects: list[Any], name: str) -> list[Any]:
    return [getattr(each, name, ABSENT) for each in objects]


class View:
    """Comes before the user's class in a view's method order, which then never hears of its subclass."""

    __slots__ = ()

    def __init_subclass__(cls) -> None:
        pass

    def __reduce_ex__(self, protocol: Any) -> Any:
        raise WorldError(f"A {type(self).__name__} in a compiled world cannot be copied or pickled.")


class Attribute:
    """One attribute of the objects of one class."""

    def __init__(self, layout: Layout, name: str, heap: Heap) -> None:
        self.name = name
        self.slot = layout.slots[name]
        self.offset = layout.offsets()[name]
        self.layout = layout
        self.heap = heap
        self.ints: Any = heap.words.data
        self.floats: Any = heap.words.view(np.float64).data

    def __get__(self, owner: Any, cls: Any = None) -> Any:
        if owner is None:
            return getattr(self.layout.cls, self.name)
        if (value := self.read(owner)) is ABSENT:
            raise AttributeError(f"{type(owner).__name__!r} object has no attribute {self.name!r}")
        return value

    def __set__(self, owner: Any, value: Any) -> None:
        setattr(owner, self.name, value)

    def read(self, owner: Any) -> Any:
        place = self.heap.places[id(owner)] + self.offset
        word = self.ints[place]
        if word == ABSENT_WORD and self.slot.maybe_absent:
            return ABSENT
        if word == NONE_WORD and self.slot.nullable:
            return None
        match self.slot.kind:
            case Number(kind):
                return self._number(kind, place)
            case Member(of):
                return self.layout.layouts[of].cls(word)
            case Link():
                return self.heap.object_at(place + word)
            case Column():
                return self.heap.columns[place + word]
            case Row(types):
                return tuple(self._number(kind, place + index) for index, kind in enumerate(types))

    def write(self, owner: Any, value: Any) -> bool:
        """Store a value if it fits, and say whether it did."""
        places, layouts = self.heap.places, self.layout.layouts
        place = places[id(owner)] + self.offset
        match self.slot.kind:
            case _ if value is None and self.slot.nullable:
                self.ints[place] = NONE_WORD
            case Number(kind) if _fits(kind, value):
                self._set_number(kind, place, value)
            case Member(of) if value.__class__ is layouts[of].cls:
                self.ints[place] = value.value  # type: ignore[attr-defined]
            case Link(to) if value.__class__ is layouts[to].cls and id(value) in places:
                self.ints[place] = places[id(value)] - place
            case Row(types) if (
                type(value) is tuple and len(value) == len(types) and all(map(_fits, types, value))
            ):
                for index, kind in enumerate(types):
                    self._set_number(kind, place + index, value[index])
            case _:
                return False
        return True

    def _number(self, kind: type, place: int) -> Any:
        return self.floats[place] if kind is float else kind(self.ints[place])

    def _set_number(self, kind: type, place: int, value: Any) -> None:
        if kind is float:
            self.floats[place] = value
        else:
            self.ints[place] = int(value)


def _fits(kind: type, value: Any) -> bool:
    return isinstance(value, NUMBER) and (kind is float or (abs(value) < 2**63 and kind(value) == value))  # type: ignore[operator]
