"""Rules for JAX's elementwise operations. Each takes the graph, the operands and JAX's parameters."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sandlot.export.graph import BOOL, FLOAT, INT, Graph, Tensor, Unsupported, Value, kept_as

Rule = Callable[..., Any]

_SAME = {
    name.lower(): name
    for name in (
        *("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Sign", "Floor", "Ceil", "Sqrt", "Exp", "Log", "Erf"),
        *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
    )
} | {"logistic": "Sigmoid", "add_any": "Add"}
_COMPARISONS = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
# Polynomials for the middle and the tails, highest power first (Giles, "Approximating the erfinv function").
_MIDDLE = [2.81022636e-8, 3.43273939e-7, -3.5233877e-6, -4.39150654e-6, 2.1858087e-4, -1.25372503e-3]
_MIDDLE += [-4.17768164e-3, 0.246640727, 1.50140941]
_TAILS = [-2.00214257e-4, 1.00950558e-4, 1.34934322e-3, -3.67342844e-3, 5.73950773e-3, -7.6224613e-3]
_TAILS += [9.43887047e-3, 1.00167406, 2.83297682]


def converted(graph: Graph, value: Any, dtype: np.dtype) -> Any:
    if not isinstance(value, Tensor):
        return np.asarray(value, dtype)
    if dtype == BOOL != value.dtype:  # Unity keeps booleans as integers, so a cast would leave a 2 as it is
        return graph.apply("Not", graph.apply("Equal", value, 0, dtype=BOOL))
    return graph.cast(value, dtype)


def where(graph: Graph, condition: Value, yes: Any, no: Any) -> Tensor:
    if getattr(yes, "dtype", None) == BOOL:  # which ONNX Runtime's Where does not take
        return converted(graph, where(graph, condition, *(converted(graph, x, INT) for x in (yes, no))), BOOL)
    return graph.apply("Where", condition, yes, no)


def select(graph: Graph, which: Value, *cases: Value, **_: Any) -> Value:
    if which.dtype == BOOL:
        return where(graph, which, cases[1], cases[0])
    result = cases[0]
    for index, case in enumerate(cases[1:], 1):
        chosen = (
            graph.apply("Equal", which, index, dtype=BOOL) if isinstance(which, Tensor) else which == index
        )
        result = where(graph, np.asarray(chosen) if isinstance(chosen, np.generic) else chosen, case, result)
    return result


def clamp(graph: Graph, low: Any, x: Value, high: Any, **_: Any) -> Tensor:
    return graph.apply("Min", graph.apply("Max", x, low), high)


def _same(op: str) -> Rule:
    return lambda graph, *operands, **_: graph.apply(op, *operands)


def _comparison(op: str) -> Rule:
    def rule(graph: Graph, *operands: Value, **_: Any) -> Tensor:
        numbers = [converted(graph, x, INT) if x.dtype == BOOL else x for x in operands]
        return graph.apply(op, *numbers, dtype=BOOL)

    return rule


def _logical(op: str) -> Rule:
    def rule(graph: Graph, *operands: Value, **_: Any) -> Tensor:
        if operands[0].dtype != BOOL:
            raise Unsupported("on the bits of integers")
        return graph.apply(op, *operands)

    return rule


def _max(graph: Graph, x: Value, y: Value, **_: Any) -> Tensor:
    for tensor, other in ((x, y), (y, x)):
        if isinstance(other, np.ndarray) and other.shape == () and other == 0 and tensor.dtype == FLOAT:
            return graph.apply("Relu", tensor)
    return graph.apply("Or" if x.dtype == BOOL else "Max", x, y)


def _integer_pow(graph: Graph, x: Tensor, *, y: int, **_: Any) -> Value:
    """By products, since a GPU's power of a negative number is NaN."""
    if y <= 0:
        return graph.apply("Reciprocal", _integer_pow(graph, x, y=-y)) if y else np.ones(x.shape, x.dtype)
    if y == 1:
        return x
    even = _integer_pow(graph, graph.apply("Mul", x, x), y=y // 2)
    return graph.apply("Mul", even, x) if y % 2 else even


def _round(graph: Graph, x: Tensor, *, rounding_method: Any, **_: Any) -> Tensor:
    if rounding_method.name == "TO_NEAREST_EVEN":
        return graph.apply("Round", x)
    size = graph.apply("Floor", graph.apply("Add", graph.apply("Abs", x), 0.5))
    return graph.apply("Mul", graph.apply("Sign", x), size)


def _remainder(graph: Graph, x: Value, y: Value, **_: Any) -> Tensor:
    if kept_as(x.dtype) == FLOAT:
        return graph.apply("Mod", x, y, fmod=1)
    return graph.apply("Sub", x, graph.apply("Mul", graph.apply("Div", x, y), y))


def _atan2(graph: Graph, y: Value, x: Value, **_: Any) -> Tensor:
    do, (y, x) = graph.apply, map(graph.rows_of, (y, x))
    slope = where(graph, do("Equal", y, 0, dtype=BOOL), 0, do("Div", do("Abs", y), do("Abs", x)))
    angle = do("Atan", slope)
    angle = where(graph, do("Less", x, 0, dtype=BOOL), do("Sub", math.pi, angle), angle)
    return where(graph, do("Less", y, 0, dtype=BOOL), do("Neg", angle), angle)


def _erf_inv(graph: Graph, x: Tensor, **_: Any) -> Tensor:
    do = graph.apply
    w = do("Neg", do("Log", do("Mul", do("Sub", 1, x), do("Add", 1, x))))
    sums = []
    for terms, at in ((_MIDDLE, do("Sub", w, 2.5)), (_TAILS, do("Sub", do("Sqrt", do("Abs", w)), 3))):
        total: Any = terms[0]
        for term in terms[1:]:
            total = do("Add", do("Mul", total, at), term)
        sums.append(total)
    return do("Mul", where(graph, do("Less", w, 5, dtype=BOOL), *sums), x)


RULES: dict[str, Rule] = {
    **{name: _same(op) for name, op in _SAME.items()},
    **{name: _comparison(op) for name, op in _COMPARISONS.items()},
    **{op.lower(): _logical(op) for op in ("And", "Or", "Xor", "Not")},
    "ne": lambda g, x, y, **_: g.apply("Not", _comparison("Equal")(g, x, y)),
    "max": _max,
    "min": lambda g, x, y, **_: g.apply("And" if x.dtype == BOOL else "Min", x, y),
    "clamp": clamp,
    "select_n": select,
    "convert_element_type": lambda g, x, *, new_dtype, **_: converted(g, x, kept_as(new_dtype)),
    "square": lambda g, x, **_: g.apply("Mul", x, x),
    "integer_pow": _integer_pow,
    "pow": lambda g, x, y, **_: g.apply("Pow", x, converted(g, y, FLOAT)),
    "rsqrt": lambda g, x, **_: g.apply("Reciprocal", g.apply("Sqrt", x)),
    "exp2": lambda g, x, **_: g.apply("Exp", g.apply("Mul", x, math.log(2))),
    "expm1": lambda g, x, **_: g.apply("Sub", g.apply("Exp", x), 1),
    "log1p": lambda g, x, **_: g.apply("Log", g.apply("Add", x, 1)),
    "erfc": lambda g, x, **_: g.apply("Sub", 1, g.apply("Erf", x)),
    "erf_inv": _erf_inv,
    "atan2": _atan2,
    "is_finite": lambda g, x, **_: g.apply("LessOrEqual", g.apply("Abs", x), np.finfo(FLOAT).max, dtype=BOOL),
    "round": _round,
    "rem": _remainder,
}
