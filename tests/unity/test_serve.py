"""`sandlot serve`, against a trainer that the test plays by hand. The real one is in the benchmarks."""

import contextlib
import io
import queue
import socket
import struct
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from PIL import Image

from sandlot import Agent, Agents, Arena, CameraSensor, EntitySensor, parameter
from sandlot.bridges.unity.messages import METHOD, QUIT, RESET, Message
from sandlot.cli.main import main

ALL = dict.fromkeys(
    ("base", "joined_pngs", "channel_mapping", "hybrid_actions", "variable_length", "groups"), True
)
PARAMETERS = uuid.UUID("534c891e-810f-11ea-a9d0-822485860400")
STATISTICS = uuid.UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520")


class Counter(Agent):
    """Earns its action. A negative one ends the episode."""

    continuous_actions = 1
    max_step = 3
    size: float = parameter(1.0)
    level: int = parameter(0)
    ticks: int
    luck: float

    def on_episode_begin(self):
        self.ticks, self.luck = 0, self.rng.random()

    def collect_observations(self, sensor):
        sensor.add(self.ticks, self.size, self.level, self.luck)

    def on_action_received(self, action):
        self.ticks += 1
        self.add_reward(action.continuous[0])
        self.arena.record("push", action.continuous[0])
        if action.continuous[0] < 0:
            self.end_episode()


class Seer(Agent):
    continuous_actions = 1
    discrete_branches = (2, 3)
    eye = CameraSensor(4, 2, span=1.0, goal=True)
    near = EntitySensor(size=2, capacity=3)

    def pose(self):
        return 0.0, 0.0, 0.0

    def collect_observations(self, sensor):
        self.near.add(self.index, 7.0)

    def collect_action_masks(self, mask):
        mask.forbid(1, 2)

    def on_action_received(self, action):
        self.add_reward(action.continuous[0] + 10 * action.discrete[1])


class Extra(Agent):
    continuous_actions = 1
    behavior_type = "heuristic"

    def collect_observations(self, sensor):
        sensor.add(0.0)

    def heuristic(self, action):
        action.continuous[0] = 0.5

    def on_action_received(self, action):
        self.arena.seers[0].group.add_reward(action.continuous[0])


class Match(Arena):
    seers = Agents(Seer, 3, team=(0, 1, 0), group=True)
    extras = Agents(Extra)
    late = Agents(Counter, 0, capacity=1)

    def on_tick(self):
        if not self.late.full:
            self.late.spawn()

    def draw(self, canvas):
        canvas.circle(0.0, 0.0, 100.0, "red")


class Trainer:
    """Listens on loopback. `reply` answers the pending call, and returns the next."""

    def __init__(self, port=0):
        self._calls, self._replies = queue.Queue(), queue.Queue()
        self.server = grpc.server(ThreadPoolExecutor(2))
        _, service, method = METHOD.split("/")
        handlers = {method: grpc.unary_unary_rpc_method_handler(self._exchange)}
        self.server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])
        self.port = self.server.add_insecure_port(f"127.0.0.1:{port}")
        self.server.start()

    def _exchange(self, request, context):
        self._calls.put(Message.FromString(request))
        closing = Message(header={"status": 400}).SerializeToString()
        return closing if Message.FromString(request).header.status == 400 else self._replies.get() or closing

    def take(self):
        self.last = self._calls.get(timeout=30)
        return {entry.key: list(entry.value.infos) for entry in self.last.output.step.behaviors}

    def send(self, **fields):
        self._replies.put(Message(header={"status": 200}, input=fields).SerializeToString())

    def greet(self, **welcome):
        self.take()
        self.greeting = self.last.output.greeting
        self.send(welcome={"protocol_version": "1.5.0", "capabilities": ALL} | welcome)

    def start(self, side_channel=b"", **welcome):
        self.greet(**welcome)
        self.take()
        assert not self.last.HasField("output")
        return self.reply(command=RESET, side_channel=side_channel)

    def reply(self, actions=None, **step):
        behaviors = [{"key": key, "value": {"actions": each}} for key, each in (actions or {}).items()]
        self.send(step={"behaviors": behaviors, **step})
        return self.take()

    def push(self, *values, key="Counter?team=0", **step):
        return self.reply({key: [{"continuous": [value]} for value in values]}, **step)[key]

    def close(self):
        self._replies.put(None)


@contextlib.contextmanager
def served(target, *options, status=0):
    if isinstance(target, type):
        target, options = f"{__file__}:{target.__name__}", (*options, "--set", "compiled=false")
    trainer = Trainer()
    with ThreadPoolExecutor(1) as pool:
        player = pool.submit(main, ["serve", target, "--mlagents-port", str(trainer.port), *options])
        try:
            yield trainer
        finally:
            trainer.close()
        assert player.result(30) == status
    trainer.server.stop(0)


