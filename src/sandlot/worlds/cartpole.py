"""Balance a pole on a cart, with the dynamics, limits and rewards of Gymnasium's CartPole-v1."""

import math

from sandlot import Action, Agent, VectorSensor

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
        action.discrete[0] = 1 if 0.1 * self.x + 0.3 * self.speed + 3 * self.angle + self.spin > 0 else 0
