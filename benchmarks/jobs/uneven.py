"""Worlds that differ only in when their agents decide, are born and die, and a job that trains on one."""

import tempfile
from pathlib import Path
from typing import Any

import sandlot
from sandlot import Agent, Agents, Arena

AGENTS = 8
LIFE = 100  # decisions in an episode, on average


class Walker(Agent):
    """Walks towards the origin."""

    continuous_actions = 2
    max_step = LIFE
    x: float
    y: float

    def on_episode_begin(self):
        self.x, self.y = self.rng.uniform(-1.0, 1.0), self.rng.uniform(-1.0, 1.0)

    def collect_observations(self, sensor):
        sensor.add(self.x, self.y, self.x * self.y, self.x - self.y)

    def on_action_received(self, action):
        self.x += 0.05 * action.continuous[0]
        self.y += 0.05 * action.continuous[1]
        self.add_reward(-abs(self.x) - abs(self.y))


class LockStep(Arena):
    walkers = Agents(Walker, AGENTS)


class Periodic(Walker):
    """Its first episode is cut short, so that in each tick a quarter of the agents decide."""

    decision_period = 4
    max_step = 4 * LIFE

    def on_action_received(self, action):
        super().on_action_received(action)
        if self.completed_episodes == 0 and self.step_count > self.index:
            self.interrupt_episode()


class OutOfPhase(Arena):
    walkers = Agents(Periodic, AGENTS)


class MixedPeriods(Arena):
    quick = Agents(Walker, 2)
    middling = Agents(Walker, 3, decision_period=3, max_step=3 * LIFE)
    slow = Agents(Walker, 3, decision_period=5, max_step=5 * LIFE)


class Asking(Walker):
    decision_period = 0
    max_step = 4 * LIFE


class OnRequest(Arena):
    walkers = Agents(Asking, AGENTS)

    def on_tick(self):
        for walker in self.walkers:
            if self.rng.random() < 0.25:
                walker.request_decision()


class Mortal(Walker):
    max_step = 0

    def on_action_received(self, action):
        super().on_action_received(action)
        if self.rng.random() < 1 / LIFE:
            self.despawn()


class BirthsAndDeaths(Arena):
    """Holds `AGENTS` on average, with room for four times as many."""

    walkers = Agents(Mortal, AGENTS, capacity=4 * AGENTS)

    def on_tick(self):
        if self.rng.random() < AGENTS / LIFE and not self.walkers.full:
            self.walkers.spawn()


class Everything(Arena):
    """Births and deaths, which also put a period of 4 out of phase."""

    walkers = Agents(Mortal, AGENTS, capacity=4 * AGENTS, decision_period=4)

    on_tick = BirthsAndDeaths.on_tick


def train(world: str, steps: int, seed: int, ppo: dict[str, Any]) -> dict[str, float]:
    """Train on one of these worlds, with as many copies as the defaults choose."""
    with tempfile.TemporaryDirectory() as folder:
        settings = {"steps": steps, "seed": seed, "compiled": True, "evaluate": False, "quiet": True}
        run = sandlot.train(globals()[world], sandlot.PPO(**ppo), out=Path(folder, "run"), **settings)
        return {"rate": run.steps_per_second, "copies": run.settings.copies}
