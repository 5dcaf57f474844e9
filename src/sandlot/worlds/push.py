"""A block that is too heavy for one. A group pushes it to a goal, and shares the reward."""

import math

from sandlot import (
    Action,
    Agent,
    Agents,
    Arena,
    Canvas,
    GridSensor,
    Shapes,
    VectorSensor,
    keyboard,
    parameter,
)

RADIUS = 0.06
BLOCK = 0.2  # half its width
TOUCH = BLOCK + RADIUS
GOAL = 0.6  # the block's centre must get this far to the right
SPEED, SLIDE = 0.025, 0.015


class Pusher(Agent):
    """Run in any direction. Running into a side of the block pushes it."""

    continuous_actions = 2
    decision_period = 3
    around = GridSensor(["block", "pusher"], cells=5, cell_size=0.2)

    arena: "Push"
    x: float
    y: float

    def on_episode_begin(self) -> None:
        self.x, self.y = self.rng.uniform(-1.0, -0.5), self.rng.uniform(-0.8, 0.8)

    def pose(self) -> tuple[float, float, float]:
        return self.x, self.y, 0.0

    def collect_shapes(self, shapes: Shapes) -> None:
        shapes.circle(self.x, self.y, RADIUS, "pusher")

    def collect_observations(self, sensor: VectorSensor) -> None:
        room = self.arena
        sensor.add(room.block_x - self.x, room.block_y - self.y, room.block_x, room.block_y)

    def on_action_received(self, action: Action) -> None:
        self.x = min(max(self.x + SPEED * action.continuous[0], -1.0), 1.0)
        self.y = min(max(self.y + SPEED * action.continuous[1], -1.0), 1.0)

    def heuristic(self, action: Action) -> None:
        ahead, above = self.arena.block_x - self.x, self.arena.block_y - self.y
        if keyboard.active:
            dx, dy = float(keyboard.axis("left", "right")), float(keyboard.axis("down", "up"))
        elif ahead > TOUCH - 0.01:  # behind the block: line up beside the others, and push
            dx = 1.0 if abs(above) < BLOCK else 10.0 * (ahead - TOUCH - 0.05)
            dy = 10.0 * (above + 2 * RADIUS * (self.index - 1))
        else:  # go round it
            dx = -float(abs(above) > TOUCH or ahead < -TOUCH - 0.1)
            dy = -math.copysign(float(abs(above) < TOUCH + 0.02), above)
        action.continuous[0], action.continuous[1] = dx, dy

    def draw(self, canvas: Canvas) -> None:
        canvas.circle(self.x, self.y, RADIUS, "blue")


class Push(Arena):
    """The group earns the ground that the block gains, and 1 when it arrives. Time costs a little."""

    max_step = 450
    weight: int = parameter(2)  # how many must push the same way
    pushers = Agents(Pusher, 3, group=True)
    block_x: float
    block_y: float

    def on_episode_begin(self) -> None:
        self.block_x, self.block_y = self.rng.uniform(-0.2, 0.2), self.rng.uniform(-0.4, 0.4)

    def on_tick(self) -> None:
        force_x = force_y = 0.0
        for pusher in self.pushers:
            dx, dy = self.block_x - pusher.x, self.block_y - pusher.y
            if abs(dy) <= abs(dx) < TOUCH:
                force_x += math.copysign(1.0, dx)
                pusher.x = self.block_x - math.copysign(TOUCH, dx)
            elif abs(dx) < abs(dy) < TOUCH:
                force_y += math.copysign(1.0, dy)
                pusher.y = self.block_y - math.copysign(TOUCH, dy)
        before = self.block_x
        self.block_x, self.block_y = self.slid(self.block_x, force_x), self.slid(self.block_y, force_y)
        group = self.pushers[0].group
        group.add_reward(self.block_x - before - 0.001)
        if self.block_x >= GOAL:
            group.add_reward(1.0)
            self.end_episode()

    def slid(self, place: float, force: float) -> float:
        """The block stops short of the walls, so there is always room to get behind it."""
        return min(max(place + SLIDE * int(force / self.weight), -0.65), 0.65)

    def collect_shapes(self, shapes: Shapes) -> None:
        super().collect_shapes(shapes)
        shapes.rect(self.block_x, self.block_y, 2 * BLOCK, 2 * BLOCK, "block")

    def draw(self, canvas: Canvas) -> None:
        canvas.view(-1.0 - RADIUS, -1.0 - RADIUS, 1.0 + RADIUS, 1.0 + RADIUS)
        canvas.rect(GOAL + 0.25, 0.0, 0.5, 2.2, "#2c6e42")
        canvas.rect(self.block_x, self.block_y, 2 * BLOCK, 2 * BLOCK, "orange")
        super().draw(canvas)
