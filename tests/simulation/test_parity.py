"""Ordinary Python compiles, and means the same compiled."""

import dataclasses
import enum
import math
import random
from collections import namedtuple
from math import pi, sin
from typing import ClassVar

import numpy as np
import pytest
from worlds_support import assert_same_play, both_modes, decisions, endings, play

from sandlot import Academy, Agent, Agents, Arena, parameter, scale_action
from sandlot.worlds.roller import Roller

MOVES = {0: (0, 1), 1: (1, 0), 2: (0, -1)}
SPEEDS = [1, 2.5, 3]
TABLE = np.arange(6.0).reshape(2, 3)
CONFIG = {"drag": 0.5, "title": object()}
ORIGIN = namedtuple("Point", "x y")(1.0, 2.0)
DRAW = False


class Mood(enum.Enum):
    CALM = 1
    ANGRY = 2


@dataclasses.dataclass
class Body:
    x: float = 0.0

    def move(self, distance):
        self.x += distance


@dataclasses.dataclass(frozen=True)
class Rules:
    bonus: float = 0.25


RULES = Rules()


def blend(a, b=2.0, *, c=1):
    return a * b + c


class Probe(Agent):
    """Pays what `compute` gives. Rewards stay float64, so the comparison is to 1e-9."""

    continuous_actions = 2
    discrete_branches = (3,)
    max_step = 5
    pos: np.ndarray = np.array([0.5, -0.25])

    def collect_observations(self, sensor):
        sensor.add(self.pos)

    def on_action_received(self, action):
        self.add_reward(self.compute(action.continuous, action.discrete[0]))

    def bonus(self, scale=1.0):
        return scale


class Doubling:
    def bonus(self, scale=1.0):
        return 2 * super().bonus(scale=scale)


class Language(Doubling, Probe):
    STEPS = ((0, 1), (1, 0), (2, 2))
    PRICES: ClassVar = {"key": 1, "door": (2, 0.5)}
    WALLS = frozenset({(0, 0), (1, 1)})
    mood = Mood.CALM
    name = "ada"
    count: int
    flag: bool

    def initialize(self):
        self.rules = RULES
        self.bodies = [Body(1.0), Body(2.0)]
        self.font = object()

    def on_episode_begin(self):
        self.fuel = 0  # not declared, and later a float
        self.goal = (1, 2)
        self.best = None

    def collect_observations(self, sensor):
        super().collect_observations(sensor)
        sensor.add(self.count, self.flag, self.goal, [self.fuel, 1.0], (self.pos, 2))
        sensor.add_one_hot(self.count % 3, 3)

    def bonus(self, scale=3.0):
        return super().bonus(scale) + Probe.bonus(self) + self.__secret()

    def __secret(self):
        return 7

    @property
    def twice(self):
        return 2 * self.fuel

    @twice.setter
    def twice(self, value):
        self.fuel = value / 2

    @staticmethod
    def successor(x):
        return x + 1

    @classmethod
    def limit(cls):
        return cls.max_step

    def compute(self, a, k):
        if DRAW:
            print(f"{self.font}")
        x = a[0]
        self.twice += 1
        self.count, self.flag = self.count + k, x > 0
        self.goal = (self.goal[1], k)
        self.mood = Mood.ANGRY if self.mood is Mood.CALM else Mood.CALM
        if self.best is None or x > self.best:
            self.best = x
        self.bodies[k % 2].move(x)
        total = self.best + self.bonus() + self.successor(x) + self.limit() + self.rules.bonus
        total += blend(x) + blend(x, 3) + blend(c=2, a=x) + sin(pi * x) + 2**-self.step_count + 2**k
        total += MOVES[k][0] + SPEEDS[k] + TABLE[1, k] + CONFIG["drag"] + ORIGIN.y + self.STEPS[k][1]
        total += int(self.mood == Mood.ANGRY) + (k in {1, 2}) + (-1, 0, 1.5)[k] + float(self.flag)
        total += sum(body.x for body in self.bodies if body.x > 1) + max(self.bodies, key=lambda b: -b.x).x
        total += min(a) + any(self.rng.random() < 0.5 for _ in range(3)) + all(a > 0)
        total += self.PRICES["door"][1] + ((k, k) in self.WALLS) + (k + 1 in MOVES)
        for place, body in enumerate(self.bodies):
            total += place * body.x
        match k:
            case 0:
                total += 4
            case _:
                total -= len([v for v in a if v > 0])
        return total


