"""The values that settings give to a world's parameters, on their way into its fields."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from sandlot.core.errors import SettingsError, suggest
from sandlot.simulation.fields import as_number
from sandlot.simulation.generated import static_method, subclass


class Parameters:
    """For the objects of one class. `assign` sets those of an object's parameters that have been given."""

    assign: Any  # (parameters, member), written out for each class

    def __init__(self, cls: type) -> None:
        self._kinds = _kinds_of(cls)
        for name, kind in self._kinds.items():
            setattr(self, f"_has_{name}", False)
            setattr(self, f"_value_{name}", kind())

    @staticmethod
    def of(cls: type) -> Parameters:
        return _class_for(tuple(_kinds_of(cls).items()))(cls)

    def give(self, values: Mapping[str, Any]) -> None:
        for name in values.keys() & self._kinds.keys():
            setattr(self, f"_has_{name}", True)
            setattr(self, f"_value_{name}", self._kinds[name](values[name]))


def check_parameters(classes: Iterable[type], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values, each as the type of the parameter that it sets."""
    kinds = [pair for cls in classes for pair in _kinds_of(cls).items()]
    for name in values.keys() - dict(kinds).keys():
        raise SettingsError(f"The world has no parameter {name!r}. {suggest(name, dict(kinds))}")
    return {
        name: as_number(kind, values[name], f"The parameter {name!r}")
        for name, kind in kinds
        if name in values
    }


def parameter_names(classes: Iterable[type]) -> set[str]:
    return {name for cls in classes for name in _kinds_of(cls)}


def _kinds_of(cls: Any) -> dict[str, type]:
    fields = cls._fields.items()
    return {name: type(np.array(field.default).item()) for name, field in fields if field.is_parameter}


@functools.cache
def _class_for(kinds: tuple[tuple[str, type], ...]) -> Any:
    statements = (f"if self._has_{name}: member.{name} = self._value_{name}" for name, _ in kinds)
    return subclass(Parameters, assign=static_method("self, member", statements).__func__)
