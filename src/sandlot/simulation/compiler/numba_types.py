"""The Numba types of what lies in the heap. A value of each is a pointer to its first word."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.imputils import RefType, iternext_impl, lower_builtin, lower_constant
from numba.core.typing.typeof import Purpose, typeof
from numba.extending import box, models, register_model, typeof_impl

from sandlot.simulation.compiler import library
from sandlot.simulation.compiler.constants import Table, fingerprint
from sandlot.simulation.compiler.faults import Address
from sandlot.simulation.compiler.layout import Part
from sandlot.simulation.compiler.routine import Routine
from sandlot.simulation.compiler.specialise import Known

if TYPE_CHECKING:
    from sandlot.simulation.compiler.compilation import Compilation

WORD = ir.IntType(64)
POINTER = WORD.as_pointer()


class Pointer(types.Type):
    """`detail` tells it from other types of its class in one compilation."""

    def __init__(self, compilation: Compilation, name: str, detail: Any) -> None:
        self.compilation = compilation
        self.detail = detail
        super().__init__(name)

    @property
    def key(self) -> Any:
        return self.compilation.name, self.detail

    @property
    def mangling_args(self) -> Any:
        return f"{type(self).__name__}_{self._code}", ()


class Object(Pointer):
    """An object of the class that `detail` numbers."""

    @property
    def layout(self) -> Any:
        return self.compilation.program.layouts[self.detail]

    def member(self, name: str) -> Any:
        return self.compilation.program.members.get((self.detail, name))


class Sequence(types.IterableType):
    item: Object

    @property
    def iterator_type(self) -> Cursor:
        return Cursor(self)


class AgentsType(Object, Sequence):
    """An `Agents`."""

    @property
    def item(self) -> Object:  # type: ignore[override]
        return self.compilation.object_type(self.layout.slots["_slots"].kind.to)


class ObjectList(Pointer, Sequence):
    """`detail` is its kind: `Links`, or a `Part` with a count."""

    @property
    def item(self) -> Object:  # type: ignore[override]
        return self.compilation.object_type(self.detail.to)

    def length(self, builder: Any, items: Any) -> Any:
        return WORD(self.detail.count) if isinstance(self.detail, Part) else builder.load(items)

    def at(self, builder: Any, items: Any, index: Any) -> Any:
        if isinstance(self.detail, Part):
            return word_at(builder, items, builder.mul(index, WORD(self.item.layout.words)))
        return word_at(builder, items, builder.load(word_at(builder, items, builder.add(index, WORD(1)))))


class ColumnType(Pointer):
    """A column with the type code in `detail`."""


class Callee(Pointer, types.Callable):
    """`detail` is what to call and, for a method, the type of its object, which is then the value."""

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        plan = self.compilation.plan_call(self, [*args, *kws.values()], tuple(kws))
        return plan.result(*args, *kws.values())

    def get_call_signatures(self) -> Any:
        return (), True

    def get_impl_key(self, signature: Any) -> Any:
        return self


class Function:
    """A routine as the value of a global name."""

    def __init__(self, compilation: Compilation, routine: Routine) -> None:
        self._numba_type_ = Callee(compilation, routine.function.__name__, (routine, None))


class TableType(types.Dummy):
    def __init__(self, table: Table) -> None:
        self.table = table
        super().__init__("dictionary")

    @property
    def key(self) -> Any:
        return fingerprint(self.table)


register_model(TableType)(models.OpaqueModel)
typeof_impl.register(Table)(lambda table, context: TableType(table))


class Cursor(types.SimpleIteratorType):
    def __init__(self, over: Any) -> None:
        self.over = over
        super().__init__(f"cursor over {over}", over.item)

    @property
    def key(self) -> Any:
        return self.over


for _cls in (Object, AgentsType, ObjectList, ColumnType, Callee):

    @register_model(_cls)
    class _PointerModel(models.PrimitiveModel):
        def __init__(self, manager: Any, numba_type: Any) -> None:
            super().__init__(manager, numba_type, POINTER)


@register_model(Cursor)
class _CursorModel(models.StructModel):
    def __init__(self, manager: Any, cursor: Cursor) -> None:
        super().__init__(
            manager, cursor, [("over", cursor.over), ("index", types.EphemeralPointer(types.int64))]
        )


@lower_constant(Callee)
def _function_value(context: Any, builder: Any, callee: Callee, value: Function) -> Any:
    return POINTER(None)


@box(Object)
def _box_object(numba_type: Object, value: Any, c: Any) -> Any:
    cls = c.pyapi.unserialize(c.pyapi.serialize_object(Address))
    return c.pyapi.call_function_objargs(cls, [c.pyapi.long_from_longlong(c.builder.ptrtoint(value, WORD))])


@lower_builtin("getiter", Sequence)
def _start_cursor(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    cursor = context.make_helper(builder, signature.return_type)
    cursor.over, cursor.index = args[0], cgutils.alloca_once(builder, WORD)
    builder.store(WORD(0), cursor.index)
    return cursor._getvalue()


@lower_builtin("iternext", Cursor)
@iternext_impl(RefType.BORROWED)
def _advance_cursor(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
    over = signature.args[0].over
    cursor = context.make_helper(builder, signature.args[0], args[0])
    items, index = cursor.over, builder.load(cursor.index)
    if isinstance(over, AgentsType):
        skip = over.compilation.plan_routine(over.member("_next")[0], [over, types.int64])
        index = skip.build(context, builder, [cursor.over, index])
        items = word_at(builder, cursor.over, over.layout.offsets()["_slots"])
        over = ObjectList(over.compilation, "slots", over.layout.slots["_slots"].kind)
    valid = builder.icmp_signed("<", index, over.length(builder, items))
    result.set_valid(valid)
    with builder.if_then(valid):
        result.yield_(over.at(builder, items, index))
        builder.store(builder.add(index, WORD(1)), cursor.index)


def word_at(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.gep(pointer, [WORD(offset) if isinstance(offset, int) else offset], inbounds=True)


def constant_type(value: Any) -> Any:
    kind = typeof(value, Purpose.constant)
    return kind.copy(readonly=True) if isinstance(kind, types.Array) else kind


def build_constant(context: Any, builder: Any, value: Any) -> Any:
    return context.get_constant_generic(builder, constant_type(value), value)


def plain(numba_type: Any) -> Any:
    """The type without None, and without its literal value."""
    return types.unliteral(numba_type.type if isinstance(numba_type, types.Optional) else numba_type)


_CLASSES: tuple[tuple[Any, type], ...] = (
    (types.Boolean, bool),
    (types.Integer, int),
    (types.Float, float),
    (types.NoneType, type(None)),
    (types.Array, np.ndarray),
    (types.BaseTuple, tuple),
    (types.List | ObjectList, list),
    (types.UnicodeType, str),
    (types.RangeType, range),
)


def known(numba_type: Any) -> Known:
    """What Python would see of a value of this type."""
    if isinstance(numba_type, Object):
        return Known(numba_type.layout.cls)
    if isinstance(numba_type, types.EnumMember):
        return Known(numba_type.instance_class)
    if isinstance(numba_type, types.List) and isinstance(row := numba_type.dtype, types.Array):
        return Known(library.Rows if (row.dtype, row.ndim) == (types.float64, 1) else list)
    cls = next((cls for kind, cls in _CLASSES if isinstance(numba_type, kind)), None)
    return Known(cls, numba_type.ndim if cls is np.ndarray else None)
