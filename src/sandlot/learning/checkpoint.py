"""A learner on disk: arrays in safetensors, and the rest in JSON. Loading runs no code from either."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from sandlot.core.errors import CheckpointError

FORMAT = 1
ARRAYS = "learner.safetensors"
DESCRIPTION = "learner.json"


def write_checkpoint(folder: Path, description: Mapping[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Write both files in full before either replaces an earlier one."""
    data = safetensors.numpy.save(arrays)
    header = {"format": FORMAT, "sha256": hashlib.sha256(data).hexdigest(), **description}
    files = {ARRAYS: data, DESCRIPTION: json.dumps(header, indent=2).encode() + b"\n"}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, contents in files.items():
            (folder / f"{name}.draft").write_bytes(contents)
        for name in files:
            (folder / f"{name}.draft").replace(folder / name)
    except OSError as error:
        raise CheckpointError(f"Cannot save a checkpoint in {folder}: {error.strerror}.") from None


def read_checkpoint(folder: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the description and the arrays, having checked that they are whole and belong together."""
    try:
        description = json.loads(_read(folder / DESCRIPTION))
        version = description["format"]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise CheckpointError(f"{folder / DESCRIPTION} is cut off, or is not from a checkpoint.") from None
    if version != FORMAT:
        raise CheckpointError(
            f"{folder / DESCRIPTION} has format {version!r}, and this Sandlot reads format {FORMAT}. "
            "Upgrade Sandlot to load a newer checkpoint."
        )
    data = _read(folder / ARRAYS)
    if hashlib.sha256(data).hexdigest() != description.get("sha256"):
        raise CheckpointError(
            f"{folder / ARRAYS} is cut off, altered or from another checkpoint: "
            f"its checksum is not the one in {DESCRIPTION}."
        )
    try:
        return description, safetensors.numpy.load(data)
    except (safetensors.SafetensorError, KeyError) as error:
        raise CheckpointError(f"{folder / ARRAYS} does not hold plain arrays: {error}.") from None


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise CheckpointError(f"Cannot read the checkpoint file {file}: {error.strerror}.") from None
