"""`sandlot-learn` and the `unity:` target: against a scripted scene, and through a stand-in build."""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from gym_envs import same_weights
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import sandlot
from sandlot.bridges.unity.errors import PlayerGoneError
from sandlot.bridges.unity.source import UnitySource
from sandlot.cli.learn import main
from sandlot.core.environment import Endings, Reports, Step
from sandlot.core.errors import ExportError, SettingsError
from sandlot.core.spaces import Box, Composite
from sandlot.core.specs import BehaviorSpec
from sandlot.core.statistics import Summary
from sandlot.export.exporter import Exporter
from sandlot.training.mlagents.reading import TrainerFile
from sandlot.training.mlagents.translation import algorithm_settings

SPEC = BehaviorSpec.of(Composite((Box((2,)),), ("obs_0",)), 2)
TRAINER = """
default_settings:
  hyperparameters: {batch_size: 16, buffer_size: 32, num_epoch: 1}
  network_settings: {hidden_units: 8, num_layers: 1}
  time_horizon: 8  # so that four agents fill the buffer exactly
  summary_freq: 40
  checkpoint_interval: 60
  keep_checkpoints: 2
  max_steps: %d
"""
RUN = Path("results/ppo")


class Scene:
    """Each behaviour has four agents from some tick on. An episode is five decisions, paid 1 each."""

    compiled, copies = False, 1

    def __init__(self, script):
        self.behaviors, self.statistic_modes = {}, {"Game/Ticks": 2}
        self.script, self.tick, self.taken, self.actions = script, 0, 0, []

    def reset(self):
        news = {}
        for name, first in self.script["cast"].items():
            if (age := self.tick - first) >= 0:
                self.behaviors[name] = SPEC
                over = 4 * (age > 0 and age % 5 == 0)
                flags = np.zeros(over, bool), np.ones(over, bool), np.full(over, np.nan)
                news[name] = Step(Endings(*rows(over, 1), *flags), Reports(*rows(4, age % 5 > 0)))
        return news

    def step(self, actions):
        self.tick += 1
        self.actions += actions.values()
        if self.tick == self.script.get("ends_at"):
            self.script["ending"]()
        return self.reset()

    def take_statistics(self):
        ticks, self.taken = self.tick - self.taken, self.tick
        return {"Game/Ticks": Summary(ticks, ticks, 1)} if ticks else {}

    def close(self):
        self.script["played"] = self


def rows(count, reward):
    zeros, whole = np.zeros(count), np.zeros(count, int)
    obs = {"obs_0": np.ones((count, 2), np.float32)}
    return np.arange(count), obs, None, zeros + reward, zeros, zeros + 1, whole, whole, whole - 1


def leave():
    raise PlayerGoneError("The editor has left play mode.", orderly=True)


def crash():
    raise PlayerGoneError("The player has crashed too often.")


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = {"cast": {"Ball": 0}}
    monkeypatch.setattr(UnitySource, "open", lambda self, copies, seed: Scene(script))
    return script


def learn(*flags, steps=200, more=""):
    Path("t.yaml").write_text(TRAINER % steps + more)
    return main(["t.yaml", *flags])


def scalars(folder, tag):
    return [(each.step, each.value) for each in EventAccumulator(str(folder)).Reload().Scalars(tag)]


def status(name="Ball"):
    return json.loads((RUN / "run_logs/training_status.json").read_text())[name]


