"""The first example of the README and of the page on worlds runs as it is printed."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

import sandlot

ROOT = Path(__file__).parents[1]


def first_example(page):
    return re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


def run(folder, *arguments):
    return subprocess.check_output([sys.executable, *arguments], cwd=folder, text=True)


def test_the_readmes_agent_learns_its_task(tmp_path):
    (tmp_path / "roller.py").write_text(first_example("README.md"))
    trained = json.loads(run(tmp_path, "-m", "sandlot", "train", "roller.py:Roller", "--seed", "0", "--json"))
    assert trained["compiled"]
    judged = json.loads(run(tmp_path, "-m", "sandlot", "eval", "runs/Roller-1", "--json"))
    assert np.mean(np.array(judged["returns"]) > -1) >= 0.95
    assert np.sign(sandlot.load(tmp_path / "runs/Roller-1").predict([0.5, -0.5])).tolist() == [-1, 1]


def test_the_meadow_runs_compiled_and_wolves_catch_sheep(tmp_path):
    (tmp_path / "meadow.py").write_text(first_example("docs/worlds.md"))
    assert float(run(tmp_path, "meadow.py").split()[0]) > 0
