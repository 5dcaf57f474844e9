"""Compiled code is reused, and never once it is stale."""

import json
import os
import subprocess
import sys

import pytest
from worlds_support import decisions, import_source, play

from sandlot import Academy
from sandlot.core.errors import CompileError

WORLD = """
import helpers
from sandlot import Agent

BONUS = 100

class Counter(Agent):
    continuous_actions = 1
    total = 0

    def on_action_received(self, action):
        self.total = helpers.amount() + BONUS + 1000
        self.total += 0.5
"""
HELPERS = "TABLE = [1, 2]\n\ndef amount():\n    return TABLE[0] + 10\n"
RUN = """
import json, sys
from sandlot import Academy
from world import Counter
academy = Academy(Counter, compiled=True)
academy.step()
print(json.dumps([academy.agents[0].total, "sandlot.simulation.compiler.compilation" in sys.modules]))
"""


def test_every_kind_of_edit_takes_effect_in_the_next_process(tmp_path):
    files = {"world.py": WORLD, "helpers.py": HELPERS}

    def run(name="world.py", old="", new=""):
        files[name] = files[name].replace(old, new)
        for each, text in files.items():
            (tmp_path / each).write_text(text)
        environment = os.environ | {"SANDLOT_CACHE": str(tmp_path / "cache")}
        command = [sys.executable, "-B", "-c", RUN]
        return json.loads(subprocess.check_output(command, cwd=tmp_path, env=environment))

    assert run() == [1111.5, True]
    assert run() == [1111.5, False]
    (entry,) = (tmp_path / "cache" / "worlds").iterdir()
    assert run("world.py", "1000", "2000") == [2111.5, True]
    assert run("world.py", "BONUS = 100", "BONUS = 200") == [2211.5, True]
    assert run("helpers.py", "+ 10", "+ 20") == [2221.5, True]
    assert run("helpers.py", "[1, 2]", "[3, 2]") == [2223.5, True]

    files = {"world.py": WORLD, "helpers.py": HELPERS}
    entry.write_bytes(entry.read_bytes()[:-100])
    assert run() == [1111.5, True]


PAYER = """
from sandlot import Agent

WAGES = [1.0]

class Payer(Agent):
    continuous_actions = 1
    FACTOR = 1.0

    def on_action_received(self, action):
        self.add_reward(WAGES[0] * self.FACTOR{})
"""


def test_two_classes_of_one_name_keep_their_own_hooks(tmp_path):
    worlds = [import_source(tmp_path, PAYER.format(extra)).Payer for extra in ("", " + 1")]
    assert [decisions(play(world, True, steps=2))[1]["reward"] for world in worlds * 2] == [1, 2, 1, 2]


@pytest.mark.parametrize("change", ["WAGES[0] = 3.0", "WAGES = [3.0]", "Payer.FACTOR = 3.0"])
def test_a_constant_that_changes_in_mid_run_takes_effect(tmp_path, caplog, change):
    module = import_source(tmp_path, PAYER.format(""))
    academy = Academy(module.Payer)
    academy.step()
    assert academy.compiled
    exec(change, vars(module))
    academy.step()
    assert academy.agents[0].cumulative_reward == 4
    assert "changed after it was compiled" in caplog.text


def test_a_file_edited_after_its_import_is_not_compiled_in_place_of_what_was_imported(tmp_path):
    module = import_source(tmp_path, PAYER.format(""))
    with open(module.__file__, "w") as file:
        file.write(PAYER.format(" * 10"))
    with pytest.raises(CompileError, match="the file has changed since on_action_received was imported"):
        play(module.Payer, True)
    assert decisions(play(module.Payer, None, steps=2))[1]["reward"] == 1
