"""What the benchmarks run on."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

CAN_PIN = hasattr(os, "sched_setaffinity")
CORES = len(os.sched_getaffinity(0)) if CAN_PIN else os.cpu_count() or 1


def describe() -> str:
    system = f"{platform.system()} {platform.machine()}"
    return f"{_processor()}; cores: {CORES}; {system}; Python {platform.python_version()}"


def _processor() -> str:
    if sys.platform == "darwin":
        return subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
    if sys.platform == "linux" and (
        name := re.search("model name.*: (.*)", Path("/proc/cpuinfo").read_text())
    ):
        return name[1]
    return platform.processor() or "Unnamed processor"
