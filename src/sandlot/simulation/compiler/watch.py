"""Notices when a value that was built into compiled code changes afterwards."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np


class Watch:
    def __init__(self, start_from: "Watch | None" = None) -> None:
        self._entries: dict[Any, tuple[Callable[[], Any], Any]] = (
            dict(start_from._entries) if start_from else {}
        )

    def add(self, scope: Any, shown: str, read: Callable[[], Any]) -> None:
        """`scope` tells apart two values that are shown alike."""
        value = read()
        module = getattr(value, "__module__", None) or ""
        if not (callable(value) and module.startswith(("builtins", "math", "numpy"))):
            self._entries.setdefault((scope, shown), (read, _snapshot(value)))

    def changed(self) -> str | None:
        """Return the name of a value that is no longer what it was, if there is one."""
        for (_, shown), (read, then) in self._entries.items():
            now = read()
            if now is not then and _snapshot(now) != then:
                return shown
        return None


def _snapshot(value: Any) -> Any:
    """Something that compares equal only while the content is the same."""
    if isinstance(value, np.ndarray):
        return value.shape, value.tobytes()
    if isinstance(value, dict):
        return _snapshot(list(value.items()))
    if isinstance(value, list | tuple | set):
        items = [_snapshot(item) for item in value]
        return value if isinstance(value, tuple) and all(map(operator.is_, items, value)) else items
    return value
