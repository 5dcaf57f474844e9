import functools
import math
import pkgutil
import re
from pathlib import Path

import gymnasium
import numpy as np
import pettingzoo
import pytest
from worlds_support import assert_same_play, both_modes, import_source, random_actions, rows

from sandlot import Academy, Actions, Agents, Arena
from sandlot.core.returns import Returns
from sandlot.simulation.canvas import render
from sandlot.simulation.colors import PALETTE
from sandlot.simulation.keyboard import Keys
from sandlot.simulation.world import World
from sandlot.worlds import BUILT_IN
from sandlot.worlds.balance import Balance
from sandlot.worlds.cartpole import CartPole
from sandlot.worlds.gridworld import GOAL, PIT
from sandlot.worlds.hallway import DOWN, FORWARD, UP, Hallway
from sandlot.worlds.roller import Roller

every_world = pytest.mark.parametrize("name", BUILT_IN)


@functools.cache
def world(name, compiled=False):
    return World(pkgutil.resolve_name(BUILT_IN[name]), compiled, heuristics=True)


class Table:
    """Plays a world that has one behaviour."""

    def __init__(self, world, copies=1, seed=0):
        self.env, self.rng = world.open(copies, seed), np.random.default_rng(seed)
        [(self.name, self.step)] = self.env.reset().items()
        self.arena, self.agents = self.env.arenas[0], self.env.members(self.name)

    def scripted(self):
        return self.env.heuristic(self.name).act(self.step)

    def random(self):
        return random_actions(self.env.behaviors[self.name], self.step.decisions, self.rng)

    def play(self, actions):
        self.step = self.env.step({self.name: actions})[self.name]
        return self.step

    def choose(self, choice):
        return self.play(Actions(np.zeros((1, 0)), np.array([[choice]])))


def first_returns(table, player):
    """Of team 0's starting agents, with their group's rewards. Any other team plays at random."""
    waiting = np.array([agent.enabled and agent.team == 0 for agent in table.agents])
    running, returns = Returns(), []
    running.add(table.step)
    while waiting.any():
        ours = (table.step.decisions.team == 0)[:, None]
        both = zip(player(table), table.random(), strict=True)
        step = table.play(Actions(*(np.where(ours, one, other) for one, other in both)))
        finished = running.add(step)
        returns += (finished.returns + finished.group_returns)[waiting[step.endings.slot]].tolist()
        waiting[step.endings.slot] = False
    return np.array(returns)


@every_world
def test_a_world_and_its_heuristic_compile_and_agree_with_python(name):
    logs = []
    for compiled in (False, True):
        table, log = Table(world(name, compiled), copies=2), []
        assert table.env.compiled == compiled
        for count in range(90):
            step = table.play(table.scripted() if count < 45 else table.random())
            log.append((name, rows(step.endings), rows(step.decisions)))
        logs.append(log)
    assert_same_play(*logs)


@every_world
def test_a_heuristic_beats_random_play_by_three_standard_errors(name):
    copies = 4 if world(name).agents_per_copy > 4 else 48
    scripted, random = (
        first_returns(Table(world(name, True), copies), by) for by in (Table.scripted, Table.random)
    )
    error = math.sqrt(scripted.var() / len(scripted) + random.var() / len(random))
    assert scripted.mean() - random.mean() > 3 * error


@every_world
def test_a_world_draws_a_picture_that_follows_its_state(name):
    table, frames = Table(world(name)), set()
    for _ in range(4):
        frame = render(table.arena, 200)
        assert len(np.unique(frame.reshape(-1, 3), axis=0)) >= 3
        frames.add(frame.tobytes())
        table.play(table.scripted())
    assert len(frames) >= 3


def typed(table, *strokes):
    keys = Keys()
    for key in strokes:
        keys.press(key)
    with keys.decision(idle=lambda: pytest.fail("It waits for more keys.")):
        return table.scripted()


@pytest.mark.parametrize(
    ("name", "key", "field", "sign"),
    [
        ("roller", "left", "x", -1),
        ("roller", "up", "y", 1),
        ("cartpole", "left", "speed", -1),
        ("cartpole", "right", "speed", 1),
        ("balance", "right", "speed_x", 1),
        ("balance", "down", "speed_y", -1),
        ("hallway", "right", "x", 1),
    ],
)
def test_a_key_moves_the_agent_its_way(name, key, field, sign):
    table = Table(world(name))
    before = getattr(table.agents[0], field)
    for _ in range(5):
        table.play(typed(table, key))
    assert np.sign(getattr(table.agents[0], field) - before) == sign


