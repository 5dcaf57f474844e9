"""Rules for the operations that move numbers about and compute nothing."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import jax
import numpy as np
from jax import lax

from sandlot.export.arithmetic import Rule, clamp
from sandlot.export.graph import (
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


def transpose(graph: Graph, x: Any, *, permutation: Sequence[int], **_: Any) -> Any:
    if not isinstance(x, Tensor):
        return x.transpose(permutation)
    shape = tuple(x.shape[axis] for axis in permutation)
    moved = [axis for axis in permutation if x.shape[axis] != 1]
    if moved == sorted(moved):
        return x.reshape(shape)
    order = [0, *(1 + sorted(moved).index(axis) for axis in moved)]
    name = graph.node("Transpose", graph.view(x, squeezed(x.shape)), perm=order)
    return Tensor(name, shape, x.dtype, squeezed(shape))


def concatenate(graph: Graph, *parts: Value, dimension: int, **_: Any) -> Value:
    filled = [part for part in parts if part.shape[dimension]]
    if len(filled) == 1:
        return filled[0]
    tensors = [graph.rows_of(part) for part in filled]
    shape = _with(tensors[0].shape, dimension, sum(part.shape[dimension] for part in tensors))
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    names = [graph.view(part, [part.shape[axis] for axis in axes]) for part in tensors]
    name = graph.node("Concat", *names, axis=1 + axes.index(dimension))
    return Tensor(name, shape, tensors[0].dtype, squeezed(shape))


def sliced(
    graph: Graph, x: Tensor, *, start_indices: Shape, limit_indices: Shape, strides: Shape | None = None
) -> Value:
    spans = [
        range(*each) for each in zip(start_indices, limit_indices, strides or (1,) * x.ndim, strict=True)
    ]
    shape = tuple(map(len, spans))
    if shape == x.shape or 0 in shape:
        return x if shape == x.shape else np.zeros(shape, x.dtype)
    axes = [axis for axis, size in enumerate(x.shape) if size != 1]
    cuts = [
        (spans[axis].start, spans[axis].stop, place, spans[axis].step)
        for place, axis in enumerate(axes, 1)
        if shape[axis] != x.shape[axis]
    ]
    name = graph.node(
        "Slice", graph.view(x, squeezed(x.shape)), *(whole(*each) for each in zip(*cuts, strict=True))
    )
    return Tensor(name, shape, x.dtype, tuple(shape[axis] for axis in axes))


def along(graph: Graph, x: Tensor, axis: int, start: int, end: int) -> Value:
    return sliced(
        graph, x, start_indices=_with((0,) * x.ndim, axis, start), limit_indices=_with(x.shape, axis, end)
    )


def stack(graph: Graph, *parts: Value, axis: int, **_: Any) -> Value:
    shape = (*parts[0].shape[:axis], 1, *parts[0].shape[axis:])
    return concatenate(graph, *(part.reshape(shape) for part in parts), dimension=axis)


def unstack(graph: Graph, x: Tensor, *, axis: int, **_: Any) -> list[Value]:
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    return [along(graph, x, axis, index, index + 1).reshape(shape) for index in range(x.shape[axis])]


def pad(graph: Graph, x: Value, fill: Value, *, padding_config: Sequence[tuple[int, int, int]]) -> Value:
    if not any(map(any, padding_config)):
        return x
    simple = all(low >= 0 and high >= 0 and not inner for low, high, inner in padding_config)
    if not (simple and isinstance(x, Tensor) and isinstance(fill, np.ndarray) and x.dtype == FLOAT):
        return _rearranged(graph, lambda inner, edge: lax.pad(inner, edge, padding_config), x, fill)
    shape = tuple(size + low + high for size, (low, high, _) in zip(x.shape, padding_config, strict=True))
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    before, after = ([0, *(padding_config[axis][side] for axis in axes)] for side in (0, 1))
    source = graph.view(x, [x.shape[axis] for axis in axes])
    name = graph.node("Pad", source, whole(*before, *after), np.asarray(fill, FLOAT))
    return Tensor(name, shape, FLOAT, squeezed(shape))


def _rearranged(graph: Graph, move: Callable[..., Any], *operands: Value) -> Tensor:
    """Translate any fixed rearrangement: apply it to the numbers' own positions, and gather from those."""
    sizes = [math.prod(each.shape) for each in operands]
    edges = pairwise(accumulate(sizes, initial=0))
    places = [np.arange(*span, dtype=INT).reshape(x.shape) for span, x in zip(edges, operands, strict=True)]
    origins = np.asarray(move(*places))
    if origins.min() < 0:
        raise Unsupported("with an index out of range")
    flat = [each.reshape((size,)) for each, size in zip(operands, sizes, strict=True)]
    source = graph.rows_of(concatenate(graph, *flat, dimension=0))
    name = graph.node("Gather", graph.view(source, source.shape), origins.ravel().astype(np.int64), axis=1)
    return Tensor(name, origins.shape, source.dtype, (origins.size,))


