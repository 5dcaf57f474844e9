"""The trainer's side of the connection, against a scripted editor and scripted builds on this machine."""

import json
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import grpc
import mock_unity
import numpy as np
import psutil
import pytest
from mock_unity import METHOD, actions, brain, dial, fields, greeting, info, message, step

from sandlot.bridges.unity import environment, listener, side_channels
from sandlot.bridges.unity.build import arguments, find_executable, log_file
from sandlot.bridges.unity.errors import PlayerGoneError, PortError, ProtocolError, UnityError
from sandlot.bridges.unity.settings import UnitySettings
from sandlot.bridges.unity.source import UnitySource
from sandlot.core.environment import Actions

A = "A?team=0"
FIRST = step({A: [info(1)]}, [brain(A, 1)])
HALF = {"A": Actions(np.full((1, 1), 0.5), np.zeros((1, 0), int))}
posix = pytest.mark.skipif(sys.platform == "win32", reason="The stand-in for a build is a shell script.")


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(environment, "SECONDS_BETWEEN_CHECKS", 0.02)


def editor(parameters=None, seed=0, **settings):
    return closing(UnitySource(None, UnitySettings(**{"port": 0} | settings), parameters or {}).open(1, seed))


@contextmanager
def playing(env, host="localhost"):
    """Yield a connected editor that has had its first step read: its channel, call, and replies."""
    with dial(env.ports[0], host) as channel:
        call, replies = channel.unary_unary(METHOD), []

        def begin():
            replies.extend([call(greeting()), call(message()), call.future(FIRST)])

        thread = threading.Thread(target=begin)
        thread.start()
        assert env.reset()["A"].decisions.obs["obs_0"].tolist() == [[1]]
        thread.join()
        yield channel, call, replies


def answered(env, call, pending, request):
    """Answer the open call, and return that reply with the news of the next."""
    later = []
    pending.add_done_callback(lambda _: later.append(call.future(request)))
    news = env.step(HALF)
    while not news:
        news = env.step({})
    return pending.result(), news, later


def parameters_in(data):
    frames = side_channels.frames(data)
    return dict(
        side_channels.read_parameter(each) for kind, each in frames if kind == side_channels.PARAMETERS
    )


def test_the_opening_calls(caplog):
    with editor({"mass": 2}, seed=2**63 + 5, areas=3) as env, playing(env) as (_, call, replies):
        assert f"port {env.ports[0]}. Press Play" in caplog.text
        welcome, reset, pending = replies
        assert [fields(welcome, 3, 2, number) for number in (1, 2, 5)] == [[5], [b"1.5.0"], [3]]
        assert fields(welcome, 3, 2, 4) == [bytes.fromhex("0801100118012001280130013801")]
        assert fields(reset, 3, 1, 4) == [1]
        assert fields(reset, 3, 1, 5)[0].startswith(side_channels.engine_frames(UnitySettings()))
        assert parameters_in(fields(reset, 3, 1, 5)[0]) == {"mass": 2}

        env.set_parameters({"size": 3})
        env.set_properties({"g": 1})
        request = step({A: [info(1)]}, side=side_channels.statistic_frame("hits", 4, side_channels.SUM))
        reply, _, later = answered(env, call, pending, request)
        assert actions(reply) == {A: [[0.5]]}
        assert parameters_in(fields(reply, 3, 1, 5)[0]) == {"size": 3}
        assert fields(reply, 3, 1, 5)[0].endswith(side_channels.property_frame("g", 1))
        assert (env.take_statistics()["hits"].total, env.take_statistics()) == (4, {})
        env.close()
        assert fields(later[0].result(), 1, 1) == [400]


def test_it_listens_on_loopback_alone():
    with editor() as env:
        own = psutil.Process().net_connections("tcp")
        hosts = {each.laddr.ip for each in own if each.laddr.port == env.ports[0] and not each.raddr}
        assert hosts and {host.removeprefix("::ffff:") for host in hosts} <= {"127.0.0.1", "::1"}
        with playing(env, "[::1]" if "::1" in hosts else "127.0.0.1"):
            pass


def test_a_port_is_refused_while_in_use_and_free_at_once_afterwards():
    with editor() as env, editor() as other, playing(env):
        [port] = env.ports
        assert other.ports != [port]
        with pytest.raises(PortError, match=f"Port {port} is in use"):
            editor(port=port)
        env.close()
        with editor(port=port) as again, playing(again):
            pass


def test_a_game_that_is_not_started():
    with editor(timeout=0.05) as env, pytest.raises(PlayerGoneError, match=r"did not connect.*Press Play"):
        env.reset()


@pytest.mark.parametrize("version", ["0.15.0", "2.0.0", "API-13"])
def test_another_protocol(version):
    with editor() as env, dial(env.ports[0]) as channel:
        pending = channel.unary_unary(METHOD).future(greeting(version))
        with pytest.raises(ProtocolError, match=f"speaks protocol '{version}'.*Sandlot speaks 1.5.0"):
            env.reset()
        env.close()
        assert fields(pending.result(), 1, 1) == [400]


