"""Who drives an agent: the trainer, its model or its heuristic, and swaps between them."""

import numpy as np
import pytest
from scripted import Always
from worlds_support import both_modes, decisions, endings, play

from sandlot import Academy, Agent, Agents, Arena, BehaviorSpec, parameter
from sandlot.core.errors import SettingsError, WorldError
from sandlot.simulation.world import World

BY_HEURISTIC = 7
BIG = Always(30)


class Player(Agent):
    discrete_branches = (100,)
    choice: int
    begun: int

    def on_episode_begin(self):
        self.begun += 1

    def collect_observations(self, sensor):
        sensor.add(self.index, self.step_count)

    def on_action_received(self, action):
        self.choice = action.discrete[0]
        self.add_reward(1.0)

    def heuristic(self, action):
        action.discrete[0] = BY_HEURISTIC


class Jumper(Player):
    """Faces a big wall in every second episode, each kind with a behaviour of its own."""

    max_step = 2

    def on_episode_begin(self):
        if (self.completed_episodes + self.index) % 2:
            self.set_model("Big", BIG)
        else:
            self.set_model("Player")


class Field(Arena):
    players = Agents(Player, 2, capacity=3)
    bots = Agents(Player, behavior_name="Bot", behavior_type="heuristic")
    veterans = Agents(Player, behavior_name="Veteran", behavior_type="inference")
    jumpers = Agents(Jumper, 2)
    swap_at: int = parameter(-1)

    def on_tick(self):
        if self.time == self.swap_at:
            self.players[1].set_model("Big", BIG)


class Coach:
    named = fixed = ()

    def __init__(self):
        self.taken = {}

    def actor_for(self, name, spec, model):
        self.taken[name] = model
        return Always(50)


def choices(academy, ticks=1):
    for _ in range(ticks):
        academy.step()
    return [agent.choice for agent in academy.agents]


@both_modes
def test_the_trainer_wins_over_the_model_and_that_over_the_heuristic(compiled):
    veteran, player, coach = Always(20), Always(10), Coach()
    assert choices(Academy(Field, compiled=compiled, policies={"Veteran": veteran})) == [7, 7, 7, 20, 7, 30]
    assert choices(Academy(Field, compiled=compiled, policies=player)) == [10, 10, 7, 10, 10, 30]
    policies = {"Veteran": veteran, "Player": player}
    assert choices(Academy(Field, compiled=compiled, policies=policies, trainer=coach)) == [
        50,
        50,
        7,
        20,
        50,
        50,
    ]
    assert coach.taken == {"Player": player, "Big": None}


@both_modes
def test_a_swap_closes_the_episode_for_the_old_policy_and_the_same_again_changes_nothing(compiled):
    old, new = Always(10), Always(11)
    academy = Academy(Field, compiled=compiled, policies={"Veteran": Always(20), "Player": old})
    agent = academy.agents[1]
    academy.step()
    agent.set_model("Player", new)
    assert choices(academy)[:2] == [10, 11]
    assert (old.ended.count(1), new.ended, agent.completed_episodes, agent.begun) == (1, [], 0, 2)
    agent.set_model("Player", new)
    assert (choices(academy)[1], agent.step_count, agent.begun) == (11, 2, 2)
    assert set(academy.returns["Player"]) == {2.0}  # the jumpers' alone
    assert academy.compiled == compiled


@both_modes
def test_a_newborn_does_not_inherit_the_model_of_the_dead(compiled):
    academy = Academy(Field, compiled=compiled, policies={"Veteran": Always(20)})
    players = academy.arenas[0].players
    players[0].set_model("Other", Always(12))
    assert choices(academy)[0] == 12
    players[0].despawn()
    academy.step()
    assert players.spawn().behavior_name == "Player"
    assert choices(academy)[0] == BY_HEURISTIC


