"""A short run that resumes exactly, and the means to break it and to inspect what is left."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from gym_envs import SMALL

import sandlot
from sandlot.training.targets import find_target

TESTS = Path(__file__).parent
_killing = runpy.run_path(str(TESTS.parent / "benchmarks" / "jobs" / "killing.py"))
survive, differences, litter = (_killing[name] for name in ("survive", "differences", "litter"))

SHORT = {
    "target": "roller",
    "algorithm": SMALL,
    "seed": 0,
    "copies": 16,
    "steps": 384,
    "epoch_steps": 128,
    "evaluate": False,
}


@pytest.fixture(scope="module", autouse=True)
def short_cuts():
    """Translate the world once. That is much of the work of so short a run."""
    found = {}

    def find(target, *arguments):
        if target != "roller":
            return find_target(target, *arguments)
        return found.get(target) or found.setdefault(target, find_target(target, *arguments))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sandlot.training.train.find_target", find)
        yield


def start(out, *callbacks, **changes):
    settings = SHORT | changes
    algorithm = sandlot.PPO(**settings.pop("algorithm"))
    return sandlot.train(algorithm=algorithm, out=out, callbacks=callbacks, quiet=True, **settings).path


def resume(out, *callbacks):
    return sandlot.train(out=out, callbacks=callbacks, resume=True, quiet=True).path


def faults(run, unbroken):
    return differences(Path(run), unbroken) + litter(Path(run))


def record(run):
    return json.loads((Path(run) / "run.json").read_text())


def tree(folder):
    """Return every file's bytes, and None for every folder."""
    paths = Path(folder).rglob("*")
    return {path.relative_to(folder): path.read_bytes() if path.is_file() else None for path in paths}


def before_call(monkeypatch, owner, name, number, act):
    """Have `act` run ahead of a method's call of that number, counted from 1."""
    method, calls = getattr(owner, name), []

    def counted(*arguments, **options):
        calls.append(None)
        if len(calls) == number:
            act()
        return method(*arguments, **options)

    monkeypatch.setattr(owner, name, counted)


def python(*arguments):
    """Start a process that can import the tests' modules."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(TESTS), *sys.path])}
    return subprocess.Popen([sys.executable, *arguments], env=env, text=True, **pipes)
