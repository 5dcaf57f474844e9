"""Checks on the settings of rays and grids."""

from typing import Any

from sandlot.core.errors import WorldError
from sandlot.simulation.fields import as_number


def within(kind: type, value: Any, low: float, high: float, where: str, hint: str = "") -> Any:
    """Return a setting as an `int` or a `float`."""
    number = as_number(kind, value, where)
    if not low <= number <= high:
        raise WorldError(f"{where} must be from {low:,g} to {high:,g}, but got {value!r}.{hint}")
    return number


def pair(value: Any, where: str) -> tuple[Any, Any]:
    try:
        first, second = value
    except (TypeError, ValueError):
        raise WorldError(f"{where} needs two numbers, but got {value!r}.") from None
    return first, second
