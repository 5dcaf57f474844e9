"""Swing a hanging pole upright and keep it there, with pymunk as the physics.

    pip install pymunk
    sandlot train examples/swing_up.py:SwingUp
    sandlot watch runs/SwingUp-1
    sandlot play examples/swing_up.py:SwingUp

The hooks call into another library, so Sandlot says in one line that it runs them as Python.
"""

import math

import pymunk

from sandlot import Agent, keyboard

DT = 1 / 60
TRACK = 2.4  # from the middle to either end
LENGTH = 1.0
FORCE = 12.0


class SwingUp(Agent):
    """Push the cart. Each tick pays for the height of the pole's tip, and running off the track ends it."""

    continuous_actions = 1
    decision_period = 3
    max_step = 600
    ticks_per_second = 60

    def on_episode_begin(self):
        # A space remembers its last impulses, so a fresh one keeps episodes independent.
        self.space = pymunk.Space()
        self.space.gravity = 0.0, -9.8
        self.cart = pymunk.Body(1.0, math.inf)  # it cannot turn
        self.pole = pymunk.Body(0.2, pymunk.moment_for_segment(0.2, (0, -LENGTH / 2), (0, LENGTH / 2), 0.0))
        self.pole.angle = math.pi + self.rng.uniform(-0.3, 0.3)  # 0 is upright
        self.pole.position = pymunk.Vec2d(0.0, LENGTH / 2).rotated(self.pole.angle)
        rail = pymunk.GrooveJoint(self.space.static_body, self.cart, (-2 * TRACK, 0), (2 * TRACK, 0), (0, 0))
        hinge = pymunk.PivotJoint(self.cart, self.pole, (0, 0))
        self.space.add(self.cart, self.pole, rail, hinge)

    def collect_observations(self, sensor):
        sensor.add(self.cart.position.x, self.cart.velocity.x)
        sensor.add(math.sin(self.pole.angle), math.cos(self.pole.angle), self.pole.angular_velocity)

    def on_action_received(self, action):
        self.cart.force = FORCE * action.continuous[0], 0.0
        self.space.step(DT)
        self.add_reward(DT * (1 + math.cos(self.pole.angle)) / 2)
        if abs(self.cart.position.x) > TRACK:
            self.end_episode()

    def heuristic(self, action):
        """Pump energy into the pole until it could reach the top, and catch it there."""
        x, speed = self.cart.position.x, self.cart.velocity.x
        angle, spin = math.remainder(self.pole.angle, math.tau), self.pole.angular_velocity
        if keyboard.active:
            action.continuous[0] = keyboard.axis("left", "right")
        elif abs(angle) < 0.5:
            action.continuous[0] = 0.1 * x + 0.2 * speed - 4.0 * angle - 0.9 * spin
        else:
            missing = 1 - math.cos(angle) - LENGTH * spin * spin / (3 * 9.8)
            pump = min(max(2.0 * missing * spin * math.cos(angle), -0.5), 0.5)
            action.continuous[0] = pump - 0.1 * x - 0.1 * speed

    def draw(self, canvas):
        canvas.view(-TRACK - 0.4, -LENGTH - 0.3, TRACK + 0.4, LENGTH + 0.3)
        canvas.line(-TRACK, 0.0, TRACK, 0.0, "gray", 0.03)
        canvas.rect(*self.cart.position, 0.5, 0.28, "blue")
        canvas.line(*self.cart.position, *self.pole.local_to_world((0, LENGTH / 2)), "orange", 0.08)
