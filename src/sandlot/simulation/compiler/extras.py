"""Operations that Python and NumPy allow on more types than Numba does, such as `array + (1, 0)`."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numba.core import types
from numba.core.registry import cpu_target

from sandlot.simulation.compiler import checks, library
from sandlot.simulation.compiler.constants import freeze
from sandlot.simulation.compiler.numba_types import TableType, build_constant, constant_type, plain
from sandlot.simulation.compiler.plan import Plan

if TYPE_CHECKING:
    from sandlot.simulation.compiler.compilation import Compilation

_ARITHMETIC = "add sub mul truediv floordiv mod iadd isub imul itruediv eq ne lt le gt ge"
_NUMPY = "abs all any argmax argmin cumsum max maximum mean min minimum prod sign sort sqrt std sum"
_OPERATORS = [getattr(operator, name) for name in _ARITHMETIC.split()]
_FUNCTIONS = [getattr(np, name) for name in _NUMPY.split()]
_ITEMS = (operator.contains, operator.getitem, operator.setitem)
OPERATIONS = (*_OPERATORS, *_FUNCTIONS, *_ITEMS, bool, float, operator.not_, operator.matmul)


def plan_extra(compilation: Compilation, operation: Any, operands: list[Any]) -> Plan | None:
    if not (operands and any(operation is each for each in OPERATIONS)):
        return None
    kinds = [plain(each) for each in operands]
    if operation in _ITEMS:
        return _plan_item(compilation, operation, operands, kinds)
    if operation is float:
        return plan_cast(types.float64, kinds[0]) if kinds == [types.boolean] else None
    if operation is bool or operation is operator.not_:
        if not isinstance(operands[0], types.Optional):
            return None
        truth = plan_library(compilation, library.truth, *operands)
        return (
            truth
            if operation is bool
            else replace(
                truth, build=lambda c, builder, values: builder.not_(truth.build(c, builder, values))
            )
        )
    if operation is operator.matmul:
        return plan_library(compilation, library.dot, *kinds)
    if operation in checks.IN_PLACE and isinstance(kinds[0], types.Array | types.List):
        checks.check_store(kinds[0], types.float64 if operation is operator.itruediv else kinds[1])
    has_sequence = any(isinstance(each, types.BaseTuple | types.List) for each in kinds)
    if has_sequence and (operation in _FUNCTIONS or any(isinstance(each, types.Array) for each in kinds)):
        function = cpu_target.typing_context.resolve_value_type(operation)
        plan = plan_library(compilation, library.on_arrays, function, *kinds)
        return Plan(
            plan.result,
            kinds,
            lambda c, builder, values: plan.build(c, builder, [c.get_dummy_value(), *values]),
        )
    return None


def plan_library(compilation: Compilation, function: Any, *operands: Any) -> Plan:
    return compilation.plan_routine(compilation.program.routine(function), operands)


def _plan_item(
    compilation: Compilation, operation: Any, operands: list[Any], kinds: list[Any]
) -> Plan | None:
    whole, index = kinds[:2]
    if isinstance(whole, TableType) and operation is not operator.setitem:
        return _plan_look_up(compilation, operation, *operands)
    if isinstance(whole, types.Tuple) and operation is operator.getitem and operands[1] == types.int64:
        item = _unified(whole)
        return (
            None
            if item is None
            else plan_library(compilation, library.item, types.UniTuple(item, len(whole)), index)
        )
    if not isinstance(whole, types.Array) or operation is operator.contains:
        return None
    if operation is operator.setitem:
        checks.check_store(whole, kinds[2])
        if isinstance(kinds[2], types.Tuple):
            return plan_library(compilation, library.set_item, *kinds)
    if isinstance(index, types.Array) and index.dtype == types.boolean and index.ndim == whole.ndim > 1:
        return plan_library(
            compilation, library.get_masked if operation is operator.getitem else library.set_masked, *kinds
        )
    return None


def _plan_look_up(compilation: Compilation, operation: Any, table: TableType, key: Any) -> Plan:
    if operation is operator.getitem and isinstance(key, types.Literal) and key.literal_value in table.table:
        value = freeze(table.table[key.literal_value])  # it may differ in type from the others
        return Plan(
            constant_type(value), [table, key], lambda c, builder, _: build_constant(c, builder, value)
        )
    function = library.look_up if operation is operator.getitem else library.has_key
    halves = table.table.halves
    plan = plan_library(compilation, function, *map(constant_type, halves), key)

    def build(context: Any, builder: Any, values: Any) -> Any:
        return plan.build(
            context, builder, [*(build_constant(context, builder, half) for half in halves), values[1]]
        )

    return Plan(plan.result, [table, plan.operands[2]], build)


def _unified(items: Any) -> Any:
    """The one type that a tuple's numbers, or tuples of numbers, all fit."""
    return cpu_target.typing_context.unify_types(*map(types.unliteral, items))


def plan_cast(result: Any, operand: Any) -> Plan:
    def build(context: Any, builder: Any, values: Any) -> Any:
        context.nrt.incref(builder, operand, values[0])
        return context.cast(builder, values[0], operand, result)

    return Plan(result, [operand], build)
