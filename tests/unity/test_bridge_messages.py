"""From a player's raw messages to steps, and from actions to raw replies, with no connection between."""

import io
import json
import struct
import tracemalloc
import zlib
from contextlib import suppress
from types import SimpleNamespace
from uuid import UUID

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mock_unity import actions, brain, fields, greeting, info, part, read_varint, sensor, step, whole, wholes
from PIL import Image

from sandlot.bridges.unity import scene, side_channels
from sandlot.bridges.unity.batches import steps_of
from sandlot.bridges.unity.decoder import Decoder
from sandlot.bridges.unity.errors import ProtocolError
from sandlot.bridges.unity.messages import Brain, Info
from sandlot.bridges.unity.player import Player
from sandlot.bridges.unity.scene import Scene, Shared
from sandlot.bridges.unity.settings import UnitySettings
from sandlot.core.checks import check_steps
from sandlot.core.environment import Actions
from sandlot.core.errors import NonFiniteError, SettingsError
from sandlot.core.spaces import Box
from sandlot.core.statistics import Summary

A = "A?team=0"
CHW, HWC = (1, 2, 2), (2, 2, 1)


class Game:
    """A `Player` that is past its greeting, and whose replies are kept."""

    def __init__(self, flat_images=False, package="3.0.0"):
        self.shared, self.replies = Shared(1, flat_images), []
        launch = SimpleNamespace(executable=None, settings=UnitySettings())
        self.player = Player(launch, 0, 0, Scene(0, self.shared))
        self.player.listener = SimpleNamespace(reply=self.replies.append)
        self.player._lose = lambda *_, **__: []
        self.player.awaited, self.player.seed = "greeting", 0
        self.player.receive(greeting(package=package))

    def hear(self, data):
        self.player.awaited = "step"
        return steps_of(self.player.receive(data))

    def __call__(self, *infos, side=b"", **spec):
        brains = [brain(A, **spec or {"continuous": 1})] * (not self.shared.behaviors)
        return self.hear(step({A: infos}, brains, side)).get("A")

    def answer(self, **given):
        self.player.answer({name: Actions(*map(np.array, each)) for name, each in given.items()})
        return self.replies[-1]


def png(pixels, **options):
    file = io.BytesIO()
    Image.fromarray(np.asarray(pixels, np.uint8)).save(file, "PNG", **options)
    return file.getvalue()


def observed(one, **options):
    game = Game(**options)
    return game(info(1, one)).decisions.obs["obs_0"][0], game.shared.behaviors["A"].observations["obs_0"]


def frame(channel, payload):
    return UUID(channel).bytes_le + struct.pack("<i", len(payload)) + payload


def statistic(name, value, mode=0):
    payload = struct.pack(f"<i{len(name)}sfi", len(name), name.encode(), value, mode)
    return frame("a1d8f7b7-cec8-50f9-b78b-d3e165a78520", payload)


def test_columns_follow_their_agents_though_zeros_are_left_out():
    first = info(0, [1, 2], [3], group=4, group_reward=0.5)
    decisions = Game()(first, info(-7, [4, 5], [6], reward=2), info(9, [7, 8], [9])).decisions
    assert decisions.obs["obs_0"].tolist() == [[1, 2], [4, 5], [7, 8]]
    assert decisions.obs["obs_1"].tolist() == [[3], [6], [9]]
    assert decisions.slot.tolist() == [0, 1, 2]
    assert decisions.reward.tolist() == [0, 2, 0]
    assert decisions.group.tolist() == [4, -1, -1]
    assert decisions.group_reward.tolist() == [0.5, 0, 0]


