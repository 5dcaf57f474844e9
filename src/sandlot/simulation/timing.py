"""Measures the time that each hook takes."""

import inspect
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from sandlot.simulation.generated import static_method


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
    """Written out with the hook's own parameters, since `**keywords` would not compile."""
    signature = inspect.signature(hook, follow_wrapped=False)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    forms = {"VAR_POSITIONAL": "*{0}", "KEYWORD_ONLY": "{0}={0}", "VAR_KEYWORD": "**{0}"}
    passed = ", ".join(forms.get(each.kind.name, "{0}").format(each.name) for each in bare)
    owner = bare[0].name + "[0]" * (bare[0].kind.name == "VAR_POSITIONAL")
    header = str(
        inspect.Signature(
            [each.replace(default=each.empty if each.default is each.empty else None) for each in bare]
        )
    )
    statements = [
        "_began = _now()",
        f"_hook({passed})",
        f"{owner}._hook_nanoseconds[{index}] += _now() - _began",
    ]
    timed = static_method(header[1:-1], statements, _hook=hook, _now=nanoseconds).__func__
    timed.__defaults__, timed.__kwdefaults__ = hook.__defaults__, hook.__kwdefaults__
    return timed