class Arrays(Probe):
    grid = np.zeros((3, 4), int)
    points = np.arange(6.0).reshape(3, 2)

    def initialize(self):
        self.first = self.points[0]  # a view, which must stay one

    def compute(self, a, k):
        x = a[0]
        self.pos = np.clip(self.pos + 0.05 * a, -1.0, 1.0)
        self.pos += MOVES[k]
        self.pos = self.pos[::-1]
        self.grid[k, -1] += 1
        self.first[0] += x
        offsets = self.points - self.pos
        distances = np.linalg.norm(offsets, axis=1)
        total = distances.min() + np.argmin(distances) + offsets.mean(axis=0)[1] + self.grid.sum()
        total += (
            np.clip(x, -0.5, 0.5) + math.dist(self.pos, (0, 1.5)) + math.hypot(x, 1, 2) + math.log(2 + x, 3)
        )
        total += np.linalg.norm(self.pos) + self.pos @ a + np.array([x, 2]).sum() + scale_action(x, 0, 4)
        if self.step_count == 3:
            self.pos, self.grid = [x, 1], 0
        return total + round(3 * x) + math.floor(x) + np.arctan2(x, 1)


class Board(Probe):
    board = np.zeros((3, 3), int)
    points = np.arange(6.0).reshape(3, 2)
    cell = np.zeros(2, int)
    mood = Mood.CALM
    hits: int

    def hit(self):
        self.hits += 1
        return True

    def compute(self, a, k):
        self.points += a
        self.points -= self.points[0]  # the two sides overlap
        self.points[1] = (1, a[0])
        row = min(range(3), key=lambda r: sum(r * v for v in a) + self.board[r, k])
        self.board[row, k] += 1
        self.board[self.board > 2] = 0
        self.cell = np.array([row, k], dtype=int)
        free = next((r for r in reversed(range(3)) if self.board[r, k] == 0), None)
        total = self.board[tuple(self.cell)] + self.board[self.board > 0].sum() + self.points.sum()
        if free:
            total += self.board[free, 0] + free
        match self.mood:
            case Mood.CALM if k:
                self.mood = Mood.ANGRY
            case _:
                self.mood, total = Mood.CALM, total + 0.25
        if self.step_count == 4:
            self.points = np.arange(3.0).reshape(3, 1)
        total += any([self.hit() for _ in range(3)]) + self.hits  # noqa: C419
        return total + a[0] + np.mean([agent.pos for agent in self.arena.agents], axis=0)[1]


class Dice(Probe):
    def compute(self, a, k):
        rng = self.rng
        self.pos = rng.uniform(-1, 1, 2) + rng.normal(size=2)
        total = rng.random() + rng.normal(1, 2) + rng.exponential() + rng.integers(2, 9, endpoint=True)
        return total + rng.choice([1.0, 2.0]) + rng.choice(3, p=[0.2, 0.3, 0.5]) + rng.permutation(4)[0]


class Animal(Agent):
    continuous_actions = 2
    arena: "Meadow"
    pos: np.ndarray = np.zeros(2)
    colour: str = "white"  # fields for drawing stand in no way
    trail: list = []  # noqa: RUF012

    def on_episode_begin(self):
        self.pos = self.rng.uniform(-1.0, 1.0, 2)

    def on_action_received(self, action):
        self.pos = np.clip(self.pos + 0.2 * action.continuous, -1.0, 1.0)


class Sheep(Animal):
    def collect_observations(self, sensor):
        for wolf in self.arena.wolves:
            sensor.add(wolf.pos - self.pos)


class Wolf(Animal):
    decision_period = 2
    discrete_branches = (2, 3)
    prey: "Sheep | None" = None

    def collect_observations(self, sensor):
        if not self.prey or self.prey not in self.arena.sheep:
            self.prey = min(self.arena.sheep, key=lambda sheep: math.dist(sheep.pos, self.pos), default=None)
        if self.prey is None:
            sensor.add(0, 0)
        else:
            sensor.add(self.prey.pos - self.pos)
        sensor.add(sum(other.prey is self.prey for other in self.arena.wolves if other != self))

    def collect_action_masks(self, mask):
        mask.forbid(1, self.step_count % 3)