@pytest.mark.parametrize("order", [1, -1])
def test_an_id_ends_and_begins_again_in_one_message(order):
    game = Game()
    game(info(5), info(6))
    both = [info(6, [60], reward=3, done=True, interrupted=True), info(6, [61])][::order]
    endings, decisions = game(info(5, [50], reward=-1, done=True), *both)
    assert endings.slot.tolist() == [0, 1]
    assert endings.obs["obs_0"].tolist() == [[50], [60]]
    assert (endings.reward.tolist(), endings.truncated.tolist()) == ([-1, 3], [False, True])
    assert endings.counted.all() and np.isnan(endings.outcome).all()
    assert (decisions.slot.tolist(), decisions.obs["obs_0"].tolist()) == ([1], [[61]])
    assert actions(game.answer(A=([[0.5]], [[]]))) == {A: [[0.5]]}


def test_endings_without_a_decision_are_no_episodes_but_get_a_reply():
    game = Game()
    assert not len(game(info(1, done=True), info(2)).endings)
    game.answer(A=([[0]], [[]]))
    endings, decisions = game(info(2, reward=4, done=True), info(2, done=True), info(3, done=True))
    assert (endings.reward.tolist(), len(decisions)) == ([4], 0)
    reply = game.answer()
    assert (fields(reply, 1, 1), fields(reply, 3, 1)) == ([200], [b""])


def test_an_id_that_asks_twice_is_one_decision_with_two_answers():
    game = Game()
    decisions = game(info(8, [1], reward=1), info(3, [2]), info(8, [3], reward=2)).decisions
    assert (decisions.obs["obs_0"].tolist(), decisions.reward.tolist()) == ([[2], [3]], [0, 3])
    assert actions(game.answer(A=([[0.25], [0.5]], [[], []]))) == {A: [[0.5], [0.25], [0.5]]}


@settings(max_examples=60)
@given(st.lists(st.lists(st.tuples(st.integers(-1, 4), st.booleans()), min_size=1, max_size=8), max_size=12))
def test_any_order_of_reports_keeps_each_slot_to_one_episode(messages):
    game, playing = Game(), {}
    for reports in messages:
        endings, decisions = game(*(info(agent, done=done) for agent, done in reports))
        ended = {agent for agent, done in reports if done} & set(playing.values())
        assert sorted(endings.obs["obs_0"][:, 0]) == sorted(ended)
        for slot, agent in zip(endings.slot, endings.obs["obs_0"][:, 0], strict=True):
            assert playing.pop(slot) == agent
        for slot, agent in zip(decisions.slot, decisions.obs["obs_0"][:, 0], strict=True):
            assert playing.setdefault(slot, agent) == agent
        assert len(set(decisions.slot)) == len(decisions)
        assert len(set(playing.values())) == len(playing) and max(playing, default=0) < 6
        reply = game.answer(A=(decisions.obs["obs_0"] / 4, np.zeros((len(decisions), 0), int)))
        assert actions(reply).get(A, []) == [[agent / 4] for agent, done in reports if not done]


def test_ids_that_change_each_episode_use_the_same_slots():
    game = Game()
    game(info(1), info(2))
    for old in range(1, 200, 2):
        news = game(info(old, done=True), info(old + 2), info(old + 1, done=True), info(old + 3))
        assert sorted(news.endings.slot) == sorted(news.decisions.slot) == [0, 1]


def test_ids_that_vanish_without_an_ending_are_given_up(monkeypatch):
    monkeypatch.setattr(scene, "MOST_INFOS", 4)
    game, abandoned = Game(), []
    for agent in range(1, 100):
        endings, decisions = game(info(0), info(agent))
        assert decisions.slot[0] == 0 and decisions.slot[1] <= 8
        assert endings.truncated.all() and not endings.counted.any()
        abandoned += endings.obs["obs_0"][:, 0].tolist()
    assert sorted(abandoned) == list(range(1, 96))


