"""Plain Python versions of the calls that Numba lacks, or supports only in part.

They are compiled like any other function of the world.
"""

import math
import random
from typing import Any

import numpy as np

from sandlot.simulation.fields import NUMBER


def assigned(flag: bool, value: Any) -> Any:
    if not flag:
        raise UnboundLocalError("A variable on this line is read before anything is assigned to it.")
    return value


def present(value: Any) -> Any:
    """Return a value that cannot be None, in a type that says so."""
    raise NotImplementedError  # the typing does it: see `operations`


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
    fits = source.ndim <= target.ndim
    for axis in range(1, min(source.ndim, target.ndim) + 1):
        fits = fits and source.shape[-axis] == target.shape[-axis]
    if not fits:
        raise ValueError(f"An array of shape {source.shape} does not fit a field of shape {target.shape}.")
    for index in range(target.size):
        target.flat[index] = source.flat[index if source.ndim == target.ndim else index % source.size]


def check_indices(indices: np.ndarray, size: int) -> None:
    for index in indices.flat:
        if not -size <= index < size:
            raise IndexError(f"index {index} is out of bounds for an axis with size {size}")


def as_array(x: Any) -> Any:
    return np.array(x) if isinstance(x, (list, tuple)) else x


def on_arrays(function: Any, a: Any, b: Any = None) -> Any:
    return function(as_array(a)) if b is None else function(as_array(a), as_array(b))


def item(values: Any, index: int) -> Any:
    return values[index]


def mean_along(a: np.ndarray, axis: int) -> Any:
    return a.sum(axis=axis % a.ndim) / a.shape[axis]


def min_along(a: np.ndarray, axis: int) -> Any:
    return _fold(np.minimum, a, axis)


def max_along(a: np.ndarray, axis: int) -> Any:
    return _fold(np.maximum, a, axis)


def _fold(function: Any, a: np.ndarray, axis: int) -> Any:
    if a.ndim != 2:
        return _unsupported(a)
    rows = a.copy() if axis % 2 == 0 else a.T.copy()
    best = rows[0].copy()
    for row in rows:
        best = function(best, row)
    return best


def array(values: Any, dtype: Any = None) -> Any:
    if isinstance(values, np.ndarray):
        return values.copy() if dtype is None else values.astype(dtype)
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
        total += float(value) ** 2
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
ALONG_AXIS = {"mean": mean_along, "min": min_along, "max": max_along}
# What generated code calls, under names that a user's function does not define.
GENERATED = {"_assigned": assigned, "_present": present}