class Meadow(Arena):
    max_step = 25
    birth_rate: float = parameter(0.01)
    sheep = Agents(Sheep, 4, capacity=8)
    wolves = Agents(Wolf, 2, team=1)

    def on_tick(self):
        for sheep in self.sheep:
            sheep.add_reward(0.01)
            for wolf in self.wolves:
                if sheep.enabled and math.dist(wolf.pos, sheep.pos) < 0.4:
                    wolf.add_reward(1.0)
                    sheep.despawn()
            if sheep.enabled and not self.sheep.full and self.rng.random() < self.birth_rate:
                self.sheep.spawn().pos = sheep.pos
        for herd in (self.sheep, self.wolves):
            for animal in herd:
                animal.pos *= 0.95
        if len(self.sheep) == 0:
            self.end_episode(winner=1)


@pytest.mark.parametrize("world", [Language, Arrays, Board, Dice])
def test_modes_agree(world):
    log = play(world, False, copies=3)
    assert len({row["reward"] for row in decisions(log)}) > 30
    assert_same_play(log, play(world, True, copies=3))


def test_modes_agree_on_births_deaths_references_and_masks():
    log = play(Meadow, False, steps=80, copies=3, birth_rate=0.1)
    assert any(not row["truncated"] for row in endings(log, "Sheep"))
    assert any(row["slot"] % 8 >= 4 for row in decisions(log, "Sheep"))
    assert decisions(log, "Wolf")[0]["mask"] == [True, True, True, False, True]
    assert_same_play(log, play(Meadow, True, steps=80, copies=3, heuristics=True, birth_rate=0.1))


class Gambler(Probe):
    def compute(self, a, k):
        self.pos = np.random.uniform(-1, 1, 2)
        return random.random() + random.choice([1, 2, 3]) + random.gauss(0, 1) + np.random.normal()


@both_modes
@pytest.mark.parametrize("world", [Dice, Gambler])
def test_a_seed_fixes_the_run_and_leaves_the_callers_generators_alone(world, compiled):
    def run(seed):
        return [
            row["reward"] for row in decisions(play(world, compiled, copies=2, seed=seed)) if row["reward"]
        ]

    def draws(between):
        random.seed(1)
        np.random.seed(1)
        first = random.gauss(0, 1), np.random.normal()  # each leaves a spare value waiting
        between()
        return first, random.gauss(0, 1), np.random.normal(), random.random(), np.random.random()

    rewards = run(0)
    assert rewards == run(0)
    assert len(set(rewards)) == len(rewards)
    assert not set(rewards) & set(run(1))
    assert draws(lambda: run(0)) == draws(lambda: None)


@both_modes
def test_fields_can_be_read_and_set_from_outside(compiled):
    academy = Academy(Meadow, copies=2, compiled=compiled)
    academy.step()
    arena = academy.arenas[1]
    wolf, sheep = arena.wolves[0], arena.sheep[0]
    assert isinstance(wolf, Wolf)
    assert wolf.arena is arena
    assert wolf.prey in list(arena.sheep)
    wolf.pos, wolf.prey = (0.5, 0.5), sheep
    sheep.pos = wolf.pos
    sheep.pos[0] = 0.625
    assert wolf.pos.tolist() == [0.5, 0.5]
    academy.step()
    assert not sheep.enabled
    assert wolf.prey is sheep
    assert wolf.pos.tolist() == [0.475, 0.475]


def test_a_subclass_of_an_installed_world_compiles_with_assignment_expressions():
    class Bouncer(Roller):
        def on_action_received(self, action):
            super().on_action_received(action)
            if (distance := math.hypot(self.x, self.rng.random())) > 0.5:
                self.add_reward(distance)
            while (distance := distance / 2) > 0.1:
                self.add_reward(distance)

    assert_same_play(play(Bouncer, False), play(Bouncer, True))
