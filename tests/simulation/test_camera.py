import math

import numpy as np
import pytest

from sandlot import Academy, Agent, Agents, Arena, CameraSensor, keyboard
from sandlot.core.errors import WorldError
from sandlot.simulation.colors import PALETTE
from sandlot.simulation.world import World

TEAMS = ("red", "#40a0Ff")


class Rover(Agent):
    continuous_actions = 1
    above = CameraSensor(32, 24)
    ahead = CameraSensor(16, 16, grayscale=True, span=1.5, turn=True)
    x: float
    y: float
    heading: float

    def pose(self):
        return self.x, self.y, self.heading

    def on_action_received(self, action):
        self.x, self.y = self.rng.uniform(-1.5, 1.5), self.rng.uniform(-1, 1)
        self.heading += action.continuous[0]

    def heuristic(self, action):
        if keyboard.active:
            action.continuous[0] = keyboard.wait("a", "b")
        else:
            action.continuous[0] = 0.5 + keyboard.axis("left", "right") + keyboard.tapped("space")

    def draw(self, canvas):
        canvas.rect(self.x, self.y, 0.5, 0.2, TEAMS[self.index], angle=self.heading)
        canvas.line(0, 0, self.x, self.y, (255, 200 * self.y, 0), width=0.15)
        canvas.polygon([(0, 1), (self.x, self.y), (1, 0), (self.y, self.x)], "green")
        canvas.text(self.x, self.y, f"{self.heading:.1f} rad")


class Yard(Arena):
    rovers = Agents(Rover, 2)

    def draw(self, canvas):
        canvas.view(-2, -1, 2, 1)
        canvas.fill("black")
        canvas.circle(math.nan, 0, 1, "white")
        canvas.circle(0, -1e6, 1e6 - 0.8, "gray")
        super().draw(canvas)


def films(compiled):
    env = World(Yard, compiled, heuristics=True).open(3, 0)
    step, seen = env.reset()["Rover"], []
    for _ in range(50):
        seen.append({name: step.decisions.obs[name].copy() for name in ("above", "ahead")})
        step = env.step({"Rover": env.heuristic("Rover").act(step)})["Rover"]
    return {name: np.stack([each[name] for each in seen]) for name in seen[0]}


def test_pixels_are_the_same_compiled_with_text_and_the_keyboard_in_the_world():
    python, compiled = films(False), films(True)
    assert python["above"].shape == (50, 6, 24, 32, 3) and python["ahead"].shape == (50, 6, 16, 16, 1)
    for name, film in python.items():
        assert film.dtype == compiled[name].dtype == np.uint8
        assert (film == compiled[name]).all()
        assert len({frame.tobytes() for frame in film[:, 0]}) > 40


class Looker(Agent):
    """Stands at (10, 20) facing +x. A white square lies ahead of it, and a red one to its left."""

    continuous_actions = 1
    whole = CameraSensor(3, 3)
    around = CameraSensor(5, 5, span=5)
    turned = CameraSensor(5, 5, grayscale=True, span=5, turn=True)

    def pose(self):
        return 10, 20, 0.0

    def draw(self, canvas):
        canvas.view(9.5, 19.5, 12.5, 22.5)
        canvas.fill("black")
        canvas.rect(12, 20, 1, 1, "white")
        canvas.rect(10, 21, 1, 1, "red")
        canvas.text(10, 20, "unseen", "white", size=3)


def lit(camera):
    return {
        (row, column): camera.values[row, column].tolist()
        for row, column in np.argwhere(camera.values.any(2))
    }


def test_a_camera_shows_the_view_or_follows_and_turns():
    academy = Academy(Looker, compiled=False)
    academy.step()
    (looker,), white, red = academy.agents, [255] * 3, list(PALETTE["red"])
    assert lit(looker.whole) == {(2, 2): white, (1, 0): red}
    assert lit(looker.around) == {(2, 4): white, (1, 2): red}
    assert lit(looker.turned) == {(0, 2): [255], (2, 1): [129]}  # 0.3 * 232 + 0.7 * 84


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"width": 0}, "width"),
        ({"height": 10**6}, "1,024"),
        ({"span": 0}, "span"),
        ({"turn": True}, "a span"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(WorldError, match=message):
        CameraSensor(**{"width": 8, "height": 8} | settings)


def test_a_camera_that_could_only_see_blanks_is_refused():
    class Undrawn(Agent):
        continuous_actions = 1
        eye = CameraSensor(8, 8)

    class Lost(Looker):
        def pose(self):
            return math.nan, 0, 0

    for world, message in ((Undrawn, "does not draw itself"), (Lost, "has the pose")):
        with pytest.raises(WorldError, match=message):
            Academy(world, compiled=False).step()
