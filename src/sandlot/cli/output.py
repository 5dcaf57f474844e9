"""What the commands print. It is all plain text, so nothing that a user wrote is read as markup."""

import io
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from traceback import StackSummary, TracebackException
from typing import Any

from cyclopts import CycloptsError

from sandlot.core.errors import SandlotError


def report(result: dict[str, Any] | list[str]) -> None:
    """Print a command's result: facts as one JSON object, or lines."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe on Windows cannot hold every name
    print(json.dumps(result) if isinstance(result, dict) else "\n".join(result))


@contextmanager
def results_only(wanted: bool) -> Iterator[None]:
    """Send what a world prints to standard error, also from a native library or a child process."""
    if not wanted:
        yield
        return
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        if os.name == "posix":
            import ctypes

            ctypes.CDLL(None).fflush(None)  # C keeps a buffer of its own
        os.dup2(stdout, 1)
        os.close(stdout)


def explain(error: BaseException) -> None:
    """Print an error: the user's own frames if it came through their code, and else just its message.

    Only a fault that is neither the user's nor foreseen keeps its whole traceback, for a bug report.
    """
    notes = getattr(error, "__notes__", [])
    if isinstance(error, KeyboardInterrupt):
        print("Interrupted.", *notes, sep="\n", file=sys.stderr)
        return
    whole, theirs = TracebackException.from_exception(error), TracebackException.from_exception(error)
    _keep_user_frames(theirs)
    if theirs.stack or isinstance(error, SyntaxError):
        print("".join(theirs.format()), end="", file=sys.stderr)
    elif isinstance(error, SandlotError | CycloptsError | OSError | MemoryError):
        print(f"Error: {str(error) or type(error).__name__}", *notes, sep="\n", file=sys.stderr)
    else:
        print("".join(whole.format()), end="", file=sys.stderr)


def _keep_user_frames(trace: TracebackException) -> None:
    from sandlot.core.cache import cache_folder
    from sandlot.core.installed import is_installed

    def is_users(name: str) -> bool:
        file = Path(name)
        return not (name.startswith("<") or is_installed(file) or file.is_relative_to(cache_folder("")))

    trace.stack = StackSummary.from_list([frame for frame in trace.stack if is_users(frame.filename)])
    for earlier in (trace.__cause__, trace.__context__, *(trace.exceptions or ())):
        if earlier is not None:
            _keep_user_frames(earlier)
