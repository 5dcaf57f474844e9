"""Rays and grids against arithmetic that a reader can redo. test_shape_oracle.py covers compiled code."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandlot import Academy, Agent, Agents, Arena, GridSensor, RaySensor, SandlotError, Shapes

MISS = [0, 0, 1, 1]


def sense(sensor, *shapes, pose=(0.0, 0.0, 0.0), team=0):
    """Return an agent's sensor after one look at shapes such as ("circle", x, y, radius, tag)."""

    class Looker(Agent):
        eyes = sensor

        def pose(self):
            return pose

    class Room(Arena):
        lookers = Agents(Looker, team=team)

        def collect_shapes(self, into):
            for kind, *arguments in shapes:
                getattr(into, kind)(*arguments)

    academy = Academy(Room, compiled=False)
    academy.step()
    return academy.agents[0].eyes


def ray(*shapes, pose=(0.0, 0.0, 0.0), **settings):
    return sense(RaySensor(["a", "b"], rays=1, length=10, **settings), *shapes, pose=pose).values.tolist()


def picture(sensor, *shapes, **options):
    values = sense(sensor, *shapes, **options).values
    return " ".join("".join(".#"[int(cell)] for cell in row) for row in values[..., 0])


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ([], MISS),
        ([("circle", 5, 0, 1, "a")], [1, 0, 0, 0.4]),
        ([("circle", 9, 3, 5, "b")], [0, 1, 0, 0.5]),  # 9 - sqrt(25 - 9)
        ([("circle", 11, 0, 1, "a")], [1, 0, 0, 1]),
        ([("circle", 11.1, 0, 1, "a")], MISS),
        ([("circle", -5, 0, 1, "a")], MISS),
        ([("rect", 5, 0, 4, 1, "a")], [1, 0, 0, 0.3]),
        ([("rect", 5, 0, 4, 1, "a", math.pi / 2)], [1, 0, 0, 0.45]),
        ([("rect", 5, 0.5, 2**0.5, 2**0.5, "a", math.pi / 4)], [1, 0, 0, 0.45]),  # a diamond, 2 across
        ([("line", 2, -1, 6, 3, "b")], [0, 1, 0, 0.3]),
        ([("line", 2, 1, 6, 3, "b")], MISS),
        ([("line", 7, 0, 2, 0, "b")], [0, 1, 0, 0.2]),  # end on
        ([("line", 2, 0, 2, 0, "b")], [0, 1, 0, 0.2]),
        ([("circle", 8, 0, 1, "a"), ("circle", 5, 0, 1, "b")], [0, 1, 0, 0.4]),
        ([("circle", 8, 0, 1, "a"), ("circle", 5, 0, 1, "unlisted")], [0, 0, 0, 0.4]),
        ([("circle", 5, 0, 1, "b"), ("circle", 5, 0, 1, "a")], [1, 0, 0, 0.4]),  # a tie
        ([("circle", 0.5, 0, 1, "b"), ("rect", 0, 0, 3, 3, "b"), ("circle", 5, 0, 1, "a")], [1, 0, 0, 0.4]),
        ([("rect", 1, 0, 2, 2, "a")], [1, 0, 0, 0]),  # against a wall, facing it
        ([("rect", -1, 0, 2, 2, "a")], MISS),  # and facing away
    ],
)
def test_a_ray_gives_a_tag_then_a_miss_then_a_distance(shapes, expected):
    assert ray(*shapes) == pytest.approx(expected)


def test_a_ray_follows_the_pose_and_its_own_angle():
    food = ("circle", 1, 7, 1, "a")
    assert ray(food, pose=(1, 2, math.pi / 2)) == pytest.approx([1, 0, 0, 0.4])
    assert ray(food, pose=(1, 2, math.pi), angle=-math.pi / 2) == pytest.approx([1, 0, 0, 0.4])
    assert ray(food, pose=(1, 2, math.pi), angle=math.pi / 2) == MISS


@given(st.floats(-1.0, 1.0))
def test_rounding_decides_neither_ties_nor_what_a_touched_wall_shows(heading):
    wall, goal = ("line", 0.7, -9.1, 0.7, 7.3, "b"), ("line", 0.7, -2.3, 0.7, 2.9, "a")
    assert ray(wall, goal, pose=(0.1, 0.2, heading))[:2] == [1, 0]
    assert ray(wall, pose=(0.7, 0.2, heading)) == MISS
    block = ("rect", 0.9, 0.0, 0.4, 5.0, "a")
    assert ray(block, pose=(0.7, 0.2, heading)) == pytest.approx([1, 0, 0, 0])
    assert ray(block, pose=(0.7, 0.2, heading + math.pi)) == MISS


