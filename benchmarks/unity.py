"""`sandlot-learn` beside the real `mlagents-learn`, with one configuration and one player. No Unity runs."""

import math
import statistics
import sys
import tempfile
from dataclasses import dataclass, replace

from jobs.with_unity import CYCLE, TAG, TRAINER
from libraries import SANDLOT, Library
from machine import CORES
from options import Options
from output import figure, progress, spread, table, verdict
from process import Job, JobError
from race import Peer, Race
from threads import TORCH_THREADS, Threads

MLAGENTS = Library(
    ("mlagents", "torch", "grpcio"),
    ("mlagents==1.1.0",),
    ("python=3.10.12", "pip", "pytorch-cpu=2.1.2", "numpy=1.23.5", "setuptools<80"),
)
TRAINERS = {"mlagents-learn": MLAGENTS, "sandlot-learn": SANDLOT}
DEMOS = {"roller": "vector", "connect_four": "discrete, with masks", "gridworld": "image"}
STRETCH = 4  # Sandlot is timed over this many times the updates, since it would be done in a second
# This build of PyTorch has a second pool of threads, in OpenBLAS. With both at work it is many times slower.
ONE_BLAS = {"OPENBLAS_NUM_THREADS": "1"}
PEER_THREADS = [
    *(replace(threads, variables=ONE_BLAS) for threads in TORCH_THREADS),
    Threads(f"threads=1, {CORES} in OpenBLAS", {"threads": 1}, {"OPENBLAS_NUM_THREADS": str(CORES)}),
]


def _job(trainer: str, function: str) -> Job:
    library, arguments = TRAINERS[trainer], {"trainer": trainer, "python": sys.executable}
    return Job(library, f"with_unity.{function}", arguments, ONE_BLAS if library is MLAGENTS else {})


@dataclass(frozen=True)
class UnitySpeed:
    title: str = "`sandlot-learn` with 3DBall's PPO settings, against a player that costs almost nothing"

    def __call__(self, options: Options) -> str:
        cycles, parts = max(2, (options.steps or 8 * CYCLE) // CYCLE), []
        for agents, target in ((12, 10), (256, 20)):
            peer = Peer("mlagents-learn", _job("mlagents-learn", "speed"), PEER_THREADS, target)
            ours = _job("sandlot-learn", "speed").given(stretch=STRETCH)
            bare = Peer("gRPC alone", ours.given(trainer="gRPC alone"), [Threads("defaults")])
            race = Race(self.title, ours, [peer, bare], {"agents": agents, "cycles": cycles}, {"cycles": 2})
            parts.append(f"With {agents} agents:\n\n{race(options)}")
        return "\n\n".join(parts)


@dataclass(frozen=True)
class UnityLearning:
    title: str = "Both trainers on `sandlot serve balance`, with 12 agents and 3DBall's PPO settings"

    def __call__(self, options: Options) -> str:
        if problem := MLAGENTS.install():
            raise JobError(f"mlagents did not install. {problem}")
        steps = options.steps or TRAINER["max_steps"]
        if steps < 2 * TRAINER["summary_freq"]:
            raise JobError(f"--steps must be at least {2 * TRAINER['summary_freq']:,}, to get a report.")
        return "\n\n".join([_demos(), _returns(steps, options.repeats), f"Peer: {MLAGENTS.versions}."])


def _demos() -> str:
    with tempfile.TemporaryDirectory() as folder:
        given = {"folder": folder, "worlds": list(DEMOS)}
        ours = Job(SANDLOT, "with_unity.write_demos", given).run()["demos"]
        theirs = Job(MLAGENTS, "with_unity.read_demos", given).run()["demos"]
    for world in DEMOS:
        if not all(
            math.isclose(theirs[world][key], value, rel_tol=1e-5) for key, value in ours[world].items()
        ):
            raise JobError(f"In {world}.demo, mlagents reads {theirs[world]}, and Sandlot {ours[world]}.")
    rows = [(f"`{world}`", kind, str(theirs[world]["records"]), "the same") for world, kind in DEMOS.items()]
    return table(("Demo written by Sandlot", "Kind", "Records", "Sums by mlagents' loader"), rows)


def _returns(steps: int, repeats: int) -> str:
    every = TRAINER["summary_freq"]
    curves: dict[str, list[dict[int, float]]] = {trainer: [] for trainer in TRAINERS}
    seconds: dict[str, list[float]] = {trainer: [] for trainer in TRAINERS}
    for seed in range(repeats):
        for trainer in TRAINERS:
            result = _job(trainer, "learn").given(steps=steps, seed=seed).run()
            # A report may come a batch late. One at the end of the run, between two others, is left out.
            curve = {step - step % every: value for step, value in result["curve"] if step % every < 100}
            curves[trainer].append(curve)
            seconds[trainer].append(result["wall_seconds"])
            progress(
                f"  {trainer}, seed {seed}: {figure(curve[max(curve)])} ({result['wall_seconds']:.0f} s)"
            )

    marks = sorted(set.intersection(*(set(curve) for each in curves.values() for curve in each)))
    values = {
        f"At {mark:,} steps": [[curve[mark] for curve in each] for each in curves.values()]
        for mark in sorted({marks[(len(marks) - 1) // part] for part in (8, 4, 2, 1)})
    }
    values["Mean of all reports"] = [
        [statistics.fmean(map(curve.get, marks)) for curve in each] for each in curves.values()
    ]
    rows = [
        [name, spread(theirs), spread(ours), verdict("as high", _as_high(ours, theirs))]
        for name, (theirs, ours) in values.items()
    ]
    rows.append(["Seconds, with start-up", *map(spread, seconds.values()), ""])
    return table((f"`{TAG}`", *TRAINERS, "Target"), rows)


def _as_high(ours: list[float], theirs: list[float]) -> bool:
    """Sums of float32 rewards differ in their last digits, even when both have the most that can be had."""
    return statistics.median(ours) >= statistics.median(theirs) - 1e-3
