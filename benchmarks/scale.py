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

_STEP = Job(SANDLOT, "crowds.step", {"seconds": 1.0})
_WORLDS = {"Births and deaths": "mortals", "Rays": "lookers"}
_LIVES = {
    "`spawn`, compiled": (Job(SANDLOT, "crowds.spawn"), 1_000_000),
    "`Academy.add`": (Job(SANDLOT, "crowds.add"), 20_000),
}


@dataclass(frozen=True)
class Scale:
    title: str = "Nanoseconds for each agent's step, compiled, by the number of agents"

    def __call__(self, options: Options) -> str:
        rows = []
        for label, world in _WORLDS.items():
            for layout, size in ((f"Copies of {SMALL_ARENA}", SMALL_ARENA), ("One arena", None)):
                costs = [self._costs(world, agents, size or agents, options.repeats) for agents in AGENTS]
                medians = [statistics.median(each) for each in costs]
                ratio = max(medians) / min(medians)
                target = verdict(f"{TARGET}x", ratio <= TARGET)
                rows.append([label, layout, *map(spread, costs), f"{figure(ratio)}x", target])
        return table(("World", "As", *(f"{n:,}" for n in AGENTS), "Dearest to cheapest", "Target"), rows)

    def _costs(self, world: str, agents: int, size: int, repeats: int) -> list[float]:
        """The repeats share a process, since building a large crowd takes far longer than timing it."""
        result = _STEP.given(world=world, size=size, copies=agents // size, repeats=repeats).run()
        costs = [1e9 / rate for rate in result["rates"]]
        progress(f"  {world}, {agents:,} by {size:,}: {spread(costs)} ns ({result['wall_seconds']:.0f} s)")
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
