"""Measures what `academy.step()` takes out of a frame, while agents learn in a game at 60 frames a second."""

import math
import statistics
import tempfile
from dataclasses import dataclass

from libraries import SANDLOT
from options import Options
from output import figure, progress, table, verdict
from process import Job

LIMIT = 1000 / 60 / 4  # milliseconds
SECONDS = 30
PLAY = Job(SANDLOT, "frames.play", {"seconds": SECONDS})
GAMES = {
    "16 agents": (PLAY.given(agents=16, uneven=False), True),
    "16 that die, 0 to 16 deciding": (PLAY.given(agents=16, uneven=True), True),
    "64 that die, 0 to 64 deciding": (PLAY.given(agents=64, uneven=True), False),
}


@dataclass(frozen=True)
class Frames:
    title: str = f"`academy.step()` in milliseconds, while learning for {SECONDS} s at 60 frames a second"

    def __call__(self, options: Options) -> str:
        rows = []
        for name, (job, has_target) in GAMES.items():
            with tempfile.TemporaryDirectory() as cache:
                for state in ("cold", "warm"):
                    result = job.caching_in(cache).run()
                    took, worked = ([1000 * x for x in result[key]] for key in ("seconds", "cpu_seconds"))
                    figures = (statistics.median(took), _p99(took), _p99(worked), max(took[1:]), took[0])
                    target = verdict(f"99% under {LIMIT:.2f}", _p99(took) < LIMIT) if has_target else "none"
                    rows.append([name, state, str(result["updates"]), *map(figure, figures), target])
                    progress("  " + ", ".join(rows[-1]))
        # On a busy machine a frame also waits for a core, which its thread's CPU time leaves out.
        times = ("Median", "p99", "p99 of CPU time", "Longest after the first", "First")
        return table(("Game", "Cache", "Updates", *times, "Target"), rows)


def _p99(values: list[float]) -> float:
    return sorted(values)[math.ceil(0.99 * len(values)) - 1]
