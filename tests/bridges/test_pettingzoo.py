from collections import defaultdict
from contextlib import closing

import numpy as np
import pytest
from gym_envs import train
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from pettingzoo import ParallelEnv
from pettingzoo.utils import parallel_to_aec

import sandlot
from sandlot.core.checks import check_steps
from sandlot.core.environment import Actions
from sandlot.core.errors import SettingsError, SpaceError, WorldError
from sandlot.training.settings import RunSettings
from sandlot.training.targets import find_target

pytestmark = pytest.mark.filterwarnings("ignore:The old environment creation API")
TICTACTOE = "pettingzoo:classic.tictactoe_v3"


class Lives(ParallelEnv):
    """Follows a script of (name, birth, death) and ends when nobody lives.

    An agent sees (its line in the script, the time) in one shared array, and earns the time plus its action.
    """

    metadata = {"name": "lives"}  # noqa: RUF012
    render_mode = None

    def __init__(self, script=(("a_0", 0, 2), ("a_1", 0, 3)), listed=True, truncate=False, shuffle=False):
        self.script, self.truncate, self.shuffle, self.closed = script, truncate, shuffle, False
        self.seen = defaultdict(lambda: np.zeros(2, np.float32))
        if listed:
            self.possible_agents = list(dict.fromkeys(name for name, _, _ in script))

    def observation_space(self, agent):
        return spaces.Box(0, 99, (2,))

    def action_space(self, agent):
        return spaces.Discrete(3, start=-1)

    def observe(self):
        lines = [(i, *line) for i, line in enumerate(self.script) if line[1] <= self.time <= line[2]]
        if self.shuffle:
            lines = [lines[i] for i in self.rng.permutation(len(lines))]
        for i, name, _, _ in lines:
            self.seen[name][:] = i, self.time
        self.agents = [name for _, name, _, death in lines if self.time < death]
        return {name: self.seen[name] for _, name, _, _ in lines}

    def reset(self, seed=None, options=None):
        self.time, self.rng = 0, np.random.default_rng(seed)
        obs = self.observe()
        return obs, {name: {} for name in obs}

    def step(self, actions):
        self.time += 1
        obs = self.observe()
        rewards = {name: self.time + actions[name] if name in actions else 0 for name in obs}
        over, never = {name: name not in self.agents for name in obs}, dict.fromkeys(obs, False)
        flags = (never, over) if self.truncate else (over, never)
        return obs, rewards, *flags, {name: {} for name in obs}

    def close(self):
        self.closed = True


def opened(target, copies=1, seed=0, **settings):
    return find_target(target, RunSettings(**settings)).source.open(copies, seed)


def episodes(env, calls, choose=lambda obs, mask: 1):
    """Return finished episodes, each with (obs, action, reward, next obs) for its moves."""
    finished, lives, news = [], {}, env.reset()

    def follow(name, reports, row):
        obs = next(iter(reports.obs.values()))[row].copy()
        moves = lives.setdefault((name, reports.slot[row]), [])
        if moves:
            moves[-1] += (reports.reward[row], obs)
        return moves, obs

    for call in range(calls):
        check_steps(news, env.behaviors, call)
        actions = {}
        for name, (endings, decisions) in news.items():
            assert len(set(endings.slot)) == len(endings) and len(set(decisions.slot)) == len(decisions)
            for row, slot in enumerate(endings.slot):
                follow(name, endings, row)
                how = {
                    field: getattr(endings, field)[row] for field in ("team", "truncated", "outcome", "copy")
                }
                finished.append({"behavior": name, "moves": lives.pop((name, slot)), **how})
            chosen = []
            for row in range(len(decisions)):
                moves, obs = follow(name, decisions, row)
                chosen.append(choose(obs, None if decisions.mask is None else decisions.mask[row]))
                moves.append((obs, chosen[-1]))
            if chosen:
                actions[name] = Actions(np.zeros((len(chosen), 0)), np.array(chosen)[:, None])
        news = env.step(actions)
    return finished


