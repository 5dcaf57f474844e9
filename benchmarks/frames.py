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
                    took = [1000 * seconds for seconds in result["seconds"]]
                    p99 = sorted(took)[math.ceil(0.99 * len(took)) - 1]
                    target = verdict(f"99% under {LIMIT:.2f}", p99 < LIMIT) if has_target else "none"
                    figures = (result["updates"], statistics.median(took), p99, max(took[1:]), took[0])
                    rows.append([name, state, *map(figure, figures), target])
                    progress("  " + ", ".join(rows[-1]))
        header = ("Game", "Cache", "Updates", "Median", "99th percentile", "Longest after the first", "First")
        return table((*header, "Target"), rows)
