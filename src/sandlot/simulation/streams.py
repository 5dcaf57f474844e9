"""Gives hooks that call `random` or `numpy.random` seeded streams, and leaves the caller's untouched."""

import random
from typing import Any

import numpy as np


class Streams:
    """While it is entered, the two global generators draw from this world's own state."""

    def __init__(self, seed: np.random.SeedSequence) -> None:
        self.python = random.Random(seed.generate_state(8).tobytes()).getstate()
        self.numpy = np.random.RandomState(np.random.MT19937(seed)).get_state()

    def swap(self, *_: Any) -> None:
        python, numpy = random.getstate(), np.random.get_state()
        random.setstate(self.python)
        np.random.set_state(self.numpy)
        self.python, self.numpy = python, numpy

    __enter__ = __exit__ = swap