class Pusher:
    push = 0

    def act(self, step):
        return Actions(np.zeros((len(step.decisions), 0)), np.full((len(step.decisions), 1), self.push))


@both_modes
def test_cartpole_moves_and_ends_as_gymnasiums_does(compiled):
    peer, policy, rng = gymnasium.make("CartPole-v1").unwrapped, Pusher(), np.random.default_rng(0)
    academy = Academy(CartPole, compiled=compiled, policies=policy)
    academy.step()
    cart = academy.agents[0]
    for _ in range(500):
        peer.reset()
        peer.state = np.array([cart.x, cart.speed, cart.angle, cart.spin])
        policy.push, episodes = int(rng.integers(2)), cart.completed_episodes
        terminated = peer.step(policy.push)[2]
        academy.step()
        assert cart.completed_episodes == episodes + terminated
        if not terminated:
            np.testing.assert_allclose([cart.x, cart.speed, cart.angle, cart.spin], peer.state, atol=1e-12)
    assert cart.completed_episodes > 10


@pytest.mark.parametrize(("world", "lowest"), [(Roller, 0.89), (CartPole, 500)])
def test_the_heuristics_solve_their_worlds(world, lowest):
    academy = Academy(world, copies=8, compiled=True)
    for _ in range(500):
        academy.step()
    assert min(academy.returns[world.__name__]) >= lowest


def test_a_ball_rolls_downhill_at_five_sevenths_of_gravity_and_falls_off():
    table = Table(World(Balance, False, {"gravity": 7.0, "gusts": 0.0}))
    [ball], hold = table.agents, Actions(np.zeros((1, 2)), np.zeros((1, 0), int))
    ball.x = ball.y = ball.tilt_y = 0.0
    ball.tilt_x = math.asin(0.2)  # so it gains 1 unit a second, each second
    rewards = [table.play(hold).decisions.reward[0] for _ in range(10)]
    assert (ball.speed_x, ball.y, sum(rewards)) == pytest.approx((1.0, 0.0, 5.0))
    while not len(table.play(hold).endings):
        pass
    # It is over the edge in tick 71, the first of a decision, after the square root of 2 seconds.
    assert table.step.endings.reward.tolist() == [-1.0]
    assert not table.step.endings.truncated[0]


# The grid world


def grid(x, y, goal, *pits):
    table = Table(world("gridworld"))
    [agent] = table.agents
    agent.x, agent.y, agent.cells = x, y, 0
    agent.cells[goal] = GOAL
    for pit in pits:
        agent.cells[pit] = PIT
    return table


def test_the_grid_world_shows_its_whole_board_around_the_agent_and_masks_its_edges():
    decision = grid(1, 0, (4, 4), (0, 1)).choose(0).decisions
    assert decision.mask.tolist() == [[False, True, False, True]]
    assert list(decision.obs) == ["camera"]
    cells = decision.obs["camera"][0, ::2, ::2]
    seen = [np.argwhere((cells == PALETTE[color]).all(-1)).tolist() for color in ("blue", "green", "red")]
    assert seen == [[[4, 4]], [[0, 8]], [[3, 4]]]


@pytest.mark.parametrize(("move", "reward"), [(1, 0.99), (3, -1.01)])
def test_the_goal_and_a_pit_end_an_episode(move, reward):
    endings = grid(2, 2, (3, 2), (2, 3)).choose(move).endings
    assert (endings.reward.tolist(), endings.truncated.tolist()) == ([pytest.approx(reward)], [False])


def test_the_grid_worlds_heuristic_takes_the_shortest_way_round_the_pits():
    table = grid(1, 0, (2, 0), (1, 0), (1, 1))
    table.choose(0)  # to the corner, from where it is 2 up, 2 across and 2 down
    assert [len(table.play(table.scripted()).endings) for _ in range(6)] == [0, 0, 0, 0, 0, 1]
    assert table.step.endings.reward[0] == pytest.approx(0.99)


def test_a_key_that_leads_off_the_board_is_passed_over():
    table = grid(1, 0, (4, 4))
    table.choose(0)
    assert typed(table, "left", "down", "up").discrete.tolist() == [[3]]


# The hallway


def test_past_its_first_cell_the_hallway_looks_the_same_under_either_sign():
    table, seen, paid = Table(world("hallway"), copies=16), {-1: set(), 1: set()}, []
    for _ in range(200):
        step = table.play(table.random())
        paid += step.endings.reward.tolist()
        for agent, obs in zip(table.agents, step.decisions.obs["obs"].tolist(), strict=True):
            seen[agent.sign].add((agent.x, *obs))
    assert seen[-1] ^ seen[1] == {(0, -1, 0), (0, 1, 0)}
    assert np.mean(paid) == pytest.approx(0.5, abs=3 * 0.5 / math.sqrt(len(paid)))


