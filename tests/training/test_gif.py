import tracemalloc

import numpy as np
import pytest
from PIL import Image, ImageSequence

from sandlot.core.errors import SettingsError
from sandlot.training.gif import MAX_SECONDS, Gif


def frames(count, side=20):
    rng = np.random.default_rng(0)
    frame = np.zeros((side, side + 10, 3), np.uint8)
    for _ in range(count):
        frame = frame.copy()
        row, column = rng.integers(side - 5, size=2)
        frame[row : row + 5, column : column + 5] = rng.integers(256, size=(5, 5, 3))
        yield frame


def read(path):
    with Image.open(path) as image:
        return [
            (np.array(each.convert("RGB")), each.info["duration"]) for each in ImageSequence.Iterator(image)
        ]


def test_frames_come_back_exactly_and_keep_their_pace(tmp_path):
    with Gif(tmp_path / "a.gif") as gif:
        for frame in frames(30):
            gif.show(frame, 30)
        gif.show(frame, 30)  # the same again
        gif.wait(1.0)
    pictures, delays = zip(*read(tmp_path / "a.gif"), strict=True)
    assert np.array_equal(pictures, list(frames(30)))
    assert set(delays[:-1]) == {30, 40} and sum(delays) == 2030
    assert Image.open(tmp_path / "a.gif").info["loop"] == 0


def test_memory_is_flat_and_length_is_bounded(tmp_path):
    tracemalloc.start()
    with Gif(tmp_path / "a.gif") as gif:
        for frame in frames(10**6, side=200):
            gif.show(frame, 1)
            if gif.closed:
                break
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * frame.nbytes and len(read(tmp_path / "a.gif")) == MAX_SECONDS


@pytest.mark.parametrize(("error", "kept"), [(KeyboardInterrupt, ["a.gif"]), (ValueError, [])])
def test_ctrl_c_keeps_the_frames_and_an_error_leaves_nothing(tmp_path, error, kept):
    with pytest.raises(error), Gif(tmp_path / "a.gif") as gif:
        for frame in frames(3):
            gif.show(frame, 10)
        raise error
    assert [path.name for path in tmp_path.iterdir()] == kept
    assert all(len(read(tmp_path / name)) == 3 for name in kept)


def test_a_file_is_replaced_only_on_request(tmp_path):
    (tmp_path / "a.gif").write_text("mine")
    for name, message in (("a.gif", "exists"), ("a.mp4", "ends in .gif")):
        with pytest.raises(SettingsError, match=message):
            Gif(tmp_path / name)
    with Gif(tmp_path / "a.gif", overwrite=True) as gif:
        gif.show(next(frames(1)), 10)
    assert len(read(tmp_path / "a.gif")) == 1
