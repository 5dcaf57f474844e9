import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sandlot
from sandlot.cli.main import main

ROLLER = """\
import math

from sandlot import Agent


class Roller(Agent):
    continuous_actions = 2
    max_step = 200

    x: float
    y: float

    def on_episode_begin(self):
        self.x = self.rng.uniform(-1.0, 1.0)
        self.y = self.rng.uniform(-1.0, 1.0)

    def collect_observations(self, sensor):
        sensor.add(self.x, self.y)

    def on_action_received(self, action):
        self.x += 0.1 * action.continuous[0]
        self.y += 0.1 * action.continuous[1]
        self.add_reward(-0.01)
        if math.hypot(self.x, self.y) < 0.1:
            self.add_reward(1.0)
            self.end_episode()
"""
WORDY = """\
import gymnasium

class Wordy(gymnasium.Env):
    observation_space = gymnasium.spaces.Text(5)
    action_space = gymnasium.spaces.Discrete(2)
"""
QUICK = "train roller.py:Roller --steps 300 --set compiled=false --set copies=4"
OBSERVE, PAY = "sensor.add(self.x, self.y)", "self.add_reward(-0.01)"
OURS = str(Path(sandlot.__file__).parent)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_roller()
    return tmp_path


@pytest.fixture
def command(capfd):
    def run(line):
        status = main(line.split())
        return status, *capfd.readouterr()

    return run


def write_roller(old="", new=""):
    assert old in ROLLER
    Path("roller.py").write_text(ROLLER.replace(old, new))


def modules_after(code):
    """Run code in a new process, and return the names of the modules that it imported."""
    script = f"import sys, sandlot\nfrom sandlot.cli.main import main\n{code}\nprint(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True, text=True).stdout
    return set(output.splitlines()[-1].split())


def test_a_plain_class_is_trained_evaluated_and_loaded(command, here, monkeypatch):
    status, out, _ = command("train roller.py:Roller --steps 100k --seed 0 --json")
    trained = json.loads(out)
    assert (status, trained["compiled"], trained["run"]) == (0, True, str(here / "runs" / "Roller-1"))
    assert trained["steps_per_second"] == pytest.approx(trained["steps"] / trained["seconds"])
    assert trained["eval_return"] > 0.8

    monkeypatch.chdir("runs")
    scored = json.loads(command("eval Roller-1 --episodes 200 --json")[1])
    assert (scored["episodes"], scored["sampled"]) == (200, False)
    assert np.mean(np.array(scored["returns"]) > -1) >= 0.95  # a miss costs 2
    assert "sampled actions" in command("eval Roller-1 --sample")[1]

    assert np.sign(sandlot.load("Roller-1").predict([0.8, -0.8])).tolist() == [-1, 1]
    assert not {"roller", "numba"} & modules_after("sandlot.load('Roller-1').predict([0, 0])")


@pytest.mark.usefixtures("empty_updates")
def test_options_win_over_assignments_and_those_over_the_file(command):
    Path("s.yaml").write_text("target: roller\nsteps: 9M\nseed: 1\ncompiled: no\ncopies: 4\nalgorithm: PPO\n")
    assert command("train --config s.yaml --set seed=5 --set steps=5M --steps 3e2 --out a")[0] == 0
    assert command("train --config a/settings.yaml --set algorithm.optimizer.lr=3e-4 --out b")[0] == 0
    assert Path("b/settings.yaml").read_text().startswith("target: roller\nsteps: 300\nseed: 5\ncopies: 4\n")
    assert sandlot.load("b").algorithm.optimizer.lr == 0.0003


@pytest.mark.usefixtures("empty_updates")
def test_eval_tells_own_rewards_from_the_groups_and_gives_the_statistics(command):
    pay = "self.add_reward(1); self.group.add_reward(2); self.arena.record('x', 5)"
    write_roller(PAY, f"{pay}; return self.end_episode()")
    with Path("roller.py").open("a") as file:
        file.write("from sandlot import Agents, Arena\n")
        file.write("class Team(Arena):\n    rollers = Agents(Roller, 1, group=True)\n")
    assert command(QUICK.replace(":Roller", ":Team"))[0] == 0
    scored = json.loads(command("eval runs/Team-1 --episodes 2 --json")[1])
    assert [scored[key] for key in ("eval_return", "own_return", "group_return")] == [3, 1, 2]
    assert scored["statistics"]["x"]["mean"] == 5
    assert "1 is an agent's own and 2 its group's" in command("eval runs/Team-1 --episodes 2")[1]


@pytest.mark.usefixtures("empty_updates")
def test_json_is_alone_on_standard_output_whatever_the_world_prints(command):
    write_roller(PAY, "print('hook'); os.write(1, b'native')")
    Path("roller.py").write_text("import os\nprint('import')\n" + Path("roller.py").read_text())
    for line in (f"{QUICK} --json", "eval runs/Roller-1 --episodes 1 --json"):
        _, out, err = command(line)
        assert "eval_return" in json.loads(out)
        assert all(word in err for word in ("import", "hook", "native"))


