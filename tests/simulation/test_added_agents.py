"""Agents that a game makes itself."""

import copy
import dataclasses
import gc
import weakref

import numpy as np
import pytest
from scripted import Always

from sandlot import Academy, Agent, Agents, Arena, EntitySensor, parameter
from sandlot.core.errors import CompileError, SettingsError, WorldError


class Thing:
    """A game's own base class, which has never heard of agents."""

    def __init__(self, name, *, health):
        self.name, self.health = name, health


class Enemy(Thing, Agent):
    discrete_branches = (100,)
    pos: np.ndarray = np.zeros(2)
    speed: float = parameter(1.0)
    near = EntitySensor(size=1, capacity=2)

    def __init__(self, name, x=0.0):
        super().__init__(name, health=3)
        self.pos = (x, 0.0)
        self.calls = []

    def initialize(self):
        self.calls.append("initialize")

    def on_episode_begin(self):
        self.calls.append("begin")

    def collect_observations(self, sensor):
        sensor.add(self.pos)
        self.near.add(self.health)

    def on_action_received(self, action):
        self.pos[1] = action.discrete[0]
        self.add_reward(1.0)

    def heuristic(self, action):
        action.discrete[0] = int(self.pos[0])


def test_each_added_agent_keeps_its_own_state_and_gets_its_own_action():
    academy, enemies = Academy(), []
    for number in range(20):  # the tables grow several times
        enemies.append(academy.add(Enemy("grunt", x=number)))
        academy.step()
    assert [enemy.pos.tolist() for enemy in enemies] == [[number, number] for number in range(20)]
    assert [enemy.last_action.discrete[0] for enemy in enemies] == list(range(20))
    assert [enemy.cumulative_reward for enemy in enemies] == list(range(20, 0, -1))
    assert all(enemy.calls == ["initialize", "begin"] for enemy in enemies)
    assert len({enemy.episode_id for enemy in enemies}) == 20
    assert academy.agents == enemies and Enemy.pos.tolist() == [0, 0]


def test_the_dead_are_let_go_and_their_slots_are_used_again():
    policy = Always(1)
    academy, alive = Academy(policies={"Enemy": policy}), weakref.WeakSet()
    for _ in range(50):
        enemy = academy.add(Enemy("grunt"), group=0)
        alive.add(enemy)
        academy.step()
        enemy.group.add_reward(0.5)
        enemy.add_reward(2.0)
        enemy.despawn()
    academy.step()
    gc.collect()
    assert (list(academy.returns["Enemy"]), set(academy.group_returns["Enemy"])) == ([3.0] * 50, {0.5})
    assert set(policy.ended) == {0, 1} and len(alive) == 2 and not academy.agents


def test_a_pooled_object_can_be_added_again():
    academy = Academy()
    first, second = academy.add(Enemy("a", 1)), academy.add(Enemy("b", 2))
    academy.step()
    for enemy in (first, second):
        enemy.despawn()
    academy.step()
    academy.add(second)
    academy.step()
    assert (academy.agents, second.cumulative_reward, second.calls) == (
        [second],
        1.0,
        ["initialize", "begin"] * 2,
    )
    academy.close()
    other = Academy()
    other.add(second)
    other.step()
    assert other.agents == [second] and second.rng is other.arenas[0].rng


def test_a_hook_may_add_an_agent_which_decides_in_the_next_tick():
    class Mother(Enemy):
        def on_action_received(self, action):
            self.child = academy.add(Enemy("child", 5))

    academy = Academy()
    mother = academy.add(Mother("mother"))
    academy.step()
    child = mother.child
    assert (child.step_count, child.calls) == (0, ["initialize", "begin"])
    academy.step()
    assert (child.step_count, child.pos[1]) == (1, 5)


class Resident(Agent):
    discrete_branches = (100,)

    def collect_observations(self, sensor):
        sensor.add(self.step_count)

    def heuristic(self, action):
        action.discrete[0] = self.step_count


