"""Reading and writing demonstrations, in Sandlot's own format or as Unity's `.demo` files."""

import os
from pathlib import Path

from sandlot.core.demo_file import SIGNATURE, DemoError
from sandlot.core.demo_writer import EpisodeWriter, Format, OwnFormat
from sandlot.core.demos import Demo, explained, joined, read_recording


def read_demo(path: str | os.PathLike[str], *, flat_images: bool | None = None) -> Demo:
    """Read a recording, of Sandlot's or Unity's, or all the `.demo` files in a folder by order of name.

    One whose recorder was killed gives what it holds, with a warning. `flat_images` says whether a `.demo`
    file's uncompressed images lie in their declared order. By default their values decide.
    """
    path = Path(path).expanduser()
    if not os.path.isdir(path):
        return _read_file(path, flat_images)
    with explained("read", path):  # "._" marks what macOS leaves beside a file on a foreign disk
        files = [file for file in sorted(path.iterdir()) if _is_named_demo(file) and file.name[:2] != "._"]
    if not files:
        raise DemoError(f"Cannot read the recording {path}: it is a folder with no .demo files.")
    return joined([_read_file(file, flat_images) for file in files], path)


class DemoWriter(EpisodeWriter):
    """Records the agents that it is attached to with `agent.add_writer`. They must have the same spaces.

    Each episode is in the file once it has ended. `close`, or the end of a `with` block, adds the open ones.
    A name that ends in `.demo` gives Unity's format.
    """

    def __init__(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        path = Path(path).expanduser()
        super().__init__(path, _unity_format(path) if _is_named_demo(path) else OwnFormat(), overwrite)


def _is_named_demo(path: Path) -> bool:
    return path.suffix.lower() == ".demo"


def _read_file(path: Path, flat_images: bool | None) -> Demo:
    with explained("read", path), path.open("rb") as file:
        start = file.read(len(SIGNATURE))
    # Unity's format has no signature, but its header's length is followed by "version 1".
    if SIGNATURE.startswith(start) or not (_is_named_demo(path) or start[1:3] == b"\x08\x01"):
        return read_recording(path)
    from sandlot.bridges.unity.errors import require_unity

    require_unity()
    from sandlot.bridges.unity.demo_reader import read_unity_demo

    return read_unity_demo(path, flat_images)


def _unity_format(path: Path) -> Format:
    from sandlot.bridges.unity.errors import require_unity

    require_unity()
    from sandlot.bridges.unity.demo_format import UnityFormat

    return UnityFormat(path.stem)
