"""Mistakes in a world's classes, and in how it is driven."""

import dataclasses
import subprocess
import sys
from typing import ClassVar

import numpy as np
import pytest
from worlds_support import decisions, play

from sandlot import Academy, Actions, Agent, Agents, Arena, BehaviorSpec, parameter
from sandlot.core.errors import NonFiniteError, SettingsError, SpaceError, WorldError
from sandlot.simulation.world import World


def agent(**members):
    return type("Bot", (Agent,), {"continuous_actions": 1, **members})


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"OnEpisodeBegin": lambda self: None}, "Bot.OnEpisodeBegin is no hook.*'on_episode_begin'"),
        ({"on_action_recieved": lambda self, action: None}, "'on_action_received'"),
        ({"collect_observation": lambda self, sensor: None}, "'collect_observations'"),
        ({"WriteDiscreteActionMask": lambda self, mask: None}, "'collect_action_masks'"),
        ({"max_steps": 10}, "Bot.max_steps is no setting.*'max_step'"),
        ({"initialize": lambda self: setattr(self, "max_steps", 10)}, "'max_step'"),
        ({"on_tick": lambda self: None}, "An arena has `on_tick`"),
        ({"_life": 3}, "hides the built-in `_life`"),
        ({"on_action_received": lambda self, _: self.arena.end_episode(-1)}, "no agent has that team"),
        ({"behaviour_name": "x"}, "'behavior_name'"),
        ({"discrete_actions": (3,)}, "'discrete_branches'"),
        ({"discrete_branches": 3}, r"such as \(3,\)"),
        ({"max_step": 2.5}, "Bot.max_step must be a whole number"),
        ({"decision_period": -1}, "Bot.decision_period must be a whole number, 0 or more, but got -1"),
        ({"collect_observations": lambda self: None}, r"takes \(self, sensor\)"),
        ({"__init__": lambda self, game: None}, r"takes \(self\)"),
        ({"step_count": 0}, "hides the built-in `step_count`"),
        ({"continuous_actions": 0}, "Bot has no actions"),
        (
            {"observation_size": 8, "collect_observations": lambda s, sensor: sensor.add([0] * 7)},
            "7 values where 8",
        ),
        ({"collect_observations": lambda self, sensor: sensor.add("abc")}, "but got 'abc'"),
        ({"decision_period": 0}, "Nobody in Bot has asked for a decision"),
        ({"decision_period": 0, "max_step": 1000}, "Nobody in Bot has asked for a decision"),
    ],
)
def test_a_slip_in_an_agent_is_named(members, message):
    with pytest.raises(WorldError, match=message):
        play(agent(**members), False, steps=200)


def test_a_near_miss_that_the_code_uses_is_the_users_own():
    class Runner(Agent):
        continuous_actions = 1
        max_steps = 3
        max_speed = 2.0
        initialized = True
        steam = 1.0

        def collect_observations(self, sensor):
            sensor.add(self.max_steps)

    assert decisions(play(Runner, False, steps=1))[0]["obs"] == [3]


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: Agents(agent(), 3, capacity=2), "count 3 and capacity 2"),
        (lambda: Agents(agent(), 3, team=(0, 1)), "2 teams for 3 slots"),
        (lambda: Agents(agent(), 1, max_steps=4), "Did you mean 'max_step'"),
        (lambda: Agents(Holder, lives=2.5), r"lives in Agents\(Holder, ...\) is of type int"),
        (lambda: World(type("Child", (agent(max_step=9),), {"max_steps": 3})), "Did you mean 'max_step'"),
        (lambda: World(dataclasses.dataclass(agent())), "no dataclass"),
        (lambda: Agents(int, 1), "a class derived from Agent"),
        (lambda: agent(__annotations__={"lives": int}, lives=2.5), "Bot.lives is of type int.*2.5"),
        (lambda: World(type("Empty", (Arena,), {})), "Empty has no agents"),
        (lambda: World(type("Game", (Arena,), {"bots": Agents(agent()), "OnTick": print})), "'on_tick'"),
    ],
)
def test_a_wrong_declaration_is_named(declare, message):
    with pytest.raises(WorldError, match=message):
        declare()


def test_agents_of_one_behaviour_must_act_alike():
    class Game(Arena):
        small = Agents(agent())
        large = Agents(agent(continuous_actions=2))

    with pytest.raises(WorldError, match="differ in continuous_actions"):
        Academy(Game, compiled=False)


