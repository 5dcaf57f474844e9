"""Draws one scene over and over."""

import time
from collections.abc import Callable

import numpy as np

from sandlot import Actions, Agent, CameraSensor, Canvas
from sandlot.simulation.pictures import Painter
from sandlot.simulation.world import World

COPIES = 16
SECONDS = 1.5


class Scene(Agent):
    """Ten each of circles, turned rectangles, lines and triangles, about a tenth of the picture across."""

    continuous_actions = 1
    places: np.ndarray = np.zeros((10, 2))

    def on_episode_begin(self) -> None:
        self.places = self.rng.uniform(-0.8, 0.8, (10, 2))

    def draw(self, canvas: Canvas) -> None:
        for index in range(10):
            x, y = self.places[index, 0], self.places[index, 1]
            canvas.circle(x, y, 0.1, "red")
            canvas.rect(-x, y, 0.2, 0.1, "green", angle=x)
            canvas.line(x, -y, x + 0.2, 0.1 - y, "white", width=0.02)
            canvas.polygon([(y, x), (y + 0.2, x), (y, x + 0.2)], "blue")
        canvas.text(-1, 1, f"Tick {self.step_count}")


def window(side: int) -> dict[str, float]:
    env, painter = World(Scene, compiled=False).open(1, 0), Painter(side)
    env.reset()
    return {"rate": _rate(lambda: painter.paint(env.arenas[0]))}


def camera(side: int, compiled: bool) -> dict[str, float]:
    """Whole steps are timed, so handing the pictures to a policy is included."""

    class Seen(Scene):
        eye = CameraSensor(side, side)

    env = World(Seen, compiled).open(COPIES, 0)
    env.reset()
    actions = {"Seen": Actions(np.zeros((COPIES, 1)), np.zeros((COPIES, 0), int))}
    return {"rate": COPIES * _rate(lambda: env.step(actions))}


def _rate(work: Callable[[], object]) -> float:
    work()
    calls, start = 0, time.process_time()
    while (elapsed := time.process_time() - start) < SECONDS:
        work()
        calls += 1
    return calls / elapsed