def _look_up(graph: Graph, table: Value, first: np.ndarray, starts: list[Any], sizes: Shape) -> Tensor:
    """`first` holds positions in `table` for windows of `sizes` at 0. `starts` move them, axis by axis."""
    places: Any = first
    for axis, start in enumerate(starts):
        if start is not None:
            inside = clamp(graph, 0, start, table.shape[axis] - sizes[axis])
            places = graph.apply(
                "Add", graph.apply("Mul", inside, math.prod(table.shape[axis + 1 :])), places
            )
    indices = graph.view(places, (first.size,))
    if isinstance(table, Tensor):
        name = graph.node("GatherElements", graph.view(table, (math.prod(table.shape),)), indices, axis=1)
    else:
        name = graph.node("Gather", np.asarray(table, kept_as(table.dtype)).ravel(), indices, axis=0)
    return Tensor(name, first.shape, kept_as(table.dtype), (first.size,))


def _gather(graph: Graph, table: Value, indices: Value, **params: Any) -> Tensor:
    def take(table: np.ndarray, indices: np.ndarray) -> jax.Array:
        return lax.gather(table, indices, params["dimension_numbers"], params["slice_sizes"], mode="clip")

    if not isinstance(indices, Tensor):
        return _rearranged(graph, lambda places: take(places, indices), table)
    first = np.asarray(take(_positions(table), np.zeros(indices.shape, INT)))
    numbers = params["dimension_numbers"]
    shape = [1 if axis in numbers.offset_dims else size for axis, size in enumerate(first.shape)]
    starts: list[Any] = [None] * table.ndim
    for axis, start in zip(
        numbers.start_index_map, unstack(graph, indices, axis=indices.ndim - 1), strict=True
    ):
        starts[axis] = start.reshape(shape)
    return _look_up(graph, table, first, starts, params["slice_sizes"])


def _dynamic_slice(graph: Graph, x: Value, *starts: Any, slice_sizes: Shape) -> Tensor:
    fixed = [0 if isinstance(start, Tensor) else int(start) for start in starts]
    if not any(isinstance(start, Tensor) for start in starts):
        return _rearranged(graph, lambda places: lax.dynamic_slice(places, fixed, slice_sizes), x)
    first = np.asarray(lax.dynamic_slice(_positions(x), fixed, slice_sizes))
    return _look_up(
        graph, x, first, [each if isinstance(each, Tensor) else None for each in starts], slice_sizes
    )


def _dynamic_update_slice(graph: Graph, x: Value, update: Value, *starts: Any) -> Tensor:
    _need_constant(*starts)
    return _rearranged(graph, lambda old, new: lax.dynamic_update_slice(old, new, starts), x, update)


def _scatter(graph: Graph, x: Value, indices: Any, updates: Value, **params: Any) -> Tensor:
    _need_constant(indices)
    numbers, mode = params["dimension_numbers"], params["mode"]
    return _rearranged(graph, lambda old, new: lax.scatter(old, indices, new, numbers, mode=mode), x, updates)


def _scatter_add(graph: Graph, x: Value, indices: Any, updates: Value, **params: Any) -> Tensor:
    _need_constant(indices)
    ones = np.ones(updates.shape, INT)
    hits = lax.scatter_add(
        np.zeros(x.shape, INT), indices, ones, params["dimension_numbers"], mode=params["mode"]
    )
    if np.max(np.asarray(hits)) > 1:
        raise Unsupported("with a repeated index")
    return graph.apply("Add", x, _scatter(graph, np.zeros(x.shape, x.dtype), indices, updates, **params))


def _broadcast_in_dim(
    graph: Graph, x: Tensor, *, shape: Shape, broadcast_dimensions: Shape, **_: Any
) -> Tensor:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return graph.broadcast(x.reshape(sizes.get(axis, 1) for axis in range(len(shape))), shape)


def _reshape(graph: Graph, x: Tensor, *, new_sizes: Shape, dimensions: Shape | None, **_: Any) -> Tensor:
    return (x if dimensions is None else transpose(graph, x, permutation=dimensions)).reshape(new_sizes)


def _split(graph: Graph, x: Tensor, *, sizes: Sequence[int], axis: int) -> list[Value]:
    return [along(graph, x, axis, *span) for span in pairwise(accumulate(map(int, sizes), initial=0))]


def _need_constant(*indices: Value) -> None:
    if any(isinstance(each, Tensor) for each in indices):
        raise Unsupported("at an index that depends on the observations")


def _positions(x: Value) -> np.ndarray:
    return np.arange(math.prod(x.shape), dtype=INT).reshape(x.shape)


def _with(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


RULES: dict[str, Rule] = {
    "broadcast_in_dim": _broadcast_in_dim,
    "reshape": _reshape,
    "squeeze": lambda _, x, *, dimensions: x.reshape(n for i, n in enumerate(x.shape) if i not in dimensions),
    "transpose": transpose,
    "concatenate": concatenate,
    "stack": stack,
    "unstack": unstack,
    "slice": sliced,
    "split": _split,
    "pad": pad,
    "rev": lambda graph, x, *, dimensions: _rearranged(graph, lambda places: np.flip(places, dimensions), x),
    "tile": lambda graph, x, *, reps: _rearranged(graph, lambda places: np.tile(places, reps), x),
    "gather": _gather,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "scatter": _scatter,
    "scatter-add": _scatter_add,
}
