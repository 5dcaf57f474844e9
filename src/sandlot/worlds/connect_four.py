"""Connect Four. Each player sees its own discs first, so one policy plays both sides."""

import numpy as np

from sandlot import Action, ActionMask, Agent, Agents, Arena, Canvas, VectorSensor, keyboard

COLUMNS, ROWS = 7, 6
DIRECTIONS = ((1, 0), (0, 1), (1, 1), (1, -1))


class Player(Agent):
    """Drop a disc into a column that has room. Four in a line win 1, and cost the rival 1."""

    discrete_branches = (COLUMNS,)
    decision_period = 0  # it decides only when it is its turn

    arena: "ConnectFour"

    def collect_observations(self, sensor: VectorSensor) -> None:
        sensor.add(self.arena.discs[self.team], self.arena.discs[1 - self.team])

    def collect_action_masks(self, mask: ActionMask) -> None:
        for column in range(COLUMNS):
            if self.arena.heights[column] == ROWS:
                mask.forbid(0, column)

    def on_action_received(self, action: Action) -> None:
        game, column = self.arena, action.discrete[0]
        rival, won = game.player(1 - self.team), game.would_win(self.team, column)
        game.discs[self.team, column, game.heights[column]] = True
        game.heights[column] += 1
        if won:
            self.add_reward(1.0)
            rival.add_reward(-1.0)
            game.end_episode(winner=self.team)
        elif game.heights.min() == ROWS:
            game.end_episode()
        else:
            rival.request_decision()

    def heuristic(self, action: Action) -> None:
        """Take a win, or else block a loss, or else play anywhere."""
        if keyboard.active:
            while not action.allowed(0, column := keyboard.wait(*"1234567")):
                pass
        else:
            free = [column for column in range(COLUMNS) if action.allowed(0, column)]
            wins = [column for column in free if self.arena.would_win(self.team, column)]
            blocks = [column for column in free if self.arena.would_win(1 - self.team, column)]
            column = self.rng.choice(wins or blocks or free)
        action.discrete[0] = column


class ConnectFour(Arena):
    """A coin decides who begins."""

    ticks_per_second = 2
    red = Agents(Player, team=0)
    yellow = Agents(Player, team=1)
    discs: np.ndarray = np.zeros((2, COLUMNS, ROWS), bool)  # [team, column, row], from the bottom left
    heights: np.ndarray = np.zeros(COLUMNS, np.int64)

    def on_episode_begin(self) -> None:
        self.discs[:] = False
        self.heights[:] = 0
        self.player(self.rng.integers(2)).request_decision()

    def player(self, team: int) -> Player:
        return self.red[0] if team == 0 else self.yellow[0]

    def would_win(self, team: int, column: int) -> bool:
        row = self.heights[column]
        return any(
            self.run(team, column, row, dx, dy) + self.run(team, column, row, -dx, -dy) >= 3
            for dx, dy in DIRECTIONS
        )

    def run(self, team: int, x: int, y: int, dx: int, dy: int) -> int:
        """How many of a team's discs follow a cell in one direction."""
        count, x, y = 0, x + dx, y + dy
        while 0 <= x < COLUMNS and 0 <= y < ROWS and self.discs[team, x, y]:
            count, x, y = count + 1, x + dx, y + dy
        return count

    def draw(self, canvas: Canvas) -> None:
        canvas.view(-0.6, -1.2, COLUMNS - 0.4, ROWS - 0.4)
        canvas.rect((COLUMNS - 1) / 2, (ROWS - 1) / 2, COLUMNS + 0.2, ROWS + 0.2, "blue")
        for x in range(COLUMNS):
            canvas.text(x, -0.9, x + 1, size=0.4)
            for y in range(ROWS):
                red, yellow = self.discs[:, x, y]
                canvas.circle(x, y, 0.42, "red" if red else "yellow" if yellow else "background")
