"""A Unity player that costs almost nothing. It replays ready-made messages, and times the trainer."""

import argparse
import contextlib
import itertools
import json
import os
import time
from pathlib import Path

import numpy as np

from sandlot.bridges.unity.messages import CARRY_ON, Message
from sandlot.bridges.unity.serving.encoder import InfoEncoder, brain_of
from sandlot.bridges.unity.serving.link import Closed, dial
from sandlot.core.environment import Endings, Reports
from sandlot.core.specs import BehaviorSpec

SPEC = BehaviorSpec.of(8, continuous=2)  # as in Unity's 3DBall


def message(ended: np.ndarray, agents: int, rng: np.random.Generator, first: bool = False) -> bytes:
    """A decision from every agent, after the endings of some."""

    def columns(slots: np.ndarray, reward: float) -> tuple:
        zeros, obs = np.zeros_like(slots), {"obs": rng.normal(size=(len(slots), 8))}
        return slots, obs, None, zeros + reward, zeros, zeros, zeros, zeros, zeros - 1

    everybody, brain, encoder = np.arange(agents), brain_of("3DBall", 0, SPEC), InfoEncoder(SPEC)
    endings = Endings(*columns(ended, -1.0), *np.zeros((3, len(ended)), bool))
    request = Message(header={"status": CARRY_ON})
    request.output.step.behaviors.add(key=brain.name).value.MergeFromString(
        encoder.encode(endings, ended) + encoder.encode(Reports(*columns(everybody, 0.1)), everybody)
    )
    if first:
        request.output.greeting.brains.append(brain)
    return request.SerializeToString()


def main() -> None:
    parser = argparse.ArgumentParser()
    for option in ("--agents", "--episode", "--steps", "--mlagents-port"):
        parser.add_argument(option, type=int, required=True)
    parser.add_argument("--times", type=Path, required=True)
    parser.add_argument("--quit", action="store_true", help="after --steps, and not when told to")
    given, _ = parser.parse_known_args()
    if hasattr(os, "sched_setaffinity"):  # a trainer that is pinned keeps its core to itself
        os.sched_setaffinity(0, range(os.cpu_count()))

    rng, agents = np.random.default_rng(0), given.agents
    ends_at = np.arange(agents) * given.episode // agents  # spread out, so that episodes end steadily
    opening = message(np.arange(0), agents, rng, first=True)
    rest = [message(np.flatnonzero(ends_at == step), agents, rng) for step in range(given.episode)]
    times = []
    with dial("127.0.0.1", given.mlagents_port) as link, contextlib.suppress(Closed):
        link.greet(60, "")
        link.exchange(Message(header={"status": CARRY_ON}).SerializeToString())
        for request in itertools.chain([opening], itertools.cycle(rest)):
            link.exchange(request)
            times.append(time.perf_counter())
            if len(times) == given.steps:
                given.times.write_text(json.dumps(times))
                if given.quit:
                    return


if __name__ == "__main__":
    main()