def test_leaving_play_mode_is_orderly():
    with editor() as env, playing(env) as (_, call, replies):
        with pytest.raises(PlayerGoneError, match="left play mode") as caught:
            answered(env, call, replies[2], message(status=400))
        assert caught.value.orderly


def test_a_paused_editor_is_waited_for_and_one_that_crashed_is_not(monkeypatch):
    monkeypatch.setattr(environment, "PATIENCE_SECONDS", 0.2)
    with editor(timeout=0.5) as env, playing(env) as (channel, call, _):
        assert [env.step(HALF), *(env.step({}) for _ in range(3))] == [{}] * 4
        pending = call.future(step({A: [info(1, [7])]}))
        while not (news := env.step({})):
            pass
        assert news["A"].decisions.obs["obs_0"].tolist() == [[7]]
        env.step(HALF)
        pending.result()
        channel.close()
        with pytest.raises(PlayerGoneError, match="without a goodbye") as caught:
            for _ in range(50):
                env.step({})
        assert not caught.value.orderly


def test_other_clients_are_turned_away():
    with editor() as env, dial(env.ports[0]) as channel:
        stranger = channel.unary_unary(METHOD)
        assert fields(stranger(FIRST), 1, 1) == [400]  # left over from an earlier run
        with playing(env) as (_, call, replies):
            for request in (greeting(), message(status=400), b"\xff"):
                with pytest.raises(grpc.RpcError, match="already has a player"):
                    stranger(request)
            reply, news, _ = answered(env, call, replies[2], step({A: [info(1, [7])]}))
            assert actions(reply) == {A: [[0.5]]}
            assert news["A"].decisions.obs["obs_0"].tolist() == [[7]]


def test_a_message_may_pass_four_mebibytes_but_not_the_limit(monkeypatch):
    unknown = bytes(16) + (5 * 2**20).to_bytes(4, "little") + bytes(5 * 2**20)
    large = step({A: [info(1)]}, side=unknown)
    with editor() as env, playing(env) as (_, call, replies):
        assert len(answered(env, call, replies[2], large)[1]["A"].decisions) == 1
    monkeypatch.setitem(listener._OPTIONS, "grpc.max_receive_message_length", 2**20)
    with (
        editor() as env,
        playing(env) as (_, call, replies),
        pytest.raises(UnityError, match="over the limit"),
    ):
        answered(env, call, replies[2], large)


@pytest.fixture
def build(tmp_path):
    """A build that, like many, is a script which starts the real program."""
    path = tmp_path / "my gäme; $x.x86_64"
    path.write_text(f"#!/bin/sh\n'{sys.executable}' '{mock_unity.__file__}' \"$@\"\nexit $?\n")
    path.chmod(0o755)
    return path


def builds(build, copies, script=None, **settings):
    settings = UnitySettings(port=0, args=["--script", json.dumps(script or {})], **settings)
    return closing(UnitySource(build, settings, {"mass": {"uniform": [0, 1]}}, build.parent).open(copies, 10))


def notes(build, name="Player-0.log"):
    return json.loads((build.parent / name).read_text())


def advance(env, news):
    """Answer each agent with a hundredth of its seed and number together."""
    obs = news["Ball"].decisions.obs["obs_0"] if news else np.zeros((0, 4))
    return env.step({"Ball": Actions((obs[:, :1] * 2 + obs[:, 1:2]) / 100, np.zeros((len(obs), 0), int))})


def is_gone(pid):
    for _ in range(200):
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.01)
    return False


@posix
def test_builds_share_a_batch_however_late_one_is_and_quit_when_it_closes(build):
    with builds(build, 2, {"10": ["dawdle", 1]}, graphics="first") as env:
        news = advance(env, env.reset())
        assert news == {}
        while not news:
            news = env.step({})
        decisions = news["Ball"].decisions
        expected = [[10, 0, 1, 0.2], [10, 1, 1, 0.21], [11, 0, 1, 0.22], [11, 1, 1, 0.23]]
        assert np.allclose(decisions.obs["obs_0"], expected)
        assert (sorted(decisions.slot), decisions.copy.tolist()) == ([0, 1, 2, 3], [0, 0, 1, 1])
    first, second = notes(build), notes(build, "Player-1.log")
    assert (first["args"][0], second["args"][0]) == ("--mlagents-port", "-nographics")
    assert first["quit"] and second["quit"] and is_gone(first["pid"])
    seeds = [parameters_in(bytes.fromhex(each["side"]))["mass"]["seed"] for each in (first, second)]
    assert seeds[0] != seeds[1]


