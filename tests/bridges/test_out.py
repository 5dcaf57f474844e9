"""The bridges out: known values on scripted worlds, each library's own checks, and round trips."""

import pickle
import re
import subprocess
import sys
from copy import copy as shallow_copy
from copy import deepcopy
from pathlib import Path
from typing import ClassVar

import cloudpickle
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from hypothesis import given, settings
from hypothesis import strategies as st
from pettingzoo import test as zoo

from sandlot import (
    Actions,
    Agent,
    Agents,
    Arena,
    CameraSensor,
    EntitySensor,
    SandlotError,
    as_gymnasium,
    as_gymnasium_vector,
    as_pettingzoo,
    as_pettingzoo_parallel,
    parameter,
)
from sandlot.core.returns import Returns
from sandlot.simulation.world import World
from sandlot.training.settings import RunSettings
from sandlot.training.targets import find_target
from sandlot.worlds import BUILT_IN

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # the checkers' advice, on unbounded spaces


class Walker(Agent):
    """Sees which of its episodes this is, and the tick. Earns 10 at once, then its action each tick."""

    discrete_branches = (3,)
    decision_period = 2
    length: int = parameter(4)
    begun: int
    ticks: int

    def on_episode_begin(self):
        self.begun += 1
        self.ticks = 0
        self.add_reward(10.0)

    def collect_observations(self, sensor):
        sensor.add(self.begun, self.ticks)

    def on_action_received(self, action):
        self.ticks += 1
        self.add_reward(action.discrete[0])
        if action.discrete[0] == 2:
            self.end_episode()
        elif self.ticks == self.length:
            self.interrupt_episode()


class Taker(Agent):
    """Takes 1 to 3 sticks on its turn. Whoever takes the last wins."""

    discrete_branches = (3,)
    decision_period = 0
    arena: "Nim"

    def collect_observations(self, sensor):
        sensor.add(self.arena.sticks)

    def collect_action_masks(self, mask):
        for choice in range(self.arena.sticks, 3):
            mask.forbid(0, choice)

    def heuristic(self, action):
        action.discrete[0] = 0

    def on_action_received(self, action):
        arena, other = self.arena, self.arena.players[1 - self.index]
        arena.sticks -= action.discrete[0] + 1
        assert arena.sticks >= 0
        if arena.sticks:
            other.request_decision()
        else:
            self.add_reward(1.0)
            other.add_reward(-1.0)
            arena.end_episode(winner=self.team)


class Nim(Arena):
    players = Agents(Taker, 2, team=(0, 1))
    start: int = parameter(6)
    sticks: int
    games: int

    def on_episode_begin(self):
        self.games += 1
        self.sticks = self.start
        self.players[0].request_decision()


class Fish(Agent):
    """Has every kind of action, and a list of the others."""

    continuous_actions = 1
    discrete_branches = (2, 3)
    decision_period = 3
    max_step = 11
    arena: "Pond"
    others = EntitySensor(size=1, capacity=4)
    x: float

    def on_episode_begin(self):
        self.x = self.rng.random()

    def collect_observations(self, sensor):
        sensor.add(self.x)
        for fish in self.arena.fish:
            self.others.add(fish.x)

    def collect_action_masks(self, mask):
        mask.forbid(1, 0)

    def heuristic(self, action):
        action.discrete[1] = 1

    def on_action_received(self, action):
        assert action.discrete[1] != 0
        self.x += action.continuous[0]
        self.add_reward(1.0)
        self.arena.paid += 1


class Heron(Agent):
    discrete_branches = (2,)
    decision_period = 2
    arena: "Pond"

    def collect_observations(self, sensor):
        sensor.add(len(self.arena.fish))

    def heuristic(self, action):
        action.discrete[0] = 1


