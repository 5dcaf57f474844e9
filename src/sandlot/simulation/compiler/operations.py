"""Operators and built-in functions on objects in the heap, and their entries in Numba's typing."""

from __future__ import annotations

import functools
import operator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from numba.core import cgutils, types
from numba.core.typing.templates import (
    AbstractTemplate,
    AttributeTemplate,
    infer,
    infer_getattr,
    infer_global,
)

from sandlot.simulation.compiler import extras, library
from sandlot.simulation.compiler.attributes import plan_get, plan_set
from sandlot.simulation.compiler.numba_types import (
    POINTER,
    WORD,
    ColumnType,
    Object,
    ObjectList,
    Pointer,
    Sequence,
    plain,
    word_at,
)
from sandlot.simulation.compiler.plan import Plan, raise_if
from sandlot.simulation.compiler.sources import Refusal

if TYPE_CHECKING:
    from sandlot.simulation.compiler.compilation import Compilation

active: ContextVar[Compilation] = ContextVar("the compilation under way")
_SAME = {operator.is_: "==", operator.eq: "==", operator.is_not: "!=", operator.ne: "!="}


def plan_operation(operation: Any, operands: list[Any]) -> Plan | None:
    """Return how to carry out an operation, unless Numba has its own way."""
    first = plain(operands[0]) if operands else None
    if operation in _SAME and any(isinstance(plain(each), Object) for each in operands):
        return _plan_identity(operation, operands)
    if not isinstance(first, Pointer):
        return extras.plan_extra(active.get(), operation, operands)
    if operation is len:
        if isinstance(first, Object):
            return _plan_method(first, "__len__", [])
        if isinstance(first, ObjectList):
            return Plan(types.int64, [first], lambda _, builder, values: first.length(builder, values[0]))
        if isinstance(first, ColumnType):
            return Plan(
                types.int64, [first], lambda _, builder, values: builder.load(word_at(builder, values[0], 1))
            )
    if isinstance(first, ColumnType) and operation in (operator.getitem, operator.setitem):
        function = library.column_get if operation is operator.getitem else library.column_set
        return extras.plan_library(first.compilation, function, *map(plain, operands))
    if operation is operator.getitem:
        if isinstance(first, Object):
            return _plan_method(first, "__getitem__", operands[1:])
        if isinstance(first, ObjectList) and isinstance(plain(operands[1]), types.Integer):
            return Plan(first.item, [first, types.int64], functools.partial(_build_item, first))
    if (
        operation is operator.contains
        and isinstance(first, Sequence)
        and isinstance(plain(operands[1]), Object)
    ):
        _plan_identity(operator.eq, operands[1:] * 2)  # refuses a class with its own equality
        return first.compilation.plan_routine(first.compilation.program.routine(library.is_among), operands)
    if operation in (bool, operator.not_):
        return _plan_truth(operands[0], negate=operation is operator.not_)
    return None


def _plan_method(owner: Object, name: str, operands: list[Any]) -> Plan:
    if not owner.member(name):
        raise Refusal(f"{owner} has no {name}")
    return owner.compilation.plan_routine(owner.member(name)[0], [owner, *operands])


def _build_item(owner: ObjectList, context: Any, builder: Any, values: Any) -> Any:
    items, index = values
    count = owner.length(builder, items)
    index = builder.select(builder.icmp_signed("<", index, WORD(0)), builder.add(index, count), index)
    raise_if(
        context, builder, builder.icmp_unsigned(">=", index, count), IndexError, "list index out of range"
    )
    return owner.at(builder, items, index)


def _address(context: Any, builder: Any, numba_type: Any, value: Any) -> Any:
    """An object's pointer, or null for None."""
    if isinstance(numba_type, types.Optional):
        optional = context.make_helper(builder, numba_type, value)
        return builder.select(cgutils.as_bool_bit(builder, optional.valid), optional.data, POINTER(None))
    return value if isinstance(numba_type, Object) else POINTER(None)


def _plan_identity(operation: Any, operands: list[Any]) -> Plan:
    for each in map(plain, operands):
        if not isinstance(each, Object | types.NoneType):
            raise Refusal(f"it compares an object with a value of type {each}")
        own_equality = isinstance(each, Object) and each.layout.cls.__eq__ is not object.__eq__
        if own_equality and operation in (operator.eq, operator.ne):
            raise Refusal(f"{each} has its own __eq__")

    def build(context: Any, builder: Any, values: Any) -> Any:
        a, b = (_address(context, builder, *pair) for pair in zip(operands, values, strict=True))
        return builder.icmp_unsigned(_SAME[operation], a, b)

    return Plan(types.boolean, operands, build)


def _plan_truth(operand: Any, negate: bool) -> Plan:
    owner = plain(operand)
    name = next(
        (name for name in ("__bool__", "__len__") if isinstance(owner, Object) and owner.member(name)), None
    )
    test = (
        _plan_method(owner, name, [])
        if name
        else None
        if isinstance(owner, Object)
        else plan_operation(len, [owner])
    )
    if test and isinstance(operand, types.Optional):
        raise Refusal(f"it tests the truth of a {owner} that may be None; use `is None`")

    def build(context: Any, builder: Any, values: Any) -> Any:
        if test:
            truth = context.cast(builder, test.build(context, builder, values), test.result, types.boolean)
        else:
            truth = cgutils.is_not_null(builder, _address(context, builder, operand, values[0]))
        return builder.not_(truth) if negate else truth

    return Plan(types.boolean, [operand], build)


# Numba's typing finds the plans through these. The pipeline asks for them itself.


def _register(operation: Any) -> None:
    @infer_global(operation)
    class Template(AbstractTemplate):
        key = operation
        metadata = {"target": "cpu"}  # noqa: RUF012 (so it is tried before Numba's generic ones)

        def generic(self, args: Any, kws: Any) -> Any:
            compilation = active.get(None)  # the user's own Numba code is none of our business
            plan = compilation and not kws and compilation.attempt(plan_operation, operation, list(args))
            return plan.result(*args) if plan else None


for _operation in (len, *extras.OPERATIONS):
    _register(_operation)


@infer_getattr
class _Attributes(AttributeTemplate):
    key = Pointer

    def generic_resolve(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Object | ColumnType):
            return owner.compilation.attempt(plan_get, owner, name).result
        return None


@infer
class _Stores(AbstractTemplate):
    key = "static_setitem"

    def generic(self, args: Any, kws: Any) -> Any:
        target, name, value = args
        if isinstance(owner := plain(target), Object) and isinstance(name, str):
            owner.compilation.attempt(plan_set, owner, name, value)
            return types.none(target, types.literal(name), value)
        return None
