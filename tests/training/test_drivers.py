"""Who drives each behaviour of a run, and what the run reports about groups and statistics."""

import json
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from gym_envs import SMALL, Sign, metrics, same_weights, train
from worlds_support import Chooser

import sandlot
from sandlot import PPO, Agents, Arena
from sandlot.cli.main import main
from sandlot.core.errors import CheckpointError, SettingsError, WorldError
from sandlot.simulation.policies import check_policy
from sandlot.training import loop
from sandlot.training.settings_file import read_settings

pytestmark = pytest.mark.usefixtures("here")


class Guesser(Chooser):
    """Its heuristic chooses right."""

    def heuristic(self, action):
        action.discrete[0] = 1


class Duo(Arena):
    pupil = Agents(Guesser, 1, behavior_name="Pupil")
    others = Agents(Guesser, 3, behavior_name="Other")


class Scripted(Arena):
    pupil = Agents(Guesser, 1, behavior_name="Pupil")
    others = Agents(Guesser, 3, behavior_name="Other", behavior_type="heuristic")


class Shipped(Arena):
    pupil = Agents(Guesser, 1, behavior_name="Pupil")
    others = Agents(Guesser, 3, behavior_name="Other", behavior_type="inference")


def trained(world, algorithm=None, **options):
    return train(world, algorithm, **{"compiled": False, "copies": 8, **options})


def beside(other):
    return {"Pupil": PPO(**SMALL), "Other": other}


def repeated(run):
    return sandlot.train(config=run.path / "settings.yaml", quiet=True)


@pytest.fixture(scope="module")
def expert(tmp_path_factory):
    run = trained(Guesser, out=tmp_path_factory.mktemp("expert"))
    assert run.eval_return == 4
    return run


