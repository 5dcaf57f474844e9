"""Plain Python versions of the calls that Numba lacks, or supports only in part.

They are compiled like any other function of the world.
"""

import math
import random
from typing import Any

import numpy as np

from sandlot.simulation.fields import NUMBER
from sandlot.simulation.labels import code_bytes
from sandlot.simulation.timing import nanoseconds


def assigned(flag: bool, value: Any) -> Any:
    if not flag:
        raise UnboundLocalError("A variable on this line is read before anything is assigned to it.")
    return value


def present(value: Any) -> Any:
    """Return a value that cannot be None, in a type that says so."""


def unshared(value: Any) -> Any:
    """Return a copy of an array, or any other value as it is. `a += b` needs it if the two overlap."""


def run_in_python(routine: int, site: int, *variables: Any) -> None:
    """Have Python evaluate one of a routine's expressions."""


def copied(array: np.ndarray) -> np.ndarray:
    return array.copy()


def truth(value: Any) -> bool:
    return False if value is None else bool(present(value))


def is_among(items: Any, item: Any) -> bool:
    return any(each is item for each in items)


def column_items(column: Any) -> Any:
    """Return what a column holds, as an array that is valid until it grows."""


def resize_column(column: Any, length: int) -> None:
    """Set a column's length."""


def column_get(column: Any, index: int) -> Any:
    return column_items(column)[index]


def column_set(column: Any, index: int, value: Any) -> None:
    column_items(column)[index] = value


def column_append(column: Any, value: Any) -> None:
    """Add one value to a column."""


def column_extend(column: Any, values: np.ndarray) -> None:
    start = len(column)
    resize_column(column, start + values.size)
    items, flat = column_items(column)[start:], values.reshape(values.size)
    for index in range(len(flat)):
        items[index] = flat[index]


def column_clear(column: Any) -> None:
    resize_column(column, 0)


def backwards(values: Any) -> Any:
    if isinstance(values, range):
        last = values.start + (len(values) - 1) * values.step
        return range(last, values.start - values.step, -values.step)
    return values[::-1]


def index_into(array: np.ndarray, index: Any) -> Any:
    """`tuple(index)`, where it picks one element of `array`."""
    if len(index) != array.ndim:
        raise IndexError(f"{len(index)} indices for an array of {array.ndim} dimensions")
    if array.ndim == 2:
        return index[0], index[1]
    return (index[0], index[1], index[2]) if array.ndim == 3 else _unsupported(array)


def _flat_mask(array: np.ndarray, mask: np.ndarray) -> np.ndarray:
    if mask.shape != array.shape:
        raise IndexError(f"A mask of shape {mask.shape} does not match an array of shape {array.shape}.")
    return mask.ravel()