def test_a_thick_ray_is_a_strip():
    assert ray(("circle", 9, 4, 5, "a"), thickness=2) == pytest.approx([1, 0, 0, 0.5])
    assert ray(("line", 2, -3, 8, 3, "a"), thickness=2) == pytest.approx([1, 0, 0, 0.4])
    assert ray(("line", 3, -9, 3, 9, "a"), thickness=2) == pytest.approx([1, 0, 0, 0.3])
    assert ray(("circle", 5, 2.1, 1, "a"), thickness=2) == MISS
    assert ray(("line", -0.5, -9, -0.5, 9, "a"), thickness=2) == MISS  # a wall at its back


def test_rays_run_from_right_to_left_and_a_full_circle_repeats_none():
    assert np.degrees(RaySensor([], 3, math.radians(90)).angles) == pytest.approx([-45, 0, 45])
    assert np.degrees(RaySensor([], 2, math.radians(90)).angles) == pytest.approx([-45, 45])
    assert np.degrees(RaySensor([], 4, math.tau).angles) == pytest.approx([-180, -90, 0, 90])


def test_hooks_can_ask_what_the_rays_saw():
    shapes = ("circle", 0, -5, 1, "food"), ("circle", 0, 3, 1, "food")
    eyes = sense(RaySensor(["wall", "food"], 3, math.pi, 10), *shapes)
    assert [eyes.distance(each) for each in range(3)] == pytest.approx([4, 10, 2])
    assert [eyes.sees(each, "food") for each in range(3)] == [True, False, True]
    assert (eyes.nearest("food"), eyes.nearest("wall")) == (2, None)
    with pytest.raises(SandlotError, match=r"no tag 'fod'\. Did you mean 'food'"):
        eyes.nearest("fod")


@pytest.mark.parametrize(
    ("ours", "its", "expected"), [(0, 0, [1, 0]), (0, 1, [0, 1]), (1, 1, [1, 0]), (1, None, [0, 0])]
)
def test_tags_can_depend_on_the_team(ours, its, expected):
    eyes = sense(
        RaySensor(["goal:ours", "goal:theirs"], 1, length=10), ("circle", 5, 0, 1, "goal", its), team=ours
    )
    assert eyes.values.tolist() == [*expected, 0, 0.4]


def test_an_agent_sees_others_shapes_with_their_teams_but_never_its_own():
    class Knight(Agent):
        eyes = RaySensor(["lance:ours", "lance:theirs"], 1, length=10)
        around = GridSensor(["lance"], 1, 3.0)

        def pose(self):
            return 4.0 * self.index, 0.0, 0.0

        def collect_shapes(self, shapes):
            shapes.circle(4.0 * self.index + 1, 0, 0.25, "lance")

    class Field(Arena):
        knights = Agents(Knight, 3, team=(0, 0, 1))

    academy = Academy(Field, compiled=False)
    academy.step()
    seen = [knight.eyes.values.tolist() for knight in academy.agents]
    assert seen == [[1, 0, 0, 0.475], [0, 1, 0, 0.475], MISS]
    assert not any(knight.around.values.any() for knight in academy.agents)


def test_each_copy_and_each_moment_has_its_own_shapes():
    seen = []

    class Walker(Agent):
        max_step = 2
        eyes = RaySensor(["wall"], 1, length=10)
        wall: float = 9.0

        def pose(self):
            return 0.0, 0.0, 0.0

        def collect_observations(self, sensor):
            seen.append((self.eyes.distance(0), self.wall))

        def on_episode_begin(self):
            self.wall = self.rng.uniform(5, 9)

        def on_action_received(self, action):
            self.wall -= 1.0

    class Hall(Arena):
        walkers = Agents(Walker)

        def collect_shapes(self, shapes):
            shapes.line(self.walkers[0].wall, -1, self.walkers[0].wall, 1, "wall")

    academy = Academy(Hall, copies=2, compiled=False)
    for _ in range(4):
        academy.step()
    distances, walls = zip(*seen, strict=True)
    assert len(set(walls)) == 12  # in each copy, two episodes of two decisions and an ending
    assert distances == pytest.approx(walls)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (("circle", 1, 1, 0.1, "a"), "..# ... ..."),
        (("circle", 0, 0, 0.5, "a"), "... .#. ..."),  # it only touches its neighbours
        (("circle", 0, 0, 0.6, "a"), ".#. ### .#."),
        (("circle", 0, 0, 0.8, "a"), "### ### ###"),
        (("circle", 0, -1, 0, "a"), "... ... .#."),
        (("rect", -1, 0, 1, 1, "a"), "... #.. ..."),
        (("rect", 0, -1, 99, 1, "a"), "... ... ###"),
        (("rect", 0, -1, 99, 1, "a", math.pi / 2), ".#. .#. .#."),
        (("line", -1, -0.75, 0.75, 1, "a"), ".## ##. #.."),
        (("line", -0.5, 0.5, 0.5, 0.5, "a"), ".#. .#. ..."),  # between two cells
        (("circle", 0, 0, 1, "unlisted"), "... ... ..."),
    ],
)
def test_a_grid_marks_the_cells_that_a_shape_overlaps(shape, expected):
    assert picture(GridSensor(["a"], 3, 1.0), shape) == expected


