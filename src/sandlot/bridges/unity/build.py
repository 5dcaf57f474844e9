"""Finds a player build's executable, and runs it so that it cannot outlive the trainer."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from sandlot.bridges.unity.errors import UnityError
from sandlot.bridges.unity.settings import UnitySettings

_SUFFIXES = {"win32": (".exe",), "darwin": (".app",)}
_LINUX_SUFFIXES = (".x86_64", ".x86")
_ALL_SUFFIXES = (".exe", ".app", *_LINUX_SUFFIXES)
# Its input ends when the trainer does, even by SIGKILL. A player that is hung, or that has yet to
# connect, would not notice.
_WATCHDOG = 'read line; kill -s KILL -- "-$0"'


def find_executable(build: Path, platform: str = sys.platform) -> Path:
    """`build` is the executable, with any platform's suffix or none, or a folder that holds one build."""
    build = Path(os.path.abspath(build.expanduser()))
    suffixes = _SUFFIXES.get(platform, _LINUX_SUFFIXES)
    stem = build.with_suffix("") if build.suffix in _ALL_SUFFIXES else build
    named = [Path(f"{stem}{suffix}") for suffix in suffixes]
    own = [build] if build.suffix in suffixes else []
    found = [path for each in (*own, *named, stem) for path in _executables(each)][:1]
    if not found and os.path.isdir(build):
        inside = (each for suffix in suffixes for each in sorted(build.glob(f"*{suffix}")))
        found = [path for each in inside if "CrashHandler" not in each.name for path in _executables(each)]
    if len(found) > 1:
        raise UnityError(f"{build} holds several builds. Name one: {', '.join(map(str, found))}.")
    if not found:
        others = [f"{stem}{suffix}" for suffix in _ALL_SUFFIXES if os.path.exists(f"{stem}{suffix}")]
        hint = f" {others[0]} is not a build for this system." if others else ""
        raise UnityError(
            f"There is no Unity build at {build}, with or without {' or '.join(suffixes)}.{hint}"
        )
    if not os.access(found[0], os.X_OK):
        raise UnityError(f"{found[0]} is not executable. Allow that with chmod +x.")
    return found[0]


def _executables(path: Path) -> list[Path]:
    if path.suffix != ".app":
        return [path] if os.path.isfile(path) else []
    # The binary is named after the product, which the bundle need not be.
    files = sorted(path.glob("Contents/MacOS/[!.]*"), key=lambda file: (not os.access(file, os.X_OK), file))
    return files[:1]


def arguments(settings: UnitySettings, copy: int, port: int, log: Path | None) -> list[str]:
    draws = copy == 0 if settings.graphics == "first" else settings.graphics
    headless = [] if draws else ["-nographics", "-batchmode"]
    return [*headless, "--mlagents-port", str(port), *(["-logFile", str(log)] if log else []), *settings.args]


def log_file(settings: UnitySettings, copy: int, logs: Path | None) -> Path | None:
    """Return None if Unity is to choose, or the user's arguments do."""
    chosen = any(argument.lower() == "-logfile" for argument in settings.args)
    return None if chosen or logs is None else logs.absolute() / f"Player-{copy}.log"


class Process:
    """A running build, and whatever that starts. Ctrl-C does not reach it, so the trainer can save first."""

    def __init__(self, executable: Path, args: list[str]) -> None:
        self._watchdog: subprocess.Popen[bytes] | None = None
        try:
            self._child = subprocess.Popen(
                [executable, *args],
                stdin=subprocess.DEVNULL,
                # Unity is talkative, and our own output may be JSON. "-logFile -" asks to see it.
                stdout=2 if "-" in args else subprocess.DEVNULL,
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        except (OSError, ValueError) as error:
            raise UnityError(f"Cannot start {executable}: {error}.") from None
        if sys.platform != "win32":
            command = ["/bin/sh", "-c", _WATCHDOG, str(self._child.pid)]
            self._watchdog = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)

    def ending(self) -> str | None:
        """Say how it has ended, if it has."""
        if (status := self._child.poll()) is None:
            return None
        return f"exited with status {status}" if status >= 0 else f"exited on signal {-status}"

    def wait(self, seconds: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(seconds)

    def kill(self) -> None:
        if sys.platform == "win32":
            with suppress(psutil.Error):
                for child in psutil.Process(self._child.pid).children(recursive=True):
                    child.kill()
        else:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, signal.SIGKILL)
        for process in filter(None, (self._child, self._watchdog)):
            process.kill()
            process.communicate()
