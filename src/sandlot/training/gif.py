"""Writes a GIF frame by frame, so that memory does not grow with its length."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np
from PIL import GifImagePlugin, Image

from sandlot.core.errors import SettingsError, WorldError

MAX_SECONDS = 120
MAX_BYTES = 100_000_000
_CLEAR = 255  # the colour that lets the frame before show through


class Gif:
    """Takes pictures as a `Window` does, and is `closed` once full. The file appears when it is finished."""

    most_fps = 100 / 3  # delays are in hundredths of a second, and browsers stretch the shortest

    def __init__(self, path: Path, overwrite: bool = False) -> None:
        if path.suffix.lower() != ".gif" or path.is_dir():
            raise SettingsError(f"Cannot write a GIF to {path}. Name a file that ends in .gif.")
        if os.path.lexists(path) and not overwrite:
            raise SettingsError(f"{path} exists. Name another file, or replace it with --force.")
        self.path = path
        self.seconds = 0.0
        path.parent.mkdir(parents=True, exist_ok=True)
        self._draft = path.with_name(f"{path.name}.{os.getpid()}.draft")
        self._file = self._draft.open("xb")
        self._written: np.ndarray | None = None
        self._pending: np.ndarray | None = None  # its delay is known when a different frame comes
        self._hundredths = 0

    @property
    def closed(self) -> bool:
        return self.seconds >= MAX_SECONDS or self._file.tell() >= MAX_BYTES

    def show(self, frame: np.ndarray, fps: float) -> None:
        if self._pending is not None and frame.shape != self._pending.shape:
            raise WorldError(
                f"A GIF has one size, but a picture of {frame.shape} follows {self._pending.shape}."
            )
        if self._pending is None or not np.array_equal(frame, self._pending):
            self._write_pending()
            self._pending = frame
        self.wait(1 / fps)

    def wait(self, seconds: float) -> None:
        self.seconds = min(self.seconds + seconds, MAX_SECONDS)

    def __enter__(self) -> Gif:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        """Ctrl-C keeps what there is. An error leaves no file."""
        try:
            if self._pending is not None and kind in (None, KeyboardInterrupt):
                with self._file:
                    self._write_pending()
                    self._file.write(b";")
                self._draft.replace(self.path)
                if error:
                    error.add_note(f"What was drawn is in {self.path}")
        finally:
            self._file.close()
            self._draft.unlink(missing_ok=True)

    def _write_pending(self) -> None:
        frame, before = self._pending, self._written
        if frame is None or frame is before:
            return
        changed = np.ones(frame.shape[:2], bool) if before is None else (frame != before) @ np.ones(3, bool)
        rows, columns = (np.flatnonzero(changed.any(axis)) for axis in (1, 0))
        box = slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
        # Only the pixels that changed get colours, from a palette of their own. Median cut keeps them
        # exact where they fit; the octree, which newer Pillows default to, merges near ones.
        pixels = Image.fromarray(frame[box][changed[box]][None])
        colored = pixels.quantize(_CLEAR, Image.Quantize.MEDIANCUT)
        indices = np.full(changed[box].shape, _CLEAR, np.uint8)
        indices[changed[box]] = np.asarray(colored)[0]
        image = Image.fromarray(indices)
        image.putpalette(bytes(colored.getpalette() or ()).ljust(3 * 256, b"\0"))

        delay = max(2, round(100 * self.seconds) - self._hundredths)
        parts = GifImagePlugin.getheader(image.copy(), info={"loop": 0})[0] if before is None else []
        style = {"duration": 10 * delay, "disposal": 1, "include_color_table": True}
        if before is not None:
            style["transparency"] = _CLEAR
        parts += GifImagePlugin.getdata(image, (int(columns[0]), int(rows[0])), **style)
        self._file.write(b"".join(parts))
        self._written, self._hundredths = frame, self._hundredths + delay
