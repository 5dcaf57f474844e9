"""The example on pymunk."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from sandlot import Academy, Actions
from sandlot.simulation.canvas import render
from sandlot.simulation.colors import PALETTE

EXAMPLE = Path(__file__).parents[1] / "examples" / "swing_up.py"


@pytest.fixture(scope="module")
def swing_up():
    return runpy.run_path(str(EXAMPLE))["SwingUp"]


class Idle:
    def act(self, step):
        return Actions(np.zeros((len(step.decisions), 1)), np.zeros((len(step.decisions), 0), int))


def test_it_says_in_one_line_that_pymunk_makes_it_run_as_python(swing_up, caplog):
    assert not Academy(swing_up).compiled
    [notice] = caplog.messages
    assert "SwingUp runs as Python" in notice and "pymunk" in notice and "\n" not in notice


@pytest.mark.parametrize(("policy", "upright"), [("heuristic", True), (Idle(), False)])
def test_the_heuristic_raises_the_pole_which_otherwise_hangs(swing_up, policy, upright):
    academy = Academy(swing_up, copies=3, compiled=False, policies=policy)
    for _ in range(599):
        academy.step()
    frame = render(academy.arenas[0], 200)
    pole_rows = np.nonzero((frame == PALETTE["orange"]).all(-1))[0]
    assert (pole_rows.mean() < len(frame) / 2) == upright
    academy.step()
    returns = academy.returns["SwingUp"]
    assert len(returns) == 3
    assert min(returns) > 7.5 if upright else max(returns) < 0.5
