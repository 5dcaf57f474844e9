"""Errors in hooks, and code that cannot be compiled."""

import logging
import math
import traceback
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pymunk
import pytest
from worlds_support import both_modes, decisions, import_source, play

from sandlot import Academy, Agent, Agents, Arena, parameter
from sandlot.core.errors import CompileError, NonFiniteError, WorldError

PRICES = {0: 1.5, 1: 2}


def pick(values, index):
    return values[index]  # fault 0


class Faulty(Agent):
    discrete_branches = (2,)
    fault: int = parameter(0)
    far: int = 5
    zero: float
    pos = np.zeros(2)
    grid = np.zeros((2, 2), int)
    small = np.zeros(2, np.int8)
    friend: "Faulty | None" = None

    def collect_observations(self, sensor):
        sensor.add(1.0)
        if self.fault == 20 and self.step_count == 2:
            sensor.add(2.0)

    def collect_action_masks(self, mask):
        if self.fault == 13:
            mask.forbid(0, 2)  # fault 13

    def on_action_received(self, action):
        fault, far = self.fault, self.far
        if fault == 0:
            pick(self.pos, far)
        elif fault == 1:
            self.pos[-far] = 1.0  # fault 1
        elif fault == 2:
            self.grid[far, :] = 1  # fault 2
        elif fault == 3:
            self.zero = self.pos[np.array([0, far])].sum()  # fault 3
        elif fault == 4:
            self.zero = 1 / self.zero  # fault 4
        elif fault == 5:
            self.zero = math.sqrt(-far)  # fault 5
        elif fault == 6:
            self.add_reward(math.inf)  # fault 6
        elif fault == 7:
            self.pos = np.zeros(3)  # fault 7
        elif fault == 8:
            assert_small(self)
        elif fault == 9:
            self.zero = self.friend.zero  # fault 9
        elif fault == 10:
            self.zero = self.later  # fault 10
        elif fault == 11:
            self.far = int(self.zero * math.inf)  # fault 11
        elif fault == 12:
            self.small[0] = 100 * far  # fault 12
        elif fault == 14:
            self.arena.agents[far].end_episode()  # fault 14
        elif fault == 15:
            if far < 0:
                value = 1.0
            self.zero = value  # fault 15
        elif fault == 16:
            if far < 0:
                total = 1.0
            total += 1  # fault 16
        elif fault == 17:
            self.zero = PRICES[far]  # fault 17
        elif fault == 21:
            self.far = far * 2**61 % 7  # fault 21
        self.friend, self.later = self, 1.0


def assert_small(agent):
    if agent.far > 1:
        raise KeyError(f"{agent.far:03} is far from {agent.pos}")  # fault 8


FAULTS = [
    (IndexError, "out of bounds"),
    (IndexError, "out of bounds"),
    (IndexError, "out of bounds"),
    (IndexError, "index 5 is out of bounds"),
    (ZeroDivisionError, "division by zero"),
    (ValueError, "math domain error|nonnegative"),
    (NonFiniteError, "Agent 0 of Faulty, at step 1 of its episode, was given a reward of inf"),
    (ValueError, r"shape \(3,\).*shape \(2,\)"),
    (KeyError, r"005 is far from \[0. 0.\]"),
    (AttributeError, "None"),
    (AttributeError, "'Faulty' object has no attribute 'later'"),
    (ValueError, "cannot convert float NaN"),
    (OverflowError, "out of bounds for int8"),
    (WorldError, "Branch 0 has no choice 2: it has 2"),
    (IndexError, "out of range"),
    (UnboundLocalError, "variable"),
    (UnboundLocalError, "variable"),
    (KeyError, "5"),
]


def own_lines(error):
    return [frame.line for frame in traceback.extract_tb(error.__traceback__) if frame.filename == __file__]


@both_modes
@pytest.mark.parametrize("fault", range(len(FAULTS)))
def test_an_error_shows_the_users_own_line(compiled, fault):
    error, message = FAULTS[fault]
    with pytest.raises(error, match=message) as caught:
        play(Faulty, compiled, fault=fault)
    assert own_lines(caught.value)[-1].endswith(f"# fault {fault}")
    if fault == 0:
        assert own_lines(caught.value)[-2] == "pick(self.pos, far)"


@both_modes
def test_a_changing_observation_size_is_refused(compiled):
    with pytest.raises(WorldError, match="observed 2 values where 1 are expected"):
        play(Faulty, compiled, fault=20)


def test_a_compiled_integer_never_wraps_in_silence():
    with pytest.raises(OverflowError, match="more than 64 bits") as caught:
        play(Faulty, True, fault=21)
    assert own_lines(caught.value)[-1].endswith("# fault 21")


SOURCE = """
import numpy as np
from sandlot import Agent

LOG = []
SHARED = np.zeros(2)

def depth(n):
    return 0 if n <= 0 else 1 + depth(n - 1)

class World(Agent):
    continuous_actions = 1
    count: int
    cells = np.zeros(2, int)
    light = np.ones(2, np.float32)

    def collect_observations(self, sensor):
        sensor.add(self.count)

    def on_action_received(self, action):
        {}
"""


def only_actions(copies, command):
    for arena in copies.arenas:
        for agent in arena._everyone:
            agent.on_action_received(agent._life.action)


