"""The functions through which compiled code calls back into Python. None is on a hot path."""

import ctypes
import sys
import threading
from collections.abc import Callable
from typing import Any

import llvmlite.binding

from sandlot.simulation.compiler.heap import Heap

UNWIND, GROW, CLOCK = "sandlot_unwind", "sandlot_grow", "sandlot_clock"
# The C function behind `time.perf_counter_ns`. It needs no lock, and writes to its first argument.
_clock = getattr(
    ctypes.pythonapi,
    "PyTime_PerfCounterRaw" if sys.version_info >= (3, 13) else "_PyTime_GetPerfCounterWithInfo",
)


class Running(threading.local):
    """The world that this thread is running."""

    heap: Heap
    frames: list[tuple[int, int]]
    evaluate: Callable[[tuple[Any, ...]], None]


running = Running()


@ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)
def _unwind(routine: int, line: int) -> None:
    running.frames.append((routine, line))


@ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)
def _grow(address: int, length: int) -> None:
    running.heap.columns[(address - running.heap.address) // 8].grow(length)


def evaluate(*arguments: Any) -> None:
    running.evaluate(arguments)


# By name and not by address, so that cached code finds them in another process.
for _name, _function in ((UNWIND, _unwind), (GROW, _grow), (CLOCK, _clock)):
    llvmlite.binding.add_symbol(_name, ctypes.cast(_function, ctypes.c_void_p).value)
