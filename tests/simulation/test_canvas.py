import math
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from sandlot import Canvas
from sandlot.core.errors import SettingsError, WorldError
from sandlot.simulation.canvas import render
from sandlot.simulation.colors import PALETTE, pack, unpack
from sandlot.simulation.rng import Rng

X, Y = np.meshgrid(np.arange(40) + 0.5, np.arange(30)[::-1] + 0.5)  # the pixels' centres, in the world
places, lengths, angles = st.floats(-20, 60), st.floats(2, 50), st.floats(-7, 7)


def painted(shape, *arguments, **options):
    """Which pixels a shape covers, on a canvas whose units are pixels."""
    canvas = Canvas(40, 30)
    canvas.view(0, 0, 40, 30)
    getattr(canvas, shape)(*arguments, "white", **options)
    return canvas.pixels == pack("white")


def assert_covers(pixels, outside_by):
    assert pixels[outside_by < -1e-5].all() and not pixels[outside_by > 1e-5].any()


def picture(draw, size=100):
    return render(SimpleNamespace(draw=draw, rng=Rng(0)), size)


def test_y_points_up_and_a_rect_is_placed_by_its_centre():
    assert np.argwhere(painted("rect", 2, 1, 2, 2)).tolist() == [[28, 1], [28, 2], [29, 1], [29, 2]]


@given(places, places, lengths)
def test_a_circle_covers_the_centres_within_its_radius(x, y, radius):
    assert_covers(painted("circle", x, y, radius), np.hypot(X - x, Y - y) - radius)


@given(places, places, lengths, lengths, angles | st.sampled_from([0, math.pi / 2, math.pi, 1e-8]))
def test_a_rect_turns_counter_clockwise(x, y, width, height, angle):
    own = (X - x + 1j * (Y - y)) * np.exp(-1j * angle)
    outside_by = np.maximum(abs(own.real) - width / 2, abs(own.imag) - height / 2)
    assert_covers(painted("rect", x, y, width, height, angle=angle), outside_by)


@given(places, places, places, places, st.floats(2, 10))
def test_a_line_covers_the_centres_within_half_its_width(x0, y0, x1, y1, width):
    point, step = X - x0 + 1j * (Y - y0), complex(x1 - x0, y1 - y0)
    share = np.clip((point / step).real, 0, 1) if abs(step) > 1e-9 else 0
    assert_covers(painted("line", x0, y0, x1, y1, width=width), abs(point - share * step) - width / 2)


@given(st.integers(0, 10**6), st.integers(3, 9), st.sampled_from([list, tuple, np.array]))
def test_a_polygon_covers_what_its_outline_winds_around_an_odd_number_of_times(seed, count, form):
    points = np.random.default_rng(seed).uniform(-20, 60, (count, 2))
    assume(np.ptp(points, axis=0).min() >= 1)  # a thinner one is widened
    rays = (points[:, 0] + 1j * points[:, 1])[:, None, None] - (X + 1j * Y)
    windings = np.round(np.angle(np.roll(rays, 1, 0) / rays).sum(0) / math.tau)
    assert (painted("polygon", form([tuple(point) for point in points])) == (windings % 2 == 1)).all()


@given(st.floats(1, 39), st.floats(1, 29), st.floats(0, 0.1))
def test_a_tiny_shape_still_shows(x, y, size):
    for pixels in (
        painted("circle", x, y, size),
        painted("rect", x, y, size, size),
        painted("rect", x, y, size, size, angle=0.8),
        painted("line", x, y, x + size, y),
        painted("polygon", [(x, y), (x + size, y), (x, y + size)]),
    ):
        assert 1 <= pixels.sum() <= 6


