"""Unity's .demo files: the real ones, ones built here record by record, and the ones that we write."""

import importlib.util
import json
import re
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sandlot
from sandlot import Academy, Actions, Agent, BehaviorSpec, DemoWriter, read_demo
from sandlot.bridges.unity.demo_file import DemoFile
from sandlot.bridges.unity.demo_format import UnityFormat
from sandlot.bridges.unity.messages import Brain, DemoHeader, DemoRecord
from sandlot.bridges.unity.serving.encoder import varint
from sandlot.core.demo_file import DemoError
from sandlot.core.demo_writer import Totals
from sandlot.core.environment import Reports
from sandlot.core.errors import SpaceError
from sandlot.core.spaces import Box, Composite

NEW = Brain(name="Echo?team=0", action_spec={"discrete": 1, "branches": [9]})
OLD = Brain(name="Echo", old_action_sizes=[9])


def record(obs, action, done=False, agent=0, field="discrete", **info):
    observations = [{"shape": [1], "floats": {"data": [obs]}}]
    info = {"id": agent, "done": done, "reward": obs, "observations": observations} | info
    return DemoRecord(info=info, action={field: [] if action is None else [action]})


def file_of(records, brain=NEW, steps=None, trailer=True):
    header = DemoHeader(version=1, name="Echo", steps=len(records) if steps is None else steps)
    first, *rest = (varint(each.ByteSize()) + each.SerializeToString() for each in (header, brain, *records))
    return first.ljust(33, b"\0") + b"".join(rest) + header.SerializeToString() * trailer


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("demos") / "echo.demo"

    def read(data):
        path.write_bytes(data)
        return read_demo(path)

    return read


def pairs(demo):
    obs, actions = demo.observations[0][demo.decided, 0], demo.actions.discrete[demo.decided, 0]
    return list(zip(obs.tolist(), actions.tolist(), strict=True))


# An agent whose action equals its observation, as Unity's recorder stores it.
RECORDED = [record(1, 7), record(2, 1), record(3, 2, True), record(4, 0), record(5, 4), record(6, 5)]
ECHOES = [(1, 1), (2, 2), (4, 4), (5, 5)]


@pytest.mark.parametrize(
    "name", ["Expert3DBall", "ExpertBasic", "ExpertGridWorld", "ExpertPyramid", "testhybridvis"]
)
def test_the_samples_match_what_mlagents_reads(unity_samples, name, caplog):
    expected = json.loads((unity_samples / "expected.json").read_text())["demos"][f"{name}.demo"]
    demo = read_demo(unity_samples / "demos" / f"{name}.demo")
    assert not caplog.text
    assert (len(demo), demo.behavior_name) == (expected["records"], expected["brain_name"].partition("?")[0])
    assert [demo.spec.continuous_size, list(demo.spec.branches)] == list(expected["action_spec"].values())
    assert demo.terminated.sum() == expected["done_records"] and not demo.truncated.any()
    assert len(demo.episodes) == expected["header"]["number_episodes"]
    assert (~demo.masks).sum() == expected["masked_entries"]
    assert demo.rewards.sum() == pytest.approx(expected["reward_sum"], rel=1e-6)
    for values, sensor in zip(demo.observations, expected["observations"], strict=True):
        assert list(values.shape[1:]) == sensor["shape"]
        flat = values.ravel() / (255.0 if values.dtype == np.uint8 else np.float64(1))
        sums = flat.sum(), flat @ (np.arange(len(flat)) % 97 + 1)
        assert sums == pytest.approx((sensor["sum"], sensor["weighted_sum"]), rel=1e-6)

    # The expected sums are of the actions as stored, so the pairing is undone.
    actions = np.hstack(demo.actions)
    if expected["trailing_bytes"]:
        file, actions = DemoFile(demo.path), np.roll(actions, 1, axis=0)
        for rows in demo.episodes:
            unused = file.record(rows.start).action
            actions[rows.start] = unused.joined or [*unused.continuous, *unused.discrete]
    for kind, part in zip(
        ("continuous", "discrete"), np.hsplit(actions, [demo.spec.continuous_size]), strict=True
    ):
        sums = part.sum(), part.ravel() @ (np.arange(part.size) % 97 + 1)
        wanted = expected[f"{kind}_action_sum"], expected[f"{kind}_action_weighted_sum"]
        assert sums == pytest.approx(wanted, rel=1e-6)


