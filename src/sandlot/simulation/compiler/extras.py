"""Operations that Python and NumPy allow on more types than Numba does, such as `array + (1, 0)`."""

from __future__ import annotations

import operator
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
_NUMPY = "abs all any argmax argmin argsort cumsum max maximum mean min minimum prod sign sort sqrt std sum"
_OPERATORS = [getattr(operator, name) for name in _ARITHMETIC.split()]
_FUNCTIONS = [getattr(np, name) for name in _NUMPY.split()]
OPERATIONS = (*_OPERATORS, *_FUNCTIONS, float, operator.contains, operator.getitem, operator.matmul)


def plan_extra(compilation: Compilation, operation: Any, operands: list[Any]) -> Plan | None:
    if not any(operation is each for each in OPERATIONS):
        return None
    kinds = [plain(each) for each in operands]
    routine = compilation.program.routine
    if kinds and isinstance(kinds[0], TableType) and operation in (operator.getitem, operator.contains):
        return _plan_look_up(compilation, operation, *operands)
    if operation is operator.contains:
        return None
    if operation is float:
        return _cast(types.float64, kinds[0]) if kinds == [types.boolean] else None
    if operation is operator.getitem:
        mixed = isinstance(kinds[0], types.Tuple) and not isinstance(operands[1], types.Literal)
        if mixed and isinstance(kinds[1], types.Integer) and (item := _unified(kinds[0])):
            return compilation.plan_routine(
                routine(library.item), [types.UniTuple(item, len(kinds[0])), kinds[1]]
            )
        return None
    if operation is operator.matmul:
        return compilation.plan_routine(routine(library.dot), kinds)
    if operation in checks.IN_PLACE and isinstance(kinds[0], types.Array):
        checks.check_store(kinds[0], types.float64 if operation is operator.itruediv else kinds[1])
    has_array = any(isinstance(each, types.Array) for each in kinds)
    if any(isinstance(each, types.BaseTuple | types.List) for each in kinds) and (
        has_array or operation in _FUNCTIONS
    ):
        function = cpu_target.typing_context.resolve_value_type(operation)
        plan = compilation.plan_routine(routine(library.on_arrays), [function, *kinds])
        return Plan(
            plan.result,
            kinds,
            lambda c, builder, values: plan.build(c, builder, [c.get_dummy_value(), *values]),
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
    plan = compilation.plan_routine(compilation.program.routine(function), [*map(constant_type, halves), key])

    def build(context: Any, builder: Any, values: Any) -> Any:
        return plan.build(
            context, builder, [*(build_constant(context, builder, half) for half in halves), values[1]]
        )

    return Plan(plan.result, [table, plan.operands[2]], build)


def _unified(items: Any) -> Any:
    """The one type that a tuple's numbers, or tuples of numbers, all fit."""
    return cpu_target.typing_context.unify_types(*map(types.unliteral, items))


def _cast(result: Any, operand: Any) -> Plan:
    return Plan(
        result, [operand], lambda context, builder, values: context.cast(builder, values[0], operand, result)
    )
