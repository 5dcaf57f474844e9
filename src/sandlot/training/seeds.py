"""Independent random streams from one seed."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


def derive(seed: int, purpose: str) -> int:
    """Return the seed of the stream that serves one purpose. It shares nothing with any other."""
    return int.from_bytes(hashlib.sha256(f"{seed} {purpose}".encode()).digest()[:8]) >> 1


@contextmanager
def own_global_random(seed: int) -> Iterator[None]:
    """Seed `random` and `numpy.random` for worlds that draw from them, and put both back afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state(legacy=False)
    random.seed(derive(seed, "random"))
    np.random.seed(derive(seed, "numpy.random") % 2**32)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
