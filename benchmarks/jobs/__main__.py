"""Do one job in this process. Takes a JSON request, and prints a JSON result as the last line."""

import ctypes
import json
import os
import sys
from importlib import import_module


def peak_bytes() -> int:
    """Return the most resident memory that this process has held."""
    if sys.platform == "win32":
        # PROCESS_MEMORY_COUNTERS on 64 bits: two 32-bit fields, then eight sizes, the peak first.
        counters, this_process = (ctypes.c_uint64 * 9)(), ctypes.c_void_p(-1)
        ctypes.windll.kernel32.K32GetProcessMemoryInfo(this_process, counters, ctypes.sizeof(counters))
        return counters[1]
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main() -> None:
    request = json.loads(sys.argv[1])
    if request["pinned"]:  # before any import, since libraries size their thread pools as they load
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    module, function = request["function"].split(".")
    result = getattr(import_module(f"jobs.{module}"), function)(**request["arguments"])
    print("\n" + json.dumps({**result, "peak_bytes": peak_bytes()}))


if __name__ == "__main__":
    main()
