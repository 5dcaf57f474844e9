"""From a run to a file, and from the file into a game."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sandlot
from sandlot import PPO, Academy, Agent, Agents, Arena, Export, Learner, Policy
from sandlot.cli.main import main
from sandlot.core.errors import CompileError, ExportError, SettingsError
from sandlot.export.exporter import Exporter

QUICK = {"steps": 256, "seed": 0, "copies": 4, "compiled": False, "quiet": True, "eval_episodes": 2}
TINY = PPO(hidden=(4,), rollout_steps=64, minibatch_size=64, passes=1)


class Hybrid(Agent):
    continuous_actions = 2
    discrete_branches = (3, 2)
    max_step = 4

    def initialize(self):
        self.taken = []

    def collect_observations(self, sensor):
        sensor.add(self.index, self.step_count, 1)

    def collect_action_masks(self, mask):
        mask.forbid(0, self.step_count % 3)

    def on_action_received(self, action):
        self.taken.append([*action.continuous, *action.discrete])


class Guesser(Agent):
    discrete_branches = (2,)
    max_step = 2

    def collect_observations(self, sensor):
        sensor.add(self.step_count)

    def on_action_received(self, action):
        self.add_reward(float(action.discrete[0]))


class Pair(Arena):
    hybrids = Agents(Hybrid, 2)
    guessers = Agents(Guesser, behavior_name="../Guesser")


def taken(policies=None, model=None):
    with Academy(policies=policies) as academy:
        agents = [academy.add(Hybrid()) for _ in range(2)]
        for agent in agents if model else ():
            agent.set_model("Hybrid", model)
        for _ in range(10):
            academy.step()
    return np.array([agent.taken for agent in agents])


@pytest.mark.parametrize("unity", [False, True])
def test_agents_play_a_file_as_they_play_its_learner(everything, unity):
    learner, path = everything[0], everything[1][unity]
    for given in ({"policies": path}, {"policies": {"Hybrid": Policy(path)}}, {"model": str(path)}):
        assert taken(**given) == pytest.approx(taken(learner), abs=1e-5)
    with (
        pytest.raises(SettingsError, match=r"onnx does not fit Guesser: .*shapes"),
        Academy(policies=path) as other,
    ):
        other.add(Guesser())
        other.step()


def test_an_agent_plays_one_of_unitys_models(unity_samples):
    class Ball(Agent):
        continuous_actions = 2

        def collect_observations(self, sensor):
            sensor.add(np.arange(8) / 10)

    path = unity_samples / "models" / "3DBall.onnx"
    with Academy(policies=path) as academy:
        ball = academy.add(Ball())
        academy.step()
    assert ball.last_action.continuous == pytest.approx(Policy(path).predict(np.arange(8) / 10), abs=1e-6)


@pytest.fixture(scope="module")
def trained(everything, tmp_path_factory):
    """A run beside a behaviour that a file plays, and the callback that exported it."""
    export, out = Export(unity=True), tmp_path_factory.mktemp("runs") / "pair"
    fixed = {"Hybrid": str(everything[1][True])}
    return sandlot.train(Pair, TINY, behaviors=fixed, callbacks=[export], out=out, **QUICK), export


def test_a_run_exports_what_load_gives_and_remembers_the_file_that_it_played(trained, tmp_path, capsys):
    run, export = trained
    assert export.paths == {"../Guesser": run.path / "..%2FGuesser.onnx"}
    assert main(["export", str(run.path), "--out", str(tmp_path / "a.onnx"), "--unity"]) == 0
    assert "obs_0: the observation 'obs', of shape (1,)" in capsys.readouterr().out
    contents = Exporter(sandlot.load(run), unity=True).check()
    assert (tmp_path / "a.onnx").read_bytes() == contents == export.paths["../Guesser"].read_bytes()
    assert sandlot.evaluate(run.path, target=Pair, episodes=2).mean in (0, 1, 2)
    assert main(["export", str(run.path), "--out", str(tmp_path / "b.onnx"), "--behavior", "Guess"]) == 1
    assert "Did you mean '../Guesser'" in capsys.readouterr().err


def test_a_requested_export_is_proved_before_training(tmp_path):
    class Counts(sandlot.Callback):
        epochs = 0

        def on_epoch_end(self, epoch, logs):
            self.epochs += 1

    (tmp_path / "file").touch()
    counts = Counts()
    with pytest.raises(ExportError, match="not a folder"):
        sandlot.train(
            Guesser, TINY, callbacks=[counts, Export(tmp_path / "file")], out=tmp_path / "a", **QUICK
        )
    assert counts.epochs == 0


def test_a_later_failure_costs_neither_the_run_nor_its_checkpoint(tmp_path, caplog):
    class Obstructs(sandlot.Callback):
        def on_epoch_end(self, epoch, logs):
            (tmp_path / "a.onnx").mkdir(exist_ok=True)

    export = Export(tmp_path / "a.onnx")
    run = sandlot.train(Guesser, TINY, callbacks=[Obstructs(), export], out=tmp_path / "run", **QUICK)
    assert run.status == "finished" and not export.paths and "Guesser was not exported" in caplog.text
    assert sandlot.load(run.path).predict([0]) == run.learner.predict([0])


def without(modules, code, folder):
    script = f"import sys; sys.modules.update(dict.fromkeys({modules!r}))\n{code}"
    return subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True)


def test_the_documented_game_plays_without_jax_numba_or_onnx(lively, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "export.md").read_text()
    (game,) = (code for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "Academy(" in code)
    learner = lively(PPO(hidden=(4,)), sandlot.BehaviorSpec.of(1, 1))
    sandlot.export_policy(learner, tmp_path / "enemy.onnx")
    (tmp_path / "game.py").write_text(game)
    heavy = "jax jaxlib equinox optax numba llvmlite onnx gymnasium"
    result = without(heavy.split(), "import game", tmp_path)
    x = 0.5
    for _ in range(60):
        x += 0.1 * learner.predict([x])[0]
    assert (result.stderr, float(result.stdout)) == ("", pytest.approx(x, abs=1e-3))


def test_without_numba_a_world_runs_as_python(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "numba", None)
    with Academy(Guesser, policies=Learner(TINY, sandlot.BehaviorSpec.of(1, branches=(2,)))) as academy:
        academy.step()
        assert not academy.compiled and "runs as Python: Numba is not installed" in caplog.text
    with pytest.raises(CompileError, match="Numba is not installed"):
        Academy(Guesser, compiled=True)


def test_a_missing_runtime_names_the_extra_and_help_needs_nothing(tmp_path):
    code = "from sandlot.cli.main import main; main(['export', '--help'])\n"
    code += "from sandlot import Policy; print('imported'); Policy('a.onnx')"
    result = without(["onnxruntime", "jax", "numba", "onnx"], code, tmp_path)
    assert "--unity" in result.stdout and "imported" in result.stdout
    assert 'pip install ".[onnx]"' in result.stderr
