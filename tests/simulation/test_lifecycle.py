"""The tick's rules, each as Python and compiled."""

import functools
import math

import pytest
import worlds_support
from scripted import (
    ACT,
    DECIDE,
    DESPAWN,
    DISABLE,
    DRAW,
    ENABLE,
    END,
    INTERRUPT,
    REWARD,
    SET_REWARD,
    SPAWN,
    WIN,
    stage,
)
from worlds_support import both_modes, decisions, endings

from sandlot import Academy, Agent, Agents, Arena
from sandlot.core.errors import WorldError

play = functools.partial(worlds_support.play, heuristics=True)  # compiled once, with the academies


def of_slot(reports, slot, *names):
    picked = [tuple(row[name] for name in names) for row in reports if row["slot"] == slot]
    return [row[0] for row in picked] if len(names) == 1 else picked


def ticked(compiled, ticks, **plan):
    academy = Academy(stage(**plan), compiled=compiled)
    for _ in range(ticks):
        academy.step()
    return academy


@both_modes
def test_one_decision_per_period_and_rewards_add_up_between(compiled):
    log = play(stage(periods=(1, 3, 1)), compiled, steps=12, wage=1.0)
    assert len(of_slot(decisions(log), 0, "reward")) == 12
    assert of_slot(decisions(log), 1, "reward", "elapsed") == [(0, 0), (3, 3), (3, 3), (3, 3)]


@both_modes
def test_setting_a_reward_replaces_only_what_is_pending(compiled):
    script = {(1, 0): [REWARD, REWARD], (2, 0): [SET_REWARD], (3, 0): [REWARD, SET_REWARD, END]}
    log = play(stage(script=script), compiled, steps=4)
    assert of_slot(decisions(log), 0, "reward") == [0, 1, 1, 0]
    assert of_slot(endings(log), 0, "reward") == [1]
    assert list(ticked(compiled, 3, script=script).returns["Puppet"]) == [3]
    script[3, 0] = [REWARD, SET_REWARD]
    assert ticked(compiled, 3, script=script).agents[0].cumulative_reward == 3


@both_modes
def test_reward_after_the_call_to_end_goes_to_the_episode_that_earned_it(compiled):
    log = play(stage(script={(2, 0): [END, REWARD]}), compiled, steps=4)
    assert of_slot(endings(log), 0, "reward", "elapsed", "truncated") == [(0.5, 1, False)]
    assert of_slot(decisions(log), 0, "reward") == [0, 0, 0, 0]


@both_modes
def test_several_endings_make_one_and_termination_wins(compiled):
    plan = {"script": {(3, 0): [INTERRUPT, END, INTERRUPT]}, "limit": 3}
    log = play(stage(**plan), compiled, steps=5)
    assert [(row["slot"], row["truncated"], row["obs"][:3]) for row in endings(log)] == [
        (0, False, [3, 3, 1]),
        (1, True, [3, 3, 1]),
    ]
    assert math.isnan(endings(log)[0]["outcome"])
    agent = ticked(compiled, 3, **plan).agents[0]
    assert (agent.completed_episodes, agent.begun, agent.step_count, agent.initialized) == (1, 2, 0, 1)
    assert agent.last_action.discrete[0] == 0


@both_modes
def test_decisions_and_actions_on_request(compiled):
    script = {(1, 0): [ACT], (3, 0): [DECIDE, ACT], (5, 0): [ACT]}
    academy = Academy(stage(script=script, periods=(0, 0, 0)), compiled=compiled)
    agent, seen = academy.agents[0], []
    for _ in range(7):
        academy.step()
        seen.append((agent.acted, agent.last_action.discrete[0]))
        assert agent.received == agent.last_action.discrete[0]
    assert seen == [(0, 0), (1, 0), (1, 0), (2, 4), (2, 4), (3, 4), (3, 4)]


@both_modes
def test_an_episode_with_no_decision_is_reported_once(compiled):
    log = play(stage(script={(2, 0): [REWARD, END], (4, 0): [DECIDE]}, periods=(0, 0, 0)), compiled, steps=2)
    assert of_slot(endings(log), 0, "reward") == [0.5]
    assert [row["obs"][:2] for row in decisions(log)] == [[4, 3]]


@both_modes
def test_death_frees_the_slot_for_a_fresh_agent(compiled):
    script = {(1, 0): [SPAWN], (2, 0): [DESPAWN, REWARD, SPAWN], (4, 1): [SPAWN]}
    log = play(stage(script=script), compiled, steps=5)
    assert of_slot(endings(log), 0, "reward", "truncated", "counted") == [(0.5, False, True)]
    assert of_slot(decisions(log), 2, "obs")[0] == [1, 1, 1, 0, 1, 1.5]
    assert of_slot(decisions(log), 0, "obs") == [
        [0, 1, 1, 0, 1, 0.5],
        [1, 2, 1, 1, 1, 0.5],
        [4, 1, 1, 0, 1, 1.5],
    ]