class Pond(Arena):
    """Births, deaths, episodes of their own, two paces and a group. `paid` counts what the game paid out."""

    max_step = 30
    fish = Agents(Fish, 2, capacity=4)
    herons = Agents(Heron, 2, team=1, group=True)
    paid: int
    last_paid: int

    def on_episode_begin(self):
        self.last_paid, self.paid = self.paid, 0

    def on_tick(self):
        for fish in self.fish:
            if self.rng.random() < 0.1:
                fish.despawn()
                self.herons[0].group.add_reward(5.0)
                self.paid += 10
        if not self.fish.full and self.rng.random() < 0.3:
            self.fish.spawn()


class Looker(Agent):
    continuous_actions = 2
    max_step = 5
    eye = CameraSensor(8, 8)
    x: float

    def on_episode_begin(self):
        self.x = self.rng.uniform(-0.5, 0.5)

    def collect_observations(self, sensor):
        sensor.add(self.x)

    def draw(self, canvas):
        canvas.circle(self.x, 0.0, 0.3, "red")


def python(bridge, world, *arguments, **options):
    return bridge(world, *arguments, compiled=False, **options)


def plain(result):
    return tuple(part.tolist() if isinstance(part, np.ndarray) else part for part in result)


WORLDS = [Walker, Nim, Pond, Looker, *BUILT_IN]


@pytest.mark.parametrize("world", WORLDS)
def test_gymnasium_accepts_the_environment(world):
    check_env(python(as_gymnasium, world, render_mode="rgb_array"))


@pytest.mark.parametrize("world", WORLDS)
def test_pettingzoo_accepts_both_forms(world):
    zoo.api_test(python(as_pettingzoo, world), num_cycles=100)
    zoo.seed_test(lambda: python(as_pettingzoo, world), num_cycles=30)
    zoo.parallel_api_test(python(as_pettingzoo_parallel, world), num_cycles=100)
    zoo.parallel_seed_test(lambda: python(as_pettingzoo_parallel, world), num_cycles=30)


def test_a_step_is_a_decision_and_resets_begin_no_spare_episode():
    env = python(as_gymnasium, Walker)
    assert plain(env.reset()) == ([1, 0], {})
    assert plain(env.step(1)) == ([1, 2], 12, False, False, {})
    assert plain(env.step(0)) == ([1, 4], 0, False, True, {})
    with pytest.raises(SandlotError, match="Call reset"):
        env.step(0)
    assert plain(env.reset()) == ([2, 0], {})
    assert plain(env.step(2)) == ([2, 1], 12, True, False, {})
    assert env.reset()[0].tolist() == [3, 0]
    assert env.reset()[0].tolist() == [4, 0]
    assert env.step(1)[1] == 12  # nothing is left from the abandoned episode


def test_parameters_hold_from_the_reset_that_brings_them_and_survive_a_seed():
    env = python(as_gymnasium, Nim, parameters={"start": 2})
    assert env.reset(seed=0)[0] == 2
    assert env.step(1)[2]
    assert env.reset(options={"parameters": {"start": 9}})[0] == 9
    assert env.reset(seed=1)[0] == 9


def test_the_opponent_plays_its_heuristic_or_a_policy_and_its_win_ends_the_episode():
    env = python(as_gymnasium, Nim, agent="players_1")
    assert env.reset()[0] == 5
    obs, reward, terminated, _, info = env.step(2)
    assert (obs, reward, terminated, info["action_mask"].tolist()) == (1, 0, False, [1, 0, 0])
    assert env.action_masks().tolist() == [True, False, False]
    _, reward, terminated, _, info = env.step(0)
    assert (reward, terminated, info["outcome"]) == (1, True, 1)

    class Greedy:
        def act(self, step):
            return Actions(np.zeros((len(step.decisions), 0)), step.decisions.mask.sum(1, keepdims=True) - 1)

    env = python(as_gymnasium, Nim, policies={"Taker": Greedy()})
    env.reset()
    obs, reward, terminated, _, info = env.step(2)
    assert (obs, reward, terminated, info["outcome"]) == (0, -1, True, 0)


def test_a_forbidden_choice_never_reaches_the_world_and_is_reported_once(caplog):
    env = python(as_gymnasium, Nim, parameters={"start": 2})
    for _ in range(2):
        env.reset()
        assert env.step(2)[1] == -1  # it took one stick, and left the last
    assert caplog.text.count("its mask forbids") == 1