def vectors(infos):
    return np.array([info.observations[0].floats.data[:] for info in infos])


def told(name, layout, *values):
    payload = struct.pack(f"<i{len(name)}s{layout}", len(name), name.encode(), *values)
    return PARAMETERS.bytes_le + struct.pack("<i", len(payload)) + payload


def test_the_calls_come_in_unitys_order(monkeypatch, capsys):
    with socket.create_server(("127.0.0.1", 0)) as proxy:  # which never answers
        monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        for name in ("no_proxy", "no_grpc_proxy"):
            monkeypatch.delenv(name, raising=False)
        with served(Counter, "--copies", "2", "--name", "3DBall", "-nographics", "-batchmode") as trainer:
            (infos,) = trainer.start(areas=3).values()
            assert (trainer.greeting.name, trainer.greeting.protocol_version) == ("AcademySingleton", "1.5.0")
            assert not trainer.greeting.brains
            (brain,) = trainer.last.output.greeting.brains
            assert (brain.name, brain.action_spec.continuous) == ("3DBall?team=0", 1)
            assert len({info.id for info in infos}) == 6
            trainer.push(*[0.0] * 6, key=brain.name)
            assert not trainer.last.output.HasField("greeting")
    assert "The trainer has finished, after 6 decisions." in capsys.readouterr().out


def test_endings_come_first_and_ids_outlast_them():
    with served(Counter, "--copies", "2") as trainer:
        a, b = (info.id for info in trainer.start()["Counter?team=0"])
        seen = [trainer.push(0.5, 7.0), trainer.push(-0.25, 0.5), trainer.push(0.0, 0.75)]
    assert [[(i.id, i.reward, i.done, i.interrupted) for i in infos] for infos in seen] == [
        [(a, 0.5, False, False), (b, 1.0, False, False)],
        [(a, -0.25, True, False), (a, 0.0, False, False), (b, 0.5, False, False)],
        [(b, 0.75, True, True), (a, 0.0, False, False), (b, 0.0, False, False)],
    ]
    assert vectors(seen[2])[:, 0].tolist() == [3, 1, 0]


def test_a_reset_reports_no_endings_and_the_seed_fixes_the_episodes():
    lucks = []
    for seed in (3, 3, -4):
        with served(Counter) as trainer:
            trainer.start(seed=seed)
            trainer.push(0.5)
            (info,) = trainer.reply(command=RESET)["Counter?team=0"]
            assert (info.done, info.reward, vectors([info])[0, 0]) == (False, 0, 0)
            lucks.append(vectors([info])[0, 3])
            trainer.send(step={"command": QUIT})
    assert lucks[0] == lucks[1] != lucks[2]


def test_parameters_and_samplers_reach_the_world(caplog):
    unknown_channel = uuid.UUID(int=5).bytes_le + struct.pack("<ii", 4, 0)
    with served(Counter) as trainer:
        first = trainer.start(told("size", "if", 0, 2.5) + told("mass", "if", 0, 1) + unknown_channel)
        assert vectors(first["Counter?team=0"])[0, 1] == 2.5
        ranges = told("size", "iiii4f", 1, 7, 2, 4, 0, 1, 10, 13)
        trainer.push(0.0, side_channel=ranges + told("level", "iiiff", 1, 8, 0, 2, 5))
        drawn = vectors([trainer.push(-1.0)[1] for _ in range(100)])
        trainer.push(0.0, side_channel=told("size", "iiiff", 1, 7, 1, 50, 2))
        normal = vectors([trainer.push(-1.0)[1] for _ in range(50)])[:, 1]
        assert vectors(trainer.push(-1.0, side_channel=told("size", "if", 0, 4)))[1, 1] == 4
    low, high = drawn[:, 1] <= 1, (drawn[:, 1] >= 10) & (drawn[:, 1] <= 13)
    assert (low | high).all() and 12 < low.sum() < 38  # in proportion to width
    assert set(drawn[:, 2]) == {2, 3, 4}
    assert abs(normal.mean() - 50) < 1 and 1.3 < normal.std() < 2.7
    assert caplog.text.count("Ignoring the trainer's parameter 'mass'") == 1


def test_statistics_keep_their_mean_and_weight():
    with served(Counter, "--copies", "2") as trainer:
        trainer.start()
        trainer.push(0.25, 0.75)
    payload = struct.pack("<i4sfi", 4, b"push", 0.5, 0)
    assert trainer.last.output.step.side_channel == 2 * (
        STATISTICS.bytes_le + struct.pack("<i", 16) + payload
    )


