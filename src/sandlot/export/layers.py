"""Rules for products, convolutions, pooling and reductions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sandlot.export.arithmetic import Rule, converted
from sandlot.export.graph import (
    BOOL,
    FLOAT,
    INT,
    Graph,
    Shape,
    Tensor,
    Unsupported,
    Value,
    kept_as,
    squeezed,
    whole,
)
from sandlot.export.movement import pad, transpose


def _dot_general(graph: Graph, x: Value, y: Value, *, dimension_numbers: Any, **params: Any) -> Value:
    (summed_x, summed_y), (shared_x, shared_y) = dimension_numbers
    shared = len(shared_x)
    if not isinstance(x, Tensor):  # weights go on the right, where one product serves the whole batch
        swapped = _dot_general(
            graph, y, x, dimension_numbers=((summed_y, summed_x), (shared_y, shared_x)), **params
        )
        middle = y.ndim - len(summed_y)
        return transpose(
            graph, swapped, permutation=[*range(shared), *range(middle, swapped.ndim), *range(shared, middle)]
        )
    dtype = kept_as(params["preferred_element_type"] or x.dtype)
    free_x = [axis for axis in range(x.ndim) if axis not in (*summed_x, *shared_x)]
    free_y = [axis for axis in range(y.ndim) if axis not in (*summed_y, *shared_y)]
    groups, rows, depth, columns = (
        math.prod(each.shape[axis] for axis in axes)
        for each, axes in ((x, shared_x), (x, free_x), (x, summed_x), (y, free_y))
    )
    shape = (*(x.shape[axis] for axis in (*shared_x, *free_x)), *(y.shape[axis] for axis in free_y))
    left = transpose(graph, converted(graph, x, FLOAT), permutation=(*shared_x, *free_x, *summed_x))
    right = transpose(graph, converted(graph, y, FLOAT), permutation=(*shared_y, *summed_y, *free_y))
    outer = squeezed([groups])
    if isinstance(right, Tensor):
        inner, weights = (*outer, rows), graph.view(right, (*outer, depth, columns))
    else:
        inner, weights = (groups, rows) if outer else squeezed([rows]), right.reshape(*outer, depth, columns)
    name = graph.node("MatMul", graph.view(left, (*inner, depth)), weights)
    return converted(graph, Tensor(name, shape, FLOAT, (*inner, columns)), dtype)


def _convolution(
    graph: Graph,
    x: Any,
    kernel: Value,
    *,
    dimension_numbers: Any,
    padding: Any,
    lhs_dilation: Shape,
    **params: Any,
) -> Value:
    if isinstance(kernel, Tensor) or params["batch_group_count"] != 1 or x.ndim > 5:
        raise Unsupported("with a kernel that depends on the observations, or on more than 3 axes")
    x = transpose(graph, x, permutation=dimension_numbers.lhs_spec)
    kernel = np.asarray(kernel, FLOAT).transpose(dimension_numbers.rhs_spec)
    if max(lhs_dilation) > 1 or min(map(min, padding)) < 0:  # a transposed convolution
        edges = [(low, high, step - 1) for (low, high), step in zip(padding, lhs_dilation, strict=True)]
        x = pad(graph, x, np.zeros((), FLOAT), padding_config=[(0, 0, 0), (0, 0, 0), *edges])
        padding = [(0, 0)] * len(padding)
    strides, dilations = params["window_strides"], params["rhs_dilation"]
    name = graph.node(
        "Conv",
        graph.view(x, x.shape[1:]),
        kernel,
        kernel_shape=kernel.shape[2:],
        strides=strides,
        dilations=dilations,
        pads=[pair[side] for side in (0, 1) for pair in padding],
        group=params["feature_group_count"],
    )
    sides = [size + sum(pair) for size, pair in zip(x.shape[2:], padding, strict=True)]
    reach = [(size - 1) * step + 1 for size, step in zip(kernel.shape[2:], dilations, strict=True)]
    shape = (x.shape[0], len(kernel), *_windows(sides, reach, strides))
    result = Tensor(name, shape, FLOAT, shape[1:] if shape[0] == 1 else None)
    return transpose(graph, result, permutation=np.argsort(dimension_numbers.out_spec).tolist())


def _pooling(kind: str) -> Rule:
    def rule(
        graph: Graph, x: Any, *, window_dimensions: Shape, window_strides: Shape, **params: Any
    ) -> Value:
        axes = [axis for axis in range(x.ndim) if window_dimensions[axis] > 1 or window_strides[axis] > 1]
        if len(axes) > 2 or max(*params["base_dilation"], *params["window_dilation"]) > 1 or x.dtype != FLOAT:
            raise Unsupported("with dilation, on integers, or over more than 2 axes")
        x = graph.apply("Neg", x) if kind == "min" else x
        fill = np.array(0 if kind == "sum" else -np.inf, FLOAT)
        x = pad(graph, x, fill, padding_config=[(low, high, 0) for low, high in params["padding"]])
        if axes:
            order = [*(axis for axis in range(x.ndim) if axis not in axes), *axes]
            x = transpose(graph, x, permutation=order)
            others, sides = x.shape[: -len(axes)], x.shape[-len(axes) :]
            window, strides = ([each[axis] for axis in axes] for each in (window_dimensions, window_strides))
            source, left = graph.view(x, (math.prod(others), *sides)), _windows(sides, window, strides)
            op = "AveragePool" if kind == "sum" else "MaxPool"
            name = graph.node(op, source, kernel_shape=window, strides=strides)
            x = Tensor(name, (*others, *left), FLOAT, (math.prod(others), *left))
            x = transpose(graph, x, permutation=np.argsort(order).tolist())
        return (
            x
            if kind == "max"
            else graph.apply("Mul", x, math.prod(window_dimensions) if kind == "sum" else -1)
        )

    return rule


def _reduction(op: str) -> Rule:
    def rule(graph: Graph, x: Tensor, *, axes: Shape, **_: Any) -> Value:
        shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
        if not (places := _places(x, axes)):
            return x.reshape(shape)
        numbers = converted(graph, x, INT) if x.dtype == BOOL else x
        name = graph.view(numbers, squeezed(x.shape))
        if op == "ReduceSum":
            for place in reversed(places):  # one running total over a whole picture would lose digits
                name = graph.node(op, name, whole(place), keepdims=0)
        else:
            name = graph.node(op, name, axes=places, keepdims=0)
        return converted(graph, Tensor(name, shape, numbers.dtype, squeezed(shape)), x.dtype)

    return rule


def _position(op: str) -> Rule:
    def rule(graph: Graph, x: Tensor, *, axes: Shape, **_: Any) -> Value:
        shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
        if not (places := _places(x, axes)):
            return np.zeros(shape, INT)
        source = graph.view(converted(graph, x, INT) if x.dtype == BOOL else x, squeezed(x.shape))
        name = graph.node(op, source, axis=places[0], keepdims=0)
        return graph.cast(Tensor(name, shape, np.dtype(np.int64), squeezed(shape)), INT)

    return rule


def _cumsum(graph: Graph, x: Tensor, *, axis: int, reverse: bool) -> Tensor:
    if not (places := _places(x, [axis])):
        return x
    source = graph.view(x, squeezed(x.shape))
    name = graph.node("CumSum", source, np.array(places[0], np.int64), reverse=int(reverse))
    return Tensor(name, x.shape, x.dtype, squeezed(x.shape))


def _places(x: Tensor, axes: Sequence[int]) -> list[int]:
    """Return where some axes lie once those of size 1 are gone, and the batch is in front."""
    kept = [axis for axis, size in enumerate(x.shape) if size != 1]
    return [place for place, axis in enumerate(kept, 1) if axis in axes]


def _windows(sides: Sequence[int], reach: Sequence[int], strides: Sequence[int]) -> Shape:
    return tuple((side - size) // step + 1 for side, size, step in zip(sides, reach, strides, strict=True))


RULES: dict[str, Rule] = {
    "dot_general": _dot_general,
    "conv_general_dilated": _convolution,
    **{f"reduce_window_{kind}": _pooling(kind) for kind in ("max", "min", "sum")},
    **{f"reduce_{kind.lower()}": _reduction(f"Reduce{kind}") for kind in ("Sum", "Max", "Min", "Prod")},
    "reduce_or": _reduction("ReduceMax"),
    "reduce_and": _reduction("ReduceMin"),
    "argmax": _position("ArgMax"),
    "argmin": _position("ArgMin"),
    "cumsum": _cumsum,
}
