"""Measures whether a step costs the same in a crowd of any size, and whether the dead cost memory."""

import statistics
from dataclasses import dataclass

from libraries import SANDLOT
from memory import FLAT
from options import Options
from output import figure, megabytes, progress, spread, table, verdict
from process import Job

AGENTS = (100, 1000, 10_000, 100_000)
SMALL_ARENA = 10
TARGET = 3  # the dearest step, over the cheapest
LIVING = 1000

_STEP = Job(SANDLOT, "crowds.step", {"seconds": 1.0, "compiled": True})
_MORTALS, _LOOKERS = _STEP.given(world="mortals"), _STEP.given(world="lookers")
# Each with the size of its arenas, or None for a single one.
_CROWDS = {
    f"Births and deaths, arenas of {SMALL_ARENA}": (_MORTALS, SMALL_ARENA),
    "Births and deaths, one arena": (_MORTALS, None),
    "The same, as Python": (_MORTALS.given(compiled=False), None),
    f"Rays, arenas of {SMALL_ARENA}": (_LOOKERS, SMALL_ARENA),
    "Rays, one arena": (_LOOKERS, None),
}
_LIVES = {
    "`spawn`, compiled": (Job(SANDLOT, "crowds.spawn"), 1_000_000),
    "`Academy.add`": (Job(SANDLOT, "crowds.add"), 20_000),
}


@dataclass(frozen=True)
class Scale:
    title: str = "Nanoseconds for each agent's step, by the number of agents"

    def __call__(self, options: Options) -> str:
        rows = []
        for label, (job, size) in _CROWDS.items():
            costs = [self._costs(job, agents, size or agents, options.repeats) for agents in AGENTS]
            medians = [statistics.median(each) for each in costs]
            rise, ratio = max(medians) / medians[0], max(medians) / min(medians)
            target = verdict(f"{TARGET}x", ratio <= TARGET)
            rows.append([label, *map(spread, costs), f"{figure(rise)}x", f"{figure(ratio)}x", target])
        ratios = f"Dearest to {AGENTS[0]}", "Dearest to cheapest"
        return table(("World", *(f"{n:,}" for n in AGENTS), *ratios, "Target"), rows)

    def _costs(self, job: Job, agents: int, size: int, repeats: int) -> list[float]:
        """The repeats share a process, since building a large crowd takes far longer than timing it."""
        result = job.given(size=size, copies=agents // size, repeats=repeats).run()
        costs = [1e9 / rate for rate in result["rates"]]
        progress(f"  {agents:,} by {size:,}: {spread(costs)} ns ({result['wall_seconds']:.0f} s)")
        return costs


@dataclass(frozen=True)
class Turnover:
    title: str = f"Peak memory with {LIVING:,} agents alive, by how many have lived"

    def __call__(self, options: Options) -> str:
        rows = []
        for label, (job, lives) in _LIVES.items():
            # The first run fills the cache, or the compiler's own peak would hide any growth.
            _, few, many = (job.given(living=LIVING, lives=count).run() for count in (1, lives, 10 * lives))
            growth = many["peak_bytes"] / few["peak_bytes"] - 1
            cells = [
                cell for run in (few, many) for cell in (figure(run["lives"]), megabytes(run["peak_bytes"]))
            ]
            rows.append([label, *cells, f"{growth:+.1%}", verdict(f"under {FLAT:.0%}", growth < FLAT)])
            progress(f"  {' | '.join(rows[-1])}")
        return table(("Born by", "Lives", "Memory", "Lives", "Memory", "Growth", "Target"), rows)