@both_modes
def test_in_training_an_agent_moves_to_another_behaviour_with_whole_episodes(compiled):
    log = play(Field, compiled, steps=7, copies=2, swap_at=3)
    for name in ("Player", "Big"):
        open_steps = {}
        for _, ended, asked in (entry for entry in log if entry[0] == name):
            for row in ended:
                assert open_steps.pop(row["slot"]) == (row["copy"], *row["obs"])
            for row in asked:
                copy, index, steps = open_steps.get(row["slot"], (row["copy"], row["obs"][0], 0))
                assert (row["copy"], *row["obs"]) == (copy, index, steps + 1)
                open_steps[row["slot"]] = copy, index, steps + 1
    assert [len(asked) for name, _, asked in log if name == "Big"] == [2, 2, 2, 4, 4, 4, 4]
    assert [len(asked) for name, _, asked in log if name == "Player"] == [6, 6, 6, 4, 4, 4, 4]
    assert [row["truncated"] for row in endings(log, "Player") if not row["counted"]] == [True, True]
    assert not decisions(log, "Jumper")


@both_modes
def test_a_world_offers_actors_for_the_behaviours_that_it_fixes(compiled):
    env = World(Field, compiled).open(2, 0)
    news = env.reset()
    assert list(env.fixed) == ["Bot", "Veteran"]
    assert env.fixed["Bot"].act(news["Bot"]).discrete.tolist() == [[7], [7]]
    assert env.heuristic("Player").act(news["Player"]).discrete.ravel().tolist() == [7] * 6
    with pytest.raises(SettingsError, match="Veteran has behavior_type 'inference', but no model"):
        env.fixed["Veteran"].act(news["Veteran"])


def test_chosen_copies_tick_on_or_restart_while_the_rest_wait():
    env = World(Player, False).open(3, 0)
    env.reset()
    ended, asked = env.advance(np.array([False, True, True]))["Player"]
    assert (len(ended), asked.copy.tolist(), asked.obs["obs"][:, 1].tolist()) == (0, [1, 2], [2, 2])
    ended, asked = env.advance(np.array([False, False, True]), restart=True)["Player"]
    assert (ended.copy.tolist(), ended.counted.tolist(), asked.obs["obs"][:, 1].tolist()) == (
        [2],
        [False],
        [1],
    )


def test_a_model_made_for_other_spaces_or_another_pace_is_named(caplog):
    academy, model = Academy(Player, compiled=False), Always(1)
    model.spec = BehaviorSpec.of(2, branches=(100,), decision_period=5)
    academy.agents[0].set_model("Player", model)
    academy.step()
    assert "has decision_period 1, but its policy was trained with 5" in caplog.text
    model = Always(1)
    model.spec = BehaviorSpec.of(3, branches=(100,))
    academy.agents[0].set_model("Player", model)
    with pytest.raises(SettingsError, match=r"\(3,\).*\(2,\)"):
        academy.step()


def test_agents_with_other_spaces_cannot_move_into_a_behaviour():
    class Mixed(Arena):
        players = Agents(Player)
        others = Agents(Player, behavior_name="Other", discrete_branches=(9,))

    academy = Academy(Mixed, compiled=False)
    academy.agents[1].set_model("Player")
    with pytest.raises(WorldError, match="different spaces in behaviour 'Player'"):
        academy.step()


def test_wrong_arguments_are_refused():
    agent = Academy(Player, compiled=False).agents[0]
    with pytest.raises(WorldError, match="name first"):
        agent.set_model(Always(1))
    with pytest.raises(SettingsError, match="Pass a run's path"):
        agent.set_model("Player", 3)
    with pytest.raises(SettingsError, match="takes no policy"):
        Academy(Field, compiled=False, policies={"Bot": Always(1)})
    with pytest.raises(SettingsError, match="trainer must be"):
        Academy(Player, compiled=False, trainer="yes")
    with pytest.raises(WorldError, match="Did you mean 'heuristic'"):
        Academy(type("Odd", (Player,), {"behavior_type": "heuristics"}), compiled=False)


@both_modes
def test_policies_may_name_behaviours_that_only_set_model_brings_about(compiled):
    academy = Academy(Field, compiled=compiled, policies={"Veteran": Always(20), "Later": Always(13)})
    academy.agents[0].set_model("Later")
    assert choices(academy)[0] == 13