def test_in_the_samples_each_action_explains_what_follows_it(unity_samples):
    ball = read_demo(unity_samples / "demos" / "Expert3DBall.demo")
    tilted = np.diff(ball.observations[0][:, 0])
    assert np.corrcoef(tilted, ball.actions.continuous[:-1, 0])[0, 1] > 0.99
    grid = read_demo(unity_samples / "demos" / "ExpertGridWorld.demo")
    blue, moves = grid.observations[0][..., 2], {1: [-1, 0], 2: [1, 0], 3: [0, -1], 4: [0, 1]}
    assert grid.decided.sum() == 37  # of 40 decisions: one is still open, and the recorder lost two
    for row in np.flatnonzero(grid.decided):
        change, action = blue[row + 1] - blue[row], grid.actions.discrete[row, 0]
        cells = (np.argwhere(change > 0.2).mean(axis=0) - np.argwhere(change < -0.2).mean(axis=0)) / 12.5
        assert cells.round().tolist() == moves[action] and grid.masks[row, action]


@pytest.mark.parametrize(
    ("options", "cut", "warning"),
    [({}, 0, ""), ({"trailer": False}, 0, "lacks the ending"), ({"steps": 0}, 0, "not closed"), ({}, 3, "")],
)
def test_the_recorders_actions_move_back_by_one(read, caplog, options, cut, warning):
    demo = read(file_of(RECORDED, **options)[: -cut or None])
    assert pairs(demo) == ECHOES and not demo.actions.discrete[~demo.decided].any()
    assert (demo.episodes, demo.returns.tolist()) == ([slice(0, 3), slice(3, 6)], [6])
    assert warning in caplog.text and bool(warning) == bool(caplog.text)


def test_a_killed_recording_gives_its_whole_records(read):
    assert pairs(read(file_of(RECORDED, steps=0, trailer=False)[:-5])) == ECHOES[:3]


def test_the_oldest_files_keep_their_actions_in_place(read):
    rows = [(1, 1, False), (2, 2, True), (3, 3, False), (4, None, False)]
    demo = read(file_of([record(*row, agent=-47060, field="joined") for row in rows], OLD, trailer=False))
    assert pairs(demo) == [(1, 1), (2, 2), (3, 3)]
    assert (demo.behavior_name, demo.terminated.tolist()) == ("Echo", [0, 1, 0, 0])


def test_zeros_that_an_old_recorder_stored_for_a_lost_action_are_no_action(read):
    rows = [(1, 0, False, 1), (2, 1, True, 1), (3, 0, False, 2), (4, 0, True, 2)]
    assert pairs(read(file_of([record(*row, field="joined") for row in rows], OLD))) == [(1, 1)]
    assert pairs(read(file_of([record(*row) for row in rows]))) == [(1, 1), (3, 0)]


def test_an_action_that_every_ending_of_an_old_recorder_repeats_is_no_action(read):
    rows = [(1, 0, False), (2, 1, False), (3, 1, True), (4, 0, False), (5, 4, False)]
    for last, expected in ((4, [(1, 1), (4, 4)]), (5, [(1, 1), (2, 1), (4, 4), (5, 5)])):
        records = [record(*row, field="joined") for row in [*rows, (6, last, True)]]
        assert pairs(read(file_of(records, OLD))) == expected


def test_a_scripts_file_is_known_by_how_its_episodes_begin(read):
    records = [record(1, 1), record(2, 0, True), record(3, 3), record(4, 4)]
    assert pairs(read(file_of(records, trailer=False))) == [(1, 1), (3, 3), (4, 4)]