class Bag:
    coins = 0


class Holder(Agent):
    continuous_actions = 1
    discrete_branches = (3,)
    speed: float = parameter(1)
    lives: "int"
    alive: bool
    pos: np.ndarray = np.zeros(2)
    trail: list = []  # noqa: RUF012
    bag: Bag = Bag()
    TABLE: ClassVar = np.zeros(2)

    def collect_observations(self, sensor):
        sensor.add(self.speed)

    def collect_action_masks(self, mask):
        for index in range(self.lives):
            mask.forbid(0, index)


class Pair(Arena):
    plain = Agents(Holder)
    other = Agents(Holder, lives=2, pos=(1, 2), behavior_name="Other")


def test_each_agent_has_its_own_fields():
    first, second = Academy(Pair, compiled=False, parameters={"speed": 3}).agents
    assert (first.speed, first.lives, first.alive, second.lives) == (3.0, 0, False, 2)
    assert type(first.speed) is float
    held = first.pos
    first.pos = second.pos
    second.pos[0] = 9
    assert held is first.pos
    assert first.pos.tolist() == [1, 2]
    assert first.trail is not second.trail
    assert first.bag is not second.bag
    assert Holder.pos.tolist() == [0, 0]
    assert first.TABLE is second.TABLE


def test_wrong_arguments_are_named():
    with pytest.raises(SettingsError, match=r"no parameter 'sped'. Did you mean 'speed'"):
        World(Pair, parameters={"sped": 1})
    with pytest.raises(WorldError, match="The parameter 'speed' is of type float"):
        World(Pair, parameters={"speed": "fast"})
    with pytest.raises(SettingsError, match="at most 2,000,000 agents"):
        Academy(Pair, copies=10**9)
    with pytest.raises(SettingsError, match=r"no behaviour 'Others'. Did you mean 'Other'"):
        Academy(Pair, compiled=False, policies={"Others": Fixed(0, 0)})


def test_the_default_heuristic_warns_once_and_takes_the_first_allowed_choice(caplog):
    academy = Academy(Pair, compiled=False, policies={"Holder": Fixed(7.0, 1)})
    academy.step()
    academy.step()
    assert [(a.last_action.continuous[0], a.last_action.discrete[0]) for a in academy.agents] == [
        (1, 1),
        (0, 2),
    ]
    assert caplog.messages == ["Other has no policy and no heuristic, so it takes zero actions."]
    world = World(Pair, compiled=False)
    for seed in range(3):
        env = world.open(1, seed)
        env.heuristic("Other").act(env.reset()["Other"])
    assert len(caplog.messages) == 2


class Fixed:
    def __init__(self, continuous, discrete):
        self.action = continuous, discrete

    def act(self, step):
        return Actions(*(np.full((len(step.decisions), 1), value) for value in self.action))


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        ((np.nan, 0), NonFiniteError, "Agent 0 of Holder got nan as action 0"),
        ((0.0, 3), SpaceError, "got 3 as action 0"),
        ((0.0, -1), SpaceError, "got -1 as action 0"),
        ((0.0, 0.5), SpaceError, "whole numbers"),
    ],
)
def test_a_wrong_action_is_refused(action, error, message):
    with pytest.raises(error, match=message):
        Academy(Holder, compiled=False, policies=Fixed(*action)).step()


def test_a_policy_for_other_spaces_is_refused():
    policy = Fixed(0.0, 0)
    policy.spec = BehaviorSpec.of(9, 1, (3,))
    with pytest.raises(SettingsError, match=r"\(9,\).*\(1,\)"):
        Academy(Holder, compiled=False, policies=policy).step()


def test_a_branch_with_no_choice_left_is_refused():
    academy = Academy(Holder, compiled=False)
    academy.agents[0].lives = 3
    with pytest.raises(WorldError, match="Every action of branch 0 is masked for agent 0 of Holder"):
        academy.step()


def test_a_python_world_needs_neither_jax_nor_numba():
    program = (
        "import sys, sandlot; assert 'numpy' not in sys.modules;"
        "from sandlot.worlds.roller import Roller; sandlot.Academy(Roller, compiled=False).step();"
        "print(sorted({'jax', 'numba', 'pydantic'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
