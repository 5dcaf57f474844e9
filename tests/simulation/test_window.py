import sys
import time

import numpy as np
import pygame
import pytest

from sandlot import keyboard
from sandlot.core.errors import WorldError
from sandlot.simulation.window import NoWindowError, Window

FRAME = np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)


@pytest.fixture
def window(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    with Window() as window:
        window.show(FRAME)
        yield window


def post(*strokes):
    """The stroke "+a" presses a key, "-a" releases it, and "a" does both."""
    for stroke in strokes:
        for kind in {"+": [pygame.KEYDOWN], "-": [pygame.KEYUP]}.get(
            stroke[0], [pygame.KEYDOWN, pygame.KEYUP]
        ):
            pygame.event.post(pygame.Event(kind, key=pygame.key.key_code(stroke.lstrip("+-"))))


def decide(window, heuristic, *strokes):
    post(*strokes)
    window.show(FRAME)
    with window.keys.decision(idle=lambda: (post("x", "2"), window.wait(0))):
        return heuristic()


def test_it_shows_the_picture_at_the_pace_asked_for(window):
    start = time.monotonic()
    assert all(window.show(FRAME, fps=50) for _ in range(10))
    assert time.monotonic() - start > 0.17
    assert (pygame.surfarray.array3d(window._window.get_surface()).swapaxes(0, 1) == FRAME).all()


@pytest.mark.parametrize(
    "close", [lambda: post("escape"), lambda: pygame.event.post(pygame.Event(pygame.QUIT))]
)
def test_closing_ends_a_wait_at_once(window, close):
    close()
    assert not window.show(FRAME, fps=1e-6) and not window.show(FRAME)


def test_a_resized_window_keeps_the_pictures_shape(window):
    window._window.size = 90, 40
    window.show(np.full_like(FRAME, 255))
    columns, rows, _ = np.nonzero(pygame.surfarray.array3d(window._window.get_surface()))
    assert (columns.min(), columns.max(), rows.min(), rows.max()) == (15, 74, 0, 39)


def test_a_held_key_stays_pressed_and_taps_once(window):
    def look():
        return keyboard.axis("left", "right"), keyboard.tapped("left")

    seen = [decide(window, look, *strokes) for strokes in (["+left"], [], ["+right"], ["-left"], ["-right"])]
    assert seen == [(-1, True), (-1, False), (0, False), (1, False), (0, False)]


def test_no_stroke_between_decisions_is_lost(window):
    def look():
        return keyboard.pressed("enter"), keyboard.tapped("7")

    seen = [decide(window, look, *strokes) for strokes in (["return", "7", "[7]"], [], [])]
    assert seen == [(True, True), (False, True), (False, False)]


def test_wait_takes_what_was_typed_ahead_in_order_and_then_listens(window):
    seen = [decide(window, lambda: keyboard.wait("1", "2", "3"), *keys) for keys in (["3", "q", "1"], [], [])]
    assert seen == [2, 0, 1]


def test_keys_reach_only_the_decision_that_they_are_given_to(window):
    assert decide(window, lambda: keyboard.active and keyboard.pressed("a"), "+a")
    assert not keyboard.active and not keyboard.pressed("a")
    with pytest.raises(WorldError, match=r"if keyboard\.active"):
        keyboard.wait("a")


@pytest.mark.parametrize("name", ["Left", "lefft"])
def test_a_wrong_key_gets_a_suggestion(name):
    with pytest.raises(WorldError, match="Did you mean 'left'"):
        keyboard.pressed(name)


def test_a_missing_pygame_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygame", None)
    with pytest.raises(NoWindowError, match=r'pip install "\.\[window\]"'):
        Window()


def test_a_container_is_known_to_have_no_screen_without_asking_sdl(monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(pygame.display, "init", lambda: pytest.fail("SDL prints errors of its own"))
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(NoWindowError, match="no screen"):
        Window()