def test_every_sensor_and_kind_of_action_has_its_space():
    env = python(as_gymnasium, Pond)
    assert env.observation_space["others"].shape == (4, 1)
    expected = {"continuous": spaces.Box(-1, 1, (1,)), "discrete": spaces.MultiDiscrete([2, 3])}
    assert env.action_space == spaces.Dict(expected)
    _, info = env.reset(seed=0)
    assert {env.action_space.sample(info["action_mask"])["discrete"][1] for _ in range(50)} == {1, 2}
    assert python(as_gymnasium, Looker).observation_space["eye"] == spaces.Box(0, 255, (8, 8, 3), np.uint8)


def test_after_a_death_the_arena_begins_anew_and_after_an_own_ending_it_goes_on():
    env, seen = python(as_gymnasium, Pond), set()
    env.reset(seed=0)
    for _ in range(150):
        _, _, terminated, truncated, info = env.step({"continuous": [0.0], "discrete": [0, 1]})
        if terminated or truncated:
            env.reset()
            assert (env.arena.paid == 0) == (terminated or "outcome" in info)
            seen.add((terminated, "outcome" in info))
    assert seen >= {(True, False), (False, False)}


def test_a_groups_reward_reaches_its_members():
    env = python(as_gymnasium, Pond, agent="Heron")
    env.reset(seed=0)
    rewards = [env.step(0)[1] for _ in range(15)]
    assert sum(rewards) > 0 and sum(rewards) % 5 == 0


def vector_episodes(env, policy, calls):
    """Return each copy's transitions, following the way of resetting that the environment declares."""
    mode, found = env.metadata["autoreset_mode"], [[] for _ in range(env.num_envs)]
    obs, _ = env.reset(seed=0)
    resting = np.zeros(env.num_envs, bool)
    for _ in range(calls):
        actions = np.array([policy(copy, len(found[copy])) for copy in range(env.num_envs)])
        after, reward, terminated, truncated, info = env.step(actions)
        assert after in env.observation_space and not (reward[resting].any() or terminated[resting].any())
        done = terminated | truncated
        for i in np.flatnonzero(~resting):
            final = info["final_obs"][i] if done[i] and mode is AutoresetMode.SAME_STEP else after[i]
            found[i].append(plain((obs[i], final, reward[i], terminated[i], truncated[i])))
        obs, resting = after, done & (mode is AutoresetMode.NEXT_STEP)
        if mode is AutoresetMode.DISABLED and done.any():
            obs, _ = env.reset(options={"reset_mask": done})
    return found


@settings(max_examples=25)
@given(
    st.sampled_from([(Walker, None), (Nim, "players_0"), (Nim, "players_1")]),
    st.sampled_from(AutoresetMode),
    st.lists(st.lists(st.integers(0, 2), min_size=12, max_size=12), min_size=3, max_size=3),
)
def test_each_copy_of_a_vector_plays_as_a_single_environment_does(choice, mode, moves):
    world, agent = choice
    vector = python(as_gymnasium_vector, world, 3, agent=agent, autoreset_mode=mode)
    for found, actions in zip(vector_episodes(vector, lambda i, t: moves[i][t], 12), moves, strict=True):
        env = python(as_gymnasium, world, agent=agent)
        obs, _ = env.reset()
        assert len(found) >= 6
        for transition, action in zip(found, actions, strict=False):
            after, reward, terminated, truncated, _ = env.step(action)
            assert transition == plain((obs, after, reward, terminated, truncated))
            obs = env.reset()[0] if terminated or truncated else after


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_vector_of_rich_worlds_keeps_to_its_spaces_and_repeats_itself_from_a_seed(mode):
    env = python(as_gymnasium_vector, Pond, 4, autoreset_mode=mode)

    def play(seed):
        env.action_space.seed(0)
        return [env.reset(seed=seed), *(env.step(env.action_space.sample()) for _ in range(20))]

    first = play(1)
    assert all(obs in env.observation_space for obs, *_ in first)
    assert all(info["action_mask"].tolist() == [[1, 1, 0, 1, 1]] * 4 for *_, info in first)
    assert data_equivalence(first, play(1), exact=True)
    assert not data_equivalence(first[0], play(2)[0])