def test_agents_that_alternate_are_told_apart_by_id(read):
    records = [
        record(1, 0, agent=5),
        record(6, 0),
        record(2, 1, agent=5),
        record(7, 6, True, interrupted=True),
    ]
    demo = read(file_of([*records, record(3, 2, True, agent=5), record(8, 0, agent=9)]))
    assert pairs(demo) == [(1, 1), (2, 2), (6, 6)]
    assert [demo.rewards[rows].tolist() for rows in demo.episodes] == [[1, 2, 3], [6, 7], [8]]
    assert (demo.terminated.argmax(), demo.truncated.argmax()) == (2, 4)


def file_of_images(images, shape):
    sensor = {"shape": shape, "dimension_properties": [1, 2, 2]}
    return file_of(
        [record(0, 0, observations=[sensor | {"floats": {"data": each.ravel()}}]) for each in images]
    )


@pytest.mark.parametrize("channels_last", [False, True])
def test_float_images_are_put_in_order_whichever_package_recorded_them(read, caplog, channels_last):
    images = np.zeros((4, 3, 12, 16), np.float32)
    images[:, 0] = 0.5
    for row in range(4):
        images[row, 2, 3:8, row : row + 5] = 1
    demo = read(file_of_images(np.moveaxis(images, 1, -1) if channels_last else images, [3, 12, 16]))
    assert np.array_equal(demo.observations[0], images) and not caplog.text


def test_float_images_that_do_not_show_their_order_can_be_told(read, caplog):
    noise = np.random.default_rng(0).random((2, 5, 6, 3), np.float32)
    demo = read(file_of_images(noise, [3, 5, 6]))
    assert np.array_equal(demo.observations[0].ravel(), noise.ravel()) and "flat_images=False" in caplog.text
    assert np.array_equal(read_demo(demo.path, flat_images=False).observations[0], np.moveaxis(noise, -1, 1))


def test_a_choice_outside_its_branch_is_left_out(read, caplog):
    assert pairs(read(file_of([record(1, 0), record(2, 9), record(3, 2)]))) == [(2, 2)]
    assert "outside" in caplog.text


def test_a_folder_is_read_in_order_of_name(tmp_path):
    (tmp_path / "b.demo").write_bytes(file_of(RECORDED))
    (tmp_path / "a.DEMO").write_bytes(file_of([record(8, 0), record(0, 8)]))
    for litter in ("._b.demo", "b.demo.meta"):
        (tmp_path / litter).write_text("litter")
    demo = read_demo(tmp_path)
    assert pairs(demo) == [(8, 8), *ECHOES] and demo.episodes == [slice(0, 2), slice(2, 5), slice(5, 8)]
    assert pairs(read_demo((tmp_path / "b.demo").rename(tmp_path / "b.bytes"))) == ECHOES
    (tmp_path / "c.demo").write_bytes(file_of(RECORDED, Brain(old_action_sizes=[8])))
    with pytest.raises(SpaceError, match=r"c\.demo is for other spaces"):
        read_demo(tmp_path)


def test_every_cut_among_the_records_is_an_error(read):
    data = file_of(RECORDED, trailer=False)
    for size in range(len(data)):
        with pytest.raises(DemoError, match=r"cut short|holds no records"):
            read(data[:size])


