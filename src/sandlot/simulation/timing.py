"""Measures the time that each hook takes."""

import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np


def nanoseconds() -> int:
    return time.perf_counter_ns()


class HookTimer:
    """Gives objects a subclass whose hooks add up their time, so that an untimed world pays nothing."""

    def __init__(self) -> None:
        self._timed: dict[type, type] = {}
        self._totals: list[tuple[list[str], np.ndarray]] = []

    def attach(self, member: Any, base: type, hooks: Iterable[str]) -> None:
        cls = type(member)
        if cls not in self._timed:
            own = [name for name in hooks if getattr(cls, name) is not getattr(base, name)]
            members = {name: _timed(getattr(cls, name), index) for index, name in enumerate(own)}
            timed: Any = type(cls)(cls.__name__, (cls,), {**members, "__module__": cls.__module__})  # type: ignore[misc]
            timed._hook_nanoseconds = np.zeros(len(own), np.int64)
            self._timed[cls] = self._timed[timed] = timed
            self._totals.append(([f"{cls.__name__}.{name}" for name in own], timed._hook_nanoseconds))
        member.__class__ = self._timed[cls]

    def seconds(self) -> dict[str, float]:
        """By `Class.hook`. A hook's time includes that of the hooks that it sets off, as `spawn` does."""
        return {
            name: total / 1e9
            for names, totals in self._totals
            for name, total in zip(names, totals.tolist(), strict=True)
        }


def _timed(hook: Callable[..., None], index: int) -> Callable[..., None]:
    def timed(self: Any, *arguments: Any) -> None:
        began = nanoseconds()
        hook(self, *arguments)
        self._hook_nanoseconds[index] += nanoseconds() - began

    return timed