def test_teams_groups_masks_sensors_and_late_behaviours():
    with served(Match, "--copies", "2", "--name", "Counter=Late") as trainer:
        first = trainer.start()
        actions = {
            key: [{"continuous": [row / 4], "discrete": [0, team]} for row in range(len(infos))]
            for team, (key, infos) in enumerate(first.items())
        }
        second = trainer.reply(actions)
        assert [brain.name for brain in trainer.last.output.greeting.brains] == ["Late?team=0"]
    assert list(first) == ["Seer?team=0", "Seer?team=1"]
    assert len({info.id for infos in second.values() for info in infos}) == 8
    home, away = second["Seer?team=0"], second["Seer?team=1"]
    assert [info.reward for info in home + away] == [0, 0.25, 0.5, 0.75, 10, 10.25]
    assert [info.group_reward for info in home + away] == [0.5] * 4 + [0] * 2
    a, a_too, b, b_too, c, d = (info.group_id for info in home + away)
    assert (a, b) == (a_too, b_too) and sorted([a, b, c, d]) == [1, 2, 3, 4]
    assert second["Late?team=0"][0].group_id == 0
    assert home[0].forbidden == [False, False, False, False, True]

    eye, near = home[1].observations
    assert (eye.name, eye.shape, eye.dimension_properties, eye.kind) == ("eye", [3, 2, 4], [1, 2, 2], 1)
    pixels = np.asarray(Image.open(io.BytesIO(eye.compressed)))
    assert pixels.shape == (2, 4, 3) and (pixels[..., 0] > pixels[..., 2]).all()
    assert (near.shape, near.dimension_properties, near.floats.data) == ([3, 2], [4, 1], [2, 7, 0, 0, 0, 0])


def test_a_known_behaviour_stays_in_the_map_with_an_empty_list():
    with served("connect_four", "--set", "compiled=false") as trainer:
        (key,) = trainer.start()
        after = trainer.reply({key: [{"joined": [3.0]}]})
    assert after.pop(key) == [] and [len(infos) for infos in after.values()] == [1]


def test_a_gymnasium_environment_is_served_one_hot_and_can_be_reset():
    with served("gym:FrozenLake-v1", "--set", "world.is_slippery=false") as trainer:
        trainer.start()
        moved = trainer.reply({"agent?team=0": [{"discrete": [1]}]})["agent?team=0"]
        back = trainer.reply(command=RESET)["agent?team=0"]
    assert vectors(moved + back).tolist() == np.eye(16)[[4, 0]].tolist()


@pytest.mark.parametrize(
    ("actions", "side_channel", "message"),
    [
        ([], b"", "sent 0 actions for 1 agents of Counter"),
        ([{"continuous": [0, 0]}], b"", "action of 2 values"),
        ([{"continuous": [np.nan]}], b"", "must be finite"),
        ([{"continuous": [0]}], told("level", "if", 0, 1.5), "'level' is of type int"),
        ([{"continuous": [0]}], told("level", "iiiff", 1, 0, 0, 0, np.inf), "must be finite"),
        ([{"continuous": [0]}], told("size", "if", 0, 1)[:-2], "side"),
    ],
)
def test_a_wrong_reply_is_named_in_the_log_and_the_trainer_is_told(tmp_path, actions, side_channel, message):
    log = tmp_path / "run logs" / "Player-0.log"
    with served(Counter, "-logFile", str(log), status=1) as trainer:
        trainer.start()
        trainer.reply({"Counter?team=0": actions}, side_channel=side_channel)
        assert trainer.last.header.status == 400
    assert message in log.read_text()


def test_a_trainer_that_is_too_new_or_too_old_is_refused(capsys):
    with served(Counter, status=1) as trainer:
        trainer.greet(protocol_version="2.0.0")
    assert "speaks protocol '2.0.0'" in capsys.readouterr().err
    with served(Match, status=1) as trainer:
        trainer.start(capabilities={"base": True})
    assert "continuous and discrete actions together" in capsys.readouterr().err


def test_it_waits_for_a_late_trainer_and_ends_when_that_goes_away(capsys):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = ["serve", "roller", "--set", "compiled=false", "--port", str(port)]
    assert main([*command, "--wait", "0.1"]) == 1
    assert f"No trainer answered at 127.0.0.1:{port} in 0.1 s" in capsys.readouterr().err
    with ThreadPoolExecutor(1) as pool:
        player = pool.submit(main, command)
        time.sleep(0.3)
        trainer = Trainer(port)
        trainer.start()
        trainer.server.stop(0).wait(0.2)
        trainer.close()
        assert player.result(30) == 0
    assert "The trainer has gone" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--port", "70000"], "--port must be"),
        (["--copies", "0"], "--copies must be"),
        (["--name", "A"], "Write --name OLD=A"),
        (["--name", "Sear=A"], "Did you mean 'Seer'"),
        (["--name", "Seer=Counter"], "a --name of its own"),
        (["--set", "steps=5"], "--set takes"),
    ],
)
def test_wrong_options_are_refused_before_dialling(options, message, capsys):
    assert main(["serve", f"{__file__}:Match", "--set", "compiled=false", *options]) == 1
    assert message in capsys.readouterr().err
