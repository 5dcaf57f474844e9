"""The two functions through which compiled code calls back into Python. Neither is on a hot path."""

import ctypes
import threading

import llvmlite.binding

from sandlot.simulation.compiler.heap import Heap

UNWIND, GROW = "sandlot_unwind", "sandlot_grow"


class Running(threading.local):
    """The world that this thread is running."""

    heap: Heap
    frames: list[tuple[int, int]]


running = Running()


@ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)
def _unwind(routine: int, line: int) -> None:
    running.frames.append((routine, line))


@ctypes.CFUNCTYPE(None, ctypes.c_int64)
def _grow(address: int) -> None:
    running.heap.columns[(address - running.heap.address) // 8].grow()


# By name and not by address, so that cached code finds them in another process.
for _name, _function in ((UNWIND, _unwind), (GROW, _grow)):
    llvmlite.binding.add_symbol(_name, ctypes.cast(_function, ctypes.c_void_p).value)