@both_modes
def test_disabling_abandons_the_episode_and_enabling_initialises_again(compiled):
    script = {(2, 0): [REWARD, DISABLE], (4, 0): [ENABLE, ENABLE], (6, 0): [DISABLE, ENABLE]}
    log = play(stage(script=script), compiled, steps=7)
    assert of_slot(endings(log), 0, "truncated", "counted") == [(True, False), (True, False)]
    assert [(obs[0], obs[2], obs[4]) for obs in of_slot(decisions(log), 0, "obs")] == [
        (0, 1, 1),
        (1, 1, 1),
        (4, 2, 2),
        (5, 2, 2),
        (6, 3, 3),
    ]
    academy = ticked(compiled, 7, script=script)
    assert academy.agents[0].completed_episodes == 0
    assert ticked(compiled, 2, script=script, limit=2).agents[0].completed_episodes == 0
    assert not academy.returns["Puppet"]


@both_modes
def test_a_match_ends_for_everybody_and_restores_the_counts(compiled):
    script = {(1, 0): [SPAWN], (2, 0): [DESPAWN], (3, 1): [WIN], (4, 0): [WIN], (5, 0): [DRAW]}
    log = play(stage(script=script, arena_limit=4), compiled, steps=10)
    assert [(row["obs"][0], row["slot"], row["outcome"], row["truncated"]) for row in endings(log)[1:]] == [
        (3, 1, 1, False),
        (3, 2, 1, False),
        (4, 0, 1, False),
        (4, 1, 0, False),
        (5, 0, 0.5, False),
        (5, 1, 0.5, False),
        (9, 0, 0.5, True),
        (9, 1, 0.5, True),
    ]
    assert [row["team"] for row in log[3][2]] == [0, 1]


@both_modes
def test_a_game_may_reward_end_and_spawn_between_ticks(compiled):
    academy = ticked(compiled, 2)
    first, second = academy.agents
    episodes = {first.episode_id, second.episode_id}
    first.end_episode()
    first.add_reward(2.0)
    second.despawn()
    child = academy.arenas[0].puppets.spawn()
    assert list(academy.arenas[0].puppets) == [first, child]
    with pytest.raises(WorldError, match="all 3 slots of 'puppets' are taken"):
        academy.arenas[0].puppets.spawn()
    academy.step()
    assert list(academy.returns["Puppet"]) == [2.0, 0.0]
    assert academy.agents == list(academy.arenas[0].puppets) == [first, child]
    assert (first.step_count, child.step_count, child.index) == (1, 1, 2)
    assert len(episodes | {first.episode_id, child.episode_id}) == 4


@both_modes
def test_a_forced_reset_begins_once_and_reports_nothing(compiled):
    academy = ticked(compiled, 3)
    academy.reset()
    arena = academy.arenas[0]
    assert (arena.resets, arena.time) == (2, 0)
    assert [(agent.begun, agent.completed_episodes) for agent in academy.agents] == [(2, 0), (2, 0)]
    assert not academy.returns["Puppet"]


def test_phases_end_for_all_agents_before_the_next_begins():
    calls = []

    def note(name):
        return lambda self, *_: calls.append(f"{name}{getattr(self, 'index', '')}")

    hooks = ("initialize", "on_episode_begin", "collect_observations", "collect_action_masks")
    members = {name: note(name) for name in (*hooks, "heuristic", "on_action_received")}
    player = type("Player", (Agent,), {**members, "discrete_branches": (2,)})
    members = {name: note(f"arena.{name}") for name in (*hooks[:2], "on_tick")}
    Academy(
        type("Game", (Arena,), {**members, "max_step": 1, "players": Agents(player, 2)}), compiled=False
    ).step()

    begin = "arena.on_episode_begin on_episode_begin0 on_episode_begin1"
    observe = "collect_observations0 collect_action_masks0 collect_observations1 collect_action_masks1"
    assert " ".join(calls) == (
        f"arena.initialize initialize0 initialize1 {begin} {observe} heuristic0 heuristic1 "
        f"on_action_received0 on_action_received1 arena.on_tick {observe} {begin}"
    )


def test_an_ending_asked_for_at_the_start_holds_for_one_tick():
    class Quitter(Agent):
        continuous_actions = 1

        def on_episode_begin(self):
            self.end_episode()

        def on_action_received(self, action):
            self.add_reward(1.0)

    academy = Academy(Quitter, compiled=False)
    for _ in range(3):
        academy.step()
    assert list(academy.returns["Quitter"]) == [1.0] * 3
    assert [row["reward"] for row in endings(play(Quitter, False, steps=4))] == [1.0] * 3
