"""Gives each behaviour a file name. Behaviours are named by the player, which may send anything."""

import hashlib
import re
import unicodedata

from sandlot.training.disk import SETTINGS
from sandlot.training.folder import LOCK, safe_name
from sandlot.training.logs import METRICS, TENSORBOARD
from sandlot.training.records import CHECKPOINTS, RECORD

CONFIGURATION, LOGS, METADATA = "configuration.yaml", "run_logs", "metadata"
MOST_BYTES = 100

_IN_USE = {SETTINGS, LOCK, METRICS, TENSORBOARD, CHECKPOINTS, RECORD, CONFIGURATION, LOGS, METADATA}
_UNFIT = re.compile(
    r"""[<>:"/\\|?*]                                    # in no Windows file name
    | ^[. ] | [. ]$                                     # hidden, a parent, or trimmed by Windows
    | ^(con|prn|aux|nul|com\d|lpt\d|con(in|out)\$)\ *(\.|$)  # Windows' devices
    | \.(onnx|sandlot-draft)$                           # perhaps another behaviour's file
    """,
    re.VERBOSE,
)


class Names:
    """A name stays as it is where any file system takes it, and else gets a hash.

    Of two that differ only in case, the first to come keeps its name.
    """

    def __init__(self) -> None:
        self._stems: dict[str, str] = {}
        self._taken = set(_IN_USE)

    def __getitem__(self, behavior: str) -> str:
        stem = behavior
        while behavior not in self._stems:
            if _fits(stem) and _folded(stem) not in self._taken:
                self._stems[behavior] = stem
                self._taken.add(_folded(stem))
            digest = hashlib.sha256(stem.encode(errors="surrogatepass")).hexdigest()
            stem = f"{safe_name(behavior)}-{digest[:8]}"
        return self._stems[behavior]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def _fits(name: str) -> bool:
    return name.isprintable() and 0 < len(name.encode()) <= MOST_BYTES and not _UNFIT.search(_folded(name))