def plain(episode):
    return [(obs.tolist(), action, reward, after.tolist()) for obs, action, reward, after in episode["moves"]]


def test_the_winners_and_the_losers_last_moves_are_paid_once_each():
    squares = iter([0, 3, 1, 4, 2] * 3)
    games = episodes(opened(TICTACTOE), 11, lambda obs, mask: next(squares))
    assert len(games) == 4
    for game in (games[:2], games[2:]):
        winner, loser = sorted(game, key=lambda episode: episode["team"])
        assert [(action, reward) for _, action, reward, _ in winner["moves"]] == [(0, 0), (1, 0), (2, 1)]
        assert [(action, reward) for _, action, reward, _ in loser["moves"]] == [(3, 0), (4, -1)]
        # A player's next observation shows its own move and the answer to it.
        assert [after.sum() for *_, after in winner["moves"]] == [2, 4, 5]
        assert [after.sum() for *_, after in loser["moves"]] == [3, 5]
        assert (winner["outcome"], loser["outcome"], winner["team"], loser["team"]) == (1, 0, 0, 1)
        assert not winner["truncated"] and winner["behavior"] == loser["behavior"] == "player"


def test_a_drawn_game_has_no_winner():
    squares = iter([0, 1, 2, 4, 3, 5, 7, 6, 8, 0])
    games = episodes(opened(TICTACTOE), 10, lambda obs, mask: next(squares))
    assert sorted((len(game["moves"]), game["outcome"]) for game in games) == [(4, 0.5), (5, 0.5)]


def test_a_turn_takes_as_many_ticks_as_there_were_moves():
    env = opened(TICTACTOE)
    elapsed = [env.reset()["player"].decisions.elapsed[0]]
    for square in (0, 3, 1, 4, 2):
        step = env.step({"player": Actions(np.zeros((1, 0)), np.array([[square]]))})["player"]
        elapsed.append(step.decisions.elapsed[0])
    assert elapsed == [0, 0, 2, 2, 2, 0]
    assert dict(zip(step.endings.team, step.endings.elapsed, strict=True)) == {0: 1, 1: 2}


def test_a_mask_allows_exactly_the_open_columns_and_every_game_sums_to_nothing():
    rng = np.random.default_rng(0)

    def choose(board, mask):
        assert mask.tolist() == (board[0].sum(axis=1) == 0).tolist()
        return rng.choice(np.flatnonzero(mask))

    games = episodes(opened("pettingzoo:connect_four_v3", copies=4), 300, choose)
    assert len(games) > 50
    for game in games:  # an illegal move would be truncated too
        assert not game["truncated"]
        assert sum(reward for _, _, reward, _ in game["moves"]) == 2 * game["outcome"] - 1
    assert sum(game["outcome"] for game in games) == len(games) / 2


def test_points_along_the_way_are_not_taken_for_a_result():
    hands = iter([0, 1] * 9)
    games = episodes(opened("pettingzoo:rps_v2", world={"max_cycles": 2}), 3, lambda obs, mask: next(hands))
    assert sorted(game["moves"][-1][2] for game in games) == [-1, 1]
    assert [game["outcome"] for game in games] == [0.5, 0.5]


def test_an_environment_may_state_teams_and_outcomes():
    class Stated(Lives):
        def reset(self, seed=None, options=None):
            return super().reset(seed)[0], {name: {"team": 7 + (name == "a_2")} for name in self.agents}

        def step(self, actions):
            return *super().step(actions)[:4], {name: {"outcome": int(name == "a_2")} for name in actions}

    games = episodes(opened(lambda: Stated([(f"a_{i}", 0, 1) for i in range(3)])), 2)
    assert [(game["team"], game["outcome"]) for game in games] == [(7, 0), (7, 0), (8, 1)]