@pytest.mark.parametrize("sensor", [RaySensor(["a"]), GridSensor(["a"], 3, 1.0)])
def test_a_world_without_shapes_is_refused(sensor):
    class Looker(Agent):
        eyes = sensor

    with pytest.raises(SandlotError, match="nothing to see"):
        Academy(Looker, compiled=False)


def test_a_grid_follows_turns_or_stays():
    food, pose = ("circle", 12, 20, 0.1, "a"), (10, 20, 0.0)
    assert picture(GridSensor(["a"], 3, 2.0), food, pose=pose) == "... ..# ..."
    assert picture(GridSensor(["a"], 3, 2.0, turn=True), food, pose=pose) == ".#. ... ..."
    assert picture(GridSensor(["a"], (4, 2), 2.0, center=(15, 19)), food, pose=pose) == "#... ...."


def test_a_cell_holds_every_tag_in_it_with_channels_last():
    grid = sense(GridSensor([7, "b", "c"], (2, 1), 1.0), ("circle", 0.5, 0, 0.1, 7), ("circle", 0, 0, 9, "c"))
    assert grid.values.tolist() == [[[0, 0, 1], [1, 0, 1]]]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: RaySensor("food"), "needs a list"),
        (lambda: RaySensor({"a", "b"}), "needs a list"),
        (lambda: RaySensor([1.5]), "string or a whole number"),
        (lambda: RaySensor(["a", "a"]), "match the same shapes"),
        (lambda: RaySensor(["a", "a:ours"]), "match the same shapes"),
        (lambda: RaySensor(["a"], rays=0), "rays must be from 1 to 3,600"),
        (lambda: RaySensor(["a"], rays=2.5), "cannot hold 2.5"),
        (lambda: RaySensor(["a"], spread=90), "radians"),
        (lambda: RaySensor(["a"], length=0), "length must be"),
        (lambda: RaySensor(["a"], length=math.inf), "length must be"),
        (lambda: RaySensor(["a"], thickness=math.nan), "thickness must be"),
        (lambda: GridSensor([], 3, 1.0), "at least one tag"),
        (lambda: GridSensor(["a"], 10**6, 1.0), "cells must be from 1 to 256"),
        (lambda: GridSensor(["a"], (1, 2, 3), 1.0), "two numbers"),
        (lambda: GridSensor(["a"], 3, -1.0), "cell_size must be"),
        (lambda: GridSensor(["a"], 3, 1.0, center=(math.nan, 0)), "center must be"),
        (lambda: GridSensor(["a"], 3, 1.0, center=(0, 0), turn=True), "cannot turn"),
        (lambda: Shapes().circle(math.nan, 0, 1, "a"), "x=nan"),
        (lambda: Shapes().circle(0, 0, -1, "a"), "radius=-1"),
        (lambda: Shapes().circle(0, 0, 1, None), "string or a whole number"),
        (lambda: Shapes().circle(0, 0, 1, "a", team=-1), "team"),
        (lambda: Shapes().rect(0, 0, 1, 1, "a", math.inf), "angle=inf"),
        (lambda: Shapes().line(0, 0, 1e300, 1, "a"), "x1=1e\\+300"),
        (lambda: ray(pose=(0.0, 0.0, math.nan)), "Agent 0 of Looker.* has the pose .*nan"),
    ],
)
def test_mistakes_are_refused(make, message):
    with pytest.raises(SandlotError, match=message):
        make()
