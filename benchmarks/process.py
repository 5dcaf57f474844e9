"""Runs one job in a fresh process."""

import json
import os
import subprocess
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from libraries import Library
from output import progress

HERE = Path(__file__).resolve().parent

Result = dict[str, Any]


class JobError(Exception):
    """A job's process failed."""


@dataclass(frozen=True)
class Job:
    library: Library
    function: str
    """`module.function` under `jobs/`."""
    arguments: dict[str, Any] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    """Added to the process's environment."""
    pinned: bool = False
    """Whether the process is held to one core."""

    def given(self, **arguments: Any) -> Self:
        return replace(self, arguments=self.arguments | arguments)

    def caching_in(self, folder: str) -> Self:
        """Return this job with a cache of compiled code apart from the user's."""
        return replace(self, variables=self.variables | {"SANDLOT_CACHE": folder})

    def run(self) -> Result:
        """Return what the function returns, with the whole process's `wall_seconds` and `peak_bytes`."""
        request = json.dumps({"function": self.function, "arguments": self.arguments, "pinned": self.pinned})
        start = time.perf_counter()
        done = subprocess.run(
            [self.library.python, "-m", "jobs", request],
            cwd=HERE,
            env=os.environ | {"JAX_PLATFORMS": "cpu"} | self.variables,
            capture_output=True,
            text=True,
            errors="replace",
        )
        seconds = time.perf_counter() - start
        if done.returncode:
            progress(done.stderr)
            last_line = done.stderr.strip().rpartition("\n")[2]
            raise JobError(f"{self.function} exited with status {done.returncode}. {last_line}")
        return json.loads(done.stdout.splitlines()[-1]) | {"wall_seconds": seconds}
