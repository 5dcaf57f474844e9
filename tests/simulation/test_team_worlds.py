"""The rules of foragers, soccer and push, as Python."""

import numpy as np
import pytest

from sandlot import Academy, Actions
from sandlot.simulation.keyboard import Keys
from sandlot.simulation.world import World
from sandlot.worlds.foragers import Foragers
from sandlot.worlds.push import Push
from sandlot.worlds.soccer import Soccer


class Steady:
    def __init__(self, *action):
        self.action = action

    def act(self, step):
        count = len(step.decisions)
        return Actions(np.tile(self.action, (count, 1)), np.zeros((count, 0), int))


def started(world, policy=None, **options):
    academy = Academy(world, compiled=False, policies=policy, **options)
    academy.step()
    return academy, academy.arenas[0]


def run(academy, ticks):
    for _ in range(ticks):
        academy.step()


def place(agents, *places):
    for agent, (x, y) in zip(agents, places, strict=True):
        agent.x, agent.y = x, y


def test_a_full_forager_gives_birth_and_an_empty_one_dies():
    academy, arena = started(Foragers, Steady(0.0, -1.0))
    parent, starving = arena.foragers[0], arena.foragers[1]
    arena.food = 5.0
    arena.food[0] = parent.x, parent.y
    parent.energy, starving.energy = 1.9, 0.001
    earned = parent.cumulative_reward, starving.cumulative_reward
    academy.step()
    child = arena.foragers[8]
    assert (child.enabled, child.x, child.y, child.energy) == (True, parent.x, parent.y, 1.0)
    assert (parent.energy, parent.cumulative_reward) == (1.0, earned[0] + 1)
    assert not starving.enabled
    assert list(academy.returns["Forager"]) == [earned[1] - 1]


def test_scripted_foragers_eat_far_more_than_blind_ones():
    def meals(policy):
        academy, _ = started(Foragers, policy)
        run(academy, 500)
        return sum(academy.returns["Forager"])

    assert meals(None) > 40 + meals(Steady(0.1, 1.0))


def test_soccer_looks_and_plays_the_same_from_either_end():
    env = World(Soccer, compiled=False).open(2, 0)
    env.reset()
    pitch, mirror = env.arenas
    place(pitch.players, (-0.1, 0.05), (-0.15, 0.1), (0.5, -0.3), (0.7, 0.2))
    place(mirror.players, *((-pitch.players[i].x, -pitch.players[i].y) for i in (2, 3, 0, 1)))
    pitch.ball_y = mirror.ball_y = 0.0
    moves, swapped = np.array([[1.0, -0.3], [0.5, 0.0], [0.2, 1.0], [-1.0, 0.4]]), [6, 7, 4, 5]
    for _ in range(8):
        actions = Actions(np.concatenate([moves, moves[[2, 3, 0, 1]]]), np.zeros((8, 0), int))
        decisions = env.step({"Player": actions})["Player"].decisions
        np.testing.assert_allclose(decisions.obs["obs"][:4], decisions.obs["obs"][swapped], atol=1e-6)
        np.testing.assert_allclose(decisions.group_reward[:4], decisions.group_reward[swapped], atol=1e-6)
    assert pitch.ball_x > 0.1


@pytest.mark.parametrize(
    ("x", "y", "outcomes"), [(1, 0.2, [1, 1, 0, 0]), (-1, 0, [0, 0, 1, 1]), (1, 0.3, [])]
)
def test_a_ball_between_the_posts_wins_the_match(x, y, outcomes):
    env = World(Soccer, compiled=False).open(1, 0)
    env.reset()
    [pitch] = env.arenas
    pitch.ball_x, pitch.ball_y, pitch.ball_dx = 0.96 * x, y, 0.045 * x
    endings = env.step({"Player": Actions(np.zeros((4, 2)), np.zeros((4, 0), int))})["Player"].endings
    assert endings.outcome.tolist() == outcomes
    assert endings.group_reward.round().tolist() == [2 * outcome - 1 for outcome in outcomes]
    assert abs(pitch.ball_x) < 0.96


def test_scripted_players_score():
    academy, _ = started(Soccer, copies=4)
    run(academy, 600)
    assert np.mean(np.abs(academy.group_returns["Player"]) > 1) > 0.5


@pytest.mark.parametrize(
    ("pushing", "weight", "moves"), [(1, 2, False), (2, 2, True), (2, 3, False), (3, 3, True)]
)
def test_the_block_moves_only_for_enough_pushers(pushing, weight, moves):
    academy, room = started(Push, Steady(1.0, 0.0), parameters={"weight": weight})
    room.block_x = room.block_y = 0.0
    place(room.pushers, *((-0.3, 0.1 * i if i < pushing else 0.9) for i in range(3)))
    run(academy, 50)
    # The ground gained, the prize for arriving, and some 40 ticks at 0.001.
    assert list(academy.group_returns["Pusher"])[:1] == pytest.approx([1.56] * moves, abs=0.02)
    assert moves or room.block_x == 0.0


def test_scripted_pushers_always_finish():
    academy, _ = started(Push, copies=4)
    run(academy, 450)
    assert min(academy.group_returns["Pusher"]) > 1


@pytest.mark.parametrize(
    ("world", "index", "expected"),
    [(Foragers, 0, [1, 1]), (Push, 0, [-1, 1]), (Soccer, 0, [-0.707, 0.707]), (Soccer, 2, [0.707, -0.707])],
)
def test_the_arrow_keys_take_over(world, index, expected):
    academy, _ = started(world)
    agent, keys = academy.agents[index], Keys()
    keys.press("left")
    keys.press("up")
    with keys.decision(lambda: None):
        agent.heuristic(agent.last_action)
    assert agent.last_action.continuous.tolist() == pytest.approx(expected, abs=0.001)
