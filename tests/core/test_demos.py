"""The writer and the reader, fed by hand. Recording real agents is tested with `play`."""

import json
import os
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandlot import Actions, BehaviorSpec, DemoWriter, read_demo
from sandlot.core import demo_file
from sandlot.core.demo_file import DemoError
from sandlot.core.environment import Endings, Reports
from sandlot.core.errors import SpaceError
from sandlot.core.spaces import Box, Composite

SPEC = BehaviorSpec.of(1, continuous=1, branches=(3,))


def columns(obs, reward, mask):
    zero = np.zeros(1, int)
    return zero, obs, mask, np.array([reward]), np.array([reward / 2]), np.ones(1), zero, zero, zero - 1


def decide(writer, value, key=0, spec=SPEC):
    report = Reports(
        *columns({"obs": np.float32([[value]])}, value, np.array([[True, value % 2, True]], bool))
    )
    writer.decision(key, "Echo", spec, report, Actions(np.array([[value / 1000]]), np.array([[value % 3]])))


def end(writer, value, key=0, truncated=False, counted=True):
    flags = np.array([truncated]), np.array([counted]), np.array([np.nan])
    writer.ending(key, "Echo", SPEC, Endings(*columns({"obs": np.float32([[value]])}, value, None), *flags))


def episodes(demo):
    return [demo.rewards[rows].tolist() for rows in demo.episodes]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "echo.rec"


@pytest.fixture
def recorded(path):
    """Three episodes, and the size of the file when each had ended."""
    sizes = []
    with DemoWriter(path) as writer:
        for start in (0, 10, 20):
            decide(writer, start + 1)
            end(writer, start + 2)
            sizes.append(path.stat().st_size)
    return path.read_bytes(), sizes


def test_every_column_comes_back(path):
    with DemoWriter(path) as writer:
        decide(writer, 1)
        decide(writer, 2)
        end(writer, 3)
        decide(writer, 4)
        end(writer, 5, truncated=True)
        end(writer, 6, truncated=True, counted=False)
        decide(writer, 7)
    demo = read_demo(path)
    assert (demo.behavior_name, demo.spec, len(demo)) == ("Echo", SPEC, 7)
    assert episodes(demo) == [[1, 2, 3], [4, 5], [6], [7]]
    assert demo.returns.tolist() == [6, 9]
    assert demo.observations[0].tolist() == demo.obs["obs"].tolist() == [[n] for n in range(1, 8)]
    assert demo.actions.continuous[:, 0].tolist() == [0.001, 0.002, 0, 0.004, 0, 0, 0.007]
    assert demo.actions.discrete[:, 0].tolist() == [1, 2, 0, 1, 0, 0, 1]
    assert demo.masks[:, 1].tolist() == [1, 0, 1, 0, 1, 1, 1]
    assert demo.decided.tolist() == [1, 1, 0, 1, 0, 0, 1]
    assert demo.terminated.tolist() == [0, 0, 1, 0, 0, 0, 0]
    assert demo.truncated.tolist() == [0, 0, 0, 0, 1, 1, 0]
    assert (demo.group_rewards * 2 == demo.rewards).all() and (demo.elapsed == 1).all()


@given(st.lists(st.tuples(st.integers(0, 3), st.booleans()), min_size=1, max_size=30))
def test_agents_that_share_a_writer_keep_their_own_episodes(tmp_path_factory, events):
    path = tmp_path_factory.getbasetemp() / "shared.rec"
    expected, running = [], {}
    with DemoWriter(path, overwrite=True) as writer:
        for value, (key, ends) in enumerate(events):
            if key not in running:
                expected.append(running.setdefault(key, []))
            (running.pop(key) if ends else running[key]).append(value)
            (end if ends else decide)(writer, value, key)
    assert episodes(read_demo(path)) == expected


def test_a_long_episode_of_images_is_written_as_it_goes(path):
    space = Composite((Box((64, 64, 3), "uint8", image="hwc"), Box((0,))), ("eye", "obs"))
    spec = BehaviorSpec(space, BehaviorSpec.of(0, branches=(2,)).action_space)
    images = np.random.default_rng(0).integers(256, size=(100, 1, 64, 64, 3), dtype=np.uint8)
    with DemoWriter(path) as writer:
        for image in images:
            report = Reports(*columns({"obs": np.zeros((1, 0), np.float32), "eye": image}, 0.0, None))
            writer.decision(0, "Seer", spec, report, Actions(np.zeros((1, 0)), np.ones((1, 1), int)))
        assert path.stat().st_size > images.nbytes - 2**18
    demo = read_demo(path)
    assert demo.episodes == [slice(0, 100)] and demo.spec == spec
    assert demo.observations[0].dtype == np.uint8 and (demo.observations[0] == images[:, 0]).all()


