"""Measures whole short processes, where start-up is nearly all of the time."""

import statistics
import tempfile
from collections import defaultdict
from dataclasses import dataclass

from options import Options
from output import figure, megabytes, progress, spread, table
from process import Job, Result


@dataclass(frozen=True)
class Launch:
    title: str
    sandlot: Job
    bare: Job

    def __call__(self, options: Options) -> str:
        results: dict[str, list[Result]] = defaultdict(list)
        for _ in range(options.repeats):
            with tempfile.TemporaryDirectory() as cache:
                job = self.sandlot.caching_in(cache)
                turns = {"Sandlot, cold cache": job, "Sandlot, warm cache": job, "Imports alone": self.bare}
                for name, turn in turns.items():
                    results[name].append(turn.run())
                    progress(f"  {name}: {figure(results[name][-1]['wall_seconds'])} s")

        floor = statistics.median(result["wall_seconds"] for result in results["Imports alone"])
        rows = []
        for name, runs in results.items():
            seconds, peak = [run["wall_seconds"] for run in runs], max(run["peak_bytes"] for run in runs)
            rows.append(
                [name, spread(seconds), f"{figure(statistics.median(seconds) / floor)}x", megabytes(peak)]
            )
        return table(("Process", "Seconds", "Ratio to the imports", "Peak memory"), rows)
