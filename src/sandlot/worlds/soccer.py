"""Soccer, two a side. Each sees the pitch as if attacking to the right, so one policy plays both ends."""

import math

from sandlot import Action, Agent, Agents, Arena, Canvas, VectorSensor, keyboard

END, SIDE, POST = 1.0, 0.6, 0.25  # from the centre to a goal line, to a side line, and up to a post
RADIUS, BALL_RADIUS = 0.06, 0.035
SPEED, KICK, ROLL = 0.02, 0.045, 0.95  # a ball keeps this share of its speed in each tick


class Player(Agent):
    """Run in any direction. Touching the ball kicks it straight away."""

    continuous_actions = 2
    decision_period = 3

    arena: "Soccer"
    x: float
    y: float

    @property
    def forward(self) -> int:
        return 1 if self.team == 0 else -1

    def on_episode_begin(self) -> None:
        self.x, self.y = self.forward * self.rng.uniform(-0.8, -0.3), self.rng.uniform(-0.5, 0.5)

    def collect_observations(self, sensor: VectorSensor) -> None:
        pitch, forward = self.arena, self.forward
        sensor.add(forward * self.x, forward * self.y)
        dx, dy = forward * (pitch.ball_x - self.x), forward * (pitch.ball_y - self.y)
        gap = math.sqrt(dx * dx + dy * dy) + RADIUS
        sensor.add(dx / gap, dy / gap, gap)
        sensor.add(forward * pitch.ball_dx / KICK, forward * pitch.ball_dy / KICK)
        for flip in (1, 2, 3):  # its teammate, then the opponents
            other = pitch.players[self.index ^ flip]
            sensor.add(forward * (other.x - self.x), forward * (other.y - self.y))

    def on_action_received(self, action: Action) -> None:
        dx, dy = action.continuous[0], action.continuous[1]
        speed = self.forward * SPEED / max(1.0, math.sqrt(dx * dx + dy * dy))
        self.move(speed * dx, speed * dy)

    def move(self, dx: float, dy: float) -> None:
        self.x, self.y = min(max(self.x + dx, -END), END), min(max(self.y + dy, -SIDE), SIDE)

    def heuristic(self, action: Action) -> None:
        if keyboard.active:
            dx, dy = float(keyboard.axis("left", "right")), float(keyboard.axis("down", "up"))
        else:  # chase the spot behind the ball, and go round the ball when ahead of it
            ball_x, ball_y = self.arena.ball_x, self.arena.ball_y
            aim = math.atan2(-ball_y, self.forward * (END + 0.1) - ball_x)
            dx, dy = ball_x - self.x - 0.07 * math.cos(aim), ball_y - self.y - 0.07 * math.sin(aim)
            if self.forward * (ball_x - self.x) < 0:
                dy -= math.copysign(0.15, ball_y - self.y)
        scale = self.forward / max(math.hypot(dx, dy), 0.05)
        action.continuous[0], action.continuous[1] = scale * dx, scale * dy

    def draw(self, canvas: Canvas) -> None:
        canvas.circle(self.x, self.y, RADIUS, "blue" if self.team == 0 else "red")


class Soccer(Arena):
    """The first goal wins 1 for a team. Until then, what one team gains in ground the other loses."""

    max_step = 600
    players = Agents(Player, 4, team=(0, 0, 1, 1), group=True)
    ball_x: float
    ball_y: float
    ball_dx: float
    ball_dy: float

    def on_episode_begin(self) -> None:
        self.ball_x, self.ball_y, self.ball_dx, self.ball_dy = 0.0, self.rng.uniform(-0.3, 0.3), 0.0, 0.0

    def on_tick(self) -> None:
        for first, second in ((0, 1), (2, 3)):  # teammates make room for each other
            one, other = self.players[first], self.players[second]
            dx, dy = other.x - one.x, other.y - one.y
            if dx * dx + dy * dy < 4 * RADIUS * RADIUS:
                one.move(-0.2 * dx, -0.2 * dy)
                other.move(0.2 * dx, 0.2 * dy)

        kick_x = kick_y = 0.0
        for player in self.players:
            dx, dy = self.ball_x - player.x, self.ball_y - player.y
            gap = math.sqrt(dx * dx + dy * dy)
            if 0.0 < gap < RADIUS + BALL_RADIUS:
                kick_x, kick_y = kick_x + dx / gap, kick_y + dy / gap
        force = math.sqrt(kick_x * kick_x + kick_y * kick_y)
        if force > 0.0:
            self.ball_dx, self.ball_dy = KICK * kick_x / force, KICK * kick_y / force
        self.ball_dx, self.ball_dy = ROLL * self.ball_dx, ROLL * self.ball_dy
        if abs(self.ball_y + self.ball_dy) > SIDE - BALL_RADIUS:
            self.ball_dy = -self.ball_dy
        if abs(self.ball_x + self.ball_dx) > END - BALL_RADIUS and abs(self.ball_y) > POST:
            self.ball_dx = -math.copysign(self.ball_dx, self.ball_x)
        self.ball_x += self.ball_dx
        self.ball_y += self.ball_dy

        reward = 0.5 * self.ball_dx
        if abs(self.ball_x) > END:
            reward += math.copysign(1.0, self.ball_x)
            self.end_episode(winner=0 if self.ball_x > 0 else 1)
        self.players[0].group.add_reward(reward)
        self.players[2].group.add_reward(-reward)

    def draw(self, canvas: Canvas) -> None:
        canvas.view(-END - 0.1, -SIDE - 0.1, END + 0.1, SIDE + 0.1)
        canvas.rect(0.0, 0.0, 2 * END, 2 * SIDE, "#2c6e42")
        canvas.line(0.0, -SIDE, 0.0, SIDE, "#9cc8a8")
        canvas.rect(-END - 0.03, 0.0, 0.06, 2 * POST, "blue")
        canvas.rect(END + 0.03, 0.0, 0.06, 2 * POST, "red")
        super().draw(canvas)
        canvas.circle(self.ball_x, self.ball_y, BALL_RADIUS, "white")