def get_masked(array: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return array.ravel()[_flat_mask(array, mask)]


def set_masked(array: np.ndarray, mask: np.ndarray, value: float) -> None:
    for index in np.flatnonzero(_flat_mask(array, mask)):
        array.flat[index] = value


def set_item(array: np.ndarray, index: Any, values: Any) -> None:
    array[index] = as_array(values)


def look_up(keys: Any, values: Any, key: Any) -> Any:
    for index in range(len(keys)):
        if keys[index] == key:
            return values[index]
    raise KeyError(key)


def has_key(keys: Any, values: Any, key: Any) -> bool:
    return key in keys


def copy_into(target: np.ndarray, value: Any) -> None:
    """`target[...] = value`, which Numba takes seconds to compile."""
    if isinstance(value, NUMBER):
        for index in range(target.size):
            target.flat[index] = value
        return
    source = np.ascontiguousarray(as_array(value))
    fits = True
    for axis in range(1, source.ndim + 1):
        size = source.shape[-axis]
        fits = fits and (size == 1 or (axis <= target.ndim and size == target.shape[-axis]))
    if not fits:
        raise ValueError(f"An array of shape {source.shape} does not fit a field of shape {target.shape}.")
    for index in range(target.size):
        place = index
        if source.size != target.size:  # broadcast
            place, rest, stride = 0, index, 1
            for axis in range(1, min(source.ndim, target.ndim) + 1):
                rest, along = divmod(rest, target.shape[-axis])
                place += along % source.shape[-axis] * stride
                stride *= source.shape[-axis]
        target.flat[index] = source.flat[place]


def check_indices(indices: np.ndarray, size: int) -> None:
    for index in indices.flat:
        if not -size <= index < size:
            raise IndexError(f"index {index} is out of bounds for an axis with size {size}")


class Rows(list[np.ndarray]):
    """Stands for a list of float vectors in `isinstance`."""


def as_array(x: Any) -> Any:
    if isinstance(x, Rows):
        rows = np.empty((len(x), len(x[0]) if len(x) else 0))
        for index in range(len(x)):
            copy_into(rows[index], x[index])
        return rows
    return np.array(x) if isinstance(x, (list, tuple)) else x


def on_arrays(function: Any, a: Any, b: Any = None) -> Any:
    return function(as_array(a)) if b is None else function(as_array(a), as_array(b))


def item(values: Any, index: int) -> Any:
    return values[index]


def sum_along(values: Any, axis: int) -> Any:
    a = as_array(values)
    return a.sum(axis % a.ndim)


def mean_along(values: Any, axis: int) -> Any:
    a = as_array(values)
    return sum_along(a, axis) / a.shape[axis]


def min_along(a: np.ndarray, axis: int) -> Any:
    return _fold(np.minimum, as_array(a), axis)


def max_along(a: np.ndarray, axis: int) -> Any:
    return _fold(np.maximum, as_array(a), axis)


def _fold(function: Any, a: np.ndarray, axis: int) -> Any:
    if a.ndim != 2:
        return _unsupported(a)
    rows = a.copy() if axis % 2 == 0 else a.T.copy()
    best = rows[0].copy()
    for row in rows:
        best = function(best, row)
    return best


def array(values: Any, dtype: Any = None) -> Any:
    if isinstance(values, (np.ndarray, Rows)):
        return as_array(values).copy() if dtype is None else as_array(values).astype(dtype)
    return np.array(values) if dtype is None else np.array(values, dtype)


def clip(a: Any, a_min: Any, a_max: Any) -> Any:
    if a_min is None:
        return np.minimum(as_array(a), as_array(a_max))
    if a_max is None:
        return np.maximum(as_array(a), as_array(a_min))
    return np.minimum(np.maximum(as_array(a), as_array(a_min)), as_array(a_max))


def norm(x: Any, ord: Any = None, axis: Any = None) -> Any:
    values = as_array(x)
    if ord is not None:
        return np.linalg.norm(values * 1.0, ord) if axis is None else _unsupported(x)
    if axis is not None:
        return np.sqrt((values * values).sum(axis=axis % values.ndim))
    total = 0.0
    for value in values.flat:
        total += value * value
    return math.sqrt(total)


def dot(a: Any, b: Any) -> Any:
    return _product(as_array(a), as_array(b))


def _product(a: Any, b: Any) -> Any:
    if a.ndim != 1 or b.ndim != 1:
        return np.dot(np.ascontiguousarray(a * 1.0), np.ascontiguousarray(b * 1.0))
    if len(a) != len(b):
        raise ValueError(f"shapes {a.shape} and {b.shape} are not aligned")
    total = 0
    for index in range(len(a)):
        total += a[index] * b[index]
    return total


def _unsupported(value: Any) -> Any:
    return value.not_supported


def dist(p: Any, q: Any) -> float:
    a, b = _sequence(p), _sequence(q)
    if len(a) != len(b):
        raise ValueError("both points must have the same number of dimensions")
    total = 0.0
    for index in range(len(a)):
        total += (float(a[index]) - float(b[index])) ** 2
    return math.sqrt(total)


def _sequence(x: Any) -> Any:
    return _floats(*x) if isinstance(x, tuple) else x


def _floats(*values: Any) -> Any:
    return np.array(values, np.float64)


def hypot(*sides: float) -> float:
    total = 0.0
    for side in sides:
        total = math.hypot(total, side)
    return total


def log(x: float, base: float | None = None) -> float:
    return math.log(x) if base is None else math.log(x) / math.log(base)


def fmod(x: float, y: float) -> float:
    if y == 0 or math.isinf(x):
        raise ValueError("math domain error")
    return np.fmod(float(x), float(y))


def isclose(a: float, b: float, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    return a == b or (math.isfinite(a - b) and abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol))


def prod(values: Any, *, start: Any = 1) -> Any:
    product = start
    for value in values:
        product = product * value
    return product


def pick(seq: Any) -> Any:
    if len(seq) == 0:
        raise IndexError("Cannot choose from an empty sequence")
    return seq[random.randrange(len(seq))]


def numpy_pick(a: Any, size: Any = None, replace: bool = True) -> Any:
    return np.random.choice(as_array(a)) if size is None else np.random.choice(as_array(a), size, replace)


REPLACEMENTS: tuple[tuple[Any, Any], ...] = (
    (reversed, backwards),
    (math.dist, dist),
    (math.fmod, fmod),
    (math.hypot, hypot),
    (math.isclose, isclose),
    (math.log, log),
    (math.prod, prod),
    (np.array, array),
    (np.clip, clip),
    (np.dot, dot),
    (np.linalg.norm, norm),
    (np.random.choice, numpy_pick),
    (random.choice, pick),
)
# For calls with `axis=`, of the NumPy function or of the method with that name.
ALONG_AXIS = {"sum": sum_along, "mean": mean_along, "min": min_along, "max": max_along}
# What generated code uses, under names that a user's function does not define.
GENERATED = {"_assigned": assigned, "_present": present, "_as_python": False}
# The compiler has its own code for these, and ignores their bodies.
INTRINSIC = (
    code_bytes,
    column_append,
    column_items,
    nanoseconds,
    present,
    resize_column,
    run_in_python,
    unshared,
)
COLUMN_METHODS = {"append": column_append, "clear": column_clear, "extend": column_extend}
# A statement that calls a method with one of these names is handed to Python.
IN_PYTHON = (
    "set_model",
    "add_writer",
    "remove_writer",
    "_add_recorded_name",
    "_drop_model_of",
    "_drop_writers_of",
)
# Compiled code reaches these without naming them.
IMPLICIT = (
    *(check_indices, copied, copy_into, dot, get_masked, has_key, is_among, item, look_up),
    *(on_arrays, set_item, set_masked, truth),
    *(column_get, column_set, *COLUMN_METHODS.values()),
)