def test_teams_share_a_batch_and_a_behaviour_may_come_late():
    game, other = Game(), "A?team=1"
    brains = [brain(A, branches=[2]), brain(other, branches=[2]), brain("B", 1)]
    news = game.hear(step({A: [info(1)], other: [info(2, forbidden=[1, 0]), info(3)], "B": []}, brains))
    assert list(news) == list(game.shared.behaviors) == ["A"]
    assert news["A"].decisions.team.tolist() == [0, 1, 1]
    assert news["A"].decisions.slot.tolist() == [0, 1, 2]
    assert news["A"].decisions.mask.tolist() == [[True, True], [False, True], [True, True]]
    assert actions(game.answer(A=([[]] * 3, [[0], [1], [0]])), 7) == {A: [[0]], other: [[1], [0]]}
    news = game.hear(step({A: [], other: [], "B": [info(4, [1, 2, 3])]}))
    assert news["B"].decisions.obs["obs_0"].shape == (1, 3)
    assert actions(game.answer(B=([[1]], [[]]))) == {"B": [[1]]}


def test_true_on_the_wire_forbids_and_a_mask_of_another_length_does_not(caplog):
    masked, wrong = info(1, forbidden=[1, 0, 0, 0, 1]), info(3, forbidden=[1])
    mask = Game()(masked, info(2), wrong, branches=[3, 2]).decisions.mask
    assert mask.tolist() == [[False, True, True, True, False], [True] * 5, [True] * 5]
    assert "1 entries for 5 choices" in caplog.text


def test_actions_are_clipped_and_fill_the_old_field_too():
    game = Game()
    game(info(1), info(2), continuous=2, branches=[3, 20_000])
    reply = game.answer(A=([[0.5, 7], [-3, 0]], [[2, 19_999], [0, 128]]))
    assert actions(reply) == {A: [[0.5, 1], [-1, 0]]}
    assert actions(reply, 7) == {A: [[2, 19_999], [0, 128]]}
    assert actions(reply, 1) == {A: [[0.5, 1, 2, 19_999], [-1, 0, 0, 128]]}


@pytest.mark.parametrize(("kind", "sizes", "expected"), [(1, [3], (3, ())), (0, [3, 2], (0, (3, 2)))])
def test_old_packages_describe_actions_in_other_fields(kind, sizes, expected):
    game = Game()
    game.hear(step({A: [info(1)]}, [wholes(3, sizes) + whole(6, kind) + part(7, A)]))
    spec = game.shared.behaviors["A"]
    assert (spec.continuous_size, spec.branches) == expected


PIXELS = np.arange(2 * 4 * 6).reshape(2, 4, 6) * 3  # height, width, planes
JOINED = png(PIXELS[..., :3]) + png(PIXELS[..., 3:])


@pytest.mark.parametrize(
    ("data", "mapping", "expected"),
    [
        (png(PIXELS[..., :3]), [], PIXELS[..., :3]),
        (png(PIXELS[..., :3]), [], PIXELS[..., 1:2]),  # grey is the mean, here the middle plane
        (png(PIXELS[..., :4]), [], PIXELS[..., :3]),
        (png(PIXELS[..., :4]), [], PIXELS[..., :4]),
        (png(PIXELS[..., 0]), [], PIXELS[..., :1]),
        (JOINED, [], PIXELS[..., :5]),
        (JOINED, [0, 0, 0, 1, 1, 1], PIXELS[..., [1, 4]]),
        (JOINED, [0, 1, -1, 2, 3, -1], PIXELS[..., [0, 1, 3, 4]]),
        (JOINED, [2, 1, 0, -1, -1, -1], PIXELS[..., [2, 1, 0]]),
    ],
    ids=range(9),
)
def test_pngs_in_either_channel_order(data, mapping, expected):
    first = expected.transpose(2, 0, 1)
    for pixels, properties, layout in ((expected, HWC, "hwc"), (expected, (), "hwc"), (first, CHW, "chw")):
        values, box = observed(sensor(data, pixels.shape, properties, mapping))
        assert box == Box(pixels.shape, "uint8", image=layout)
        assert values.dtype == np.uint8 and np.array_equal(values, pixels)


