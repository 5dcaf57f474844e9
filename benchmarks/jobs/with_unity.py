"""`mlagents-learn` and `sandlot-learn`, given the same command line. The first runs on Python 3.10."""

import json
import math
import shlex
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

BEHAVIOR = "3DBall"
# The values of ML-Agents' config/ppo/3DBall.yaml. A test compares them with that file.
TRAINER = {
    "trainer_type": "ppo",
    "max_steps": 500_000,
    "summary_freq": 12_000,
    "time_horizon": 1000,
    "keep_checkpoints": 5,
    "hyperparameters": {
        "buffer_size": 12_000,
        "batch_size": 64,
        "num_epoch": 3,
        "learning_rate": 0.0003,
        "learning_rate_schedule": "linear",
        "epsilon": 0.2,
        "lambd": 0.99,
        "beta": 0.001,
    },
    "network_settings": {
        "hidden_units": 128,
        "num_layers": 2,
        "normalize": True,
        "vis_encode_type": "simple",
    },
    "reward_signals": {"extrinsic": {"strength": 1.0, "gamma": 0.99}},
}
CYCLE = TRAINER["hyperparameters"]["buffer_size"]
EPISODE = 200  # decisions, for the canned player
TAG = "Environment/Cumulative Reward"


def learn(trainer: str, python: str, steps: int, seed: int, threads: int = 1) -> dict:
    """Train on `balance`, and return the mean return that each report gave."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    with tempfile.TemporaryDirectory() as name:
        player = [python, "-m", "sandlot", "serve", "balance", "--copies", "12", "--name", BEHAVIOR]
        _train(trainer, player, Path(name), steps, seed, threads)
        events = EventAccumulator(str(Path(name, "results", "run", BEHAVIOR))).Reload()
        return {"curve": [[event.step, event.value] for event in events.Scalars(TAG)]}


def speed(
    trainer: str, python: str, agents: int, cycles: int, seed: int, threads: int = 1, stretch: int = 1
) -> dict:
    """Time about `cycles * stretch` updates, once the first is done and episodes end at their steady rate."""
    untimed = EPISODE + math.ceil(1.5 * CYCLE / agents)
    window = math.ceil(1.1 * CYCLE / agents)  # in the player's steps: long enough to hold an update
    steps = untimed + window * 2 + (cycles * stretch - 1) * CYCLE // agents
    with tempfile.TemporaryDirectory() as name:
        options = {"agents": agents, "episode": EPISODE, "steps": steps, "times": Path(name, "times.json")}
        player = [python, str(Path(__file__).with_name("canned_player.py"))]
        player += [f"--{key}={value}" for key, value in options.items()]
        _train(trainer, player, Path(name), (steps + 2) * agents + CYCLE, seed, threads)
        times = np.array(json.loads(options["times"].read_text()))[untimed:]
    return {"rate": agents * whole_cycles(times, window)}


def whole_cycles(times: np.ndarray, window: int) -> float:
    """Return steps a second, from the end of the first update to the end of the last.

    The player sees an update as its longest wait within `window` steps.
    """
    waits = np.diff(times)
    first, last = waits[:window].argmax() + 1, len(times) - window + waits[-window:].argmax()
    return float((last - first) / (times[last] - times[first]))


def write_demos(folder: str, worlds: list) -> dict:
    """Record each world's heuristic, and say what Sandlot reads back."""
    import sandlot

    found = {}
    for world in worlds:
        sandlot.play(world, record=Path(folder, f"{world}.demo"), episodes=5, headless=True)
        demo = sandlot.read_demo(Path(folder, f"{world}.demo"))
        found[world] = {
            "records": len(demo),
            "endings": int((demo.terminated | demo.truncated).sum()),
            "rewards": float(demo.rewards.sum()),
            "observations": sum(
                _total(each) / (255 if each.dtype == np.uint8 else 1) for each in demo.observations
            ),
            "actions": sum(map(_total, demo.actions)),
            "forbidden": int((~demo.masks).sum()),
        }
    return {"demos": found}


def read_demos(folder: str, worlds: list) -> dict:
    """Say the same by mlagents' loader, and by the buffer that it builds for imitation."""
    from mlagents.trainers.buffer import BufferKey
    from mlagents.trainers.demo_loader import demo_to_buffer, load_demonstration
    from mlagents_envs.rpc_utils import steps_from_proto

    found = {}
    for world in worlds:
        spec, pairs, _ = load_demonstration(str(Path(folder, f"{world}.demo")))
        _, buffer = demo_to_buffer(str(Path(folder, f"{world}.demo")), 1)
        infos, actions = [pair.agent_info for pair in pairs], [pair.action_info for pair in pairs]
        found[world] = {
            "records": buffer.num_experiences + 1,
            "endings": int(sum(buffer[BufferKey.DONE])),
            "rewards": sum(info.reward for info in infos),
            "observations": sum(
                _total(each) for steps in steps_from_proto(infos, spec) for each in steps.obs
            ),
            "actions": sum(_total([*each.continuous_actions, *each.discrete_actions]) for each in actions),
            "forbidden": sum(sum(info.action_mask) for info in infos),
        }
    return {"demos": found}


def _total(values) -> float:
    return float(np.abs(np.asarray(values, np.float64)).sum())


def _only_answer(build: Path, port: int) -> None:
    """Give every call the same empty answer, at once. No trainer that uses grpcio can be faster."""
    from concurrent.futures import ThreadPoolExecutor

    import grpc

    from sandlot.bridges.unity.messages import CARRY_ON, METHOD, PROTOCOL_VERSION, Message

    welcome = {"protocol_version": PROTOCOL_VERSION}
    answer = Message(header={"status": CARRY_ON}, input={"welcome": welcome}).SerializeToString()
    service, method = METHOD[1:].split("/")
    handlers = {method: grpc.unary_unary_rpc_method_handler(lambda *_: answer)}
    server = grpc.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler(service, handlers)])
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    subprocess.run([build, f"--mlagents-port={port}", "--quit"], check=True)
    server.stop(0)


def _train(trainer: str, player: list, folder: Path, steps: int, seed: int, threads: int) -> None:
    """Run a trainer in this process, with a script that stands in for a build."""
    config, build = folder / "config.yaml", folder / "player.x86_64"
    config.write_text(json.dumps({"behaviors": {BEHAVIOR: {**TRAINER, "max_steps": steps}}}))
    build.write_text(f'#!/bin/sh\nexec {shlex.join(player)} "$@"\n')
    build.chmod(0o700)
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    options = {
        "env": build,
        "base-port": port,
        "results-dir": folder / "results",
        "run-id": "run",
        "seed": seed,
    }
    sys.argv = [
        trainer,
        str(config),
        "--no-graphics",
        *(f"--{key}={value}" for key, value in options.items()),
    ]
    if trainer == "gRPC alone":
        return _only_answer(build, port)
    if trainer == "mlagents-learn":
        from mlagents.torch_utils import torch
        from mlagents.trainers.learn import main

        torch.set_num_threads(threads)  # after the import, which sets its own
    else:
        from sandlot.cli.learn import main
    if status := main():
        sys.exit(status)
