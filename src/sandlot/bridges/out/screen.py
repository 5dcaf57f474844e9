"""The render modes of Gymnasium and PettingZoo, for a world's arenas."""

import logging
from typing import Any

import numpy as np

from sandlot.core.errors import SettingsError, WorldError
from sandlot.simulation.arena import Arena
from sandlot.simulation.canvas import check_drawn
from sandlot.simulation.pictures import Painter
from sandlot.simulation.window import Window

log = logging.getLogger("sandlot")
MODES = ("human", "rgb_array")
SIZE = 512  # pixels along the longer side


class Screen:
    def __init__(self, mode: str | None, title: str, frames_per_second: float) -> None:
        if mode not in (None, *MODES):
            raise SettingsError(f"render_mode is {mode!r}. Use 'human', 'rgb_array' or None.")
        self.metadata: dict[str, Any] = {"render_modes": list(MODES), "render_fps": frames_per_second}
        self._mode = mode
        self._painter = Painter(SIZE)
        self._checked = False
        self._window = Window(title) if mode == "human" else None

    def render(self, arena: Arena) -> np.ndarray | None:
        """Return a picture in the mode "rgb_array", or show it in the mode "human"."""
        if self._mode == "rgb_array":
            return self._paint(arena)
        if self._window is None:
            raise SettingsError("There is nothing to render with. Pass render_mode='rgb_array' or 'human'.")
        if not self._window.closed:
            self._window.show(self._paint(arena), self.metadata["render_fps"])
        return None

    def close(self) -> None:
        if self._window:
            self._window.close()

    def _paint(self, arena: Arena) -> np.ndarray:
        if not self._checked:
            self._checked = True
            try:
                check_drawn(arena)
            except WorldError as error:  # a library that films its training need not stop for this
                log.warning(f"The pictures are blank. {error}")
        return self._painter.paint(arena)