class Town(Arena):
    max_step = 3
    residents = Agents(Resident, 2)


def test_an_agent_added_to_a_compiled_world_shares_its_matches(caplog):
    academy = Academy(Town, copies=2)
    academy.step()
    assert academy.compiled
    visitor = academy.add(Resident())
    academy.step()
    assert [agent.last_action.discrete[0] for agent in academy.agents] == [2, 2, 1, 2, 2]
    academy.step()
    assert (visitor.completed_episodes, visitor.arena) == (1, academy.arenas[0])
    assert "Town runs as Python: a Resident was added" in caplog.text and not academy.compiled
    with pytest.raises(CompileError, match="was added"):
        Academy(Town, compiled=True).add(Resident())


def test_closing_delivers_the_last_endings():
    with Academy() as academy:
        enemy = academy.add(Enemy("grunt"))
        academy.set_parameters(speed=2)
        academy.step()
        enemy.end_episode()
    assert (list(academy.returns["Enemy"]), enemy.speed) == ([1.0], 2.0)
    with pytest.raises(WorldError, match="closed"):
        academy.step()


def test_mistakes_are_named():
    academy, enemy = Academy(policies={"Enemys": Always(1)}), Enemy("grunt")
    with pytest.raises(WorldError, match=r"academy\.add"):
        enemy.add_reward(1.0)
    with pytest.raises(WorldError, match="derived from Agent"):
        academy.add(Enemy)
    with pytest.raises(WorldError, match="Did you mean 'on_episode_begin'"):
        academy.add(type("Slip", (Agent,), {"OnEpisodeBegin": lambda self: None})())
    academy.add(enemy)
    with pytest.raises(WorldError, match="in a world already"):
        academy.add(enemy)
    other = Enemy("boss")
    other.discrete_branches = (3,)
    with pytest.raises(WorldError, match="differ in discrete_branches"):
        academy.add(other)
    with pytest.raises(SettingsError, match="no behaviour 'Enemys'"):
        academy.step()


def test_a_hook_cannot_step_its_academy():
    class Impatient(Resident):
        def on_action_received(self, action):
            academy.step()

    academy = Academy()
    academy.add(Impatient())
    with pytest.raises(WorldError, match="call from a hook"):
        academy.step()


def test_a_refused_agent_leaves_the_others_running():
    academy = Academy()
    first, odd = academy.add(Enemy("a", 1)), Enemy("b")
    odd.near = EntitySensor(size=1, capacity=3)
    with pytest.raises(WorldError, match="differ in sensors"):
        academy.add(odd, group=0)
    second = academy.add(Enemy("c", 2), group=0)
    academy.step()
    assert (academy.agents, first.pos[1], second.pos[1], len(second.group)) == ([first, second], 1, 2, 1)


def test_initialize_may_change_an_added_agents_settings():
    class Late(Resident):
        def initialize(self):
            self.discrete_branches = (100, 2)

    assert Academy().add(Late()).last_action.discrete.shape == (2,)


def test_a_dead_agent_has_no_hold_on_the_one_in_its_slot():
    academy = Academy()
    dead = academy.add(Enemy("a"))
    dead.set_model("Enemy", Always(9))
    academy.step()
    dead.despawn()
    academy.step()
    heir = academy.add(Enemy("b", 4))
    with pytest.raises(WorldError, match="is dead"):
        dead.set_model("Enemy", Always(8))
    academy.step()
    assert heir.pos[1] == 4


def test_a_dataclass_and_a_copy_of_one_can_be_added():
    @dataclasses.dataclass
    class Unit(Resident):
        health: int
        items: list = dataclasses.field(default_factory=list)

    with pytest.raises(TypeError, match="health"):
        Unit()
    academy = Academy()
    unit = academy.add(copy.deepcopy(Unit(5)))
    academy.step()
    assert (unit.health, unit.items, unit.step_count) == (5, [], 1)
