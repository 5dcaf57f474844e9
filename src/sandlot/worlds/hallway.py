"""A test of memory: a sign at the start of a hallway names the right exit at its end."""

from sandlot import Action, Agent, Canvas, VectorSensor, keyboard, parameter

FORWARD, UP, DOWN = range(3)


class Hallway(Agent):
    """Walk to the end, and leave upwards or downwards. The right exit pays 1, so a return is a success rate.

    The sign shows only in the first cell, and there is no way back. The end looks the same under either
    sign, so without memory no policy scores above 0.5.
    """

    discrete_branches = (3,)
    ticks_per_second = 4

    length: int = parameter(6)  # steps from the sign to the exits
    sign: int  # 1 for up, -1 for down
    x: int
    y: int

    def on_episode_begin(self) -> None:
        self.sign = self.rng.choice((-1, 1))
        self.x = self.y = 0

    def collect_observations(self, sensor: VectorSensor) -> None:
        sensor.add(self.sign if self.x == 0 else 0, self.x == self.length)

    def on_action_received(self, action: Action) -> None:
        move = action.discrete[0]
        if self.x < self.length:
            self.x += int(move == FORWARD)
        elif move != FORWARD:
            self.y = 1 if move == UP else -1
            self.add_reward(float(self.y == self.sign))
            self.end_episode()
        if self.step_count >= 10 * (self.length + 1):
            self.interrupt_episode()

    def heuristic(self, action: Action) -> None:
        if keyboard.active:
            action.discrete[0] = keyboard.wait("right", "up", "down")
        elif self.x == self.length:
            action.discrete[0] = UP if self.sign == 1 else DOWN

    def draw(self, canvas: Canvas) -> None:
        canvas.view(-1.0, -2.0, self.length + 1.0, 2.0)
        for x in range(self.length + 1):
            canvas.rect(x, 0.0, 0.94, 0.94, "#343c50")
        for side in (-1, 1):  # the exits look alike until one is taken
            color = "gray" if self.y == 0 else "green" if side == self.sign else "red"
            canvas.rect(self.length, side, 0.94, 0.94, color)
        if self.x == 0:
            canvas.polygon([(-0.4, 0.7 * self.sign), (0.4, 0.7 * self.sign), (0, 1.4 * self.sign)], "yellow")
        canvas.circle(self.x, self.y, 0.35, "blue")