@posix
@pytest.mark.parametrize("mishap", ["crash", "hang"])
def test_a_lost_build_is_restarted_and_its_episodes_are_abandoned(build, mishap, caplog):
    with builds(build, 1, {"10": [mishap, 2]}) as env:
        news = advance(env, env.reset())
        env.set_parameters({"size": 3})
        launch = env._players[0]._launch
        launch.settings.__dict__["timeout"] = 0.2 if mishap == "hang" else 60  # too short to start in
        while not news or not len(news["Ball"].endings):
            news = advance(env, news)
        launch.settings.__dict__["timeout"] = 60
        endings = news["Ball"].endings
        assert endings.truncated.all() and not endings.counted.any() and not endings.reward.any()
        assert endings.obs["obs_0"][:, :3].tolist() == [[10, 0, 1], [10, 1, 1]]
        while not news or not len(news["Ball"].decisions):
            news = advance(env, news)
        assert news["Ball"].decisions.obs["obs_0"].tolist() == [[11, 0, 0, 0], [11, 1, 0, 0]]
        assert sorted(news["Ball"].decisions.slot) == [0, 1]
        assert parameters_in(bytes.fromhex(notes(build)["side"])).keys() == {"mass", "size"}
        assert is_gone(notes(build, "Player-0-crash-1.log")["pid"])
    assert {"crash": "exited with status 9", "hang": "It has hung"}[mishap] in caplog.text


@posix
def test_the_others_go_on_until_no_build_may_be_restarted(build, caplog):
    with builds(build, 2, {"10": ["crash", 1], "11": ["quit", 400]}, max_restarts=0) as env:
        news, seen = env.reset(), 0
        with pytest.raises(PlayerGoneError, match=r"player 1 exited.*max_restarts.*Player-1\.log") as caught:
            while True:
                seen += len(news["Ball"].decisions) if news else 0
                news = advance(env, news)
    assert caught.value.orderly and seen == 2 + 2 * 400
    assert "goes on with the other players" in caplog.text


@posix
def test_a_build_that_keeps_crashing_meets_the_rate_limit(build):
    with builds(build, 1, {"10": ["crash", 1], "11": ["crash", 1]}) as env:
        news = env.reset()
        with pytest.raises(PlayerGoneError, match="1 restarts in 60 s") as caught:
            while True:
                news = advance(env, news)
    assert not caught.value.orderly


@posix
def test_a_build_that_exits_at_the_start_is_not_restarted(build, caplog):
    with builds(build, 1, {"start": "exit"}) as env, pytest.raises(PlayerGoneError, match="with status 3"):
        env.reset()
    assert "Restarting" not in caplog.text


TRAINER = """
import pathlib, signal, sys
from contextlib import closing
from sandlot.bridges.unity.source import UnitySettings, UnitySource
signal.signal(signal.SIGINT, signal.default_int_handler)
build, settings = pathlib.Path(sys.argv[1]), UnitySettings(port=0, args=["--script", '{"start": "hang"}'])
with closing(UnitySource(build, settings, {}, build.parent).open(1, 0)) as env:
    print(env.ports[0], flush=True)
    env.reset()
"""


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_neither_a_build_nor_the_port_outlives_the_trainer(build, name):
    command, log = [sys.executable, "-c", TRAINER, build], build.parent / "Player-0.log"
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as trainer:
        port = int(trainer.stdout.readline())
        while not (log.exists() and log.read_text()):
            assert trainer.poll() is None
            time.sleep(0.02)
        with socket.create_connection(("127.0.0.1", port)):
            trainer.send_signal(getattr(signal, name))
            trainer.wait(5)
    assert is_gone(notes(build)["pid"])
    with editor(port=port) as env, playing(env):
        pass


@pytest.mark.parametrize(
    ("platform", "file", "names"),
    [
        ("linux", "G/v1.2.x86_64", ["G/v1.2", "G/v1.2.x86_64", "G/v1.2.exe", "G"]),
        ("linux", "G/Game", ["G/Game", "G/Game.x86_64"]),
        ("win32", "G/Game.exe", ["G/Game", "G/Game.exe", "G"]),
        ("darwin", "G/Game.app/Contents/MacOS/Product", ["G/Game", "G/Game.app", "G"]),
    ],
)
def test_a_build_is_found_by_its_usual_names(tmp_path, platform, file, names):
    for each in (file, "G/UnityCrashHandler64.exe", "G/UnityPlayer.so"):
        (tmp_path / each).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / each).touch(0o755)
    assert {find_executable(tmp_path / name, platform) for name in [*names, file]} == {tmp_path / file}


@posix
def test_a_build_that_cannot_be_run(tmp_path):
    (tmp_path / "Windows.exe").touch()
    with pytest.raises(UnityError, match=r"no Unity build at.*Windows\.exe is not a build for this system"):
        find_executable(tmp_path / "Windows", "linux")
    (tmp_path / "Game.x86_64").touch(0o644)
    with pytest.raises(UnityError, match="chmod"):
        find_executable(tmp_path / "Game", "linux")
    (tmp_path / "Game.x86_64").chmod(0o755)
    with pytest.raises(UnityError, match=r"Cannot start.*format"):
        builds(tmp_path / "Game.x86_64", 1)


def test_a_builds_arguments():
    settings = UnitySettings(graphics=False, args=["a b"])
    log = log_file(settings, 2, Path("logs"))
    assert log == Path("logs/Player-2.log").absolute()
    expected = ["-nographics", "-batchmode", "--mlagents-port", "5007", "-logFile", str(log), "a b"]
    assert arguments(settings, 2, 5007, log) == expected
    assert log_file(UnitySettings(args=["-logfile", "mine"]), 0, Path("logs")) is None