@st.composite
def scripts(draw):
    """Lives that overlap one which lasts throughout. A name is used again after its bearer's death."""
    script, free_from = [("keeper", 0, 8)], defaultdict(int)
    for name in draw(st.lists(st.sampled_from(["a_0", "a_1", "a_2", "b_0"]), max_size=6)):
        if free_from[name] < 8:
            birth = draw(st.integers(free_from[name], 7))
            script.append((name, birth, draw(st.integers(birth + 1, 8))))
            free_from[name] = script[-1][2] + 1
    return script


@settings(max_examples=40)
@given(scripts(), st.booleans(), st.booleans(), st.booleans())
def test_data_follows_the_agent_through_births_deaths_and_any_order(script, listed, truncate, in_turns):
    def make():
        env = Lives(script, listed, truncate, shuffle=True)
        return parallel_to_aec(env) if in_turns else env

    calls = sum(death - birth for _, birth, death in script) if in_turns else 8
    found = episodes(opened(make, copies=2), 2 * calls + 1, lambda obs, mask: int(obs[0]) % 3)
    # Choice 0 reaches the environment as -1.
    expected = [
        (
            name.split("_")[0],
            [([i, t], i % 3, t + i % 3, [i, t + 1]) for t in range(birth, death)],
            death == 8,
        )
        for i, (name, birth, death) in enumerate(script)
    ]
    assert sorted((e["behavior"], plain(e), e["outcome"] == 0.5) for e in found) == sorted(expected * 4)
    assert {episode["truncated"] for episode in found} == {truncate}


def test_slots_are_used_again_however_many_agents_have_lived():
    env = opened(lambda: Lives([(f"a_{t}", t, t + 2) for t in range(50)], listed=False))
    step, slots = env.reset()["a"], set()
    for _ in range(120):
        slots |= set(step.decisions.slot)
        count = len(step.decisions)
        step = env.step({"a": Actions(np.zeros((count, 0)), np.zeros((count, 1), int))})["a"]
    assert len(slots) == 3


def test_agents_share_a_behaviour_by_name_and_spaces():
    tag = opened("pettingzoo:mpe/simple_tag").reset()
    assert {name: step.decisions.team.tolist() for name, step in tag.items()} == {
        "adversary": [0, 0, 0],
        "agent": [1],
    }

    class Uneven(Lives):
        def action_space(self, agent):
            return spaces.Discrete(5 if agent == "a_1" else 3)

    script = [(f"a_{i}", 0, 1) for i in range(3)]
    uneven = opened(lambda: Uneven(script))
    assert {name: len(step.decisions) for name, step in uneven.reset().items()} == {"a_0": 2, "a_1": 1}
    with pytest.raises(SpaceError, match=r"'a_1' belongs to the behaviour 'a'.*possible_agents"):
        opened(lambda: Uneven(script, listed=False)).reset()


def test_particles_move_as_they_do_in_their_own_environment():
    from mpe2.all_modules import mpe_environments

    make = next(module for name, module in mpe_environments.items() if "spread" in name).parallel_env
    seeds = []

    def spied():
        env = make(max_cycles=4)
        reset = env.reset
        env.reset = lambda seed: (seeds.append(seed), reset(seed))[1]
        return env

    found = episodes(opened(spied, copies=2), 5, lambda obs, mask: 2)
    assert seeds[1] == seeds[0] + 1 and seeds[2:] == [None, None]
    peer = make(max_cycles=4)
    obs, _ = peer.reset(seed=seeds[1])
    for move in range(4):
        after, rewards, *_ = peer.step(dict.fromkeys(obs, 2))
        assert [plain(episode)[move] for episode in found[3:]] == [
            (obs[name].tolist(), 2, rewards[name], after[name].tolist()) for name in obs
        ]
        obs = after
    assert all(episode["truncated"] for episode in found)


class Picky(Lives):
    """Allows one action, which changes every step and cannot be told from the observation."""

    illegal = 0

    def infos(self, obs):
        self.allowed = self.rng.integers(3)
        return {name: {"action_mask": np.eye(3, dtype=np.int8)[self.allowed]} for name in obs}

    def reset(self, seed=None, options=None):
        obs, _ = super().reset(seed)
        return obs, self.infos(obs)

    def step(self, actions):
        Picky.illegal += sum(action + 1 != self.allowed for action in actions.values())
        obs, *rest, _ = super().step(actions)
        return obs, *rest, self.infos(obs)


