"""Numba's lowering, extended with our own types, Python's checks, and a record of where errors pass."""

from __future__ import annotations

import math
import operator
from typing import Any

from llvmlite import ir as llvm
from numba.core import cgutils, ir, lowering, types

from sandlot.simulation.compiler import checks, library
from sandlot.simulation.compiler.attributes import plan_get, plan_set
from sandlot.simulation.compiler.callbacks import UNWIND
from sandlot.simulation.compiler.numba_types import WORD, Callee, ColumnType, Object, plain
from sandlot.simulation.compiler.operations import plan_operation
from sandlot.simulation.compiler.plan import Plan, call_back, raise_if
from sandlot.simulation.compiler.sources import Refusal

PLANNED = "planned"
_TO_WHOLE = (int, round, math.floor, math.ceil, math.trunc)


class Lower(lowering.Lower):
    def init(self) -> None:
        super().init()
        names = self.func_ir.func_id.func.__globals__
        self.compilation, self.routine = names["#compilation"], names["#routine"]

    def lower_inst(self, inst: Any) -> None:
        first, count = self.builder.block, len(self.function.blocks)
        self.compilation.attempt(self._lower_statement, inst)
        if isinstance(inst, ir.Return):
            return
        # Any other statement returns only with an error. Noting the line there costs nothing until then.
        for block in (first, *self.function.blocks[count:]):
            if isinstance(block.terminator, llvm.Ret):
                builder = llvm.IRBuilder(block)
                builder.position_before(block.terminator)
                call_back(builder, UNWIND, WORD(self.routine.number), WORD(self.loc.line))

    def post_lower(self) -> None:
        super().post_lower()
        # All routines go into one library, where the helpers that each defines must not clash.
        for function in self.module.functions:
            if function is not self.function and function.blocks and function.linkage in ("", "external"):
                function.linkage = "internal"

    def create_cpython_wrapper(self, release_gil: bool = False) -> None:
        # Only the entry has a wrapper. With the rest private, LLVM inlines freely and drops what is unused.
        for function in self.library._final_module.functions:
            if function.name in self.compilation.symbols:
                function.linkage = "internal"
        super().create_cpython_wrapper(release_gil)

    def _lower_statement(self, inst: Any) -> None:
        if isinstance(inst, ir.SetItem | ir.StaticSetItem):
            target, value = plain(self.typeof(inst.target.name)), self.typeof(inst.value.name)
            if isinstance(target, Object):
                self._carry_out(plan_set(target, inst.index, value), [inst.target, inst.value], None)
                return
            checks.check_store(target, value)
            operands = [inst.target, getattr(inst, "index_var", inst.index), inst.value]
            if plan := plan_operation(operator.setitem, [self.typeof(each.name) for each in operands]):
                self._carry_out(plan, operands, None)
                return
            if not isinstance(value, types.Optional):
                kept = checks.element(target)
                checks.check_narrowing(
                    self.context, self.builder, kept, plain(value), self.loadvar(inst.value.name)
                )
            self._check_indices(*operands[:2])
        super().lower_inst(inst)

    def lower_expr(self, resty: Any, expr: Any) -> Any:
        if expr.op == "getattr" and isinstance(
            owner := plain(self.typeof(expr.value.name)), Object | ColumnType
        ):
            return self._carry_out(plan_get(owner, expr.attr), [expr.value], resty)
        if expr.op == "call" and isinstance(callee := self.typeof(expr.func.name), Callee):
            return self._call(callee, expr, resty)
        if expr.op == PLANNED:
            return self._carry_out(expr.plan, expr.operands, resty)
        if expr.op == "arrayexpr" and self.routine.strict:
            checks.check_operands(
                _operators(expr.expr), [self.typeof(each.name) for each in expr.list_vars()]
            )
        if expr.op == "call" and self.routine.strict:
            checks.check_call(callee, [self.typeof(each.name) for each in expr.args], dict(expr.kws), resty)
        operation, operands = operation_of(expr, self.fndesc.typemap)
        kinds = [self.typeof(each.name) for each in operands]
        if operation is operator.getitem:
            self._check_indices(*operands)
        elif operation in checks.OVERFLOWING and self._all_whole(kinds, expr):
            a, b = (self._cast_var(each, types.int64) for each in operands)
            if self.routine.ours:  # the random generator counts on wrapping, which Numba leaves undefined
                value = getattr(self.builder, checks.OVERFLOWING[operation])(a, b)
            else:
                checks.check_operands({operation}, kinds)
                value = checks.checked_arithmetic(self.context, self.builder, operation, a, b)
            return self.context.cast(self.builder, value, types.int64, resty)
        elif operation is not None:
            return self._checked(operation, operands, kinds, expr, resty)
        return super().lower_expr(resty, expr)

    def _all_whole(self, kinds: list[Any], expr: Any) -> bool:
        whole = all(isinstance(plain(kind), types.Integer) for kind in kinds)
        return whole and self.fndesc.calltypes[expr].return_type == types.int64

    def _checked(self, operation: Any, operands: list[Any], kinds: list[Any], expr: Any, resty: Any) -> Any:
        context, builder = self.context, self.builder
        if self.routine.strict:
            checks.check_operands({operation}, kinds)
        if operation in (operator.pow, operator.lshift) and self._all_whole(kinds, expr):
            checks.check_growth(
                context, builder, operation, *(self._cast_var(v, types.int64) for v in operands)
            )
        if operation in _TO_WHOLE and len(kinds) == 1 and isinstance(plain(kinds[0]), types.Float):
            checks.check_whole(context, builder, self._cast_var(operands[0], types.float64))
        result = super().lower_expr(resty, expr)
        is_math = operation is operator.pow or getattr(operation, "__module__", "") == "math"
        if is_math and resty == types.float64:
            floats = [self._cast_var(each, types.float64) for each in operands]
            checks.check_math(context, builder, operation.__name__, floats, result)
        return result

    def _check_indices(self, target: Any, index: Any) -> None:
        """Numba's own bounds check misses `flat`, arrays of indices, and stores into slices."""
        context, builder = self.context, self.builder
        array, kind = plain(self.typeof(target.name)), plain(self.typeof(index.name))
        if isinstance(array, types.NumpyFlatType) and not self.routine.ours:
            raise Refusal("it indexes `flat`, which is not checked when compiled; use `ravel()`")
        if not isinstance(array, types.Array):
            return
        shape = context.make_array(array)(context, builder, self._cast_var(target, array)).shape
        parts = self._unpack(self._cast_var(index, kind), kind)
        axes = [_axes(part) for _, part in parts]
        axis = 0
        for (value, part), count in zip(parts, axes, strict=True):
            if isinstance(part, types.Integer | types.Array) and axis < array.ndim:
                size = builder.extract_value(shape, axis)
                if isinstance(part, types.Integer):
                    checks.check_index(
                        context, builder, context.cast(builder, value, part, types.int64), size
                    )
                elif part.dtype == types.boolean:
                    length = builder.extract_value(context.make_array(part)(context, builder, value).shape, 0)
                    message = "boolean index did not match indexed array"
                    raise_if(context, builder, builder.icmp_signed("!=", length, size), IndexError, message)
                else:
                    routine = self.compilation.program.routine(library.check_indices)
                    self.compilation.plan_routine(routine, [part, types.int64]).build(
                        context, builder, [value, size]
                    )
            axis += array.ndim - sum(axes) if isinstance(part, types.EllipsisType) else count

    def _unpack(self, value: Any, kind: Any) -> list[tuple[Any, Any]]:
        if not isinstance(kind, types.BaseTuple):
            return [(value, kind)]
        return list(zip(cgutils.unpack_tuple(self.builder, value, len(kind)), kind, strict=True))

    def _call(self, callee: Callee, expr: Any, resty: Any) -> Any:
        arguments = [self._typed(each) for each in expr.args]
        if expr.vararg:
            arguments += self._unpack(*self._typed(expr.vararg))
        arguments += [self._typed(each) for _, each in expr.kws]
        plan = self.compilation.plan_call(callee, [kind for _, kind in arguments], tuple(dict(expr.kws)))
        if receiver := callee.detail[1]:
            arguments.insert(0, (self.loadvar(expr.func.name), receiver))
        return self._build(plan, arguments, resty)

    def _typed(self, variable: Any) -> tuple[Any, Any]:
        return self.loadvar(variable.name), self.typeof(variable.name)

    def _carry_out(self, plan: Plan, variables: list[Any], resty: Any) -> Any:
        return self._build(plan, [self._typed(each) for each in variables], resty)

    def _build(self, plan: Plan, arguments: list[tuple[Any, Any]], resty: Any) -> Any:
        context, builder = self.context, self.builder
        values = []
        for (value, kind), wanted in zip(arguments, plan.operands, strict=True):
            if isinstance(kind, types.Optional) and isinstance(wanted, Object):
                valid = cgutils.as_bool_bit(builder, context.make_helper(builder, kind, value).valid)
                raise_if(
                    context,
                    builder,
                    builder.not_(valid),
                    AttributeError,
                    f"Expected a {wanted}, but got None.",
                )
            values.append(context.cast(builder, value, kind, wanted))
        result = plan.build(context, builder, values)
        return None if resty is None else context.cast(builder, result, plan.result, resty)


def _axes(part: Any) -> int:
    """How many axes of the array one part of an index stands for."""
    if isinstance(part, types.Array) and part.dtype == types.boolean:
        return part.ndim
    return 0 if isinstance(part, types.EllipsisType | types.NoneType) else 1


def _operators(tree: Any) -> set[Any]:
    if not isinstance(tree, tuple):
        return set()
    return {tree[0]}.union(*map(_operators, tree[1]))


def operation_of(expr: Any, typemap: Any) -> tuple[Any, list[Any]]:
    """The Python function that an expression stands for, and its operands."""
    match expr.op:
        case "binop":
            return expr.fn, [expr.lhs, expr.rhs]
        case "inplace_binop":
            return (expr.fn if typemap[expr.lhs.name].mutable else expr.immutable_fn), [expr.lhs, expr.rhs]
        case "unary":
            return expr.fn, [expr.value]
        case "getitem":
            return operator.getitem, [expr.value, expr.index]
        case "static_getitem" if expr.index_var is not None:
            return operator.getitem, [expr.value, expr.index_var]
        case "call" if not (expr.kws or expr.vararg) and isinstance(typemap[expr.func.name], types.Function):
            return typemap[expr.func.name].typing_key, list(expr.args)
    return None, []