def check_only_the_pupil_learnt(run):
    last = metrics(run)[-1]
    assert (last["Other/return"], last["Pupil/updates"]) == (4, 1024 // 128)
    assert "Other/updates" not in last
    assert sandlot.evaluate(run.path, episodes=3).means == {"Pupil": 4}


def test_a_heuristic_plays_uses_none_of_the_budget_and_is_remembered():
    run = trained(Duo, beside("heuristic"))
    check_only_the_pupil_learnt(run)
    assert same_weights(run.learner, repeated(run).learner)


@pytest.mark.parametrize("world", [Duo, Shipped])
def test_an_earlier_run_plays_and_is_kept_with_the_new_one(expert, here, world):
    expert.learner.save("policy")
    run = trained(world, beside("policy"))
    assert read_settings(run.path / "settings.yaml")["behaviors"] == {"Other": str(here / "policy")}
    (here / "policy").rename(here / "gone")
    check_only_the_pupil_learnt(run)
    assert same_weights(sandlot.load(run.path, "Other"), expert.learner)


def test_the_settings_of_a_run_repeat_a_fixed_learner_that_had_no_path(expert):
    again = repeated(trained(Duo, beside(expert.learner)))
    check_only_the_pupil_learnt(again)
    assert same_weights(again.learners["Other"], expert.learner)


@pytest.mark.parametrize("other", ["heuristic", "run"])
def test_the_command_line_fixes_a_behaviour(expert, capsys, other):
    sets = [f"behaviors.Other={expert.path if other == 'run' else other}", "compiled=false", "copies=8"]
    sets.append(f"algorithm={json.dumps(SMALL)}")
    options = ["--steps", "1024", "--seed", "0", "--out", "run", *(f"--set={each}" for each in sets)]
    assert main(["train", f"{__file__}:Duo", *options]) == 0
    capsys.readouterr()
    assert main(["eval", "run", "--episodes", "2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["behaviors"] == {"Pupil": 4}


def test_a_behaviour_that_the_world_fixes_is_left_to_it():
    run = trained(Scripted)
    check_only_the_pupil_learnt(run)
    assert list(run.learners) == ["Pupil"]


@pytest.mark.parametrize(
    ("world", "algorithm", "options", "message"),
    [
        (Duo, beside("heuristik"), {}, "no run's path. Did you mean 'heuristic'"),
        (Duo, beside("runs/none"), {}, "no run or checkpoint"),
        (Duo, "heuristic", {}, "or a mapping from behaviours"),
        (Duo, None, {"behaviors": {"Other": 3}}, "behaviors.Other.*path of a run"),
        (Duo, beside(PPO()), {"behaviors": {"Other": "heuristic"}}, "Both algorithm and behaviors"),
        (Duo, dict.fromkeys(["Pupil", "Other"], "heuristic"), {}, "nothing to train"),
        (Scripted, {"Pupil": "heuristic"}, {}, "nothing to train"),
        (Scripted, beside(PPO()), {}, "its behavior_type fixes"),
        (Shipped, beside("heuristic"), {}, "behavior_type 'inference', so its heuristic cannot"),
        (Sign, {"agent": "heuristic"}, {"compiled": None}, "only an Agent class has one"),
    ],
)
def test_a_driver_that_cannot_be_is_refused(world, algorithm, options, message):
    with pytest.raises((SettingsError, CheckpointError), match=message):
        trained(world, algorithm, **options)


def test_a_run_whose_learners_never_decide_ends(monkeypatch):
    class Absent(Arena):
        pupil = Agents(Guesser, 0, capacity=1, behavior_name="Pupil")
        others = Agents(Guesser, 1, behavior_name="Other")

    monkeypatch.setattr(loop, "MOST_IDLE_CALLS", 50)
    with pytest.raises(WorldError, match="except those with a fixed policy"):
        trained(Absent, beside("heuristic"))


def test_a_paused_game_is_waited_for_and_one_that_spins_is_not(monkeypatch):
    monkeypatch.setattr(loop, "MOST_IDLE_CALLS", 2)
    delays = [0.11] * 3 + [0] * 2
    game = SimpleNamespace(behaviors={}, reset=dict, step=lambda _: time.sleep(delays.pop(0)) or {})
    with pytest.raises(WorldError, match="No agent has asked"):
        loop.Loop(game, build=None).run(until=1)
    assert delays == []


class Graduate(Guesser):
    """After two episodes it becomes another behaviour, which earns for choosing 0."""

    def on_action_received(self, action):
        self.add_reward(action.discrete[0] == (self.behavior_name == "Graduate"))
        if self.completed_episodes == 2 and self.index == 1:
            self.set_model("Senior", None)


class School(Arena):
    max_step = 40
    pupils = Agents(Graduate, 2)


def test_a_behaviour_that_set_model_brings_in_gets_a_learner():
    run = trained(School, steps=4096)
    assert {name: learner.predict([1]) for name, learner in run.learners.items()} == {
        "Graduate": 1,
        "Senior": 0,
    }
    assert sandlot.evaluate(run.path, episodes=2).means.keys() == {"Graduate", "Senior"}


def test_a_behaviour_that_set_model_brings_in_can_be_named_so_its_run_can_be_repeated(caplog):
    run = trained(School, steps=512, behaviors={"Senior": {"discount": 0.5}}, evaluate=False)
    assert "no behaviour 'Senior' so far" in caplog.text
    assert run.learners["Senior"].algorithm.discount == 0.5
    assert same_weights(run.learners["Senior"], repeated(run).learners["Senior"])
    run = trained(School, steps=512, behaviors={"Senior": "heuristic"})
    assert sandlot.evaluate(run.path, episodes=1).means.keys() == {"Graduate"}


def test_a_policy_is_refused_for_other_sizes_and_for_other_meanings(expert):
    wider = type("Guesser", (Guesser,), {"discrete_branches": (9,)})
    with pytest.raises(SettingsError, match=r"does not fit Guesser.*\(9,\)"):
        sandlot.evaluate(expert.path, target=wider, episodes=1)
    spec = expert.learner.spec
    for other in (
        replace(spec, action_space=replace(spec.action_space, starts=(-1,))),
        replace(spec, observation_space=replace(spec.observation_space, entities=True)),
    ):
        with pytest.raises(SettingsError, match="does not fit Guesser"):
            check_policy(expert.learner, "Guesser", other)


def test_a_changed_decision_period_is_reported(expert, caplog):
    class Slower(Arena):
        pupil = Agents(Guesser, 1, behavior_name="Pupil")
        others = Agents(Guesser, 1, behavior_name="Other", decision_period=2)

    trained(Slower, beside(expert.path), steps=8, evaluate=False)
    assert "Other has decision_period 2, but its policy was trained with 1" in caplog.text
    slower = type("Guesser", (Guesser,), {"decision_period": 3})
    sandlot.evaluate(expert.path, target=slower, episodes=1)
    assert "Guesser has decision_period 3, but its policy was trained with 1" in caplog.text


class Helper(Guesser):
    """Choosing 1 costs it a half, and earns its group 1."""

    def on_action_received(self, action):
        self.add_reward(-0.5 * action.discrete[0])
        self.group.add_reward(action.discrete[0])
        self.arena.record("return", 7.0)
        self.arena.record('<b>"a/b"\n', self.step_count)


class Crew(Arena):
    helpers = Agents(Helper, 2, group=True)


@pytest.fixture(scope="module")
def crew(tmp_path_factory):
    return trained(Crew, steps=2048, epoch_steps=512, out=tmp_path_factory.mktemp("crew"))


def test_a_groups_return_is_learnt_reported_apart_and_judged(crew):
    last = metrics(crew)[-1]
    assert [last[f"eval_{kind}return"] for kind in ("own_", "group_", "")] == [-2, 8, 6]
    assert last["group_return"] == pytest.approx(-4 * last["return"])
    result = sandlot.evaluate(crew.path, episodes=2)
    assert (set(result.returns), set(result.group_returns), result.mean, crew.eval_return) == (
        {-2},
        {8},
        6,
        6,
    )


def test_stop_at_and_the_display_count_the_groups_return(capsys):
    assert trained(Crew, steps=20_000, epoch_steps=512, stop_at=5).status == "reached"
    trained(Crew, steps=128, quiet=False)
    assert " + group " in capsys.readouterr().err


def test_statistics_are_kept_for_each_epoch_under_their_own_names(crew):
    for line in metrics(crew):
        assert line["return"] <= 0
        assert line["statistics"] == {
            "return": {"mean": 7, "total": 7 * 512, "last": 7, "count": 512},
            '<b>"a/b"\n': {"mean": 2.5, "total": 2.5 * 512, "last": 4, "count": 512},
        }
    assert line["eval_statistics"]["return"]["mean"] == 7
    assert sandlot.evaluate(crew, episodes=2).statistics["return"].mean == 7


def test_the_metrics_say_where_the_time_went(crew):
    last = metrics(crew)[-1]
    parts = np.array([last[f"{part}_seconds"] for part in ("simulating", "deciding", "learning")])
    assert parts.min() > 0 and parts.sum() <= last["seconds"]


def test_the_way_of_discounting_is_saved_with_the_policy():
    run = trained(Guesser, PPO(**SMALL, discount_by="time"), steps=8, evaluate=False)
    assert sandlot.load(run.path).algorithm.discount_by == "time"