def test_a_compiled_vector_works_under_gymnasiums_wrappers_and_matches_the_worlds_own_returns():
    def push(obs):
        return (obs[:, 2] > 0).astype(int)

    env = RecordEpisodeStatistics(as_gymnasium_vector("cartpole", 8, compiled=True))
    obs, _ = env.reset(seed=3)
    theirs = [[] for _ in range(8)]
    for _ in range(200):
        obs, *_, info = env.step(push(obs))
        for copy in np.flatnonzero(info.get("_episode", [])):
            theirs[copy].append(info["episode"]["r"][copy])

    native = find_target("cartpole", RunSettings()).source.open(8, 3)
    step, sums, ours = native.reset()["CartPole"], Returns(), [[] for _ in range(8)]
    for _ in range(201):
        finished = sums.add(step)
        for copy, total in zip(finished.copy, finished.returns, strict=True):
            ours[copy].append(total)
        choices = push(step.decisions.obs["obs"])[:, None]
        step = native.step({"CartPole": Actions(np.zeros((8, 0)), choices)})["CartPole"]
    assert all(len(a) >= 3 and a == b[: len(a)] for a, b in zip(theirs, ours, strict=True))


def test_players_take_turns_and_each_hears_of_the_result_once():
    env = python(as_pettingzoo, Nim)
    for game in (1, 2):
        env.reset()
        assert env.agents == env.possible_agents == ["players_0", "players_1"] and env.arena.games == game
        turns = []
        for agent in env.agent_iter():
            obs, reward, terminated, _, info = env.last()
            turns.append(
                (agent[-1], obs["observation"][0], obs["action_mask"].sum(), reward, info.get("outcome"))
            )
            env.step(None if terminated else 1)
        moves = [("0", 6, 3, 0, None), ("1", 4, 3, 0, None), ("0", 2, 2, 0, None)]
        assert turns == [*moves, ("0", 0, 0, 1, 1), ("1", 0, 0, -1, 0)]


def test_in_parallel_only_those_who_are_asked_need_to_act():
    env = python(as_pettingzoo_parallel, Nim)
    _, infos = env.reset()
    assert [info["deciding"] for info in infos.values()] == [True, False]
    obs, _, _, _, infos = env.step({"players_0": 0, "players_1": 2})
    assert obs["players_1"]["observation"] == 5 and infos["players_1"]["deciding"]
    with pytest.raises(SandlotError, match="players_1 is to decide"):
        env.step({"players_0": 0})


def play_in_turns(env):
    totals = {}
    for agent in env.agent_iter():
        _, reward, terminated, truncated, info = env.last()
        totals[agent] = totals.get(agent, 0) + reward
        env.step(None if terminated or truncated else env.action_space(agent).sample(info.get("action_mask")))
    return totals


def play_in_parallel(env):
    totals = {}
    while env.agents:
        for agent, reward in env.step({name: env.action_space(name).sample() for name in env.agents})[
            1
        ].items():
            totals[agent] = totals.get(agent, 0) + reward
    return totals


@settings(max_examples=15)
@given(st.integers(0, 999))
def test_no_reward_is_lost_or_paid_twice_among_births_and_deaths(seed):
    by_form = []
    for bridge, play in ((as_pettingzoo, play_in_turns), (as_pettingzoo_parallel, play_in_parallel)):
        env = python(bridge, Pond)
        for reset_seed in (seed, None):
            env.reset(seed=reset_seed)
            assert len(env.possible_agents) == 6
            by_form.append(totals := play(env))
            assert sum(totals.values()) == env.arena.last_paid
            assert set(totals) <= set(env.possible_agents) and len(env.possible_agents) > 6
    assert by_form[:2] == by_form[2:]