@pytest.fixture
def short_tick(monkeypatch):
    """Hand the compiler that one hook. It would compile all the rest of the tick before it gave up."""
    monkeypatch.setattr("sandlot.simulation.compiler.program.tick", SimpleNamespace(run=only_actions))


@pytest.mark.parametrize(
    ("statement", "line", "reason"),
    [
        ("self.count += 0.5", 21, "it stores a float in the int field World.count"),
        ("self.cells[0] = 2.0", 21, "it stores a float among whole numbers"),
        ("self.count = int(self.light[0] * 0.1)", 21, "arithmetic on float32"),
        ("self.pos = np.ones(2)", 21, "World.pos needs a default that fixes its shape"),
        ("SHARED[0] = 1", 21, "it changes SHARED, which all copies share"),
        ("self.count = int((self.cells[0] > 0) + (self.cells[1] > 0))", 21, "booleans do not add up"),
        ("self.count = int(self.light[0] > 0.1)", 21, "arithmetic on float32"),
        ("self.count = self.cells.argsort()[0]", 21, "orders equal values differently"),
        ("self.cells.fill(2.0)", 21, "it stores a float among whole numbers"),
        ("cells = [1]; cells += [1.5]", 21, "it stores a float among whole numbers"),
        ("np.pad(self.cells, 1)", 21, "Numba has no np.pad"),
        ("LOG.append(1)", 21, "append"),
        ("text = f'{self.count}'", 21, "it uses an f-string"),
        ("self.count = depth(2)", 9, "depth ends up calling itself"),
    ],
)
def test_what_would_mean_something_else_runs_as_python(tmp_path, caplog, request, statement, line, reason):
    if "0.5" not in statement:
        request.getfixturevalue("short_tick")
    module = import_source(tmp_path, SOURCE.format(statement))
    log = play(module.World, None, steps=3)
    (record,) = caplog.records
    assert record.getMessage().startswith(f"World runs as Python: {module.__file__}:{line}: ")
    assert reason in record.getMessage()
    assert "\n" not in record.getMessage()
    if "0.5" in statement:
        assert [row["obs"] for row in decisions(log)] == [[0], [0.5], [1]]


@pytest.mark.parametrize(
    "statement", ["self.cells[0] = 0.5", "self.cells.fill(0.5)", "self.cells = np.array([1.5, 2.0])"]
)
def test_a_fraction_is_never_cut_to_fit_an_integer_array(tmp_path, short_tick, statement):
    with pytest.raises(WorldError, match="An integer array cannot hold"):
        play(import_source(tmp_path, SOURCE.format(statement)).World, None)


class Ball(Agent):
    continuous_actions = 1

    def initialize(self):
        self.space = pymunk.Space()
        self.space.gravity = 0, -10
        self.body = pymunk.Body(1, 1)
        self.space.add(self.body)

    def collect_observations(self, sensor):
        sensor.add(self.body.velocity)

    def on_action_received(self, action):
        self.space.step(0.5)


def test_a_world_on_another_library_runs_as_python_unless_compiling_is_required(caplog):
    assert [row["obs"] for row in decisions(play(Ball, None, steps=3))] == [[0, 0], [0, -5], [0, -10]]
    line = Ball.collect_observations.__code__.co_firstlineno + 1
    reason = f"{__file__}:{line}: Ball.body holds a pymunk.body.Body, in `sensor.add(self.body.velocity)`"
    assert caplog.messages == [f"Ball runs as Python: {reason}"]
    with pytest.raises(CompileError) as caught:
        Academy(Ball, compiled=True)
    assert str(caught.value) == f"Ball cannot run compiled: {reason}"


@pytest.mark.parametrize("declared", [False, True])
def test_the_notice_names_the_line_that_makes_an_attribute_and_not_one_that_reads_it(caplog, declared):
    class Late(Agent):
        continuous_actions = 1
        if declared:
            body: pymunk.Body

        def on_episode_begin(self):
            self.body = pymunk.Body(1, 1)

        def collect_observations(self, sensor):
            sensor.add(self.body.position.x)

    Academy(Late)
    assert caplog.messages[0].endswith("it calls pymunk.Body, in `self.body = pymunk.Body(1, 1)`")


KEYS = {}


class Drawn(Agent):
    continuous_actions = 1
    x: float

    def initialize(self):
        self.sprite = Path(__file__).read_text()[:3]

    def on_action_received(self, action):
        self.x += action.continuous[0]

    def heuristic(self, action):
        action.continuous = [KEYS.get("right", 0.0)]

    def draw(self):
        return f"{self.sprite} at {self.x}"


class Screen(Arena):
    players = Agents(Drawn, 2)


def test_drawing_keyboard_and_loading_code_do_not_stand_in_the_way(caplog, monkeypatch):
    academy = Academy(Screen, compiled=True)
    academy.step()
    monkeypatch.setitem(KEYS, "right", 3.0)
    academy.step()
    assert academy.compiled
    assert academy.agents[0].draw() == '""" at 1.0'
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_a_revival_that_needs_python_gets_it(caplog):
    academy = Academy(Screen)
    academy.step()
    academy.agents[0].despawn()
    academy.arenas[0].end_episode()
    academy.step()
    assert [agent.step_count for agent in academy.agents] == [1, 1]
    assert not academy.compiled
    assert "`initialize` does not compile" in caplog.text
