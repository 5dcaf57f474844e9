"""Shared by the tests of worlds."""

import hashlib
import sys
import textwrap
from importlib.util import module_from_spec, spec_from_file_location

import numpy as np
import pytest

from sandlot import Actions, Agent
from sandlot.core.environment import Endings
from sandlot.simulation.world import World

both_modes = pytest.mark.parametrize("compiled", [False, True], ids=["python", "compiled"])
FIELDS = Endings.__dataclass_fields__.keys() - {"obs"}


def import_source(folder, source):
    """Write a module and import it anew. The source gives its name, so a repeat is not compiled again."""
    path = folder / f"written_world_{hashlib.sha256(source.encode()).hexdigest()[:12]}.py"
    path.write_text(textwrap.dedent(source))
    spec = spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def random_actions(spec, decisions, rng):
    count, start, choices = len(decisions), 0, []
    for size in spec.branches:
        scores = rng.random((count, size))
        if decisions.mask is not None:
            scores[~decisions.mask[:, start : start + size]] = -1
        choices.append(scores.argmax(1))
        start += size
    discrete = np.array(choices, np.int64).reshape(len(spec.branches), count).T
    return Actions(rng.uniform(-1, 1, (count, spec.continuous_size)), discrete)


def rows(reports):
    """A batch as plain data, which outlives the next step."""
    columns = {name: getattr(reports, name) for name in reports.__dataclass_fields__ if name != "obs"}
    columns |= reports.obs
    columns = {name: values.tolist() for name, values in columns.items() if values is not None}
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def play(world, compiled, steps=20, copies=1, seed=0, heuristics=False, **parameters):
    """Run a world under random actions. Return (behaviour, endings, decisions) for each step.

    With `heuristics`, a world in which agents are spawned shares its compiled code with an `Academy`.
    """
    environment = World(world, compiled, parameters, heuristics).open(copies, seed)
    assert compiled is None or environment.compiled == compiled
    rng, log, news = np.random.default_rng(0), [], environment.reset()
    for _ in range(steps):
        log += [(name, rows(step.endings), rows(step.decisions)) for name, step in news.items()]
        specs = environment.behaviors
        news = environment.step(
            {name: random_actions(specs[name], news[name].decisions, rng) for name in news}
        )
    return log


def decisions(log, behavior=None):
    return [row for name, _, batch in log if behavior in (None, name) for row in batch]


def endings(log, behavior=None):
    return [row for name, batch, _ in log if behavior in (None, name) for row in batch]


def assert_same_play(a, b):
    assert [(name, len(ended), len(asked)) for name, ended, asked in a] == [
        (name, len(ended), len(asked)) for name, ended, asked in b
    ]
    for one, other in zip(decisions(a) + endings(a), decisions(b) + endings(b), strict=True):
        for name, value in one.items():
            # Observations leave as float32, where a difference in the last bits may round either way.
            np.testing.assert_allclose(value, other[name], rtol=1e-9 if name in FIELDS else 2e-7, atol=1e-9)


class Chooser(Agent):
    """Earns 1 for choosing 1, four times an episode."""

    discrete_branches = (2,)
    max_step = 4

    def collect_observations(self, sensor):
        sensor.add(1.0)

    def on_action_received(self, action):
        self.add_reward(action.discrete[0])
