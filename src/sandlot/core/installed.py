"""Tells the user's own files from those of Python and its packages."""

import functools
import sys
import sysconfig
from pathlib import Path


def is_installed(file: Path) -> bool:
    """Whether a file belongs to Python, to an installed package or to Sandlot, rather than to the user."""
    homes = Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1]
    return any(map(file.is_relative_to, homes)) or bool({"site-packages", "dist-packages"} & set(file.parts))


@functools.cache
def is_library(module: str) -> bool:
    """Whether a module belongs to Python or to an installed package."""
    filename = getattr(sys.modules.get(module), "__file__", None)
    return is_installed(Path(filename)) if filename else module.partition(".")[0] in sys.stdlib_module_names