def test_a_swap_does_not_cost_the_result_of_a_match_that_ends_in_that_tick():
    academy = Academy(Player, compiled=False)
    academy.step()
    academy.arenas[0].end_episode(winner=0)
    academy.agents[0].set_model("Player", Always(11))
    assert choices(academy) == [11]
    assert list(academy.returns["Player"]) == [1.0]


@both_modes
def test_the_model_of_one_who_died_disabled_is_not_inherited(compiled):
    academy = Academy(Field, compiled=compiled, policies={"Veteran": Always(20)})
    players = academy.arenas[0].players
    players[0].set_model("Other", Always(12))
    players[0].disable()
    academy.step()
    players[0].despawn()
    with pytest.raises(WorldError, match="is dead"):
        players[0].set_model("Other")
    academy.arenas[0].end_episode()  # which fills the slot again
    assert (choices(academy)[0], players[0].behavior_name) == (BY_HEURISTIC, "Player")
    assert academy.compiled == compiled


class Notes:
    """A writer that adds up the rewards of each episode."""

    def __init__(self):
        self.sums, self.returns = {}, []

    def decision(self, key, behavior, spec, report, action):
        self.sums[key] = self.sums.get(key, 0.0) + report.reward[0]

    def ending(self, key, behavior, spec, report):
        self.returns.append(self.sums.pop(key, 0.0) + report.reward[0])


def test_initialize_may_spawn_set_a_model_and_add_a_writer():
    notes = Notes()

    class Ready(Player):
        max_step = 2

        def initialize(self):
            self.set_model("Ready", Always(40 + self.index))
            self.add_writer(notes)

    class Start(Arena):
        players = Agents(Ready, 1, capacity=2)

        def initialize(self):
            self.players.spawn()

    assert choices(Academy(Start, compiled=False), ticks=2) == [40, 41]
    assert notes.returns == [2.0, 2.0]


ODD, EACH_LIFE = Notes(), Notes()


class Recorded(Player):
    """Its episodes last 1, 2 and 3 ticks. Then it dies as the match ends, and is replaced at once."""

    def initialize(self):
        self.add_writer(EACH_LIFE)

    def on_episode_begin(self):
        if self.completed_episodes % 2:
            self.remove_writer(ODD)
        else:
            self.add_writer(ODD)

    def on_action_received(self, action):
        self.add_reward(1.0)
        if self.step_count == 3:
            self.despawn()
            self.arena.end_episode()
        elif self.step_count > self.completed_episodes:
            self.end_episode()


@both_modes
def test_an_ending_goes_to_the_writers_that_its_episode_had(compiled):
    for notes in (ODD, EACH_LIFE):
        notes.returns.clear()
    choices(Academy(Recorded, compiled=compiled), ticks=12)
    assert (ODD.returns, EACH_LIFE.returns) == ([1, 3] * 2, [1, 2, 3] * 2)


def test_disabling_detaches_writers_but_not_one_added_meanwhile():
    academy, before, meanwhile = Academy(Player, compiled=False), Notes(), Notes()
    agent = academy.agents[0]
    agent.add_writer(before)
    academy.step()
    agent.disable()
    academy.step()
    agent.add_writer(meanwhile)
    agent.enable()
    choices(academy, ticks=2)
    academy.reset()
    assert (before.returns, meanwhile.returns) == ([1.0], [2.0])


@pytest.mark.parametrize("periods", [(1, 5), (5, 1)])
def test_a_behaviour_with_mixed_periods_is_not_taken_for_one_of_them(periods):
    members = {f"at_{period}": Agents(Player, decision_period=period) for period in periods}
    env = World(type("Mixed", (Arena,), members), False).open(1, 0)
    env.reset()
    assert env.behaviors["Player"].decision_period == 0


def test_removing_a_writer_that_was_never_added_leaves_no_trace():
    notes = Notes()

    class Unrecorded(Player):
        max_step = 1

        def on_episode_begin(self):
            if self.completed_episodes < 4:
                self.remove_writer(notes)

    academy = Academy(Unrecorded, compiled=False)
    choices(academy, ticks=4)
    academy.agents[0].add_writer(notes)
    academy.reset()
    assert notes.returns == [0.0]
