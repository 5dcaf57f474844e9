"""Balance a pole on a cart, with the dynamics, limits and rewards of Gymnasium's CartPole-v1."""

import math

from sandlot import Action, Agent, Canvas, VectorSensor, keyboard

GRAVITY = 9.8
FORCE = 10.0
HALF_LENGTH = 0.5
TOTAL_MASS = 1.1
POLE_MOMENT = 0.1 * HALF_LENGTH / TOTAL_MASS  # of the pole's mass, as a share of all
INERTIA = HALF_LENGTH * 4 / 3
DT = 0.02
MAX_X = 2.4
MAX_ANGLE = math.radians(12)


class CartPole(Agent):
    """Push left or right. Each tick pays 1, until the pole falls or the cart leaves the track."""

    discrete_branches = (2,)
    max_step = 500
    ticks_per_second = 25  # half of real time, so that a person stands a chance

    x: float
    speed: float
    angle: float
    spin: float

    def on_episode_begin(self) -> None:
        self.x = self.rng.uniform(-0.05, 0.05)
        self.speed = self.rng.uniform(-0.05, 0.05)
        self.angle = self.rng.uniform(-0.05, 0.05)
        self.spin = self.rng.uniform(-0.05, 0.05)

    def collect_observations(self, sensor: VectorSensor) -> None:
        sensor.add(self.x, self.speed, self.angle, self.spin)

    def on_action_received(self, action: Action) -> None:
        force = FORCE if action.discrete[0] else -FORCE
        sin, cos = math.sin(self.angle), math.cos(self.angle)
        push = force / TOTAL_MASS + POLE_MOMENT * self.spin * self.spin * sin
        turn = (GRAVITY * sin - cos * push) / (INERTIA - POLE_MOMENT * cos * cos)

        self.x += DT * self.speed
        self.speed += DT * (push - POLE_MOMENT * turn * cos)
        self.angle += DT * self.spin
        self.spin += DT * turn

        self.add_reward(1.0)
        if abs(self.x) > MAX_X or abs(self.angle) > MAX_ANGLE:
            self.end_episode()

    def heuristic(self, action: Action) -> None:
        if keyboard.active:  # with no key down, pushes to either side take turns
            push = keyboard.axis("left", "right") or self.step_count % 2
            action.discrete[0] = push > 0
        else:
            action.discrete[0] = 0.1 * self.x + 0.3 * self.speed + 3 * self.angle + self.spin > 0

    def draw(self, canvas: Canvas) -> None:
        canvas.view(-MAX_X - 0.4, -0.8, MAX_X + 0.4, 1.6)
        canvas.line(-MAX_X, -0.16, MAX_X, -0.16, "gray", 0.03)
        canvas.rect(self.x, 0.0, 0.5, 0.28, "blue")
        tip_x, tip_y = 2 * HALF_LENGTH * math.sin(self.angle), 2 * HALF_LENGTH * math.cos(self.angle)
        canvas.line(self.x, 0.0, self.x + tip_x, tip_y, "orange", 0.08)