def vast(shape, count):
    picture = {"shape": shape, "compression": 1, "compressed": b"x", "dimension_properties": [1, 2, 2]}
    return file_of([record(0, 0, observations=[picture])] * count)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (file_of(RECORDED) * 2, "goes on after"),
        (file_of(RECORDED, steps=2**31 - 1), "limit"),
        (file_of(RECORDED)[:33] + b"\xff" * 9, "limit"),
        (file_of([], trailer=False) + bytes(10**6), "damaged"),
        (vast([3, 1000, 1000], 2000), "limit"),
        (vast([3, 2**30, 2**30], 1), "echo.demo"),
        (file_of(RECORDED, Brain(old_action_sizes=[2**31 - 1])), "echo.demo"),
        (file_of([record(1, 0), record(np.nan, 1)]), "NaN"),
        (file_of([record(1, 0), record(1, 0.5, field="joined")]), "whole"),
        (file_of([record(1, 0), record(1, 1, field="continuous")]), "action"),
        (file_of([record(1, 0), record(1, 1, observations=[])]), "echo.demo"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\x21\x08\x01" + bytes(50), "shorter name"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_quickly_and_in_little_memory(read, data, message):
    read(file_of(RECORDED))  # the imports
    tracemalloc.start()
    start = time.process_time()
    try:
        with pytest.raises(DemoError, match=message):
            read(data)
        assert time.process_time() - start < 1 and tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


def test_a_file_past_the_limit_is_not_read(tmp_path):
    with (tmp_path / "huge.demo").open("wb") as file:
        file.truncate(2**31 + 1)  # sparse
    with pytest.raises(DemoError, match="the limit is"):
        read_demo(tmp_path / "huge.demo")


SEEING = BehaviorSpec.of(
    Composite(
        (
            Box((2, 5, 1), "uint8", image="hwc"),
            Box((4, 2), entities=True),
            Box((6, 7, 4), "uint8", image="hwc", goal=True),
            Box((5, 6, 2), grid="hwc"),
            Box((0,)),
        ),
        ("grey", "list", "stack", "grid", "obs"),
    ),
    continuous=2,
    branches=(2, 3),
)


def write_seeing(path, count):
    """Random records of one open episode. Return their observations."""
    rng, zero = np.random.default_rng(0), np.zeros(1, int)
    obs = {
        name: rng.integers(256, size=(count, *leaf.shape)).astype(leaf.dtype)
        for name, leaf in SEEING.observations.items()
    }
    with DemoWriter(path) as writer:
        for row in range(count):
            one = {name: values[[row]] for name, values in obs.items()}
            report = Reports(zero, one, None, zero, zero + 2, zero, zero, zero + 3, zero)
            writer.decision(0, "Seer", SEEING, report, Actions(np.array([[row, -1.0]]), np.array([[1, 2]])))
    return obs


def test_every_kind_of_sensor_comes_back_from_an_episode_written_in_parts(tmp_path, caplog):
    obs = write_seeing(tmp_path / "seer.demo", 600)
    demo = read_demo(tmp_path / "seer.demo")
    stored = DemoFile(demo.path).record(0).info.observations[3].floats.data
    assert stored == np.moveaxis(obs["grid"][0], -1, 0).ravel().tolist() and not caplog.text
    for values, leaf, given_ in zip(
        demo.observations, demo.spec.observations.values(), obs.values(), strict=False
    ):
        assert values.dtype == given_.dtype
        assert ((np.moveaxis(values, 1, -1) if leaf.layout == "chw" else values) == given_).all()
    assert [leaf.goal for leaf in demo.spec.observations.values()] == [False, False, True, False]
    assert demo.actions.continuous[demo.decided, 0].tolist() == list(range(599))
    assert (demo.group_rewards == 2).all() and DemoFile(demo.path).brain.name == "Seer?team=3"
    demo.check_fit(SEEING)
    demo.check_fit(demo.spec)


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    path = tmp_path_factory.mktemp("seeing") / "seer.demo"
    write_seeing(path, 3)
    return path.read_bytes()


@settings(max_examples=300)
@given(st.booleans(), st.integers(0, 3000), st.integers(0, 3), st.binary(max_size=6))
def test_any_damage_gives_a_sound_demo_or_a_clear_error(read, seeing, rich, place, dropped, added):
    data = seeing if rich else file_of(RECORDED)
    place %= len(data)
    try:
        demo = read(data[:place] + added + data[place + dropped :])
    except DemoError as error:
        assert "echo.demo" in str(error)
    else:
        assert all(np.isfinite(each).all() for each in (demo.rewards, *demo.observations, *demo.actions))
        assert (demo.actions.discrete < np.maximum(demo.spec.branches, 1)).all()


class Echo(Agent):
    continuous_actions = 1
    discrete_branches = (4,)
    max_step = 4
    cue: int

    def on_episode_begin(self):
        self.cue = self.rng.integers(4)

    def collect_observations(self, sensor):
        sensor.add(self.cue)

    def collect_action_masks(self, mask):
        mask.forbid(0, (self.cue + 1) % 4)

    def heuristic(self, action):
        action.continuous[0], action.discrete[0] = self.cue / 4, self.cue

    def on_action_received(self, action):
        self.add_reward(1.0)
        if self.cue == 3:
            self.end_episode()
        self.cue = self.rng.integers(4)


def assert_echoes(demo):
    cues = demo.observations[0][demo.decided, 0]
    assert (np.hstack(demo.actions)[demo.decided] == np.stack([cues / 4, cues], axis=1)).all()
    assert (demo.masks[demo.decided].argmin(axis=1) == (cues + 1) % 4).all()


def test_what_play_records_comes_back_paired_with_its_endings_and_masks(tmp_path):
    for name in ("echo.rec", "My_echo, take 123456789.demo"):
        sandlot.play(Echo, record=tmp_path / name, episodes=3, headless=True, seed=2)
    own, demo = read_demo(tmp_path / "echo.rec"), read_demo(tmp_path / name)
    assert_echoes(demo)
    assert len(demo.episodes) == len(demo.returns) == 3 and demo.terminated.any() and demo.truncated.any()
    for column in ("decided", "masks", "rewards", "terminated", "truncated"):
        assert (getattr(demo, column) == getattr(own, column)).all()
    demo.check_fit(own.spec)
    for other in (BehaviorSpec.of(2, 1, (4,)), BehaviorSpec.of(1, 1, (5,))):
        with pytest.raises(SpaceError, match="but the agent has"):
            demo.check_fit(other)

    file = DemoFile(demo.path)
    mean = demo.rewards.sum() / 4
    assert file.header == DemoHeader(
        version=1, name="Myecho take 1234", steps=len(demo), episodes=4, mean_reward=mean
    )
    assert demo.path.read_bytes().endswith(file.header.SerializeToString())
    assert [each.action.discrete[0] for each in file][:2] == [0, own.actions.discrete[0, 0]]


def test_the_manuals_example_runs(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs/demonstrations.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"## Unity's .demo files.*?```python\n(.*?)```", page, re.DOTALL)[1], {})
    demo = read_demo("Roller.demo")
    assert len(demo.returns) == 3 and capsys.readouterr().out.endswith(f"{demo.returns}\n")


