"""Resolves the names that a function takes from outside: constants, helpers and library calls."""

from __future__ import annotations

import ast
import builtins
import enum
import functools
import inspect
import operator
import random
from collections.abc import Callable
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from sandlot.simulation.compiler import library
from sandlot.simulation.compiler.constants import freeze, is_member
from sandlot.simulation.compiler.routine import Routine
from sandlot.simulation.compiler.sources import Refusal

if TYPE_CHECKING:
    from sandlot.simulation.compiler.program import Program

MISSING: Any = object()
# Numba implements much of these, and says so when it does not.
_LIBRARIES = {"builtins", "math", "numpy", "operator", "_operator", "random"}
# Their results differ from Python's, or they reach outside the world.
_UNFAITHFUL = (
    dict,
    format,
    getattr,
    hasattr,
    hash,
    id,
    input,
    isinstance,
    open,
    repr,
    set,
    setattr,
    str,
    type,
)
_GENERATORS = (random.random.__self__, np.random.random.__self__)  # type: ignore[attr-defined]


class Scope:
    """The outside names of one routine. `bound` fixes a class method's first parameter."""

    def __init__(self, program: Program, routine: Routine, local: set[str], bound: dict[str, Any]) -> None:
        self.program = program
        self.routine = routine
        self.local = local
        self.bound = bound

    def look_up(self, node: ast.expr) -> Callable[[], Any] | None:
        """Return a function that reads an outside name, or a fixed part of one, as in `config.SPEED`."""
        if isinstance(node, ast.Name):
            return None if node.id in self.local else self._read_name(node.id)
        if not isinstance(node, ast.Attribute | ast.Subscript) or not (read := self.look_up(node.value)):
            return None
        whole = read()
        if isinstance(node, ast.Subscript):
            key = self.value(node.slice) if not isinstance(node.slice, ast.Constant) else node.slice.value
            if not (isinstance(whole, dict) and key is not MISSING and key in whole):
                return None
            return lambda: operator.getitem(read(), key)
        if isinstance(whole, np.ndarray | list) or not hasattr(whole, node.attr):
            return None
        if not isinstance(whole, ModuleType | type | tuple | enum.Enum):
            found = inspect.getattr_static(whole, node.attr, MISSING)
            if found is MISSING or (
                hasattr(found, "__get__") and not isinstance(found, MemberDescriptorType)
            ):
                return None  # a property or method may do anything
        if isinstance(whole, tuple) and node.attr not in getattr(whole, "_fields", ()):
            return None
        return lambda: getattr(read(), node.attr)

    def value(self, node: ast.expr) -> Any:
        """The value of an outside name, or MISSING. The program keeps watch on it from now on."""
        read = self.look_up(node)
        if read is None:
            return MISSING
        if not self.routine.ours:
            self.program.watched.add(self.routine, ast.unparse(node), read)
        return read()

    def name_for(self, value: Any, shown: str) -> ast.Name:
        """Return a global name that stands for `value` in compiled code."""
        name = self.define(self._compilable(value, shown))
        self.routine.shown[name.id] = shown
        return name

    def define(self, value: Any) -> ast.Name:
        name = f"global#{len(self.routine.names)}"
        self.routine.names[name] = value
        return ast.Name(name, ast.Load())

    def replacement(self, function: Any) -> Routine | None:
        """Our own version of a library function, where Numba has none or a narrower one."""
        if self.routine.function.__globals__ is vars(library):
            return None
        found = next(
            (new for old, new in library.REPLACEMENTS if old is function or _same_method(old, function)), None
        )
        return found and self.program.routine(found)

    def _read_name(self, name: str) -> Callable[[], Any]:
        if name in self.bound:
            return lambda: self.bound[name]
        if name in (cells := self.routine.cells()):
            return functools.partial(getattr, cells[name], "cell_contents", MISSING)
        for names in (library.GENERATED, self.routine.function.__globals__, vars(builtins)):
            if name in names:
                return functools.partial(names.get, name)
        raise Refusal(f"the name {name} is not defined")

    def _compilable(self, value: Any, shown: str) -> Any:
        if is_member(value):
            self.program.place(type(value))  # a field may come to hold it
        if not callable(value):
            try:
                return freeze(value)
            except Refusal as refusal:
                raise Refusal(f"{shown} holds {refusal.reason}") from None
        value = getattr(value, "py_func", value)  # the user's own Numba function
        owner = getattr(value, "__self__", None)
        if is_random := any(owner is generator for generator in _GENERATORS):
            self.program.uses_random = True
        if replacement := self.replacement(value):
            return replacement
        module = getattr(value, "__module__", None) or ""
        if is_random or isinstance(value, np.ufunc) or module.partition(".")[0] in _LIBRARIES:
            if value not in _UNFAITHFUL:
                return value
        elif self.program.owns(module):
            if isinstance(value, FunctionType):
                return self.program.routine(value)
            if inspect.ismethod(value) and isinstance(owner, type):
                return self.program.routine(value.__func__, owner)
            if isinstance(value, type):
                raise Refusal(f"it creates a {value.__name__}, and objects can only be made in initialize")
        raise Refusal(f"it calls {shown}")


def _same_method(a: Any, b: Any) -> bool:
    return inspect.ismethod(a) and a == b
