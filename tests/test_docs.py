"""The first example of the README and of the page on worlds runs as it is printed."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from worlds_support import assert_same_play, decisions, endings, import_source, play

import sandlot
from sandlot.cli.main import main

ROOT = Path(__file__).parents[1]


def first_example(page):
    return re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


def test_the_readmes_agent_learns_its_task(tmp_path, monkeypatch, capfd):
    def run(line):
        assert main(line.split()) == 0
        return json.loads(capfd.readouterr().out)

    monkeypatch.chdir(tmp_path)
    (tmp_path / "roller.py").write_text(first_example("README.md"))
    trained = run("train roller.py:Roller --seed 0 --json")
    assert trained["compiled"]
    judged = run("eval runs/Roller-1 --json")
    assert np.mean(np.array(judged["returns"]) > -1) >= 0.95
    assert np.sign(sandlot.load(tmp_path / "runs/Roller-1").predict([0.5, -0.5])).tolist() == [-1, 1]


@pytest.fixture(scope="module")
def meadow(tmp_path_factory):
    return import_source(tmp_path_factory.mktemp("meadow"), first_example("docs/worlds.md"))


def test_the_meadow_runs_compiled_and_wolves_catch_sheep(meadow):
    assert meadow.academy.compiled and np.mean(meadow.academy.returns["Wolf"]) > 0


def test_wolves_see_each_sheep_as_the_flock_changes_in_both_modes(meadow):
    log = play(meadow.Meadow, False, steps=60, birth_rate=0.03)
    assert_same_play(log, play(meadow.Meadow, True, heuristics=True, steps=60, birth_rate=0.03))
    flocks = [len(asked) for name, _, asked in log if name == "Sheep"]
    seen = [np.any(asked[0]["prey"], axis=1).sum() for name, _, asked in log if name == "Wolf"]
    assert seen == flocks
    assert max(flocks) > 10 and endings(log, "Sheep")
    assert "obs" not in decisions(log, "Wolf")[0]