def test_several_agents_episodes_lie_in_one_piece_and_outlast_a_kill(tmp_path, caplog):
    with Academy(Echo, copies=3, compiled=False) as academy, DemoWriter(tmp_path / "many.demo") as writer:
        for agent in academy.agents:
            agent.add_writer(writer)
        for _ in range(20):
            academy.step()
        killed = read_demo(writer.path)
    assert "not closed" in caplog.text
    demo, ids = read_demo(writer.path), [each.info.id for each in DemoFile(writer.path)]
    assert np.count_nonzero(np.diff(ids)) + 1 == len(demo.episodes) > 12
    assert killed.returns.tolist() == demo.returns.tolist()
    assert_echoes(demo)


def test_what_could_not_be_read_back_is_not_written():
    with pytest.raises(DemoError, match="needs both"):
        UnityFormat("blind").begin("Blind", 0, BehaviorSpec.of(0, continuous=1))


def test_a_long_name_gives_way_to_large_counts():
    start, _ = UnityFormat("x" * 40).finish(Totals(2**30, 2**29, 5.0))
    header = DemoHeader.FromString(start[1 : 1 + start[0]])
    assert (len(start), header.steps, header.name) == (33, 2**30, "x" * 11)


def test_the_benchmarks_use_the_values_of_unitys_file(unity_samples):
    from ruamel.yaml import YAML

    spec = importlib.util.spec_from_file_location(
        "jobs", Path(__file__).parents[2] / "benchmarks/jobs/with_unity.py"
    )
    spec.loader.exec_module(jobs := importlib.util.module_from_spec(spec))
    config = YAML(typ="safe").load(unity_samples / "configs" / "ppo" / "3DBall.yaml")
    assert config == {"behaviors": {jobs.BEHAVIOR: jobs.TRAINER}}