def test_huge_shapes_are_clipped():
    assert painted("circle", 0, 0, 1e300).all() and painted("rect", 0, 0, math.inf, math.inf, angle=1).all()
    assert (painted("rect", 0, 0, math.inf, 10) == (Y < 5)).all()
    assert (painted("line", 1e200, 1e200, 0, 0) == (X == Y)).all()
    assert painted("polygon", [(-1e9, -1e9), (1e9, -1e9), (0, 1e9)]).all()


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf, 1e300])
def test_a_shape_that_is_nowhere_on_screen_is_left_out(bad):
    assert not painted("circle", bad, 5, 3).any()
    assert not painted("circle", 5, 5, -abs(bad)).any()
    assert not painted("rect", 5, bad, 3, 3, angle=1).any()
    assert not painted("line", bad, 5, bad, 9).any()
    assert not painted("polygon", [(bad, 0), (bad, 9), (bad, 20)]).any()


@given(st.lists(st.floats() | places, min_size=6, max_size=6))
def test_no_numbers_make_a_shape_fail(numbers):
    a, b, c, d, e, f = map(np.float64, numbers)

    def draw(canvas):
        canvas.circle(a, b, c, (d, e, f))
        canvas.rect(a, b, c, d, "red", e)
        canvas.line(a, b, c, d, "red", e)
        canvas.polygon([(a, b), (c, d), (e, f)], "red")
        canvas.text(a, b, c, size=d)

    assert picture(draw, (20, 10)).shape == (10, 20, 3)


def test_colours_in_each_form():
    for color in ("#10a0Ff", (16, 160, 255), [16.5, 160, 300], np.array([16, 160, 255], np.uint8)):
        assert picture(lambda canvas, color=color: canvas.fill(color))[0, 0].tolist() == [16, 160, 255]
    assert unpack(pack("red")) == PALETTE["red"] and unpack(pack((-5, math.nan, 0))) == (0, 0, 0)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda canvas: canvas.fill("grey"), "Did you mean 'gray'"),
        (lambda canvas: canvas.fill("#12345g"), "not a color"),
        (lambda canvas: canvas.fill("#1234567"), "not a color"),
        (lambda canvas: canvas.fill("1234567"), "not a color"),
        (lambda canvas: canvas.fill((1, 2, 3, 4)), "not a color"),
        (lambda canvas: canvas.circle(0, 0, 1, 0.5), "not a color"),
        (lambda canvas: canvas.view(0, 0, 0, 1), "left < right"),
        (lambda canvas: canvas.polygon([(0, 0, 0)], "red"), r"\(x, y\)"),
        (lambda canvas: canvas.polygon([0, 0, 1, 1], "red"), r"\(x, y\)"),
        (lambda canvas: canvas.polygon(np.zeros((1001, 2)), "red"), "at most 1000"),
    ],
)
def test_misuse_is_explained(draw, message):
    with pytest.raises(WorldError, match=message):
        picture(draw)


@pytest.mark.parametrize("size", [0, 5000, 1.5, (10,), "big"])
def test_a_bad_size_is_refused(size):
    with pytest.raises(SettingsError, match="1 to 4096"):
        picture(lambda canvas: None, size)


def test_a_picture_takes_the_views_shape_or_shows_more_and_circles_stay_round():
    def draw(canvas):
        canvas.view(0, 0, 4, 2)
        canvas.circle(1, 1, 1, "white")

    assert picture(draw).shape == (50, 100, 3)
    rows, columns, _ = np.nonzero(picture(draw, (100, 200)) > 128)
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (75, 124, 0, 49)


@pytest.mark.parametrize(("ground", "ink"), [("black", 255), ("white", 0)])
def test_text_stands_out_and_stays_whole_in_a_corner(ground, ink):
    def written(x, y):
        return picture(lambda canvas: (canvas.text(x, y, "Score", size=0.4), canvas.fill(ground))) == ink

    assert written(-1, 1)[:50, :70].sum() == written(0, 0).sum() > 0
    assert not written(5, 0).any()


def test_drawing_leaves_the_arenas_random_numbers_alone():
    arena = SimpleNamespace(rng=Rng(0))
    arena.draw = lambda canvas: canvas.circle(0, 0, arena.rng.random(), "red")
    render(arena, 10)
    assert arena.rng.random() == Rng(0).random()
