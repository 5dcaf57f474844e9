import pytest
from gym_envs import train

import sandlot
from sandlot import Agent, Agents, Arena

pytestmark = pytest.mark.usefixtures("here")


class Plain(Agent):
    discrete_branches = (2,)

    def collect_observations(self, sensor):
        sensor.add(1.0)


class Player(Plain):
    """The first moves, and then the second, who always wins."""

    decision_period = 0

    def on_episode_begin(self):
        if self.index == 0:
            self.request_decision()

    def on_action_received(self, action):
        self.add_reward(1.0 if self.index else -1.0)
        if self.index:
            self.arena.end_episode()
        else:
            self.arena.players[1].request_decision()


class Turns(Arena):
    players = Agents(Player, 2)


class Mayfly(Plain):
    """Lives for one tick, and earns the arena's time."""

    def on_action_received(self, action):
        self.add_reward(self.arena.time)
        self.despawn()


class Swarm(Arena):
    flies = Agents(Mayfly, 1, capacity=2)

    def on_tick(self):
        if self.time < 4:
            self.flies.spawn()
        else:
            self.end_episode()


class TimedSwarm(Swarm):
    max_step = 3


class Mortal(Plain):
    def on_action_received(self, action):
        self.add_reward(1.0)
        if self.step_count == (10 if self.index else 1):
            self.end_episode()


class Endless(Arena):
    both = Agents(Mortal, 2)


class Worker(Plain):
    max_step = 2500

    def on_action_received(self, action):
        self.add_reward(1.0)


class Office(Arena):
    quick = Agents(Worker, 1, max_step=10, behavior_name="Quick")
    slow = Agents(Worker, 1, decision_period=50)


def trained(world, **options):
    return train(world, steps=128, compiled=False, **options)


@pytest.mark.parametrize("episodes", [3, 43])
def test_a_player_who_moves_second_is_counted(episodes):
    run = trained(Turns)
    assert run.eval_return == 0
    assert sorted(sandlot.evaluate(run, episodes=episodes).returns) == [-1] * episodes + [1] * episodes


@pytest.mark.parametrize(("world", "earnings"), [(Swarm, [1, 2, 3, 4]), (TimedSwarm, [1, 2, 3])])
def test_everyone_born_in_a_counted_arena_episode_is_counted(world, earnings):
    result = sandlot.evaluate(trained(world), episodes=23)
    assert sorted(result.returns[result.lengths > 0]) == sorted(earnings * 23)


def test_where_no_arena_ends_each_slot_gives_as_many_episodes():
    assert sorted(sandlot.evaluate(trained(Endless), episodes=43).returns) == [1] * 43 + [10] * 43


def test_an_agents_declared_limit_is_played_to_its_end():
    run = trained(Worker, eval_episodes=1)
    assert run.eval_return == run.settings.eval_max_steps == 2500


def test_an_agent_that_decides_rarely_is_not_cut_off_by_the_decisions_of_others():
    result = sandlot.evaluate(trained(Office, evaluate=False), episodes=1, max_steps=100)
    assert result.means == {"Quick": 10, "Worker": 2500} and not result.capped.any()
