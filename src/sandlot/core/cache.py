"""Where compiled code is kept between runs."""

import hashlib
import os
import uuid
from contextlib import suppress
from pathlib import Path

import platformdirs


def cache_folder(name: str) -> Path:
    """Return the folder for one kind of compiled code: under `SANDLOT_CACHE`, or the user's cache."""
    return Path(os.environ.get("SANDLOT_CACHE") or platformdirs.user_cache_dir("sandlot")) / name


def read_cached(kind: str, name: str) -> bytes | None:
    """Return a cached file's contents, unless it is absent or damaged: bad machine code would crash."""
    try:
        data = (cache_folder(kind) / name).read_bytes()
    except OSError:
        return None
    return data[32:] if hashlib.sha256(data[32:]).digest() == data[:32] else None


def write_cached(kind: str, name: str, data: bytes) -> None:
    """Cache a file if the disk allows. Another process sees all of it or none."""
    draft = cache_folder(kind) / f"{uuid.uuid4().hex}.draft"
    with suppress(OSError):
        draft.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            draft.write_bytes(hashlib.sha256(data).digest() + data)
            draft.replace(draft.with_name(name))
        finally:
            draft.unlink(missing_ok=True)
