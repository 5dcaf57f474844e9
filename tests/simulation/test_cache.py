"""Compiled code is reused, and never once it is stale."""

import importlib
import json
import linecache
import subprocess
import sys

import pytest
from worlds_support import decisions, import_source, play

from sandlot import Academy
from sandlot.core.errors import CompileError
from sandlot.simulation.compiler import cache, compilation
from sandlot.worlds.roller import Roller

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
EDITS = [("1000", "2000"), ("BONUS = 100", "BONUS = 200"), ("+ 10\n", "+ 20\n"), ("[1, 2]", "[3, 2]")]


class Missed(Exception):
    """The cache had nothing for the world."""


def miss(program, key):
    raise Missed


def test_every_kind_of_edit_takes_effect_in_the_next_process(tmp_path, monkeypatch):
    def write(*edits):
        for name, text in {"world.py": WORLD, "helpers.py": HELPERS}.items():
            for old, new in edits:
                text = text.replace(old, new)
            (tmp_path / name).write_text(text)

    def in_a_new_process():
        return json.loads(subprocess.check_output([sys.executable, "-B", "-c", RUN], cwd=tmp_path))

    def in_this_process(compile_program=miss):
        """With only the disk to go by, as a new one has."""
        with monkeypatch.context() as patch:
            patch.setattr(cache, "_loaded", {})
            patch.setattr(compilation, "compile_program", compile_program)
            patch.setattr(sys, "dont_write_bytecode", True)
            patch.syspath_prepend(tmp_path)
            try:
                academy = Academy(importlib.import_module("world").Counter, compiled=True)
                academy.step()
                return academy.agents[0].total
            finally:
                del sys.modules["world"], sys.modules["helpers"]

    monkeypatch.setenv("SANDLOT_CACHE", str(tmp_path / "cache"))
    write()
    assert in_this_process(compilation.compile_program) == 1111.5
    assert in_a_new_process() == [1111.5, False]
    (entry,) = (tmp_path / "cache" / "worlds").iterdir()
    for edit in EDITS:
        write(edit)
        with pytest.raises(Missed):
            in_this_process()
    write(*EDITS)
    assert in_this_process(compilation.compile_program) == 2223.5

    write()
    assert in_this_process() == 1111.5
    entry.write_bytes(entry.read_bytes()[:-100])
    assert in_a_new_process() == [1111.5, True]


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


def test_a_world_still_compiles_after_the_linecache_is_cleared():
    Academy(Roller, compiled=False).step()
    linecache.clearcache()
    assert Academy(Roller, compiled=True).compiled
