"""Find the goal on a small board with pits, by camera alone."""

import numpy as np

from sandlot import Action, ActionMask, Agent, CameraSensor, Canvas, keyboard

SIZE = 5
PITS = 2
MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))
FLOOR, GOAL, PIT = range(3)
VIEW = 2 * SIZE - 1  # cells across: the whole board shows from any corner


def on_board(x: int, y: int) -> bool:
    return 0 <= x < SIZE and 0 <= y < SIZE


class GridWorld(Agent):
    """Step left, right, down or up, but never off the board. The goal pays 1, and a pit costs 1."""

    discrete_branches = (len(MOVES),)
    max_step = 50
    ticks_per_second = 4
    camera = CameraSensor(2 * VIEW, 2 * VIEW, span=VIEW)

    cells: np.ndarray = np.zeros((SIZE, SIZE), np.int64)  # [x, y]
    x: int
    y: int

    def on_episode_begin(self) -> None:
        self.cells[:] = FLOOR
        for thing in [GOAL] + [PIT] * PITS:
            x, y = self.free_cell()
            self.cells[x, y] = thing
        self.x, self.y = self.free_cell()

    def free_cell(self) -> tuple[int, int]:
        while True:
            x, y = self.rng.integers(SIZE), self.rng.integers(SIZE)
            if self.cells[x, y] == FLOOR:
                return x, y

    def pose(self) -> tuple[float, float, float]:
        return self.x, self.y, 0.0

    def collect_action_masks(self, mask: ActionMask) -> None:
        for move, (dx, dy) in enumerate(MOVES):
            if not on_board(self.x + dx, self.y + dy):
                mask.forbid(0, move)

    def on_action_received(self, action: Action) -> None:
        dx, dy = MOVES[action.discrete[0]]
        self.x += dx
        self.y += dy
        self.add_reward(-0.01)
        if self.cells[self.x, self.y] != FLOOR:
            self.add_reward(1.0 if self.cells[self.x, self.y] == GOAL else -1.0)
            self.end_episode()

    def heuristic(self, action: Action) -> None:
        if keyboard.active:
            while not action.allowed(0, move := keyboard.wait("left", "right", "down", "up")):
                pass
        else:
            steps = self.steps_to_goal()
            allowed = [move for move in range(len(MOVES)) if action.allowed(0, move)]
            move = min(allowed, key=lambda move: steps[self.x + MOVES[move][0], self.y + MOVES[move][1]])
        action.discrete[0] = move

    def steps_to_goal(self) -> np.ndarray:
        """Search outwards from the goal, around the pits."""
        steps = np.where(self.cells == GOAL, 0.0, np.inf)
        queue = [(x, y) for x, y in np.argwhere(self.cells == GOAL)]
        while queue:
            x, y = queue.pop(0)
            for dx, dy in MOVES:
                near = x + dx, y + dy
                if on_board(*near) and self.cells[near] == FLOOR and steps[near] == np.inf:
                    steps[near] = steps[x, y] + 1
                    queue.append(near)
        return steps

    def draw(self, canvas: Canvas) -> None:
        canvas.view(-0.7, -0.7, SIZE - 0.3, SIZE - 0.3)
        for x, y in np.ndindex(SIZE, SIZE):
            canvas.rect(x, y, 0.94, 0.94, ("#343c50", "green", "red")[self.cells[x, y]])
        canvas.circle(self.x, self.y, 0.38, "blue")