@pytest.mark.usefixtures("empty_updates")
def test_progress_off_a_terminal_is_plain_lines(command):
    _, out, err = command(f"{QUICK} --steps 600 --out [bold]run".replace("--steps 300 ", ""))
    assert "600/600 steps  return" in err and "steps/s  0:00 left\n" in err
    assert "\x1b" not in err and "\r" not in err
    assert out.splitlines()[-1].endswith("[bold]run")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train", "no target"),
        ("train rollr", "Did you mean 'roller'?"),
        ("train [/red]", "no target '[/red]'"),
        ("train roller.py", "roller.py:Class"),
        ("train roler.py:Roller", "Did you mean 'roller.py'?"),
        ("train roller.py:Roler", "Did you mean 'Roller'?"),
        ("train roller.py:math", "Cannot train on a module"),
        ("train nowhere.deep:World", "no module 'nowhere.deep'"),
        ("train gym:CartPol-v1", "Did you mean: `CartPole`?"),
        ("train wordy.py:Wordy", "observation space is Text"),
        ("train roller --steps many", "such as 2000000, 2_000_000, 2M"),
        ("train roller --seed -1", "seed: "),
        ("train roller --step 5", "--step"),
        ("train roller --set copies", "key=value"),
        ("train roller --set copies=1e9", "copies: "),
        ("train roller --set world.speed=2", "no parameter 'speed'"),
        ("train roller --config none.yaml", "Cannot read the settings file"),
        ("train roller --out roller.py", "is a file"),
        (f"{QUICK} --algo dqm", "no algorithm 'dqm'"),
        (f"{QUICK} --set algorithm.discuont=0.9", "Did you mean 'discount'?"),
        (f"{QUICK} --set behaviors.Rollr.passes=1", "Did you mean 'Roller'?"),
        ("eval nowhere", "no run or checkpoint"),
        ("eval . --episodes 0", "episodes: Input should be greater than 0, but got '0'."),
        (f"{QUICK} --set algorithm.lr=0.1", "Did you mean 'optimizer.lr'?"),
        (f"{QUICK} --set algorithm.gamma=0.9", "Did you mean 'discount'?"),
        (f"{QUICK} --set algorithm.optimizer.learning_rate=0.1", "Did you mean 'lr'?"),
        (f"{QUICK} --set learning_rate=0.1", "Did you mean 'algorithm.optimizer.lr'?"),
        (f"{QUICK} --set image_layout=chw", "image_layout: It is for Gymnasium"),
        (f"{QUICK} --set info_masks=false", "info_masks: It is for Gymnasium"),
    ],
)
def test_a_wrong_command_gets_one_message_and_leaves_nothing(command, line, message):
    Path("wordy.py").write_text(WORDY)
    status, out, err = command(line)
    assert status and not out
    assert message in err and err.count("\n") == 1
    assert sorted(os.listdir()) == ["roller.py", "wordy.py"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("on_episode_begin", "OnEpisodeBegin", "on_episode_begin"),
        ("max_step", "max_steps", "max_step"),
        ("max_step = 200", "decision_period = 0", "decision"),
        (OBSERVE, "sensor.add([0.0] * min(self.step_count + 1, 3))", "values"),
        (OBSERVE, "sensor.add(self.x, math.nan)", "nan at index 1"),
    ],
)
def test_a_broken_world_gets_a_message_and_none_of_our_frames(command, old, new, message):
    write_roller(old, new)
    status, out, err = command(QUICK)
    assert status == 1 and not out
    assert message in err and OURS not in err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (PAY, "int('[/red]')", "ValueError: invalid literal for int() with base 10: '[/red]'"),
        (PAY, "self.add_reward(math.nan)", "nan"),
        (PAY, "if self.x = 1: pass", "SyntaxError"),
        ("import math", "import no_such_helper", "ModuleNotFoundError"),
    ],
)
def test_an_error_in_the_users_code_shows_their_line_and_no_other(command, old, new, message):
    write_roller(old, new)
    status, _, err = command(QUICK)
    assert status == 1
    assert message in err and new in err
    assert err.count('File "') == err.count('roller.py", line') == 1


def test_help_and_wrong_settings_wait_for_no_heavy_import():
    assert not {"jax", "numba", "numpy", "pydantic"} & modules_after("main(['train', '--help'])")
    wrong = "main(['train', 'rollr']); main('train roller --set copys=1'.split()); main(['eval', 'none'])"
    assert not {"jax", "numba"} & modules_after(wrong)


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_ctrl_c_saves_and_says_where():
    arguments = [sys.executable, "-m", "sandlot", *QUICK.replace("300", "1B").split()]
    with subprocess.Popen(
        arguments,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        next(line for line in process.stderr if "/1B steps" in line)
        process.send_signal(signal.SIGINT)
        err = process.stderr.read()
    assert process.returncode == 130
    assert "Interrupted.\nThe run is saved as of step-" in err and "Traceback" not in err
    assert sandlot.load("runs/Roller-1").predict([0, 0]).shape == (2,)


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("gym:Pendulum-v1 --set world.g=abc", "pendulum.py"),
        ("gym:FrozenLake-v1 --set world.map_name=9x9", "frozen_lake.py"),
        ("gym:CartPole-v1 --set world.max_episode_steps=0", "common.py"),
    ],
)
def test_an_error_in_an_installed_environment_shows_its_frames_and_not_ours(command, line, file):
    status, _, err = command(f"train {line}")
    assert status == 1 and file in err and OURS not in err
