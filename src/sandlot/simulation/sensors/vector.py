"""What hooks write observations to."""

from typing import Any

import numpy as np

from sandlot.core.errors import WorldError
from sandlot.simulation.column import Column
from sandlot.simulation.fields import NUMBER


class VectorSensor:
    """Collects a flat vector of numbers."""

    def __init__(self, values: Column) -> None:
        self._values = values

    def add(self, *values: Any) -> None:
        """Append numbers and booleans, and the elements of arrays, lists and tuples."""
        for value in values:
            if isinstance(value, float):
                self._values.append(value)
            else:
                write(self._values, value)

    def add_one_hot(self, index: int, size: int) -> None:
        """Append `size` values: 1 at `index` and 0 elsewhere."""
        if not 0 <= index < size:
            raise WorldError(f"add_one_hot got index {index}, which is outside a size of {size}.")
        for place in range(size):
            self._values.append(1.0 if place == index else 0.0)


def write(sink: Any, value: Any) -> None:
    """Pass each number in `value` to `sink.append`."""
    if isinstance(value, NUMBER):
        sink.append(float(value))
    elif isinstance(value, np.ndarray):
        for element in value.flat:
            sink.append(float(element))
    elif isinstance(value, tuple):
        _write_each(sink, *value)
    elif isinstance(value, list):
        for element in value:
            write(sink, element)
    else:
        raise WorldError(f"A sensor takes numbers, booleans, arrays, lists and tuples, but got {value!r}.")


def _write_each(sink: Any, *values: Any) -> None:
    for value in values:
        write(sink, value)