def test_a_file_cut_at_any_length_keeps_its_finished_episodes(path, recorded, caplog):
    data, sizes = recorded
    for length in reversed(range(len(data))):
        os.truncate(path, length)
        caplog.clear()
        if whole := sum(size <= length for size in sizes):
            assert episodes(read_demo(path)) == [[1, 2], [11, 12], [21, 22]][:whole]
            assert f"{path} is cut short" in caplog.text
        else:
            with pytest.raises(DemoError, match=r"echo\.rec holds no records"):
                read_demo(path)


def test_any_changed_byte_is_noticed_and_the_file_named(path, recorded):
    data, _ = recorded
    for place in range(len(data)):
        with path.open("r+b") as file:
            file.write(data[:place] + bytes([data[place] ^ 1 << place % 8]))
        with pytest.raises(DemoError, match=r"echo\.rec .*damaged"):
            read_demo(path)


def header(**changes):
    return json.dumps(json.loads(demo_file.encode_header("Echo", SPEC)) | changes).encode()


OTHER = demo_file.encode_records(0, np.zeros(2, demo_file.record_type(BehaviorSpec.of(5, 1))))


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ([header(format=2)], "has format 2.*Upgrade"),
        ([header(spec={})], "does not describe"),
        ([b"[" * 100_000], "does not describe"),
        ([demo_file.encode_header("Vast", BehaviorSpec.of(10**12, 1))], "does not describe"),
        ([header(), zlib.compress(b"no arrays")], "do not fit"),
        ([header(), OTHER], "do not fit"),
        ([header(), b"", b"more"], "goes on after its end"),
    ],
    ids=range(7),
)
def test_blocks_with_good_checksums_and_bad_contents_are_refused(path, blocks, message):
    path.write_bytes(demo_file.SIGNATURE + b"".join(map(demo_file.block, blocks)))
    with pytest.raises(DemoError, match=message):
        read_demo(path)


def test_a_missing_file_and_a_folder_are_named(path):
    for wrong in (path, path.parent):
        with pytest.raises(DemoError, match=f"Cannot read the recording .*{wrong.name}"):
            read_demo(wrong)


def test_a_file_is_replaced_only_on_request_and_only_by_records(path, recorded):
    with pytest.raises(DemoError, match="exists"):
        DemoWriter(path)
    DemoWriter(path, overwrite=True).close()
    assert path.read_bytes() == recorded[0]
    with DemoWriter(path, overwrite=True) as writer:
        end(writer, 5)
    assert episodes(read_demo(path)) == [[5]]


def test_a_writer_that_recorded_nothing_leaves_no_file_and_takes_no_more(path):
    with DemoWriter(path) as writer:
        pass
    assert not path.exists()
    with pytest.raises(DemoError, match="is closed"):
        decide(writer, 1)


def test_ctrl_c_just_after_a_write_loses_and_repeats_nothing(path, monkeypatch):
    write = DemoWriter._write

    def interrupted(self, contents):
        monkeypatch.undo()
        write(self, contents)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), DemoWriter(path) as writer:
        end(writer, 1)
        decide(writer, 2)
        monkeypatch.setattr(DemoWriter, "_write", interrupted)
        end(writer, 3)
    assert episodes(read_demo(path)) == [[1], [2, 3]]


@pytest.mark.parametrize(
    "other", [BehaviorSpec.of(2, 1, (3,)), BehaviorSpec.of(1, 1, (4,)), BehaviorSpec.of(1, 1)]
)
def test_other_spaces_are_refused(path, other):
    with DemoWriter(path) as writer:
        decide(writer, 1)
        with pytest.raises(SpaceError, match="a writer of its own"):
            decide(writer, 2, key=1, spec=other)
    with pytest.raises(SpaceError, match=r"echo\.rec is for the .* space"):
        read_demo(path).check_fit(other)


def test_another_decision_period_is_reported(path, recorded, caplog):
    read_demo(path).check_fit(SPEC)
    assert not caplog.text
    read_demo(path).check_fit(BehaviorSpec.of(1, 1, (3,), decision_period=5))
    assert "decision_period 1, but the agent now has 5" in caplog.text
