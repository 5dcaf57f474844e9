"""Rays and grids in random scenes, in both modes, against polygon clipping over every shape."""

import cmath
import functools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from worlds_support import both_modes

from sandlot import Academy, Agent, Agents, Arena, GridSensor, RaySensor, SandlotError

CIRCLE, RECT, LINE = range(3)
TAGS = ["red", 7, "body:ours", "body:theirs"]
BODY = 0.2


class Looker(Agent):
    far = RaySensor(TAGS, 5, math.tau, 4.0)
    thick = RaySensor(TAGS, 3, 2.0, 1.5, thickness=0.4, angle=0.3)
    turning = GridSensor(TAGS, (3, 2), 0.3, turn=True)
    fixed = GridSensor(TAGS, 2, 1.0, center=(0.5, -0.5))
    place: np.ndarray = np.zeros(3)
    red_at: float

    def pose(self):
        return self.place[0], self.place[1], self.place[2]

    def collect_shapes(self, shapes):
        shapes.circle(self.place[0] + 0.3, self.place[1], BODY, "body")

    def collect_observations(self, sensor):
        ray = self.far.nearest("red")
        self.red_at = self.far.distance(ray) if ray is not None and self.far.sees(ray, "red") else -1.0


class Scene(Arena):
    lookers = Agents(Looker, 6, team=(0, 1) * 3)
    table: np.ndarray = np.zeros((200, 7))  # kind, tag, x, y, width, height, angle
    count: int

    def collect_shapes(self, shapes):
        super().collect_shapes(shapes)
        for kind, tag, x, y, width, height, angle in self.table[: self.count]:
            name = "red" if tag == 0 else "unlisted"
            if kind == CIRCLE:
                shapes.circle(x, y, width / 2, name)
            elif kind == RECT:
                shapes.rect(x, y, width, height, 7, angle=angle)
            else:
                dx, dy = width / 2 * math.cos(angle), width / 2 * math.sin(angle)
                shapes.line(x - dx, y - dy, x + dx, y + dy, "body", team=int(tag))


@functools.cache
def academy(compiled):
    return Academy(Scene, compiled=compiled)


def shapes_for(looker, scene):
    """Each as (its tag's place, its corners or centre as complex numbers, its radius or None)."""
    for other in scene.lookers:
        if other is not looker:
            yield 2 + (other.team != looker.team), [complex(*other.place[:2]) + 0.3], BODY
    for kind, tag, x, y, width, height, angle in scene.table[: scene.count].tolist():
        if kind == CIRCLE:
            yield (0 if tag == 0 else len(TAGS)), [complex(x, y)], width / 2
        else:
            offsets = [(-1, -1), (1, -1), (1, 1), (-1, 1)] if kind == RECT else [(-1, 0), (1, 0)]
            corners = [
                complex(x, y) + complex(i * width, j * height) / 2 * cmath.rect(1, angle) for i, j in offsets
            ]
            yield (1 if kind == RECT else 2 + (tag != looker.team)), corners, None


def edges(corners):
    return zip(corners, corners[1:] + corners[:1], strict=True)


def clipped(corners, left, right, bottom, top):
    for inward, limit in ((1, left), (-1, -right), (1j, bottom), (-1j, -top)):
        kept = []
        for a, b in edges(corners):
            depth_a, depth_b = (a / inward).real - limit, (b / inward).real - limit
            if depth_a >= 0:
                kept.append(a)
            if (depth_a >= 0) != (depth_b >= 0):
                kept.append(a + (b - a) * depth_a / (depth_a - depth_b))
        corners = kept
    return corners


def overlaps(corners, radius, left, right, bottom, top):
    if radius is None:
        return bool(clipped(corners, left, right, bottom, top))
    nearest = complex(min(max(corners[0].real, left), right), min(max(corners[0].imag, bottom), top))
    return abs(corners[0] - nearest) <= radius


def surrounds_origin(corners, radius):
    if radius is not None:
        return abs(corners[0]) < radius
    return all((a.conjugate() * b).imag > 0 for a, b in edges(corners))


def seen_from(shapes, origin, angle):
    turn = cmath.rect(1, -angle)
    return [
        (place, [(each - origin) * turn for each in corners], radius) for place, corners, radius in shapes
    ]


def expected_ray(shapes, length, half):
    """Lengthen a strip until it meets a shape."""
    hits = []
    for place, corners, radius in shapes:
        if overlaps(corners, radius, 0, length, -half, half) and not surrounds_origin(corners, radius):
            low, high = 0.0, length
            for _ in range(0 if overlaps(corners, radius, 0, 0, -half, half) else 34):
                middle = (low + high) / 2
                low, high = (
                    (low, middle) if overlaps(corners, radius, 0, middle, -half, half) else (middle, high)
                )
            hits.append((low, place))
    distance, place = min(hits, default=(length, None))
    return [*(place == each for each in range(len(TAGS))), not hits, distance / length]


