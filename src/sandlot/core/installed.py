"""Tells the user's own files from those of Python and its packages."""

import sysconfig
from pathlib import Path


def is_installed(file: Path) -> bool:
    """Whether a file belongs to Python, to an installed package or to Sandlot, rather than to the user."""
    homes = Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1]
    return any(map(file.is_relative_to, homes)) or bool({"site-packages", "dist-packages"} & set(file.parts))
