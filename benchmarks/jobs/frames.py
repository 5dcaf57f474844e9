"""A game that is paced in real time while its agents learn."""

import tempfile
import time
from pathlib import Path
from typing import Any

from sandlot import Academy, Agent, Trainer

FRAMES_PER_SECOND = 60


class Walker(Agent):
    """Walks towards the origin. A `mortal` one decides at random ticks, and sometimes dies."""

    continuous_actions = 2
    max_step = 200

    def __init__(self, mortal):
        self.mortal = mortal
        self.decision_period = 0 if mortal else 1

    def on_episode_begin(self):
        self.x, self.y = self.rng.uniform(-1.0, 1.0), self.rng.uniform(-1.0, 1.0)

    def collect_observations(self, sensor):
        sensor.add(self.x, self.y, *self.last_action.continuous, 0.0, 0.0, 0.0, self.step_count)

    def on_action_received(self, action):
        self.x += 0.05 * action.continuous[0]
        self.y += 0.05 * action.continuous[1]
        self.add_reward(-abs(self.x) - abs(self.y))
        if self.mortal and self.rng.random() < 0.01:
            self.despawn()


def play(agents: int, uneven: bool, seconds: float) -> dict[str, Any]:
    """Time each `academy.step()`. If `uneven`, the share that decides sweeps from none to all and back."""
    took, worked = [], []
    with (
        tempfile.TemporaryDirectory() as folder,
        Academy(trainer=Trainer(out=Path(folder, "run"))) as academy,
    ):
        due = time.perf_counter()
        for frame in range(round(seconds * FRAMES_PER_SECOND)):
            for _ in range(agents - len(academy.agents)):
                academy.add(Walker(uneven))
            for agent in academy.agents if uneven else ():
                if agent.rng.random() < abs(frame % 240 / 120 - 1):
                    agent.request_decision()
            began, busy = time.perf_counter(), time.thread_time()
            academy.step()
            ended = time.perf_counter()
            took.append(ended - began)
            worked.append(time.thread_time() - busy)
            due = max(due + 1 / FRAMES_PER_SECOND, ended)
            time.sleep(due - ended)
    return {"seconds": took, "cpu_seconds": worked, "updates": academy.trainer.updates}