def files(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_each_behaviour_has_its_own_budget_summaries_and_models(script, capsys):
    script["cast"] = {"Ball": 0, "../ball": 7}
    assert learn(more="behaviors: {Ball: {max_steps: 120, summary_freq: 60, self_play: {}}}") == 0
    out = capsys.readouterr().out
    assert "Mean Reward: 5.000. Std of Reward: 0.000. Training." in out
    assert "[INFO] Ball. Step: 60. Time Elapsed: " in out
    assert (
        out.count("line 10: behaviors.Ball.self_play: Unsupported") == 2
        and "self_play" in out.splitlines()[-2]
    )
    assert sorted(os.listdir()) == ["results", "t.yaml"] and os.listdir("results") == ["ppo"]

    [late] = (each.stem for each in RUN.glob("ball-*.onnx"))
    assert scalars(RUN / "Ball", "Environment/Cumulative Reward") == [(60, 5), (120, 5)]
    assert scalars(RUN / "Ball", "Game/Ticks") == [(60, 15), (120, 15)]
    assert scalars(RUN / late, "Environment/Episode Length") == [(step, 5) for step in range(40, 201, 40)]
    # The last update began at step 160 of 200.
    assert scalars(RUN / late, "Policy/Learning Rate")[-1][1] == pytest.approx(0.2 * 3e-4 + 0.8 * 1e-10)
    assert scalars(RUN / late, "Policy/Entropy")[0][1] == pytest.approx(1.419, abs=0.01)
    tags = EventAccumulator(str(RUN / "Ball")).Reload().Tags()
    assert (tags["histograms"], tags["tensors"]) == (
        ["Environment/Cumulative Reward_hist"],
        ["Hyperparameters"],
    )

    assert [each["steps"] for each in status(late)["checkpoints"]] == [180, 200]
    assert sorted(each.name for each in (RUN / late).glob("*.onnx")) == [
        f"{late}-180.onnx",
        f"{late}-200.onnx",
    ]
    assert Path(status()["final_checkpoint"]["file_path"]) == RUN / "Ball.onnx"
    obs = {"obs_0": [0.5, -0.5]}
    assert sandlot.Policy(RUN / "Ball.onnx").predict(obs) == pytest.approx(
        sandlot.load(RUN, "Ball").predict(obs), abs=1e-5
    )
    timers = json.loads((RUN / "run_logs/timers.json").read_text())
    assert timers["gauges"]["Ball.Environment.CumulativeReward.mean"]["value"] == 5


@pytest.mark.parametrize(
    ("ending", "code", "state"),
    [
        (leave, 0, "stopped"),
        (crash, 1, "failed"),
        (lambda: signal.raise_signal(signal.SIGINT), 130, "interrupted"),
    ],
)
def test_a_run_that_breaks_off_is_exported_and_resumes(script, capsys, ending, code, state):
    script |= {"ends_at": 12, "ending": ending}
    assert learn() == code
    assert json.loads((RUN / "run.json").read_text())["status"] == state
    assert 48 <= status()["final_checkpoint"]["steps"] <= 60 and (RUN / "Ball.onnx").exists()
    assert ("repeat the command with --resume" in capsys.readouterr().err) == bool(code)
    del script["ends_at"]
    assert learn("--resume", steps=120) == 0
    assert [step for step, _ in scalars(RUN / "Ball", "Is Training")] == [40, 80, 120]
    assert status()["final_checkpoint"]["steps"] == 120


def test_earlier_results_are_safe_without_force_and_lose_only_a_trainers_files_with_it(script, capsys):
    theirs = [
        "Old.onnx",
        "Old/Old-9.onnx",
        "Old/Old-9.pt",
        "Old/checkpoint.pt",
        "Old/events.out.tfevents.1.pc",
    ]
    theirs += ["Ball/events.out.tfevents.2.pc"]
    own = ["notes.txt", "best.onnx", "Old/Old-best.onnx", "backup/Old-9.pt", "backup/checkpoint.pt"]
    for name in (*theirs, *own, "configuration.yaml", "run_logs/training_status.json"):
        (RUN / name).parent.mkdir(parents=True, exist_ok=True)
        (RUN / name).write_text("kept")
    before = files(RUN)
    for flags, more, message in [
        ([], "", "holds earlier results"),
        (["--resume"], "", "cannot read the .pt"),
        (["--resume", "--inference"], "", "cannot read the .pt"),
        (["--run-id=new", "--initialize-from=ppo"], "", "cannot read the .pt"),
        (
            ["--run-id=new"],
            "  init_path: results/ppo/Old/Old-9.pt",
            "line 10: default_settings.init_path: Sand",
        ),
    ]:
        assert learn(*flags, more=more) == 1
        assert message in capsys.readouterr().err
    assert files(RUN) == before and os.listdir("results") == ["ppo"]

    script |= {"ends_at": 1, "ending": crash}
    assert learn("--force") == 1
    assert files(RUN) == before | {"run.lock": b""}
    del script["ends_at"]
    assert learn("--force", steps=40) == 0
    after = files(RUN)
    assert [name for name in (*theirs, *own) if name in after] == own
    assert b"force: false" in after["configuration.yaml"]


def test_a_failed_export_costs_no_training_and_resuming_makes_up_for_it(script, capsys, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Exporter, "write", lambda *_, **__: 1 / 0)
        assert learn(steps=80) == 1
    said = capsys.readouterr()
    assert "could not be exported at step 60" in said.out and "no final model of Ball" in said.err
    assert json.loads((RUN / "run.json").read_text())["latest"] == "step-80"
    assert learn("--resume", steps=80) == 0 and (RUN / "Ball.onnx").exists()
    assert "raise max_steps" in capsys.readouterr().out


def test_an_export_that_cannot_work_is_refused_before_it_costs_earlier_results(script, capsys, monkeypatch):
    def refuse(*_, **__):
        raise ExportError("This policy cannot be exported.")

    assert learn(steps=4) == 0
    before = files(RUN)
    monkeypatch.setattr(Exporter, "check", refuse)
    assert learn("--force") == 1 and "cannot be exported" in capsys.readouterr().err
    assert script["played"].tick == 1 and files(RUN) == before


def test_other_runs_start_from_its_weights_and_inference_changes_nothing(script, capsys):
    assert learn(steps=80) == 0
    assert learn("--run-id=b", "--initialize-from=ppo", steps=4) == 0
    assert same_weights(sandlot.load("results/b"), sandlot.load(RUN))
    assert (
        learn(
            "--run-id=c", "--initialize-from=ppo", steps=4, more="behaviors: {Ball: {init_path: Ball-60.pt}}"
        )
        == 0
    )
    assert same_weights(sandlot.load("results/c"), sandlot.load(RUN / "Ball/Ball-60"))
    assert not same_weights(sandlot.load("results/c"), sandlot.load(RUN))

    before = files(RUN)
    script |= {"ends_at": 11, "ending": leave}
    for flags, kinds in (["--deterministic"], 1), ([], 44):
        assert learn("--resume", "--inference", *flags) == 0
        assert len({tuple(row) for each in script["played"].actions for row in each.continuous}) == kinds
    assert "Mean Reward: 5.000. Std of Reward: 0.000. Not Training." in capsys.readouterr().out
    assert files(RUN) == before
    assert learn("--inference") == 1 and "untrained" in capsys.readouterr().err


def test_a_run_that_replaces_its_donor_keeps_the_weights_of_late_behaviours(script):
    script["cast"] |= {"Late": 5}
    assert learn(steps=24) == 0
    before = sandlot.load(RUN / "Late/Late-24")
    assert learn("--force", "--initialize-from=ppo", "--seed=10000", steps=24) == 0
    assert same_weights(sandlot.load(RUN / "Late/Late-24"), before)


def test_a_behaviour_that_the_file_does_not_name_is_refused_and_leaves_the_run_id_free(script, capsys):
    Path("other.yaml").write_text("behaviors: {Balls: }")
    assert main(["other.yaml"]) == 1
    assert "'Ball', which the trainer file does not name. Did you mean 'Balls'?" in capsys.readouterr().err
    assert learn(steps=4) == 0


def test_the_editor_is_an_ordinary_target_that_is_evaluated_only_afterwards(script):
    script |= {"ends_at": 30, "ending": leave}
    Path("t.yaml").write_text(TRAINER % 1)  # the same algorithm as elsewhere, which is compiled already
    algorithm = sandlot.PPO(**algorithm_settings(TrainerFile(Path("t.yaml")).options.default_settings))
    run = sandlot.train("unity:", algorithm, quiet=True, world={"mass": {"uniform": [1, 2]}})
    assert (run.status, run.steps, run.eval_return, run.settings.copies) == ("stopped", 120, None, 1)
    del script["ends_at"]
    assert sandlot.train(run.path, steps=160, resume=True, quiet=True).status == "finished"
    assert sandlot.evaluate(run.path, episodes=8).returns.tolist() == [5] * 8
    for settings in ({"evaluate": True}, {"stop_at": 1}, {"early_stopping": True}):
        with pytest.raises(SettingsError, match="name a build"):
            sandlot.train("unity:", **settings)
    with pytest.raises(SettingsError, match="unity: It is for Unity"):
        sandlot.train("gym:CartPole-v1", unity={"areas": 2})


STAND_IN = """
import os, signal, sys
from pathlib import Path
from sandlot import Agent
from sandlot.cli.main import main

class Ball(Agent):
    continuous_actions = 2
    max_step = 5

    def collect_observations(self, sensor):
        sensor.add(1.0, 1.0)

    def on_action_received(self, action):
        self.add_reward(1.0)
        if self.completed_episodes == 3 and not Path("killed").exists():
            Path("killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)

if __name__ == "__main__":
    sys.exit(main(["serve", f"{__file__}:Ball", "--set", "compiled=false", *sys.argv[1:]]))
"""


@pytest.mark.skipif(os.name != "posix", reason="The stand-in for a build is a script.")
def test_a_build_that_is_killed_in_mid_run_costs_no_training(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("ball.py").write_text(STAND_IN)
    Path("ball.x86_64").write_text(f'#!/bin/sh\nexec "{sys.executable}" "{tmp_path}/ball.py" "$@"\n')
    Path("ball.x86_64").chmod(0o755)
    assert learn("--env=ball", "--base-port=0", "--no-graphics", "--env-args", "--copies", "4") == 0
    assert Path("killed").exists() and status()["final_checkpoint"]["steps"] == 200
    assert {value for _, value in scalars(RUN / "Ball", "Environment/Cumulative Reward")} == {5}
    assert (RUN / "run_logs/Player-0.log").exists() and (RUN / "Ball.onnx").exists()
    assert sandlot.evaluate(RUN, episodes=4).returns.tolist() == [5] * 4
