"""Notices when a value that was built into compiled code changes afterwards."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np


class Watch:
    def __init__(self, start_from: Watch | None = None) -> None:
        self._entries: dict[Any, tuple[Callable[[], Any], Any]] = (
            dict(start_from._entries) if start_from else {}
        )

    def add(self, scope: Any, shown: str, read: Callable[[], Any], live_arrays: bool = False) -> None:
        """`scope` tells apart two values that are shown alike. The code holds no copy of `live_arrays`."""
        value = read()
        module = getattr(value, "__module__", None) or ""
        if not (callable(value) and module.startswith(("builtins", "math", "numpy"))):
            self._entries.setdefault((scope, shown), (read, _snapshot(value, live_arrays)))

    def changed(self) -> str | None:
        """Return the name of a value that is no longer what it was, if there is one."""
        for (_, shown), (read, then) in self._entries.items():
            try:
                if [then] != [read()]:  # lists compare in C, and take what is identical as equal
                    return shown
            except ValueError:  # an array took the place of a number
                return shown
        return None


def _snapshot(value: Any, live_arrays: bool) -> Any:
    """Something that equals the value for as long as its content stays the same."""
    if isinstance(value, np.ndarray):
        return _Same(value, None if live_arrays else value.tobytes())
    if isinstance(value, dict):
        return {key: _snapshot(item, live_arrays) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_snapshot(item, live_arrays) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, set):
        return value.copy()
    return _Same(value, None) if hasattr(value, "__dataclass_fields__") else value


class _Same:
    """Equals one object alone, and an array only while it holds `data`."""

    def __init__(self, value: Any, data: bytes | None) -> None:
        self.value = value
        self.data = data

    def __eq__(self, other: Any) -> bool:
        return other is self.value and (self.data is None or self.data == other.tobytes())