def test_a_behaviour_with_a_policy_is_left_out():
    env = python(as_pettingzoo_parallel, Pond, policies={"Fish": "heuristic"})
    assert list(env.reset(seed=0)[0]) == env.possible_agents == ["herons_0", "herons_1"]


def episodes_of(env, count):
    """Take the last allowed choice each time. Return each episode's team, length, return and outcome."""
    news, sums, found = env.reset(), Returns(), []
    while len(found) < count:
        ((name, step),) = news.items()
        finished, (endings, decisions) = sums.add(step), step
        found += zip(endings.team, finished.lengths, finished.returns, endings.outcome, strict=True)
        choices = decisions.mask.sum(1, keepdims=True) - 1
        news = env.step({name: Actions(np.zeros((len(decisions), 0)), choices)})
    return sorted(found[:count])


def test_a_game_that_goes_out_and_comes_back_is_the_same_game():
    back = find_target(lambda: python(as_pettingzoo, Nim, parameters={"start": 7}), RunSettings()).source
    expected = [(0, 2, 1, 1)] * 2 + [(1, 1, -1, 0)] * 2
    assert (
        episodes_of(back.open(1, 0), 4)
        == episodes_of(World(Nim, False, {"start": 7}).open(1, 0), 4)
        == expected
    )


@pytest.mark.parametrize("bridge", [as_gymnasium, as_pettingzoo, as_pettingzoo_parallel])
def test_masks_of_mixed_actions_survive_a_round_trip(bridge):
    env = find_target(lambda: python(bridge, Pond), RunSettings()).source.open(2, 0)
    decisions = next(iter(env.reset().values())).decisions
    assert set(decisions.obs) == {"obs", "others"}
    assert decisions.mask.tolist() == [[True, True, False, True, True]] * len(decisions)


def test_pictures_show_the_arena_of_each_copy():
    env = python(as_gymnasium_vector, Looker, 2, render_mode="rgb_array")
    obs, _ = env.reset(seed=0)
    for frame, x in zip(env.render(), obs["obs"][:, 0], strict=True):
        columns = np.nonzero(frame[..., 0] > 150)[1]
        assert (columns.mean() + 0.5) / frame.shape[1] * 2 - 1 == pytest.approx(x, abs=0.01)


def test_the_human_mode_shows_a_frame_at_each_step(monkeypatch):
    class Recorded:
        frames: ClassVar[list] = []
        closed = False

        def __init__(self, title):
            pass

        def show(self, frame, fps):
            self.frames.append(frame)

    monkeypatch.setattr("sandlot.bridges.out.screen.Window", Recorded)
    env = python(as_gymnasium, Looker, render_mode="human")
    env.reset()
    env.step([0.0, 0.0])
    assert [frame.shape for frame in Recorded.frames] == [(512, 512, 3)] * 2


class Idle(Arena):
    talkers = Agents(Walker)
    silent = Agents(Walker, decision_period=0)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: as_gymnasium("roler"), "Did you mean 'roller'"),
        (lambda: as_gymnasium(Walker()), "an Agent or Arena class"),
        (lambda: python(as_gymnasium, Nim, agent="player_1"), "Did you mean 'players_1'"),
        (lambda: python(as_gymnasium, Nim, policies={"Takers": "heuristic"}), "Did you mean 'Taker'"),
        (lambda: python(as_gymnasium, Nim, render_mode="ansi"), "Use 'human', 'rgb_array'"),
        (lambda: python(as_gymnasium, Nim).render(), "Pass render_mode"),
        (lambda: python(as_gymnasium, Nim).reset(seed=-1), "seed must be"),
        (lambda: python(as_gymnasium, Idle, agent="silent_0").reset(), "has not asked silent_0"),
        (lambda: python(as_gymnasium_vector, Nim, 0), "copies must be"),
        (lambda: python(as_gymnasium_vector, Nim, 2).step([0, 0]), "Call reset"),
        (lambda: python(as_gymnasium_vector, Nim, 2).reset(seed=[1, 2]), "seed must be"),
        (lambda: python(as_gymnasium_vector, Nim, 2, autoreset_mode="never"), "'NextStep'"),
        (lambda: python(as_pettingzoo, Nim, policies={"Taker": "heuristic"}), "no agent is left"),
        (lambda: python(as_pettingzoo, Nim).step(0), "Call reset"),
        (lambda: python(as_pettingzoo, Nim).last(), "Call reset"),
        (lambda: python(as_pettingzoo, Nim).agent_iter(), "Call reset"),
        (lambda: python(as_gymnasium, "balance").reset(options={"gusts": 1}), "\"parameters\": {'gusts'"),
    ],
)
def test_a_mistake_is_named(mistake, message, monkeypatch):
    monkeypatch.setattr("sandlot.bridges.out.lanes.MOST_TURNS", 50)
    with pytest.raises(SandlotError, match=message):
        mistake()


