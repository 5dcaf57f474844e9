"""Carrying a run on."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from gym_envs import SMALL, Counter, Echo, Scores, Sign, StopAfter, metrics, same_weights, train
from gymnasium import spaces
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from worlds_support import Chooser

import sandlot
from sandlot import PPO, Agents, Arena, Callback, EarlyStopping, Learner
from sandlot.cli.main import main
from sandlot.core.errors import CheckpointError, SettingsError
from sandlot.core.stored import read_state
from sandlot.simulation.world import World
from sandlot.training import epochs
from sandlot.training.run import Checkpoint
from sandlot.training.settings_file import gather

pytestmark = pytest.mark.usefixtures("here")
PLATEAU = PPO(**SMALL, schedule={"sched": "plateau", "patience_epochs": 0, "decay_rate": 0.7})
GAME = """\
from sandlot import Agent, parameter

class Guess(Agent):
    discrete_branches = (2,)
    max_step = 5
    pay: float = parameter(1.0)
    bonus: float

    def initialize(self):
        self.bonus = 0.0

    def collect_observations(self, sensor):
        sensor.add(self.rng.random())

    def on_action_received(self, action):
        self.add_reward(self.pay * action.discrete[0] + self.bonus)
"""


def resume(folder="run", *arguments, **options):
    return sandlot.train(*arguments, out=folder, resume=True, quiet=True, **options)


def outcome(folder):
    """Return all that a run has left, but for its timings."""
    record = json.loads(Path(folder, "run.json").read_text())
    lines = [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]
    checkpoint = Checkpoint.find(folder, latest=True)
    state = read_state(checkpoint.path, "training")
    state["callbacks"].pop("StopAfter 1", None)
    return {
        "record": [record[key] for key in ("status", "stop_reason", "use_best", "eval_return")],
        "lines": [{key: value for key, value in line.items() if "second" not in key} for line in lines],
        "latest": {name: read_state(path, "learner") for name, path in checkpoint.learners.items()},
        "chosen": {k: read_state(path, "learner") for k, path in Checkpoint.find(folder).learners.items()},
        "training": state | {"timings": None},
    }


def test_a_run_resumed_in_a_new_process_equals_the_unbroken_one_bit_for_bit():
    options = {"steps": 20_000, "epoch_steps": 500, "copies": 7, "early_stopping": {"patience": 6}}
    whole = train("roller", PLATEAU, out="whole", **options)
    rates, halfway = [line["lr"] for line in metrics(whole)], len(metrics(whole)) - 4
    # The break must fall where both counts are under way, or it would prove little.
    assert whole.compiled and whole.status == "stopped" and rates[0] > rates[halfway] > rates[-1]
    train("roller", PLATEAU, out="run", callbacks=[StopAfter(halfway)], **options)
    command = [sys.executable, "-m", "sandlot", "train", "--resume", "run"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Resumed exactly at step" in result.stderr and "Changed" not in result.stderr
    np.testing.assert_equal(outcome("run"), outcome("whole"))


class Hiccup(Callback):
    """Stops the run after some calls of the environment, wherever in an epoch that is."""

    def __init__(self, looks):
        self.looks = looks

    def on_progress(self):
        self.looks -= 1
        if not self.looks:
            self.run.stop()


@pytest.fixture
def foraged(tmp_path, monkeypatch):
    # Nothing calls the heuristics, but other tests have compiled the world with them.
    build = World.__init__
    monkeypatch.setattr(World, "__init__", lambda *arguments: build(*arguments[:-1], heuristics=True))
    options = {"steps": 1500, "epoch_steps": 300, "copies": 1, "evaluate": False}
    run = train("foragers", out=tmp_path / "whole", **options)
    assert run.compiled
    return options, outcome(run.path)


@settings(max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(looks=st.lists(st.integers(1, 40), min_size=1, max_size=2))
def test_a_world_with_births_and_deaths_can_break_off_anywhere(foraged, monkeypatch, looks):
    monkeypatch.setattr(epochs, "SECONDS_BETWEEN_LOOKS", 0)
    options, whole = foraged
    run = train("foragers", callbacks=[Hiccup(looks[0])], **options)
    assert run.status == "stopped"
    for more in (*looks[1:], 0):
        resume(run, callbacks=[Hiccup(more)])
    resumed = outcome(run.path)
    del resumed["training"]["callbacks"]["Hiccup 1"]
    np.testing.assert_equal(resumed, whole)


def test_a_larger_budget_equals_having_had_it_from_the_start_where_no_schedule_depends_on_it():
    options = {"epoch_steps": 512, "copies": 7, "early_stopping": {"patience": 20}}
    train("roller", PLATEAU, steps=4096, out="whole", **options)
    train("roller", PLATEAU, steps=2048, out="run", **options)
    assert "Changed steps from 2048 to 4096." in resume(steps=4096).notes
    np.testing.assert_equal(outcome("run"), outcome("whole"))


def test_a_larger_budget_stretches_the_default_schedule_and_warns_that_the_rate_had_reached_zero(caplog):
    before = train(Sign, out="run", epoch_steps=128)
    run = resume(steps="2048")
    assert "rate of agent had reached 0. Its schedule now has it go on from 0.01." in caplog.text
    assert [line["epoch"] for line in metrics(run)] == list(range(16))
    assert [line["lr"] for line in metrics(run)][8:10] == pytest.approx([0.01, 0.00875])
    assert run.seconds > before.seconds


def test_extending_past_the_end_of_a_schedule_of_fixed_length_warns_that_nothing_is_learnt(caplog):
    train(Sign, PPO(**SMALL, schedule={"sched": "cosine", "epochs": 4}), out="run")
    assert metrics(resume(steps=2048))[-1]["lr"] == 0
    assert "had reached 0. It stays there, so nothing more will be learnt." in caplog.text


def test_an_environment_that_cannot_be_restored_says_so_and_truncates_its_open_episodes(monkeypatch, caplog):
    batches, learn = [], Learner.learn
    monkeypatch.setattr(Learner, "learn", lambda *a, **k: batches.append(a[1]) or learn(*a, **k))
    options = {"steps": 300, "epoch_steps": 100, "copies": 1, "world": {"length": 70}}
    train(Counter, out="run", callbacks=[StopAfter(0)], **options)
    run = resume()
    assert "resume at step 100 is inexact, since this kind of environment cannot be saved" in caplog.text
    seen, following = batches[0].obs["obs"][:, 0], batches[0].next
    assert seen[:128].tolist() == [*range(70), *range(30), *range(28)]
    # The last decision before the break bootstraps from what it led to, not from the new episode.
    assert (seen[following[99]], batches[0].terminated.nonzero()[0].tolist()) == (30, [69])
    assert [(line["episodes"], line["return"]) for line in metrics(run)] == [(1, 70)] * 3


def test_an_environment_that_begins_anew_does_not_repeat_its_first_episodes():
    draws = []

    class Noting(Sign):
        def draw(self):
            draws.append(super().draw())
            return draws[-1]

    train(Noting, out="run", steps=128, evaluate=False)
    resume("run", Noting, steps=256)
    assert len(set(draws)) == len(draws) > 256


def test_a_world_that_runs_as_python_resumes_inexactly(here):
    (here / "game.py").write_text(GAME)
    train("game.py:Guess", out="run", steps=128, compiled=False)
    assert "inexact, since the world runs as Python" in resume(steps=256).notes[0]


@pytest.mark.parametrize(
    ("edit", "options", "pay"),
    [
        (("import", "import  "), {}, None),
        (("bonus = 0.0", "bonus = -2.0"), {}, -5),
        (("", ""), {"pay": 0}, 0),
    ],
)
def test_a_change_to_the_world_takes_effect_and_scores_count_afresh(here, edit, options, pay):
    (here / "game.py").write_text(GAME)
    train("game.py:Guess", out="run", epoch_steps=256, early_stopping={"patience": 5})
    (here / "game.py").write_text(GAME.replace(*edit))
    run = resume(steps=1536, world=options)
    assert run.notes[0].startswith(
        "Resumed exactly" if pay is None else "The resume at step 1,024 is inexact"
    )
    assert run.eval_return == metrics(run)[-1]["eval_return"] == (5 if pay is None else pay)
    assert ("best-before-step-1024" in run.kept, run.kept["best"].name) == (pay is not None, "step-1536")


def test_on_another_target_scores_count_afresh():
    train(Counter, out="run", epoch_steps=128, steps=256, early_stopping={"patience": 20})
    run = resume("run", Sign, steps=512)
    assert run.kept["best"].name != run.kept["best-before-step-256"].name
    assert any("target from" in note for note in run.notes)


def test_by_another_metric_scores_and_the_plateau_count_afresh_and_the_old_best_stays():
    train(
        Sign, PLATEAU, out="run", steps=256, epoch_steps=128, callbacks=[Scores(100, 101)], monitor="my_score"
    )
    run = resume(steps=640, callbacks=[Scores(*range(5), name="new_score")], monitor="new_score")
    assert [line["lr"] for line in metrics(run)] == [0.02] * 5
    assert {label: path.name for label, path in run.kept.items()} == {
        "best": "step-640",
        "best-before-step-256": "step-256",
    }


@pytest.mark.parametrize("options", [{"early_stopping": {"patience": 1}}, {"stop_at": 3, "eval_every": 1}])
def test_a_run_that_has_stopped_for_good_goes_on_only_with_other_settings(options, caplog):
    first = train(Counter, out="run", epoch_steps=128, **options)
    before = outcome("run")
    again = resume(**options)
    assert (again.steps, again.status, again.stop_reason) == (first.steps, first.status, first.stop_reason)
    assert "To go on, change a setting." in caplog.text and same_weights(again.learner, first.learner)
    np.testing.assert_equal(outcome("run"), before)
    assert resume(early_stopping=False, stop_at=None).steps == 1024


def test_what_was_chosen_for_another_setting_follows_it_and_fewer_checkpoints_free_the_rest():
    train(Sign, out="run", steps=384, epoch_steps=128, early_stopping={"patience": 9}, keep_checkpoints=3)
    run = resume(steps=512, early_stopping=False, stop_at=99, keep_checkpoints=1)
    assert (run.settings.eval_every, run.settings.eval_share, list(run.kept)) == (None, 0.3, ["best"])


def test_a_second_early_stopping_is_missed_if_it_is_not_passed_again(caplog):
    train(Sign, out="run", steps=128, callbacks=[EarlyStopping(), EarlyStopping("return", patience=50)])
    resume(steps=129)
    assert "had the callback EarlyStopping, and goes on without it" in caplog.text


def test_patience_and_a_callbacks_own_state_carry_on(caplog):
    class Tally(Callback):
        def on_fit_begin(self):
            self.epochs = np.zeros(0, int)

        def on_epoch_end(self, epoch, logs):
            self.epochs = np.append(self.epochs, epoch)

        def get_state(self):
            return {"epochs": self.epochs}

        def set_state(self, state):
            self.epochs = state["epochs"]

    def crew():
        return [Scores(5, 4), EarlyStopping("my_score"), Tally()]

    train(Sign, out="run", epoch_steps=128, callbacks=[*crew(), StopAfter(2)])
    _, stopper, tally = callbacks = crew()
    run = resume(callbacks=callbacks)
    assert (stopper.stopped_epoch, tally.epochs.tolist()) == (3, [0, 1, 2, 3])
    assert run.kept["best"].name == "step-128" and same_weights(run.learner, sandlot.load(run.kept["best"]))
    assert "The run had the callback StopAfter, and goes on without it." in caplog.text


def test_the_same_call_resumes_and_open_settings_keep_what_was_chosen(empty_updates):
    first = train(Sign, PPO(hidden=[8]), out="run", steps=300)
    again = resume("run", Sign, PPO(hidden=[8]), steps=8000, time_limit=0.001)
    assert (
        again.learner.algorithm == first.learner.algorithm and again.settings.copies == first.settings.copies
    )


def test_a_changed_setting_applies_and_is_reported_wherever_it_was_changed(here):
    train(Sign, PPO(**SMALL, schedule="constant"), out="run", steps=256)
    file = here / "run/settings.yaml"
    file.write_text(file.read_text().replace("lr: 0.02", "lr: 0.5").replace("steps: 256", "steps: 512"))
    run = resume(eval_episodes=3)
    changes = "steps from 256 to 512; eval_episodes from 10 to 3; algorithm.optimizer.lr from 0.02 to 0.5"
    assert f"Changed {changes}." in run.notes and metrics(run)[-1]["lr"] == 0.5
    assert json.loads((here / "run/run.json").read_text())["notes"] == list(run.notes)


@pytest.fixture(scope="module")
def short_run(tmp_path_factory):
    return train(Sign, steps=256, out=tmp_path_factory.mktemp("short")).path


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": 1}, "^seed: It was 0, and cannot become 1"),
        ({"epoch_steps": 50}, "epoch_steps: It was 13, and cannot become 50"),
        ({"steps": 100}, "made 256 steps already.*Give the new total"),
        ({"init_from": "other"}, "has weights of its own"),
        ({"force": True}, "Leave one out"),
        ({"algorithm": PPO(hidden=[9])}, r"hidden from \[8\] to \[9\].*--init-from"),
        ({"algorithm": PPO(activation="tanh")}, "activation from 'relu' to 'tanh'"),
        ({"behaviors": {"agent": "heuristic"}}, "has been learning"),
        ({"target": lambda: Echo(spaces.Box(0, 1, (9,)))}, r"does not fit agent: .*\(1,\).*\(9,\)"),
        ({"target": "roller", "compiled": False}, "trains agent, and the world has no such behaviour"),
    ],
)
def test_a_change_that_would_make_another_run_of_it_is_refused_and_nothing_is_touched(
    short_run, options, message
):
    def files():
        return {file: file.read_bytes() for file in short_run.rglob("*") if file.is_file()}

    before = files()
    with pytest.raises(SettingsError, match=message):
        resume(short_run, **{"steps": 512} | options)
    assert files() == before


@pytest.mark.parametrize("name", ["training.json", "training.safetensors", "0-agent/learner.safetensors"])
def test_a_cut_off_checkpoint_is_named(short_run, name):
    file = Path(shutil.copytree(short_run, "run"), "checkpoints/step-256", name)
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(CheckpointError, match=f"{file.name} is cut off"):
        resume(steps=512)


def test_resuming_a_finished_run_trains_no_further(short_run, caplog):
    shutil.copytree(short_run, "run")
    assert resume().status == "finished" and "give a larger --steps" in caplog.text
    np.testing.assert_equal(outcome("run"), outcome(short_run))


def test_the_run_is_found_by_its_folder_or_as_the_targets_newest(capfd):
    for _ in range(2):
        train("gym_envs:Sign", steps=128)
    for words, name in [
        ("gym_envs:Sign", "Sign-2"),
        ("runs/Sign-1", "Sign-1"),
        ("--out runs/Sign-2", "Sign-2"),
    ]:
        assert main(["train", "--resume", *words.split(), "--steps", "256", "--json"]) == 0
        result = json.loads(capfd.readouterr().out)
        assert (Path(result["run"]).name, result["steps"]) == (name, 256)
    for words, message in [
        ("runs/Sing-1", "Did you mean 'Sign-1'"),
        ("--out runs", "There is no run to resume in runs."),
        ("gym_envs:Counter", "There is no run of Counter"),
        ("", "Name the run to resume"),
    ]:
        assert main(["train", "--resume", *words.split()]) == 1
        assert message in capfd.readouterr().err
    assert main(["train", "gym_envs:Sign", "--out", "runs/Sign-1"]) == 1
    assert "--resume" in capfd.readouterr().err


class Player(Chooser):
    pass


class Latecomer(Player):
    pass


class Party(Arena):
    host = Agents(Player, 1)
    guest = Agents(Latecomer, 0, capacity=1)
    ticks: int

    def on_tick(self):
        self.ticks += 1
        if self.ticks == 40:
            self.guest.spawn()


def test_a_behaviour_that_has_yet_to_appear_again_keeps_its_learner():
    first = train(Party, out="run", compiled=False, copies=8, evaluate=False)
    updates = metrics(first)[-1]["Latecomer/updates"]
    resume("run", Party, steps=first.steps + 16)
    assert updates and same_weights(sandlot.load("run", "Latecomer"), first.learners["Latecomer"])
    assert metrics(resume("run", Party, steps=2048))[-1]["Latecomer/updates"] > updates


def test_a_fixed_policy_is_the_one_that_the_run_has_played_with_even_if_its_source_is_gone(here):
    source = train(Player, out="source", steps=128, compiled=False)
    algorithm = {"Player": PPO(**SMALL), "Latecomer": "./source"}
    train(Party, algorithm, out="run", steps=512, compiled=False, copies=8)
    shutil.rmtree("source")
    for steps, given_again in ((640, None), (768, algorithm)):
        run = resume("run", Party, given_again, steps=steps)
        assert same_weights(run.learners["Latecomer"], source.learner)
        assert run.settings.behaviors["Latecomer"] == str(here / "source")
    assert not any("who plays" in note for note in run.notes)
    assert "who plays Latecomer" in " ".join(
        resume("run", Party, {"Latecomer": "heuristic"}, steps=800).notes
    )


REPLAY = {"hidden": [8], "update_every": 64, "gradient_steps": 1, "minibatch_size": 16}


def test_behaviours_with_different_algorithms_resume_and_repeat_from_their_settings():
    algorithm = {"Player": sandlot.DQN(**REPLAY), "Latecomer": sandlot.SAC(**REPLAY)}
    first = train(Party, algorithm, out="run", steps=512, compiled=False, copies=8, evaluate=False)
    again = sandlot.train(Party, config="run/settings.yaml", quiet=True)
    assert all(same_weights(learner, again.learners[name]) for name, learner in first.learners.items())
    kinds = {name: each.algorithm.name for name, each in resume("run", Party, steps=600).learners.items()}
    assert kinds == {"Player": "dqn", "Latecomer": "sac"}


def test_a_shorter_warm_up_applies_and_epsilon_falls_from_where_it_was():
    algorithm = sandlot.DQN(**REPLAY, warmup_steps=5000, exploration_steps=640, final_epsilon=0)
    train(Player, algorithm, out="run", steps=200, compiled=False, copies=8, evaluate=False)
    last = metrics(resume("run", Player, sandlot.DQN(warmup_steps=10), steps=328))[-1]
    assert (last["updates"], last["epsilon"]) == (2, pytest.approx(0.8))
    last = metrics(resume("run", Player, sandlot.DQN(exploration_steps=6400), steps=392))[-1]
    assert (last["updates"], last["epsilon"]) == (3, pytest.approx(0.79))


def test_another_algorithm_is_refused_by_name_and_takes_over_a_settings_file(short_run, capfd):
    assert main(["train", "--resume", str(short_run), "--algo", "dqn"]) == 1
    assert "has been learning with ppo, and cannot go on with dqn" in capfd.readouterr().err
    merged = gather(short_run / "settings.yaml", options={"algorithm": "dqn"}).data["algorithm"]
    assert sandlot.DQN(**merged).hidden == (8,)


def test_an_algorithm_of_ones_own_has_to_be_passed_again():
    class Mine(PPO):
        pass

    train(Sign, Mine(**SMALL), out="run", steps=128)
    with pytest.raises(SettingsError, match=r"pass algorithm=Mine\(\)"):
        resume(steps=256)
    assert type(resume("run", None, Mine(), steps=256).learner.algorithm) is Mine


def test_a_run_from_inside_a_game_is_refused_with_the_way_on():
    with sandlot.Academy(Player, compiled=False, trainer=sandlot.Trainer(PPO(**SMALL), out="run")) as game:
        game.step()
    with pytest.raises(CheckpointError, match=r"learnt inside a game.*--init-from"):
        resume("run", Player)
