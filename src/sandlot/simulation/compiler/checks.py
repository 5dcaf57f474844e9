"""Where Numba's arithmetic would differ from Python's in silence, refuse to compile or raise at run time."""

from __future__ import annotations

import operator
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from sandlot.simulation.compiler.numba_types import WORD, plain
from sandlot.simulation.compiler.plan import raise_if
from sandlot.simulation.compiler.sources import Refusal

OVERFLOWING = {operator.add: "add", operator.sub: "sub", operator.mul: "mul"}
IN_PLACE = {operator.iadd, operator.isub, operator.imul, operator.itruediv, operator.ipow}
_COMPARISONS = {operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge}
_ARITHMETIC = {
    *(*OVERFLOWING, *IN_PLACE, operator.truediv, operator.floordiv, operator.mod, operator.pow, operator.neg),
    *(operator.lshift, operator.rshift, operator.and_, operator.or_, operator.xor, operator.invert),
}
_TOO_LARGE = (
    "A whole number on this line needs more than 64 bits. Keep it smaller, or run with compiled=False."
)
_NARROW = "arithmetic on {} gives other results when compiled; use 64-bit arrays"
_DOUBLE = ir.DoubleType()


def element(numba_type: Any) -> Any:
    """The type of the items of an array or list, or of a number itself."""
    numba_type = plain(numba_type)
    if isinstance(numba_type, types.NumpyFlatType):
        return numba_type.array_type.dtype
    return plain(numba_type.dtype) if isinstance(numba_type, types.Array | types.List) else numba_type


def check_operands(operations: set[Any], operands: list[Any]) -> None:
    """NumPy keeps narrow types narrow when it meets a Python number, and Numba widens them."""
    for each in map(element, operands):
        narrow = isinstance(each, types.Integer) and (each.bitwidth < 32 or not each.signed)
        if (narrow and operations & _ARITHMETIC) or (
            each == types.float32 and operations & (_ARITHMETIC | _COMPARISONS)
        ):
            raise Refusal(_NARROW.format(each))
    # A boolean that came from an array is NumPy's, and nothing here can tell it from Python's.
    if operands and all(plain(each) == types.boolean for each in operands):
        if operations & {operator.add, operator.sub, operator.neg}:
            raise Refusal("NumPy's booleans do not add up as Python's do; write int(...) around one")
        if operations & {operator.invert, operator.is_, operator.is_not}:
            raise Refusal("`~` and `is` treat NumPy's booleans and Python's differently; use `not` or `==`")


def check_call(callee: Any, arguments: list[Any], keywords: dict[str, Any], result: Any) -> None:
    key = getattr(callee, "typing_key", "")
    key = key[1] if isinstance(key, tuple) else key  # a method is a name, or a type and a name
    name = key.removeprefix("array.") if isinstance(key, str) else getattr(key, "__name__", "")
    if result == types.float32:
        raise Refusal(_NARROW.format(result))
    if name in ("argsort", "argpartition") and "kind" not in keywords:
        raise Refusal(f'{name} orders equal values differently when compiled; use argsort(kind="stable")')
    if name == "fill":
        check_store(callee.this, arguments[0])


def check_store(target: Any, value: Any) -> None:
    """Numba would cut a float that is stored among whole numbers."""
    if isinstance(plain(target), types.Array) and not plain(target).mutable:
        raise Refusal("it changes an array that is constant or read-only")
    if _cuts(element(target), element(value)):
        raise Refusal("it stores a float among whole numbers")
    if isinstance(plain(target), types.List) and element(target) == types.boolean != element(value):
        raise Refusal("it stores a number in a list of booleans")


def _cuts(kept: Any, given: Any) -> bool:
    if not isinstance(given, types.BaseTuple):
        return isinstance(kept, types.Integer) and isinstance(given, types.Float)
    places = kept if isinstance(kept, types.BaseTuple) else [kept] * len(given)
    return any(_cuts(element(place), element(item)) for place, item in zip(places, given, strict=False))


def check_narrowing(context: Any, builder: Any, kept: Any, given: Any, value: Any) -> None:
    if isinstance(kept, types.Integer) and kept.bitwidth < 64 and given == types.int64:
        back = context.cast(builder, context.cast(builder, value, given, kept), kept, given)
        message = f"The number is out of bounds for {kept}."
        raise_if(context, builder, builder.icmp_signed("!=", back, value), OverflowError, message)


def checked_arithmetic(context: Any, builder: Any, operation: Any, a: Any, b: Any) -> Any:
    pair = getattr(builder, f"s{OVERFLOWING[operation]}_with_overflow")(a, b)
    raise_if(context, builder, builder.extract_value(pair, 1), OverflowError, _TOO_LARGE)
    return builder.extract_value(pair, 0)


def check_growth(context: Any, builder: Any, operation: Any, a: Any, b: Any) -> None:
    """Check `a ** b` or `a << b` on whole numbers, before it is worked out."""
    message = (
        "A negative shift, or a whole number to a negative power. For a power, write the base as a float."
    )
    raise_if(context, builder, builder.icmp_signed("<", b, WORD(0)), ValueError, message)
    power = builder.module.declare_intrinsic("llvm.pow", [_DOUBLE])
    x, y = builder.sitofp(a, _DOUBLE), builder.sitofp(b, _DOUBLE)
    size = (
        builder.call(power, [x, y])
        if operation is operator.pow
        else builder.fmul(x, builder.call(power, [_DOUBLE(2), y]))
    )
    raise_if(
        context,
        builder,
        builder.fcmp_ordered(">=", _magnitude(builder, size), _DOUBLE(2.0**63)),
        OverflowError,
        _TOO_LARGE,
    )


def check_whole(context: Any, builder: Any, value: Any) -> None:
    """Check a float that is about to become a whole number."""
    raise_if(context, builder, _is_nan(builder, value), ValueError, "cannot convert float NaN to integer")
    too_large = builder.fcmp_ordered(">=", _magnitude(builder, value), _DOUBLE(2.0**63))
    raise_if(context, builder, too_large, OverflowError, _TOO_LARGE)


def check_math(context: Any, builder: Any, name: str, arguments: list[Any], result: Any) -> None:
    """As in Python, it is an error for `math` to make NaN of numbers, or infinity of finite ones."""
    with builder.if_then(builder.not_(_is_finite(builder, result)), likely=False):
        any_nan, all_finite = cgutils.false_bit, cgutils.true_bit
        for value in arguments:
            any_nan = builder.or_(any_nan, _is_nan(builder, value))
            all_finite = builder.and_(all_finite, _is_finite(builder, value))
        made_nan = builder.and_(_is_nan(builder, result), builder.not_(any_nan))
        raise_if(context, builder, made_nan, ValueError, "math domain error")
        if name.startswith(("log", "atanh")):
            raise_if(context, builder, all_finite, ValueError, "math domain error")
        raise_if(context, builder, all_finite, OverflowError, "math range error")


def check_index(context: Any, builder: Any, index: Any, size: Any) -> None:
    shifted = builder.add(index, size)  # -size <= index < size
    outside = builder.icmp_unsigned(">=", shifted, builder.add(size, size))
    raise_if(context, builder, outside, IndexError, "index is out of bounds")


def _magnitude(builder: Any, value: Any) -> Any:
    return builder.call(builder.module.declare_intrinsic("llvm.fabs", [_DOUBLE]), [value])


def _is_nan(builder: Any, value: Any) -> Any:
    return builder.fcmp_unordered("uno", value, value)


def _is_finite(builder: Any, value: Any) -> Any:
    return builder.fcmp_ordered("<", _magnitude(builder, value), _DOUBLE(float("inf")))
