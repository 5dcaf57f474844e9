"""Creatures that find food with rays. The well fed give birth, and the hungry die."""

import math

import numpy as np

from sandlot import Action, Agent, Agents, Arena, Canvas, RaySensor, Shapes, VectorSensor, keyboard, parameter

RADIUS, FOOD_RADIUS = 0.04, 0.03
SPEED, TURN = 0.02, 0.3
MEAL = 0.25  # of energy. A forager begins with 1, and gives that to a child once it has 2
WALL = 1.06
AHEAD = 2  # the middle ray


class Forager(Agent):
    """Turn, and run. Each meal pays 1, and starving costs 1."""

    continuous_actions = 2
    eyes = RaySensor(["food", "forager", "wall"], rays=5, spread=1.6, length=0.5, thickness=0.1)

    arena: "Foragers"
    x: float
    y: float
    heading: float
    energy: float

    def on_episode_begin(self) -> None:
        self.x, self.y = self.rng.uniform(-1.0, 1.0), self.rng.uniform(-1.0, 1.0)
        self.heading, self.energy = self.rng.uniform(-math.pi, math.pi), 1.0

    def pose(self) -> tuple[float, float, float]:
        return self.x, self.y, self.heading

    def collect_shapes(self, shapes: Shapes) -> None:
        shapes.circle(self.x, self.y, RADIUS, "forager")

    def collect_observations(self, sensor: VectorSensor) -> None:
        sensor.add(self.energy)

    def on_action_received(self, action: Action) -> None:
        self.heading += TURN * action.continuous[0]
        speed = SPEED * (1.0 + action.continuous[1]) / 2
        self.x = min(max(self.x + speed * math.cos(self.heading), -1.0), 1.0)
        self.y = min(max(self.y + speed * math.sin(self.heading), -1.0), 1.0)
        self.energy -= self.arena.hunger
        food = self.arena.food
        for piece in range(len(food)):
            if (food[piece, 0] - self.x) ** 2 + (food[piece, 1] - self.y) ** 2 < (RADIUS + FOOD_RADIUS) ** 2:
                food[piece] = self.rng.uniform(-1.0, 1.0, 2)  # it grows again elsewhere
                self.energy = min(self.energy + MEAL, 2.0)
                self.add_reward(1.0)
        if self.energy <= 0.0:
            self.add_reward(-1.0)
            self.despawn()
        elif self.energy == 2.0 and not self.arena.foragers.full:
            child = self.arena.foragers.spawn()
            child.x, child.y, self.energy = self.x, self.y, 1.0

    def heuristic(self, action: Action) -> None:
        food = self.eyes.nearest("food")
        action.continuous[1] = 1.0
        if keyboard.active:
            action.continuous[0] = keyboard.axis("right", "left")
            action.continuous[1] = 1.0 if keyboard.pressed("up") else -1.0
        elif food is not None:
            action.continuous[0] = 0.0 if self.eyes.sees(AHEAD, "food") else self.eyes.angles[food] / TURN
        elif self.eyes.sees(AHEAD, "wall") and self.eyes.distance(AHEAD) < 0.25:
            action.continuous[0] = 1.0

    def draw(self, canvas: Canvas) -> None:
        nose_x, nose_y = self.x + 0.07 * math.cos(self.heading), self.y + 0.07 * math.sin(self.heading)
        canvas.line(self.x, self.y, nose_x, nose_y, "white", 0.015)
        canvas.circle(self.x, self.y, RADIUS, (255, 50 + 100 * self.energy, 60))  # red when it starves


class Foragers(Arena):
    max_step = 500
    hunger: float = parameter(0.006)
    foragers = Agents(Forager, 8, capacity=16)
    food: np.ndarray = np.zeros((12, 2))

    def on_episode_begin(self) -> None:
        self.food = self.rng.uniform(-1.0, 1.0, self.food.shape)

    def on_tick(self) -> None:
        if len(self.foragers) == 0:
            self.end_episode()

    def collect_shapes(self, shapes: Shapes) -> None:
        super().collect_shapes(shapes)
        for piece in range(len(self.food)):
            shapes.circle(self.food[piece, 0], self.food[piece, 1], FOOD_RADIUS, "food")
        for side in (-WALL, WALL):
            shapes.line(side, -WALL, side, WALL, "wall")
            shapes.line(-WALL, side, WALL, side, "wall")

    def draw(self, canvas: Canvas) -> None:
        canvas.view(-WALL, -WALL, WALL, WALL)
        for x, y in self.food:
            canvas.circle(x, y, FOOD_RADIUS, "green")
        super().draw(canvas)
