"""Measures Sandlot's rate against its peers', in turns, with each peer at its best thread setting."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import remembered
from options import Options
from output import figure, megabytes, progress, spread, table, verdict
from process import Job, Result
from threads import Threads

TRIALS = 2  # of each thread setting, so that one disturbed run cannot rule out the best


@dataclass(frozen=True)
class Peer:
    name: str
    job: Job
    candidates: Sequence[Threads]
    target: float | None = None
    """The least ratio of Sandlot's rate to this peer's that we aim for."""


@dataclass(frozen=True)
class Race:
    title: str
    sandlot: Job
    peers: Sequence[Peer]
    work: dict[str, Any]
    """The arguments that every side's job gets, besides a seed."""
    trial: dict[str, Any]
    """Replaces some of `work`, to make the runs that choose a thread setting short."""

    def __call__(self, options: Options) -> str:
        peers, notes = [], []
        for peer in self.peers:
            if problem := peer.job.library.install():
                notes.append(f"{peer.name} was skipped, as it did not install: {problem}")
            else:
                peers.append(_Entrant(peer, self))

        self.sandlot.given(**self.work | self.trial, seed=0).run()  # fills the caches, as peers' trials do
        ours: list[Result] = []
        for seed in range(options.repeats):
            ours.append(_timed("Sandlot", self.sandlot.given(**self.work, seed=seed)))
            for entrant in peers:
                entrant.take_turn(seed)

        rows = [_row("Sandlot", "defaults", ours)]
        for entrant in peers:
            peer, results = entrant.peer, entrant.results
            ratio = _median(ours, "rate") / _median(results, "rate")
            target = verdict(f"{peer.target:g}x", ratio >= peer.target) if peer.target else "none"
            row = _row(peer.name, results[0]["threads"], results)
            rows.append(row | {"Sandlot's ratio": f"{figure(ratio)}x", "Target": target})
            once = " Measured once on this machine, and remembered." if entrant.settled else ""
            notes.append(f"{peer.name}: {peer.job.library.versions}.{once}")
        header = list(rows[-1])
        return "\n\n".join([table(header, ([row.get(key, "") for key in header] for row in rows)), *notes])


class _Entrant:
    """A peer's part in one race."""

    def __init__(self, peer: Peer, race: Race) -> None:
        self.peer = peer
        self.jobs = {threads.label: threads.apply(peer.job).given(**race.work) for threads in peer.candidates}
        kept = remembered.recall(list(self.jobs.values()))
        self.results = [kept] if kept else []
        self.settled = kept is not None
        self.best = kept["threads"] if kept else self._fastest(race.trial)

    def take_turn(self, seed: int) -> None:
        if not self.settled:
            result = _timed(self.peer.name, self.jobs[self.best].given(seed=seed)) | {"threads": self.best}
            self.results.append(result)
            self.settled = seed == 0 and remembered.keep_if_slow(list(self.jobs.values()), result)

    def _fastest(self, trial: dict[str, Any]) -> str:
        rates = [
            (_timed(f"Trying {self.peer.name} ({label})", job.given(**trial, seed=0))["rate"], label)
            for _ in range(TRIALS)
            for label, job in self.jobs.items()
        ]
        return max(rates)[1]


def _timed(name: str, job: Job) -> Result:
    result = job.run()
    progress(f"  {name}: {figure(result['rate'])} steps/s ({result['wall_seconds']:.0f} s)")
    return result


def _median(results: Sequence[Result], key: str) -> float:
    return statistics.median(result[key] for result in results)


def _row(name: str, threads: str, results: Sequence[Result]) -> dict[str, str]:
    row = {"Library": name, "Threads": threads, "Steps/s": spread([result["rate"] for result in results])}
    if "return" in results[0]:
        row["Return"] = spread([result["return"] for result in results])
    # The median, since a peer's first run on a machine also holds its compiler's peak.
    return row | {"Peak memory": megabytes(_median(results, "peak_bytes"))}
