"""Turns an error in compiled code into the exception and traceback that Python would have given."""

import sys
from collections.abc import Sequence
from types import TracebackType
from typing import Any

from sandlot.simulation.compiler.heap import Heap
from sandlot.simulation.compiler.routine import Raised, Routine


class Address(int):
    """Where an object lies in memory."""


def rebuild(
    error: Exception, frames: Sequence[tuple[int, int]], routines: Sequence[Routine], heap: Heap
) -> BaseException:
    """`frames` holds each routine's number and line, from the innermost outward."""
    rebuilt = evaluate(error.args, routines, heap) if isinstance(error, Raised) else error
    rebuilt = rebuilt() if isinstance(rebuilt, type) else rebuilt
    traceback, last = None, None
    for number, line in frames:
        function = routines[number].function
        if (function, line) != last:  # generated code shares the line that it stands for
            code = compile("frame()", routines[number].filename, "eval").replace(co_name=function.__name__)
            frame = eval(code, {"frame": sys._getframe, "__name__": function.__globals__.get("__name__")})
            traceback, last = TracebackType(traceback, frame, -1, line), (function, line)
    return rebuilt.with_traceback(traceback)


def evaluate(arguments: Sequence[Any], routines: Sequence[Routine], heap: Heap) -> Any:
    """Evaluate what compiled code hands over: a routine's number, which expression, and its variables."""
    number, site, *values = arguments
    routine = routines[number]
    code, variables = routine.python_code[site], routine.for_python[site][1]
    objects = (_as_object(value, heap) for value in values)
    return eval(code, routine.outer_names() | dict(zip(variables, objects, strict=True)))


def _as_object(value: Any, heap: Heap) -> Any:
    if isinstance(value, tuple):
        return tuple(_as_object(item, heap) for item in value)
    return heap.object_at((value - heap.address) // 8) if isinstance(value, Address) else value
