"""What a game does to a world between ticks means the same in both modes."""

import dataclasses
import os
import subprocess
import sys

import numpy as np
import pytest
from worlds_support import both_modes, decisions, play

from sandlot import Academy, Agent
from sandlot.core.errors import CompileError


@dataclasses.dataclass
class Wall:
    x: float


class Walker(Agent):
    continuous_actions = 1
    x: float
    stride: int = 1

    def __init_subclass__(cls, level):
        super().__init_subclass__()
        cls.level = level

    def initialize(self):
        self.keys, self.wind, self.walls = (self.level[name] for name in ("keys", "wind", "walls"))

    def on_action_received(self, action):
        self.x += self.stride + self.keys["right"] + self.wind[0] + sum(wall.x for wall in self.walls)
        self.wind[1] += 1
        self.add_reward(self.x)

    def heuristic(self, action):
        pass


def walker():
    level = {"keys": {"right": 0.0}, "wind": np.zeros(2), "walls": [Wall(0.0), Wall(0.0)]}
    return type("Player", (Walker,), {}, level=level), level


@both_modes
def test_an_array_stays_shared_with_the_game(compiled):
    world, level = walker()
    academy = Academy(world, compiled=compiled)
    level["wind"][0] = 10
    academy.step()
    assert (academy.agents[0].x, level["wind"][1]) == (11, 1)


@pytest.mark.parametrize(
    "change",
    [
        "level['keys']['right'] = 0.5",
        "level['walls'].append(Wall(0.5))",
        "level['walls'][1].x = 0.5",
        "agent.wind = np.array([0.5, 0.0])",
        "agent.stride = 1.5",
        "agent.on_action_received = lambda action: setattr(agent, 'x', agent.x + 1.5)",
    ],
)
def test_a_change_that_compiled_code_cannot_follow_moves_the_world_to_python(caplog, change):
    world, level = walker()
    academy = Academy(world)
    academy.step()
    assert academy.compiled
    exec(change, {"level": level, "agent": academy.agents[0], "np": np, "Wall": Wall})
    academy.step()
    assert (academy.agents[0].x, academy.agents[0].step_count) == (2.5, 2)
    assert type(academy.agents[0]) is world
    assert not academy.compiled
    assert len(caplog.messages) == 1


def test_such_a_change_is_an_error_where_compiling_is_required():
    academy = Academy(walker()[0], compiled=True)
    academy.agents[0].stride = 0.5
    with pytest.raises(CompileError, match=r"Player.stride was set to 0.5"):
        academy.step()


def test_objects_that_hooks_only_read_serve_several_worlds():
    world, level = walker()
    level["walls"][0].x = 2.0
    for _ in range(2):
        assert decisions(play(world, True, steps=2))[1]["reward"] == 3
    assert type(level["walls"][0]) is Wall


LARGE = """
import numpy as np
from sandlot import Academy, Agent

HEIGHTS = np.arange(250_000.0)

class Hiker(Agent):
    continuous_actions = 1

    def on_action_received(self, action):
        self.add_reward(HEIGHTS[self.step_count * 200_000])

academy = Academy(Hiker, compiled=True)
academy.step()
print(academy.agents[0].cumulative_reward)
"""


def test_a_large_constant_is_right_in_a_second_process(tmp_path):
    (tmp_path / "large.py").write_text(LARGE)
    environment = os.environ | {"SANDLOT_CACHE": str(tmp_path)}
    for _ in range(2):
        assert (
            float(subprocess.check_output([sys.executable, "large.py"], cwd=tmp_path, env=environment))
            == 200_000
        )
