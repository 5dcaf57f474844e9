"""Errors that a user can fix. Each message says what arrived, what was expected and what to try."""

import difflib
from collections.abc import Iterable

Key = tuple[str | int, ...]
"""The path to a setting, such as `("algorithm", "hidden", 0)`."""


class SandlotError(Exception):
    """A mistake outside Sandlot. The command line shows its message, without our traceback."""


class SettingsError(SandlotError, ValueError):
    """A wrong setting, argument or target. It reads `source: key: message`, with the parts that are known."""

    def __init__(self, message: str, key: Key = ()) -> None:
        super().__init__(message)
        self.message = message
        self.key = key
        self.source = ""  # a file and line, or a --set

    def __str__(self) -> str:
        key = ".".join(map(str, self.key))
        key = "" if self.source == f"--set {key}" else key  # which names it already
        return ": ".join(filter(None, (self.source, key, self.message)))


class SpaceError(SandlotError, ValueError):
    """An unsupported space, or a value that does not fit its space."""


class NonFiniteError(SandlotError, ValueError):
    """NaN or infinity in an observation, reward, action or gradient."""


class WorldError(SandlotError):
    """A world or environment that breaks the rules of the lifecycle."""


class CompileError(SandlotError):
    """A world that cannot be compiled."""


class CheckpointError(SandlotError):
    """A run folder or checkpoint that cannot be read, written or used."""


class ExportError(SandlotError):
    """A policy that cannot be exported, or an exported one that cannot be played."""


def suggest(name: str, valid: Iterable[str]) -> str:
    """Return a sentence with the valid name nearest to `name`, or with all of them if none is near."""
    names = sorted(valid)
    other_case = [each for each in names if each.lower() == name.lower()]
    if nearest := other_case or difflib.get_close_matches(name.lower() if name.isupper() else name, names, 1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Valid names: {', '.join(names)}." if names else "There are none."
