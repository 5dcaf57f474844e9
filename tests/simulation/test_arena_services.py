"""An arena's clock, groups, statistics and parameters, and the timing of hooks."""

import functools
import math
import time

import pytest
import worlds_support
from worlds_support import both_modes, decisions, endings

from sandlot import Academy, Agent, Agents, Arena, parameter
from sandlot.core.errors import NonFiniteError, SettingsError, WorldError
from sandlot.core.statistics import Summary
from sandlot.simulation.world import World

play = functools.partial(worlds_support.play, heuristics=True)  # compiled once, with the academies


class Clerk(Agent):
    continuous_actions = 1
    decision_period = 2
    patience: int = parameter(3)

    def collect_observations(self, sensor):
        sensor.add(self.patience, self.arena.wait)
        if self.arena.slip == 1 and self.step_count == 4:
            self.arena.clerks.spawn()

    def on_action_received(self, action):
        self.arena.record("Größe 😀" if self.index else "own/index", self.index + self.step_count)
        if self.step_count == self.patience:
            self.end_episode()

    def heuristic(self, action):
        pass


class Office(Arena):
    max_step = 4
    clerks = Agents(Clerk, 2, capacity=3, group=(0, 1, 1))
    bosses = Agents(Clerk, behavior_name="Boss", group=1)
    time: float
    wait: float = parameter(0.25)
    slip: int = parameter(0)

    def on_episode_begin(self):
        self.time = 0.0

    def on_tick(self):
        self.time += self.wait
        self.groups[1].add_reward(len(self.groups[1]))
        if self.slip == 2:
            self.record("bad", math.nan)
        if self.slip == 3:
            self.groups[0].add_reward(math.inf)


@both_modes
def test_elapsed_time_follows_the_arenas_own_clock_and_max_step_its_ticks(compiled):
    log = play(Office, compiled, steps=4, patience=9)
    assert [row["elapsed"] for row in decisions(log, "Boss")] == [0.0, 0.5, 0.0, 0.5]
    assert [row["elapsed"] for row in endings(log, "Boss")] == [0.5]


@both_modes
def test_a_group_spans_declarations_and_is_numbered_apart_in_each_copy(compiled):
    log = play(Office, compiled, steps=2, copies=2)
    clerks, bosses = decisions(log, "Clerk")[4:], decisions(log, "Boss")[2:]
    assert [(row["group_reward"], row["reward"]) for row in clerks] == [(0, 0), (4, 0)] * 2
    assert [row["group"] for row in bosses] == [row["group"] for row in clerks[1::2]]
    assert len({row["group"] for row in clerks}) == 4


@both_modes
def test_statistics_add_up_over_copies_and_are_taken_once(compiled):
    academy = Academy(Office, copies=2, compiled=compiled)
    academy.step()
    assert academy.statistics == {"own/index": Summary(4, 4.0, 1.0), "Größe 😀": Summary(2, 4.0, 2.0)}
    academy.arenas[0].record("Größe 😀", 5)
    academy.step()
    assert academy.statistics["Größe 😀"] == Summary(5, 15.0, 3.0)
    assert academy.statistics["own/index"].mean == 1.5
    assert academy.compiled == compiled


@both_modes
def test_parameters_change_when_their_owners_next_episode_begins(compiled):
    academy = Academy(Office, compiled=compiled)
    arena, seen = academy.arenas[0], []
    academy.step()
    academy.set_parameters(patience=7, wait=1)
    for _ in range(3):
        academy.step()
        seen.append((arena.clerks[0].patience, arena.wait))
    assert seen == [(3, 0.25), (7, 0.25), (7, 1.0)]
    arena.clerks[2].patience = 1
    assert arena.clerks.spawn().patience == 7
    assert academy.compiled == compiled
    with pytest.raises(SettingsError, match="Did you mean 'patience'"):
        academy.set_parameters(patiense=1)
    with pytest.raises(WorldError, match=r"cannot hold 1\.5"):
        academy.set_parameters(patience=1.5)


def test_an_arena_that_never_ends_takes_parameters_with_any_new_episode():
    class Endless(Office):
        max_step = 0

    env = World(Endless, False).open(1, 0)
    env.reset()
    env.set_parameters({"wait": 2.0})
    waits = [env.advance()["Boss"].decisions.obs["obs"][0, 1] for _ in range(2)]
    assert waits == [0.25, 2.0]


@both_modes
@pytest.mark.parametrize(
    ("parameters", "error", "message"),
    [
        ({"slip": 1, "patience": 9}, WorldError, "Nobody can be spawned or enabled in a final observation"),
        ({"slip": 2}, NonFiniteError, "statistic 'bad' was given nan"),
        ({"slip": 3}, NonFiniteError, "Group 0 was given a reward of inf"),
        ({"wait": -1.0}, WorldError, "`time` changed by -2.0"),
    ],
)
def test_misuse_in_a_hook_is_named(compiled, parameters, error, message):
    with pytest.raises(error, match=message):
        play(Office, compiled, **parameters)


class Lone(Agent):
    continuous_actions = 1

    def on_action_received(self, action):
        total = 0.0
        for _ in range(2_000):
            total += self.rng.random()
        self.add_reward(total)

    def collect_observations(self, sensor):
        sensor.add(1.0)

    def heuristic(self, action):
        pass


def test_what_was_not_declared_says_how_to_declare_it():
    agent = Academy(Lone, compiled=False).agents[0]
    with pytest.raises(WorldError, match="group=True"):
        agent.group.add_reward(1.0)
    with pytest.raises(WorldError, match="declare `time: float`"):
        agent.arena.time += 0.1
    with pytest.raises(WorldError, match="at most 1,000 statistics"):
        for number in range(1001):
            agent.arena.record(f"name {number}", 0.0)


@both_modes
def test_time_is_reported_by_phase_and_hook(compiled):
    academy = Academy(Lone, copies=100 if compiled else 2, compiled=compiled, timed=True)
    began = time.perf_counter()
    for _ in range(20):
        academy.step()
    seconds, timings = time.perf_counter() - began, academy.timings
    hooks = {f"Lone.{name}" for name in ("on_action_received", "collect_observations", "heuristic")}
    assert timings.keys() == {"observe", "decide", "act", *hooks}
    assert timings["observe"] + timings["decide"] + timings["act"] <= seconds
    assert 0.2 * timings["act"] < timings["Lone.on_action_received"] < timings["act"]
    assert 0 < timings["Lone.collect_observations"] < timings["observe"]
    assert academy.compiled == compiled and isinstance(academy.agents[0], Lone)


def test_a_timed_hook_takes_keywords_and_defaults():
    class Caller(Lone):
        def on_action_received(self, action, bonus=2.0, *, extra=0.5):
            self.add_reward(bonus + extra)

    academy = Academy(Caller, compiled=False, timed=True)
    academy.step()
    academy.agents[0].on_action_received(action=None, extra=1.0)
    assert academy.agents[0].cumulative_reward == 5.5


def test_a_match_may_spawn_and_reward_before_it_sets_its_clock():
    class Early(Office):
        def on_episode_begin(self):
            self.clerks.spawn()
            self.groups[0].add_reward(3.0)
            self.time = 0.0

    rows = decisions(play(Early, False, steps=3, patience=9), "Clerk")[-3:]
    assert [(row["elapsed"], row["group_reward"]) for row in rows] == [(0, 3), (0, 0), (0, 0)]


def test_a_parameter_may_come_from_a_mixin():
    class Tunable:
        gain: float = parameter(0.5)

    assert Academy(type("Tuned", (Tunable, Lone), {}), compiled=False).agents[0].gain == 0.5