@pytest.mark.parametrize(("stack", "solved"), [(7, True), (6, False)])
def test_a_memory_that_reaches_back_to_the_sign_solves_the_hallway(stack, solved):
    class Remembering(Arena):
        walkers = Agents(Hallway, stacked_observations=stack)

    def by_observation(table):
        signs, at_end = table.step.decisions.obs["obs"].reshape(-1, stack, 2).T
        moves = np.where(at_end.any(0), np.where(signs.sum(0) > 0, UP, DOWN), FORWARD)
        return Actions(np.zeros((len(moves), 0)), moves[:, None])

    rate = first_returns(Table(World(Remembering, False), copies=100), by_observation).mean()
    assert rate == 1 if solved else 0.35 < rate < 0.65


# Connect Four

DRAWN = "010101101010232323323232454545545454666666"


def after(moves, compiled=False):
    table = Table(world("connect_four", compiled))
    for column in moves:
        assert not len(table.step.endings)
        table.choose(int(column))
    return table


@both_modes
@pytest.mark.parametrize(
    ("moves", "result"),
    [
        pytest.param("0101010", 1, id="upright"),
        pytest.param("3344665", 1, id="level, closing a gap"),
        pytest.param("01122323363", 1, id="rising"),
        pytest.param("65544343303", 1, id="falling"),
        pytest.param("01010161", -1, id="the second player's"),
        pytest.param(DRAWN, 0, id="a full board"),
    ],
)
def test_a_game_pays_each_player_once_at_its_last_move(moves, result, compiled):
    table = Table(world("connect_four", compiled))
    first = table.step.decisions.team[0]
    for turn, column in enumerate(moves):
        endings, decisions = table.step
        assert (len(endings), decisions.team.tolist()) == (0, [(first + turn) % 2])
        assert decisions.reward.tolist() == [0]
        table.choose(int(column))
    endings, decisions = table.step
    order = np.argsort(endings.team != first)
    assert endings.reward[order].tolist() == [result, -result]
    assert endings.outcome[order].tolist() == [(1 + result) / 2, (1 - result) / 2]
    assert not endings.truncated.any()
    for _ in range(2):  # nothing is left over for the next game
        assert table.step.decisions.reward.tolist() == [0]
        table.choose(0)


def test_no_line_wraps_round_an_edge():
    assert not len(after("5566110").step.endings)


def test_connect_four_plays_as_pettingzoos_does():
    table, openers = Table(world("connect_four", True)), set()
    peer = pettingzoo.make("aec", "classic/connect_four-v3")
    for _ in range(60):
        peer.reset()
        first = table.step.decisions.team[0]
        while not any(peer.terminations.values()):
            theirs, ours = peer.last()[0], table.step.decisions
            planes = theirs["observation"][::-1].T  # from [row from the top, column, player]
            assert ours.obs["obs"].tolist() == [planes.ravel().tolist()]
            assert ours.mask.tolist() == [theirs["action_mask"].tolist()]
            actions = table.random()
            peer.step(actions.discrete[0, 0])
            endings = table.play(actions).endings
            assert len(endings) == sum(peer.terminations.values())
        assert endings.reward[np.argsort(endings.team != first)].tolist() == list(peer.rewards.values())
        openers.add(first)
    assert openers == {0, 1}


@pytest.mark.parametrize(("moves", "column"), [("252525", 2), ("25256", None), ("25252", 2), ("6151415", 1)])
def test_the_heuristic_takes_a_win_before_it_blocks_a_loss(moves, column):
    table = after(moves)
    chosen = {table.scripted().discrete[0, 0] for _ in range(100)}
    assert chosen == (set(range(7)) if column is None else {column})


def test_a_key_for_a_full_column_is_passed_over():
    assert typed(after("000000"), "1", "7").discrete.tolist() == [[6]]


def test_the_page_on_built_in_worlds_scores_each_and_its_variants_run(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "built-in.md").read_text()
    assert set(re.findall(r"^\| `(\w+)`", page.partition("## Scores")[2], re.MULTILINE)) == set(BUILT_IN)
    variants = import_source(tmp_path, re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    assert Table(World(variants.Remembering, False)).step.decisions.obs["obs"].shape == (1, 14)
    academy = Academy(variants.Sparring, compiled=False)
    for _ in range(42):
        academy.step()
    assert list(academy.returns["Player"]) == [-value for value in academy.returns["Rival"]] != []
