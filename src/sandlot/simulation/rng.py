"""A random generator whose one source draws the same numbers as Python and compiled."""

import math
from typing import Any

import numpy as np

from sandlot.simulation.fields import NUMBER

# SplitMix64's constants (Steele, Lea and Flood, 2014), as signed 64-bit numbers.
_GAMMA = 0x9E3779B97F4A7C15 - 2**64
_MIX_1 = 0xBF58476D1CE4E5B9 - 2**64
_MIX_2 = 0x94D049BB133111EB - 2**64


class Rng:
    """One arena's random numbers. The methods are called as on NumPy's `Generator`."""

    def __init__(self, key: int) -> None:
        self._key = key
        self._draws = 0

    def random(self, size: Any = None) -> Any:
        if size is None:
            # Compiled integers wrap and Python's grow. Masking each shift makes only the low 64 bits count.
            self._draws += 1
            z = self._key + self._draws * _GAMMA
            z = (z ^ ((z >> 30) & (2**34 - 1))) * _MIX_1
            z = (z ^ ((z >> 27) & (2**37 - 1))) * _MIX_2
            z = z ^ ((z >> 31) & (2**33 - 1))
            return ((z >> 11) & (2**53 - 1)) * 2.0**-53
        values = np.empty(size)
        for index in range(values.size):
            values.flat[index] = self.random()
        return values

    def standard_normal(self, size: Any = None) -> Any:
        if size is None:
            radius = math.sqrt(-2.0 * math.log(1.0 - self.random()))
            return radius * math.cos(math.tau * self.random())
        values = np.empty(size)
        for index in range(values.size):
            values.flat[index] = self.standard_normal()
        return values

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        if size is None and isinstance(low, NUMBER) and isinstance(high, NUMBER):
            return low + (high - low) * self.random()  # type: ignore[operator]
        start = _numbers(low)
        span = _numbers(high) - start
        return start + span * self.random(_shape(size, span))

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        mean, deviation = _numbers(loc), _numbers(scale)
        if _least(deviation) < 0:
            raise ValueError(f"rng.normal needs a scale of 0 or more, but got {scale}.")
        return mean + deviation * self.standard_normal(_shape(size, mean + deviation))

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        mean = _numbers(scale)
        if _least(mean) < 0:
            raise ValueError(f"rng.exponential needs a scale of 0 or more, but got {scale}.")
        return -mean * np.log1p(-self.random(_shape(size, mean)))

    def integers(self, low: Any, high: Any = None, size: Any = None, *, endpoint: bool = False) -> Any:
        if high is None:
            return self.integers(0, low, size, endpoint=endpoint)
        start = _whole(_numbers(low))
        span = _whole(_numbers(high)) - start + int(endpoint)
        if _least(span) <= 0:
            raise ValueError(f"rng.integers has nothing to draw from {low} up to {high}.")
        return start + _whole(span * self.random(_shape(size, span)))

    def shuffle(self, x: Any) -> None:
        if isinstance(x, np.ndarray):
            x[:] = self.permutation(x)
        else:
            for last in range(len(x) - 1, 0, -1):
                other = self.integers(last + 1)
                x[last], x[other] = x[other], x[last]

    def permutation(self, x: Any) -> np.ndarray:
        if isinstance(x, NUMBER):
            order = np.arange(int(x))
            for last in range(len(order) - 1, 0, -1):
                other = self.integers(last + 1)
                order[last], order[other] = order[other], order[last]
            return order
        return np.asarray(x)[self.permutation(len(x))]

    def choice(self, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
        if isinstance(a, NUMBER):
            return self._indices(int(a), size, replace, p)
        if size is not None or isinstance(a, np.ndarray):
            return np.asarray(a)[self._indices(len(a), size, replace, p)]
        if isinstance(a, tuple):
            return _numbers(a[self._indices(len(a), None, replace, p)])
        items = list(a)
        return _numbers(items[self._indices(len(items), None, replace, p)])

    def _indices(self, count: int, size: Any, replace: bool, p: Any) -> Any:
        if count <= 0:
            raise ValueError("rng.choice has nothing to choose from.")
        if size is None:
            return self.integers(count) if p is None else self._weighted(_weights(count, p))
        weights = _weights(count, p)
        picks = np.empty(size, np.int64)
        if not replace and picks.size > np.count_nonzero(weights):
            raise ValueError(f"rng.choice cannot take {picks.size} different items from {count}.")
        for index in range(picks.size):
            pick = self.integers(count) if p is None and replace else self._weighted(weights)
            picks.flat[index] = pick
            if not replace:
                weights[pick] = 0.0
        return picks

    def _weighted(self, weights: np.ndarray) -> int:
        totals = np.cumsum(weights)
        return int(np.searchsorted(totals, self.random() * totals[-1], side="right"))


def _weights(count: int, p: Any) -> np.ndarray:
    if p is None:
        return np.ones(count)
    weights = np.asarray(p) * 1.0
    if len(weights) != count or weights.min() < 0 or not abs(weights.sum() - 1.0) < 1e-6:
        raise ValueError(f"rng.choice needs {count} probabilities that add up to 1, but got {weights}.")
    return weights


def _numbers(x: Any) -> Any:
    return np.array(x) if isinstance(x, (list, tuple)) else x


def _shape(size: Any, like: Any) -> Any:
    if size is None and isinstance(like, np.ndarray):
        return like.shape
    return size


def _least(x: Any) -> Any:
    return x.min() if isinstance(x, np.ndarray) else x


def _whole(x: Any) -> Any:
    return x.astype(np.int64) if isinstance(x, np.ndarray) else int(x)
