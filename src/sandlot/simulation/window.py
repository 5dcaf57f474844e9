"""Shows pictures in a window, and hears its keys."""

from __future__ import annotations

import os
import sys
import time
from typing import Any

import numpy as np

from sandlot.core.errors import SandlotError
from sandlot.simulation.keyboard import KEYS, Keys

MOST_FPS = 60.0
FRAME = 1 / MOST_FPS
_SIGNS_OF_A_SCREEN = ("DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR", "SDL_VIDEODRIVER")
_OTHER_NAMES = {"return": "enter"} | {
    f"{side} {key}": key for side in ("left", "right") for key in ("shift", "ctrl")
}


class NoWindowError(SandlotError):
    """There is no screen, or pygame is not installed."""


class WindowClosed(BaseException):
    """Ends a wait for a key. Like Ctrl-C, it passes through a heuristic's `except Exception`."""


class Window:
    """It takes the size of the first picture, and can be resized. Escape closes it."""

    most_fps = MOST_FPS

    def __init__(self, title: str = "Sandlot") -> None:
        self._pygame = _start_pygame()
        self._title = title
        self._window: Any = None
        self._picture: Any = None
        self._due = time.monotonic()
        self.closed = False
        self.keys = Keys()

    def show(self, frame: np.ndarray, fps: float | None = None) -> bool:
        """Show uint8 [height, width, 3], and with `fps` keep to that pace. Return whether it is open."""
        if not self.closed:
            size = frame.shape[1], frame.shape[0]
            self._picture = self._pygame.image.frombytes(frame.tobytes(), size, "RGB")
            self._window = self._window or self._pygame.Window(self._title, size, resizable=True)
            self._present()
            self.wait(1 / fps if fps else 0.0)
        return not self.closed

    def wait(self, seconds: float) -> None:
        """Listen until `seconds` after the last wait was due to end, so that work between costs no pace."""
        self._due = max(self._due + seconds, time.monotonic() - FRAME)
        self._listen()
        while not self.closed and (left := self._due - time.monotonic()) > 0:
            time.sleep(min(left, FRAME))
            self._listen()

    def close(self) -> None:
        self.closed = True
        if self._window:
            self._window.destroy()
            self._window = None

    def __enter__(self) -> Window:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _present(self) -> None:
        screen, picture = self._window.get_surface(), self._picture
        place = picture.get_rect().fit(screen.get_rect())
        if picture.get_size() != screen.get_size():
            screen.fill("black")
            picture = self._pygame.transform.smoothscale(picture, place.size)
        screen.blit(picture, place)
        self._window.flip()

    def _listen(self) -> None:
        pygame = self._pygame
        for event in pygame.event.get():
            if event.type in (pygame.QUIT, pygame.WINDOWCLOSE):
                self.close()
            elif event.type in (pygame.WINDOWEXPOSED, pygame.WINDOWSIZECHANGED) and self._window:
                self._present()
            elif event.type in (pygame.KEYDOWN, pygame.KEYUP):
                name = pygame.key.name(event.key).strip("[]")  # the number pad's keys are in brackets
                name = _OTHER_NAMES.get(name, name)
                if name == "escape":
                    self.close()
                elif name in KEYS:
                    (self.keys.press if event.type == pygame.KEYDOWN else self.keys.release)(name)


def _start_pygame() -> Any:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    try:
        import pygame
    except ImportError:
        raise NoWindowError(
            'A window needs pygame-ce. In the Sandlot folder, run: pip install ".[window]"'
        ) from None
    # In a container, SDL's search for a screen makes Wayland print an error of its own.
    if sys.platform == "linux" and not any(map(os.environ.get, _SIGNS_OF_A_SCREEN)):
        raise NoWindowError("There is no screen to open a window on.")
    try:
        pygame.display.init()
    except pygame.error as error:
        raise NoWindowError(f"There is no screen to open a window on: {error}.") from None
    # With no screen, SDL settles for a driver that shows nothing.
    if pygame.display.get_driver() in ("dummy", "offscreen") and not os.environ.get("SDL_VIDEODRIVER"):
        pygame.display.quit()
        raise NoWindowError("There is no screen to open a window on.")
    pygame.event.clear()  # what an earlier window left unheard
    return pygame