def test_a_float_image_is_the_picture_that_its_png_is():
    pixels = PIXELS[..., :3]
    floats, first = pixels.ravel().tolist(), pixels.transpose(2, 0, 1)
    values, box = observed(sensor(floats, first.shape, CHW))
    assert box == Box(first.shape, grid="chw")
    assert np.array_equal(values, observed(sensor(png(pixels), first.shape, CHW))[0])
    assert observed(sensor(floats, first.shape, CHW), flat_images=True)[0].ravel().tolist() == floats
    for properties in (HWC, ()):
        values, box = observed(sensor(floats, pixels.shape, properties))
        assert box.grid == "hwc" and np.array_equal(values, pixels)


@pytest.mark.parametrize("package", ["3.0.0-exp.1", "4.0.0", "4.0.1", "4.0.10", "4.2.0", "sandlot-0.1.0"])
def test_the_package_says_in_which_order_floats_come(package):
    first = PIXELS.transpose(2, 0, 1)
    sent = PIXELS if package in ("3.0.0-exp.1", "4.0.0") else first
    assert np.array_equal(observed(sensor(sent.ravel(), first.shape, CHW), package=package)[0], first)


def test_buffers_goals_and_empty_sensors():
    game = Game()
    sensors = sensor([1, 2, 0, 0], (2, 2), (4, 1)), sensor([]), sensor([1], goal=True)
    obs = game(info(1, *sensors, sensor(png(PIXELS[..., :3]), (3, 2, 4), CHW), [5])).decisions.obs
    spaces = list(game.shared.behaviors["A"].observations.values())
    assert spaces[:3] == [Box((2, 2), entities=True), Box((0,)), Box((1,), goal=True)]
    assert [obs[f"obs_{index}"][0].tolist() for index in (0, 1, 2, 4)] == [[[1, 2], [0, 0]], [], [1], [5]]


def test_statistics_and_properties_arrive_and_unknown_channels_are_skipped(caplog):
    game = Game()
    side = statistic("a", 1) + frame("0" * 32, b"mine") + statistic("a", 4) + statistic("a", float("nan"))
    side += statistic("b", 2, 1) + statistic("c", 2, 2) + statistic("d", 2, 3)
    game(info(1), side=side + frame("60ccf7d0-4f7e-11ea-b238-784f4387d1f7", b"\1\0\0\0g\0\0\0\x40"))
    assert game.shared.statistics["a"] == Summary(2, 5, 4)
    assert game.shared.statistic_modes == {"a": 0, "b": 1, "c": 2, "d": 3}
    assert game.shared.properties == {"g": 2}
    assert "recorded nan for the statistic 'a'" in caplog.text


def test_the_engines_frames():
    data = side_channels.engine_frames(UnitySettings(width=3, height=4, time_scale=2))
    assert data[:16].hex() == "2c3451e97e4fea11b238784f4387d1f7"
    assert [payload.hex(" ", 4) for _, payload in side_channels.frames(data)] == [
        "00000000 03000000 04000000",
        "01000000 05000000",
        "02000000 00000040",
        "03000000 ffffffff",
        "04000000 3c000000",
    ]


@pytest.mark.parametrize(
    ("value", "layout", "numbers"),
    [
        (2.5, "if", (0, 2.5)),
        ({"uniform": [1, 2], "seed": 7}, "iiiff", (1, 7, 0, 1, 2)),
        ({"gaussian": [1, 2], "seed": 0}, "iiiff", (1, 0, 1, 1, 2)),
        ({"ranges": [[1, 2], [3, 4]], "seed": 7}, "iiiiffff", (1, 7, 2, 4, 1, 2, 3, 4)),
    ],
)
def test_parameters_and_samplers(value, layout, numbers):
    payload = b"\4\0\0\0mass" + struct.pack(f"<{layout}", *numbers)
    expected = frame("534c891e-810f-11ea-a9d0-822485860400", payload)
    assert side_channels.parameter_frame("mass", value, seed=99) == expected
    assert side_channels.read_parameter(payload) == ("mass", value)


