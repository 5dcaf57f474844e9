"""The keys of a person who plays an agent, for its `heuristic` to read.

    def heuristic(self, action):
        if keyboard.active:  # only while a person plays this agent
            action.continuous[0] = keyboard.axis("left", "right")  # -1, 0 or 1
            action.discrete[0] = keyboard.pressed("up")  # held
            action.discrete[1] = keyboard.tapped("space")  # once for each stroke
        else:
            ...  # a script, which compiles

In a game of turns, `wait` stops the world until one of some keys is struck, and returns that key's place:

    if keyboard.active:
        action.discrete[0] = keyboard.wait("1", "2", "3")
        while not action.allowed(0, action.discrete[0]):
            action.discrete[0] = keyboard.wait("1", "2", "3")

Keys are "a" to "z", "0" to "9", "left", "right", "up", "down", "space", "enter", "tab", "backspace", "shift"
and "ctrl". A world's class may set `ticks_per_second` (30), the pace at which it is played and watched.
"""

import contextlib
import string
from collections import deque
from collections.abc import Callable, Iterator
from typing import ClassVar

from sandlot.core.errors import WorldError, suggest

_as_python = True  # the compiler reads this as False, and nobody is at the keys of compiled code
_NAMED = ("left", "right", "up", "down", "space", "enter", "tab", "backspace", "shift", "ctrl")
KEYS = frozenset((*string.ascii_lowercase, *string.digits, *_NAMED))


class Keys:
    """What a window has heard."""

    def __init__(self) -> None:
        self.held: set[str] = set()
        self.taps: deque[str] = deque(maxlen=64)  # oldest first
        self._idle: Callable[[], None] = lambda: None
        self._waited = False

    def press(self, key: str) -> None:
        self.held.add(key)
        self.taps.append(key)

    def release(self, key: str) -> None:
        self.held.discard(key)

    @contextlib.contextmanager
    def decision(self, idle: Callable[[], None]) -> Iterator[None]:
        """Give these keys to the heuristic that runs inside. While it waits, `idle` listens for more."""
        keyboard.active, keyboard._keys = True, self
        self._idle, self._waited = idle, False
        try:
            yield
        finally:
            keyboard.active, keyboard._keys = False, _UNTOUCHED
        # A second stroke of one key is kept for the next decision, as is all that was typed ahead of `wait`.
        for key in () if self._waited else set(self.taps):
            self.taps.remove(key)

    def wait(self, wanted: list[str]) -> int:
        if not wanted:
            raise WorldError('keyboard.wait needs keys to wait for, as in keyboard.wait("left", "right").')
        self._waited = True
        while True:
            while not self.taps:
                self._idle()
            if (key := self.taps.popleft()) in wanted:
                return wanted.index(key)


_UNTOUCHED = Keys()


class keyboard:  # a class and not an object, since the compiler can follow calls into a class
    """For use inside `heuristic`. While nobody plays the agent, no key is down."""

    active: ClassVar[bool] = False
    """Whether a person plays the agent whose heuristic is running."""
    _keys: ClassVar[Keys] = _UNTOUCHED

    @staticmethod
    def pressed(key: str) -> bool:
        """Whether a key is down, or was at any time since the last decision."""
        if _as_python:
            return keyboard.tapped(key) or key in keyboard._keys.held
        else:
            return False

    @staticmethod
    def tapped(key: str) -> bool:
        """Whether a key went down since the last decision. Each stroke shows in one decision."""
        if _as_python:
            return _checked(key) in keyboard._keys.taps
        else:
            return False

    @staticmethod
    def axis(negative: str, positive: str) -> int:
        """-1 or 1 while one of two keys is pressed, and otherwise 0."""
        return int(keyboard.pressed(positive)) - int(keyboard.pressed(negative))

    @staticmethod
    def wait(*keys: str) -> int:
        """Stop the world until one of `keys` is struck, and return its place among them."""
        if _as_python and keyboard.active:
            return keyboard._keys.wait([_checked(key) for key in keys])
        raise WorldError(
            "keyboard.wait was called with nobody at the keys. Put it under `if keyboard.active:`."
        )


def _checked(key: str) -> str:
    if not isinstance(key, str) or key not in KEYS:
        raise WorldError(f"There is no key {key!r}. {suggest(str(key).lower(), KEYS)}")
    return key
