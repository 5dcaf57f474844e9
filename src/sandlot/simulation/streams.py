"""Gives hooks that call `random` or `numpy.random` seeded streams, and leaves the caller's untouched."""

import random
from typing import Any

import numpy as np


class Streams:
    """While it is entered, the two global generators draw from this world's own state."""

    def __init__(self, seed: np.random.SeedSequence) -> None:
        self._python = random.Random(seed.generate_state(8).tobytes()).getstate()
        self._numpy: Any = np.random.RandomState(np.random.MT19937(seed)).get_state(legacy=False)
        self._bits: Any = np.random.MT19937()

    def swap(self, *_: Any) -> None:
        python, bits = random.getstate(), np.random.get_bit_generator()
        numpy: Any = np.random.get_state(legacy=False)
        random.setstate(self._python)
        np.random.set_bit_generator(self._bits)
        if isinstance(key := self._numpy["state"].get("key"), np.ndarray):
            self._numpy["state"]["key"] = key.tolist()  # NumPy reads a list several times faster
        np.random.set_state(self._numpy)
        self._python, self._numpy, self._bits = python, numpy, bits

    __enter__ = __exit__ = swap

    def twisters(self) -> list[tuple[Any, int, float | None]]:
        """For Python's generator and NumPy's: the key, the position in it, and a waiting normal value."""
        _, (*key, index), gauss = self._python
        numpy, state = self._numpy, self._numpy["state"]
        waiting = numpy["gauss"] if numpy["has_gauss"] else None
        return [(key, index, gauss), (list(map(int, state["key"])), state["pos"], waiting)]