@pytest.mark.usefixtures("empty_updates")
def test_a_mask_in_the_info_is_obeyed_in_training_and_evaluation_unless_that_is_turned_off(tmp_path):
    Picky.illegal = 0
    run = train(Picky, out=tmp_path / "run")
    result = sandlot.evaluate(run, episodes=6, sample=True)
    assert Picky.illegal == 0
    assert sorted(result.lengths) == [2] * 6 + [3] * 6
    assert opened(Picky, info_masks=False).reset()["a"].decisions.mask is None


def test_a_run_on_a_game_is_evaluated_by_name_and_its_policy_takes_the_games_observations(tmp_path):
    from pettingzoo.classic import tictactoe_v3

    train(TICTACTOE, out=tmp_path / "run")
    assert "pettingzoo:pettingzoo.classic.tictactoe_v3" in (tmp_path / "run/settings.yaml").read_text()
    result = sandlot.evaluate(tmp_path / "run", episodes=30, sample=True)
    assert (len(result.returns), result.returns.sum()) == (60, 0)  # an illegal move costs only its player

    policy, env = sandlot.load(tmp_path / "run"), tictactoe_v3.raw_env()
    for choose in (policy.predict, *[policy.sample] * 20):
        env.reset()
        for _ in env.agent_iter():
            obs, _, over, _, _ = env.last()
            action = None if over else choose(obs)
            assert over or obs["action_mask"][action]
            env.step(action)


def test_only_what_was_made_here_is_closed():
    ready, made = Lives(), []
    for target in (ready, lambda: made.append(Lives()) or made[-1]):
        with closing(opened(target, copies=3)) as env:
            assert env.copies == (1 if target is ready else 3)
    assert not ready.closed and [env.closed for env in made] == [True] * 3
    with pytest.raises(SettingsError, match="already made"):
        opened(ready, world={"truncate": True})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda result: result[:4], r"step\(\) returned \(dict, dict, dict, dict\)"),
        (lambda result: (*result[:2], {}, {}, {}), "'a_0' left env.agents without"),
        (lambda result: ({}, *result[1:]), "'a_0' is to act, but the environment gave it no observation"),
        (lambda result: (result[0], {"a_0": None}, *result[2:]), "the reward None"),
    ],
)
def test_an_environment_that_breaks_the_rules_is_told_which(spoil, message):
    class Broken(Lives):
        def step(self, actions):
            return spoil(super().step(actions))

    with pytest.raises(WorldError, match=message):
        episodes(opened(Broken), 3)


def test_a_mask_that_the_observation_space_does_not_declare_is_refused_rather_than_ignored():
    class Undeclared(Lives):
        def observation_space(self, agent):
            return spaces.Dict(observation=super().observation_space(agent))

        def observe(self):
            return {
                name: {"observation": x, "action_mask": [1, 1, 0]} for name, x in super().observe().items()
            }

    with pytest.raises(SpaceError, match="'action_mask' that its space lacks"):
        opened(Undeclared).reset()


@pytest.mark.parametrize("late", [0, 5])
def test_a_reward_for_the_dead_is_dropped_with_one_warning(late, caplog):
    class Posthumous(Lives):
        def step(self, actions):
            obs, rewards, *rest = super().step(actions)
            return obs, {"a_0": late} | rewards, *rest

    assert len(episodes(opened(Posthumous, copies=2), 7)) == 8
    assert caplog.text.count("'a_0' was paid 5") == len(caplog.records) == bool(late)


def test_a_game_that_never_retires_its_players_is_refused_rather_than_waited_for():
    env = parallel_to_aec(Lives())
    env.env._was_dead_step = lambda action: None
    with pytest.raises(WorldError, match="_was_dead_step"):
        episodes(opened(env), 9)
