"""Keep a ball on a platform that tilts both ways."""

import math

from sandlot import Action, Agent, Canvas, VectorSensor, keyboard, parameter

DT = 0.02
TURN = 1.0  # radians a second
MAX_TILT = 0.35
ROLLING = 5 / 7  # a solid ball spends the rest of gravity's pull on spinning up


class Balance(Agent):
    """Tip the platform. Each tick pays 0.1, and dropping the ball over an edge costs 1."""

    continuous_actions = 2
    decision_period = 5
    max_step = 1000
    ticks_per_second = 50

    gravity: float = parameter(9.8)
    gusts: float = parameter(0.2)  # the most speed that a puff of wind adds, along each axis
    x: float  # the edges are at -1 and 1
    y: float
    speed_x: float
    speed_y: float
    tilt_x: float  # positive rolls the ball to the right
    tilt_y: float

    def on_episode_begin(self) -> None:
        self.x, self.y = self.rng.uniform(-0.5, 0.5), self.rng.uniform(-0.5, 0.5)
        self.tilt_x, self.tilt_y = self.rng.uniform(-0.15, 0.15), self.rng.uniform(-0.15, 0.15)
        self.speed_x = self.speed_y = 0.0

    def collect_observations(self, sensor: VectorSensor) -> None:
        sensor.add(self.x, self.y, self.speed_x, self.speed_y, self.tilt_x, self.tilt_y)

    def on_action_received(self, action: Action) -> None:
        self.tilt_x = min(max(self.tilt_x + DT * TURN * action.continuous[0], -MAX_TILT), MAX_TILT)
        self.tilt_y = min(max(self.tilt_y + DT * TURN * action.continuous[1], -MAX_TILT), MAX_TILT)
        self.speed_x += DT * ROLLING * self.gravity * math.sin(self.tilt_x)
        self.speed_y += DT * ROLLING * self.gravity * math.sin(self.tilt_y)
        if self.rng.random() < DT:  # about once a second
            self.speed_x += self.rng.uniform(-self.gusts, self.gusts)
            self.speed_y += self.rng.uniform(-self.gusts, self.gusts)
        self.x += DT * self.speed_x
        self.y += DT * self.speed_y

        if abs(self.x) > 1.0 or abs(self.y) > 1.0:
            self.add_reward(-1.0)
            self.end_episode()
        else:
            self.add_reward(0.1)

    def heuristic(self, action: Action) -> None:
        """Choose a tilt, and turn towards it."""
        if keyboard.active:
            aim_x, aim_y = 0.15 * keyboard.axis("left", "right"), 0.15 * keyboard.axis("down", "up")
        else:
            aim_x, aim_y = -0.3 * (self.x + self.speed_x), -0.3 * (self.y + self.speed_y)
        action.continuous[0] = 8.0 * (aim_x - self.tilt_x)
        action.continuous[1] = 8.0 * (aim_y - self.tilt_y)

    def draw(self, canvas: Canvas) -> None:
        canvas.view(-1.4, -1.4, 1.4, 1.4)
        canvas.polygon([self.seen(x, y) for x, y in ((-1, -1), (1, -1), (1, 1), (-1, 1))], "blue")
        canvas.line(0.0, 0.0, 2 * self.tilt_x, 2 * self.tilt_y, "cyan", 0.03)  # points downhill
        x, y = self.seen(self.x, self.y)
        canvas.circle(x, y, 0.12, "orange")

    def seen(self, x: float, y: float) -> tuple[float, float]:
        """Where a point of the platform appears from above: the low side is farther away."""
        distance = 1.0 + 0.4 * (x * self.tilt_x + y * self.tilt_y)
        return x / distance, y / distance
