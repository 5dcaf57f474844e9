"""Worlds of any size, and jobs that measure what a step and a life cost in them."""

import math

import numpy as np

from jobs.in_worlds import RandomPlay
from sandlot import Academy, Agent, Agents, Arena, RaySensor
from sandlot.simulation.world import World

ROOM = 0.4  # of floor for each looker, about as in the built-in foragers


class Mortal(Agent):
    """Walks, and may die at any step."""

    continuous_actions = 2
    risk: float = 0.01
    x: float
    y: float

    def on_episode_begin(self):
        self.x, self.y = self.rng.uniform(-1.0, 1.0), self.rng.uniform(-1.0, 1.0)

    def collect_observations(self, sensor):
        sensor.add(self.x, self.y, self.x * self.y, self.x - self.y)

    def on_action_received(self, action):
        self.x += 0.05 * action.continuous[0]
        self.y += 0.05 * action.continuous[1]
        self.add_reward(-abs(self.x) - abs(self.y))
        if self.rng.random() < self.risk:
            self.despawn()

    def heuristic(self, action):
        action.continuous[0], action.continuous[1] = -self.x, -self.y


def mortals(size: int, **settings: float) -> type[Arena]:
    class Mortals(Arena):
        """A birth makes up for each death."""

        crowd = Agents(Mortal, size, capacity=2 * size, **settings)
        wanted: int = size
        births: int

        def on_tick(self):
            while len(self.crowd) < self.wanted and not self.crowd.full:
                self.crowd.spawn()
                self.births += 1

    return Mortals


class Looker(Agent):
    """Walks among food and others with a forager's rays."""

    continuous_actions = 2
    eyes = RaySensor(["food", "looker"], rays=7, spread=math.radians(120), length=0.5, thickness=0.08)
    x: float
    y: float
    heading: float

    def on_episode_begin(self):
        self.x, self.y = self.rng.uniform(0.0, self.arena.side), self.rng.uniform(0.0, self.arena.side)
        self.heading = self.rng.uniform(0.0, math.tau)

    def pose(self):
        return self.x, self.y, self.heading

    def collect_shapes(self, shapes):
        shapes.circle(self.x, self.y, 0.04, "looker")

    def on_action_received(self, action):
        self.heading += 0.3 * action.continuous[0]
        speed = 0.01 * (1.0 + action.continuous[1])
        self.x = (self.x + speed * math.cos(self.heading)) % self.arena.side
        self.y = (self.y + speed * math.sin(self.heading)) % self.arena.side


def lookers(size: int) -> type[Arena]:
    class Lookers(Arena):
        """The floor and the food grow with the crowd, so that each looker has as much in sight."""

        crowd = Agents(Looker, size)
        side: float = math.sqrt(ROOM * size)
        food: np.ndarray = np.zeros((2 * size, 2))

        def on_episode_begin(self):
            self.food = self.rng.uniform(0.0, self.side, self.food.shape)

        def collect_shapes(self, shapes):
            super().collect_shapes(shapes)
            for piece in range(len(self.food)):
                shapes.circle(self.food[piece, 0], self.food[piece, 1], 0.03, "food")

    return Lookers


def step(
    world: str, size: int, copies: int, compiled: bool, seconds: float, repeats: int
) -> dict[str, list[float]]:
    """Step `mortals` or `lookers`, with `size` agents in each copy."""
    play = RandomPlay(World(globals()[world](size), compiled).open(copies, 0), 0)
    play.rate(seconds / 4)
    return {"rates": [play.rate(seconds) for _ in range(repeats)]}


def spawn(living: int, lives: int) -> dict[str, int]:
    """Run a compiled arena until it has spawned `lives` agents."""
    academy = Academy(mortals(living, risk=0.5), compiled=True)
    [arena] = academy.arenas
    while arena.births < lives:
        academy.step()
    return {"lives": arena.births}


def add(living: int, lives: int) -> dict[str, int]:
    """Run a game that makes its own agents, until it has added `lives` of them."""
    academy, added = Academy(), 0
    while added < lives:
        for _ in range(living - len(academy.agents)):
            academy.add(Mortal()).risk = 0.5
            added += 1
        academy.step()
    return {"lives": added}
