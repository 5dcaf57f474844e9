"""Measures whether Sandlot's peak memory is small, and stays so in a run ten times as long."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass

from options import Options
from output import megabytes, progress, table, verdict
from race import Race

LIMIT_BYTES = 1e9
FLAT = 0.05  # the growth put down to the allocator's chance


@dataclass(frozen=True)
class Memory:
    title: str
    races: Mapping[str, Race]

    def __call__(self, options: Options) -> str:
        header = ("Run", "Steps", "Cold cache", "Warm cache", "Warm, 10x the steps", "Growth", "Target")
        return table(header, [self._row(name, race) for name, race in self.races.items()])

    def _row(self, name: str, race: Race) -> list[str]:
        steps, peaks = race.work["steps"], []
        # Growth is judged between two warm runs, or the compiler's own peak would hide it.
        with tempfile.TemporaryDirectory() as cache:
            job = race.sandlot.given(**race.work, seed=0).caching_in(cache)
            for length in (steps, steps, 10 * steps):
                peaks.append(job.given(steps=length).run()["peak_bytes"])
                progress(f"  {name}, {length:,} steps: {megabytes(peaks[-1])}")
        growth = peaks[2] / peaks[1] - 1
        target = f"under {megabytes(LIMIT_BYTES)}, growth under {FLAT:.0%}"
        met = max(peaks) < LIMIT_BYTES and growth < FLAT
        return [name, f"{steps:,}", *map(megabytes, peaks), f"{growth:+.1%}", verdict(target, met)]