@pytest.mark.parametrize("action", [0.5, [0, 1], None, 3, -1])
def test_a_wrong_action_is_refused_and_changes_nothing(action):
    env = python(as_gymnasium, Nim)
    env.reset()
    with pytest.raises(SandlotError, match="Taker"):
        env.step(action)
    assert env.step(0)[0] == 4


def test_a_parallel_step_that_is_refused_leaves_no_action_behind():
    env = python(as_pettingzoo_parallel, "soccer")
    env.reset(seed=0)
    with pytest.raises(SandlotError, match="Player"):
        env.step(dict.fromkeys(env.agents, np.zeros(2)) | {"players_2": [np.nan, 0]})
    env.step(dict.fromkeys(env.agents, np.ones(2)))
    assert [player.last_action.continuous.tolist() for player in env.arena.players] == [[1, 1]] * 4


@pytest.mark.parametrize("clone", [shallow_copy, deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_is_built_anew_with_the_same_arguments_and_shares_nothing(clone):
    options = {"agent": "pushers_1", "parameters": {"weight": 3}}
    for env in (
        python(as_gymnasium, "push", **options),
        python(as_gymnasium_vector, "push", 2, autoreset_mode="SameStep", **options),
        python(as_pettingzoo, "push", render_mode="rgb_array"),
        python(as_pettingzoo_parallel, "push"),
    ):
        first = env.reset(seed=0, options={"parameters": {"weight": 1}})
        twin = clone(env)
        assert (type(twin), twin.metadata, twin.render_mode) == (type(env), env.metadata, env.render_mode)
        assert data_equivalence(twin.reset(seed=0), first)
        own, other = (each.arena if hasattr(each, "arena") else each.arenas[0] for each in (env, twin))
        assert own is not other and (other.weight, other.block_x) == (1, own.block_x)


def test_cloudpickle_leaves_the_class_of_a_script_as_it_is(monkeypatch):
    cls = type("Scripted", (Walker,), {"__module__": "__main__", "heuristic": lambda self, action: None})
    monkeypatch.setattr(sys.modules["__main__"], "Scripted", cls, raising=False)
    heuristic = cls.heuristic
    pickle.loads(cloudpickle.dumps(python(as_gymnasium, cls)))
    assert cls.heuristic is heuristic


def test_films_run_at_the_worlds_own_pace_and_blank_ones_are_explained(caplog):
    assert python(as_gymnasium, "balance").metadata["render_fps"] == 10
    assert python(as_pettingzoo_parallel, "soccer").metadata["render_fps"] == 10
    env = python(as_gymnasium, Nim, render_mode="rgb_array")
    env.reset()
    env.render()
    env.render()
    assert caplog.text.count("does not draw itself") == 1


def test_no_jax_is_imported():
    script = (
        "import sandlot, sys; sandlot.as_gymnasium('roller', compiled=False).reset(); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "gymnasium" in modules and not {"jax", "pettingzoo"} & set(modules)


def test_the_documented_example_runs():
    page = (Path(__file__).parents[2] / "docs/other-libraries.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    assert names["rewards"].tolist() == [1.0] * 1024