@pytest.mark.parametrize(
    "value",
    [
        *("1", None, 1e39, float("nan"), [1, 2], {}, {"normal": [0, 1]}, {"gaussian": [0, -1]}),
        *({"uniform": [2, 1]}, {"uniform": [1]}, {"uniform": [0, 1], "seed": "x"}),
        *({"ranges": []}, {"ranges": [[1, 2], [3]]}),
    ],
)
def test_a_wrong_parameter_is_named(value):
    with pytest.raises(SettingsError, match=r"^mass: "):
        side_channels.parameter_frame("mass", value)


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def forged_png(side, data):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", data) + chunk(b"IEND", b"")


def first_step(*infos, key=A, side=b"", **spec):
    return step({key: infos}, [brain(key, **spec or {"continuous": 1})], side)


REFUSED = {
    "shapes \\[\\(2,\\)\\], where the first had": first_step(info(1, [1]), info(2, [1, 2])),
    "has 2 sensors, where the first": first_step(info(1), info(2, [1], [1]), b""),
    "has 2 values, but its shape is \\(3,\\)": first_step(info(1, sensor([1, 2], [3]))),
    "has the shape \\(-1,\\)": first_step(info(1, sensor([1], [-1]))),
    "observes 1,000,000,000,000 values": first_step(info(1, sensor([1], [10**4] * 3))),
    "has 0 sensors": first_step(b""),
    "300 sensors on an agent": first_step(info(1, *[[1]] * 300)),
    "branches of sizes \\[2147483647\\]": first_step(info(1), branches=[2**31 - 1]),
    "branches of sizes \\[2, 0\\]": first_step(info(1), branches=[2, 0]),
    "-1 continuous actions": first_step(info(1), continuous=-1),
    "name has 1,000 characters": first_step(info(1), key="x" * 1000),
    "before any word of its actions": step({A: [info(1)]}),
    "Name them apart": step({A: [info(1)], "A?team=1": [info(2)]}, [brain(A, 1), brain("A?team=1", 2)]),
    "agents in one message": first_step(info(1), *[b""] * 40_000),
    "width are \\(60000, 60000\\)": first_step(info(1, sensor(forged_png(60_000, b""), (3, 2, 2), CHW))),
    "once decoded": first_step(*[info(1, sensor(forged_png(2000, b""), (3, 2000, 2000), CHW))] * 100),
    "PNG cannot be decoded": first_step(info(1, sensor(forged_png(2, b"junk"), (3, 2, 2), CHW))),
    "16,000,000 channels": first_step(info(1, sensor(JOINED, (16_000_000, 1, 1), CHW))),
    "PNG is cut off": first_step(info(1, sensor(JOINED[:-5], (6, 2, 4), CHW))),
    "is not a PNG": first_step(info(1, sensor(b"JFIF", (3, 2, 4), CHW))),
    "6 colour planes; expected 7.*stacked": first_step(info(1, sensor(JOINED, (7, 2, 4), CHW))),
    "mapping \\[0, 5, 1\\]": first_step(info(1, sensor(JOINED, (3, 2, 4), CHW, [0, 5, 1]))),
    "asks for 2,147,483,647 of 0 bytes": first_step(info(1), side=bytes(16) + b"\xff\xff\xff\x7f"),
    "asks for -20 of": first_step(info(1), side=bytes(16) + struct.pack("<i", -20)),
    "has mode 9": first_step(info(1), side=statistic("a", 1, 9)),
    "status is 0": b"",
}


@pytest.mark.parametrize("words", REFUSED)
def test_an_absurd_message_is_refused_in_little_memory(words):
    tracemalloc.start()
    try:
        with pytest.raises(ProtocolError, match=words):
            Game().hear(REFUSED[words])
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


def test_only_a_pngs_own_pixels_are_inflated():
    bomb = zlib.compress(bytes(2**24))
    data = forged_png(2, bomb)
    data = data[:33] + chunk(b"zTXt", b"k\0\0" + bomb) + data[33:]
    assert observed(sensor(data, (3, 2, 2), CHW))[0].tolist() == [[[0, 0]] * 2] * 3


