"""Keeps a peer's slow runs, so that each is made once per machine."""

import hashlib
import json
import platform
from collections.abc import Sequence
from pathlib import Path

import machine
from libraries import PEERS
from process import HERE, Job, Result

SLOW_SECONDS = 120


def recall(jobs: Sequence[Job]) -> Result | None:
    """Return the result kept for a peer whose candidate settings give `jobs`, if there is one."""
    path = _path(jobs)
    return json.loads(path.read_text()) if path.exists() else None


def keep_if_slow(jobs: Sequence[Job], result: Result) -> bool:
    if slow := result["wall_seconds"] >= SLOW_SECONDS:
        path = _path(jobs)
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(result))
    return slow


def _path(jobs: Sequence[Job]) -> Path:
    """Name a file after everything that could change the result."""
    module = jobs[0].function.partition(".")[0]
    code = [(HERE / "jobs" / f"{name}.py").read_text("utf-8") for name in (module, "method")]
    key = repr((platform.node(), machine.describe(), jobs[0].library.versions, jobs, code))
    return PEERS / "remembered" / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"
