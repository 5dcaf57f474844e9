"""Runs one copy of a world for people to see: the loop that `watch` and `play` share."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Protocol

import numpy as np
from PIL import Image, ImageOps
from pydantic import Field

from sandlot.core.checks import check_steps
from sandlot.core.environment import Actor, Step
from sandlot.core.errors import WorldError
from sandlot.core.returns import Returns
from sandlot.core.settings import Number, Settings
from sandlot.simulation.arena import Arena
from sandlot.simulation.pictures import TICKS_PER_SECOND, Painter, ticks_per_second
from sandlot.simulation.world import World
from sandlot.training.saved import SavedRun
from sandlot.training.settings import Amount, Seed
from sandlot.training.targets import Target


class Request(Settings):
    episodes: Amount | None
    ticks: Amount | None
    seed: Seed
    speed: Annotated[Number, Field(ge=0.001, le=10_000)]


@dataclass(frozen=True)
class Showing:
    """What `watch` and `play` return."""

    episodes: int
    ticks: int
    returns: dict[str, list[float]]
    """By behaviour, own and group rewards of each finished episode. In `play`, the chosen agent's alone."""
    path: Path | None
    """The GIF or the recording, if one was written."""


class Screen(Protocol):
    """A window, or a GIF."""

    most_fps: float

    @property
    def closed(self) -> bool: ...

    def show(self, frame: np.ndarray, fps: float) -> object: ...

    def wait(self, seconds: float) -> None: ...


def as_python(target: Target) -> Target:
    """One copy of a world gains little from compiling, and only Python can be shown in mid-step."""
    world = target.source
    if not (isinstance(world, World) and world.compiled):
        return target
    return dataclasses.replace(target, source=World(world.arena_class, False, world.parameters))


def players(env: Any, saved: SavedRun | None, sample: bool, seed: int) -> Callable[[str], Actor]:
    """Return who plays each behaviour: as in the run, or without one its heuristic."""
    if saved:
        return lambda name: saved.actor_for(env, name, sample, seed)
    return lambda name: env.fixed.get(name) or env.heuristic(name)


class Stage:
    """Steps an environment of one copy, and shows its ticks on a screen at their pace."""

    def __init__(self, env: Any, name: str, request: Request, size: int | tuple[int, int]) -> None:
        self.env = env
        self.arena: Arena | None = env.arenas[0] if hasattr(env, "arenas") else None
        self.name = name
        self.request = request
        self.rate = _ticks_per_second(env, self.arena) * request.speed
        self.screen: Screen | None = None
        self.ticks = self.episodes = 0
        self.returns: dict[str, list[float]] = defaultdict(list)
        self._size = size
        self._painter = Painter(size)
        self._running: dict[str, Returns] = defaultdict(Returns)
        self._ended = False
        if self.arena is not None:
            self._follow_ticks(self.arena)

    def steps(self, actor_for: Callable[[str], Actor]) -> Iterator[Mapping[str, Step]]:
        """Yield the news of each step, before anybody answers it, until a limit or the screen says stop."""
        actors: dict[str, Actor] = {}
        news = self.env.reset()
        self._show()
        while True:
            check_steps(news, self.env.behaviors, self.ticks)
            yield news
            over = self.episodes == self.request.episodes or self.ticks >= (self.request.ticks or math.inf)
            if self._ended and self.screen and self.arena is not None:
                self.screen.wait(max(0.5 / self.request.speed, 2 / self.rate))  # to see how it ended
                if not over:
                    self._show()
            self._ended = False
            if over or (self.screen and self.screen.closed):
                return
            actors |= {name: actor_for(name) for name in news if name not in actors}
            answers = {name: actors[name].act(step) for name, step in news.items()}
            news = self.env.step({name: answers[name] for name, step in news.items() if len(step.decisions)})
            if self.arena is None:
                self._ticked()

    def score(self, behavior: str, step: Step) -> None:
        finished = self._running[behavior].add(step)
        self.returns[behavior] += (finished.returns + finished.group_returns).tolist()

    def count_episode(self) -> None:
        self.episodes += 1
        self._ended = True

    def result(self, path: Path | None) -> Showing:
        return Showing(self.episodes, self.ticks, {k: v for k, v in self.returns.items() if v}, path)

    def picture(self) -> np.ndarray:
        if self.arena is not None:
            return self._painter.paint(self.arena)
        frame = self.env.render() if hasattr(self.env, "render") else None
        if not (isinstance(frame, np.ndarray) and frame.ndim == 3 and frame.dtype == np.uint8):
            raise WorldError(
                f'{self.name} gives no picture. It must take render_mode="rgb_array", and its render() must '
                "then return a uint8 array of (height, width, 3)."
            )
        image, size = Image.fromarray(frame).convert("RGB"), self._size
        return np.array(ImageOps.contain(image, (size, size) if isinstance(size, int) else size))

    def _follow_ticks(self, arena: Any) -> None:
        """A step may take many ticks, and an episode's final state is gone soon after `on_tick`."""
        on_tick = arena.on_tick

        def tick_and_show() -> None:
            on_tick()
            self._ticked()

        arena.on_tick = tick_and_show

    def _ticked(self) -> None:
        self.ticks += 1
        self._show(self.ticks)

    def _show(self, tick: int = 0) -> None:
        """Where ticks come faster than frames can, leave some out. The world never learns of that."""
        if self.screen and not self.screen.closed:
            stride = math.ceil(self.rate / self.screen.most_fps)
            if tick % stride == 0:
                self.screen.show(self.picture(), self.rate / stride)


def _ticks_per_second(env: Any, arena: Arena | None) -> float:
    if arena is None:
        return getattr(env, "render_fps", None) or TICKS_PER_SECOND
    pace = ticks_per_second(arena)
    if not (isinstance(pace, int | float) and 0 < pace < math.inf):
        raise WorldError(f"ticks_per_second is {pace!r}. It must be a number above 0.")
    return pace