@settings(max_examples=150)
@given(
    st.sampled_from([1, 2, 3, 8, 16]), st.integers(0, 7), st.booleans(), st.binary(max_size=40), st.binary()
)
def test_a_png_of_any_kind_is_read_or_refused(bits, colours, interlaced, rows, palette):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 2, 2, bits, colours, 0, 0, interlaced))
    data = forged_png(2, zlib.compress(b"\0" + rows))
    data = data[:8] + header + chunk(b"PLTE", palette) * bool(palette) + data[33:]
    with suppress(ProtocolError):
        assert observed(sensor(data, (3, 2, 2), CHW))[0].shape == (3, 2, 2)


@pytest.mark.parametrize("name", ["Expert3DBall", "ExpertPyramid", "ExpertGridWorld", "testhybridvis"])
def test_the_very_bytes_that_unity_recorded(unity_samples, name):
    expected = json.loads((unity_samples / "expected.json").read_text())["demos"][f"{name}.demo"]
    data, at, parts = (unity_samples / "demos" / f"{name}.demo").read_bytes(), 33, []
    for _ in range(expected["records"] + 1):
        length, at = read_varint(data, at)
        parts.append(data[at : (at := at + length)])
    infos = [fields(record, 1)[0] for record in parts[1:]]
    decoder = Decoder(Brain.FromString(parts[0]), Info.FromString(infos[0]))
    decoded = decoder.decode(b"".join(part(1, each) for each in infos))
    assert decoded.reward.sum() == pytest.approx(expected["reward_sum"])
    assert decoded.done.sum() == expected["done_records"]
    assert (0 if decoded.mask is None else (~decoded.mask).sum()) == expected["masked_entries"]
    for values, wanted in zip(decoded.obs.values(), expected["observations"], strict=True):
        flat = values.ravel().astype(float) / (255 if values.dtype == np.uint8 else 1)
        assert flat @ (np.arange(len(flat)) % 97 + 1) == pytest.approx(wanted["weighted_sum"])


def test_a_shape_that_changes_later_is_refused():
    game = Game()
    game(info(1, sensor([0] * 6, (2, 3))))
    with pytest.raises(ProtocolError, match=r"'A\?team=0'.*shapes \[\(3, 2\)\]"):
        game(info(1, sensor([0] * 6, (3, 2))))


def test_nan_reaches_the_usual_check():
    game = Game()
    with pytest.raises(NonFiniteError, match="'obs_0' holds nan at index 1, for agent 0 of A"):
        check_steps({"A": game(info(1, [0, float("nan")]))}, game.shared.behaviors, 0)


RICH = first_step(
    *(
        info(agent, [1, 2], sensor(JOINED, (2, 2, 4), CHW, [0, 0, 0, 1, 1, 1]), reward=1, forbidden=[0, 1])
        for agent in (1, 2)
    ),
    side=statistic("a", 1),
    continuous=1,
    branches=[2],
)
EDITS = st.lists(st.tuples(st.integers(0, len(RICH)), st.integers(0, 2), st.binary(max_size=2)), max_size=3)


@settings(max_examples=400)
@given(EDITS, st.booleans())
def test_a_damaged_message_is_read_or_refused(edits, known):
    data, game = bytearray(RICH), Game()
    for at, length, new in edits:
        data[at : at + length] = new
    if known:
        game.hear(RICH)
    with suppress(ProtocolError):
        for name, (_, decisions) in game.hear(bytes(data)).items():
            shapes = [
                (len(decisions), *box.shape) for box in game.shared.behaviors[name].observations.values()
            ]
            assert [values.shape for values in decisions.obs.values()] == shapes


def test_a_message_cut_anywhere_is_refused():
    header = len(part(1, whole(1, 200)))  # which alone is a message
    for length in set(range(len(RICH))) - {header}:
        with pytest.raises(ProtocolError):
            Game().hear(RICH[:length])