def expected_grid(shapes, columns, rows, size):
    values = np.zeros((rows, columns, len(TAGS) + 1))
    for row, column in np.ndindex(rows, columns):
        left, top = (column - columns / 2) * size, (rows / 2 - row) * size
        for place, corners, radius in shapes:
            if overlaps(corners, radius, left, left + size, top - size, top):
                values[row, column, place] = 1
    return values[..., :-1]


def arrange(scene, seed, count, extent, sizes, square):
    rng = np.random.default_rng(seed)
    angles = rng.integers(-4, 5, count + 6) * math.pi / 2 if square else rng.uniform(-7, 7, count + 6)
    scene.count = count
    scene.table[:count, :2] = rng.integers(0, (3, 2), (count, 2))
    scene.table[:count, 2:4] = rng.uniform(-extent, extent, (count, 2))
    scene.table[:count, 4:6] = rng.choice(sizes, (count, 2)) * rng.uniform(0.5, 1, (count, 2))
    scene.table[:count, 6] = angles[6:]
    for looker in scene.lookers:
        looker.place = [*rng.uniform(-extent, extent, 2), angles[looker.index]]


@settings(max_examples=40)
@given(
    seed=st.integers(0, 2**32),
    count=st.sampled_from([200, 130, 20, 3]),  # with an index and without
    extent=st.sampled_from([8.0, 2.0, 20.0]),
    sizes=st.sampled_from([(0.3, 1.0), (0.1, 0.5, 0.5, 40.0), (0.5,) * 20 + (1e4,), (5.0,)]),
    square=st.booleans(),
)
def test_both_modes_see_what_the_oracle_sees(**scenery):
    for compiled in (False, True):
        arrange(academy(compiled).arenas[0], **scenery)
        academy(compiled).step()
    assert academy(True).compiled
    for looker, twin in zip(academy(False).agents, academy(True).agents, strict=True):
        shapes = list(shapes_for(looker, looker.arena))
        origin, heading = complex(*looker.place[:2]), looker.place[2]
        far = [
            expected_ray(seen_from(shapes, origin, heading + i * math.tau / 5), 4.0, 1e-11)
            for i in range(-2, 3)
        ]
        thick = [
            expected_ray(seen_from(shapes, origin, heading + angle), 1.5, 0.2) for angle in (-0.7, 0.3, 1.3)
        ]
        expected = {
            "far": np.ravel(far),
            "thick": np.ravel(thick),
            "turning": expected_grid(seen_from(shapes, origin, heading - math.pi / 2), 3, 2, 0.3),
            "fixed": expected_grid(seen_from(shapes, 0.5 - 0.5j, 0), 2, 2, 1.0),
        }
        for name, values in expected.items():
            np.testing.assert_allclose(getattr(looker, name).values, values, atol=1e-6, err_msg=name)
            np.testing.assert_allclose(getattr(twin, name).values, getattr(looker, name).values, atol=1e-9)
        red_at = min((4.0 * ray[-1] for ray in far if ray[0]), default=-1)
        assert [looker.red_at, twin.red_at] == pytest.approx([red_at] * 2, abs=1e-6)


def test_a_look_reads_no_more_shapes_in_a_larger_arena():
    def most_read(side):
        class Runner(Agent):
            eyes = RaySensor(["wall"], 1, length=1.5)
            read: int

            def pose(self):
                return self.rng.uniform(0, side), self.rng.uniform(0, side), 0.0

            def collect_observations(self, sensor):
                runs = self.arena._shapes._index.runs
                self.read = sum(runs[1::2]) - sum(runs[::2])

        class Town(Arena):
            runners = Agents(Runner, 100)

            def collect_shapes(self, shapes):
                shapes.rect(0, 0, 1e8, 1e8, "floor")
                shapes.circle(1e8, 0, 1, "stray")
                for x in range(side):
                    shapes.line(x, 0, x + side / 4, side, "wall")
                    for y in range(side):
                        shapes.circle(x, y, 0.2, "tree")

        town = Academy(Town, compiled=False)
        town.step()
        return max(runner.read for runner in town.agents)

    assert 0 < most_read(100) < 2 * most_read(20)


@both_modes
def test_a_shape_with_nan_is_named(compiled):
    broken = Academy(Scene, compiled=compiled)
    broken.arenas[0].count, broken.arenas[0].table[0, 3] = 1, math.nan
    with pytest.raises(SandlotError, match=r"shapes\.circle got x=0\.0, y=nan"):
        broken.step()
