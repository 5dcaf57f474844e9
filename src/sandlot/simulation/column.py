"""A list of numbers that the tick appends to, and that leaves as one array."""

import struct
from typing import Any

import numpy as np


class Column(list[Any]):
    """Compiled code has its own kind, with `append`, `extend`, `clear`, `len`, indexing and `take`."""

    __slots__ = ("typecode",)

    def __init__(self, typecode: str) -> None:
        self.typecode = typecode

    def extend(self, values: Any) -> None:
        """Append an array's elements."""
        self += values.ravel().tolist()

    def take(self) -> np.ndarray:
        """Empty it, and return what it held."""
        values = np.empty(len(self), self.typecode)
        struct.pack_into(f"{len(self)}{self.typecode}", values.data, 0, *self)  # 3x as fast as np.array
        self.clear()
        return values
