"""Where compiled code is kept between runs."""

import os
from pathlib import Path

import platformdirs


def cache_folder(name: str) -> Path:
    """Return the folder for one kind of compiled code: under `SANDLOT_CACHE`, or the user's cache."""
    return Path(os.environ.get("SANDLOT_CACHE") or platformdirs.user_cache_dir("sandlot")) / name
