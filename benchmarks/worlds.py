"""Measures the built-in worlds: how fast each one steps, and what it is possible to score in it."""

import statistics
from dataclasses import dataclass

from libraries import ENVPOOL, SANDLOT
from options import Options
from output import figure, progress, spread, table, verdict
from process import Job, Result
from race import Peer, Race, _Entrant
from threads import ENVPOOL_THREADS

AGENTS = 1024
SECONDS = 1.0
TARGET = 1  # times EnvPool's rate, for a compiled world without a camera
SCORED_COPIES = 1000

_SIMULATE = Job(SANDLOT, "in_worlds.simulate", {"agents": AGENTS, "seconds": SECONDS})
_ENVPOOL = Peer("EnvPool", Job(ENVPOOL, "with_envpool.simulate"), ENVPOOL_THREADS)


@dataclass(frozen=True)
class WorldRates:
    title: str = f"The built-in worlds alone, {AGENTS:,} agents, beside EnvPool's cart-pole"

    def __call__(self, options: Options) -> str:
        if problem := ENVPOOL.install():
            return f"Skipped, as EnvPool did not install: {problem}"
        race = Race(self.title, _SIMULATE, [], {"copies": AGENTS, "seconds": SECONDS}, {"seconds": 0.4})
        peer = _Entrant(_ENVPOOL, race)
        runs: dict[bool, list[Result]] = {True: [], False: []}
        for seed in range(options.repeats):
            for compiled, results in runs.items():
                results.append(_SIMULATE.given(seed=seed, compiled=compiled).run())
                progress(f"  Sandlot, compiled={compiled}: {results[-1]['wall_seconds']:.0f} s")
            peer.take_turn(seed)

        theirs = [result["rate"] for result in peer.results]
        rows = []
        for name in runs[True][0]["rates"]:
            compiled, python = ([result["rates"][name] for result in runs[mode]] for mode in (True, False))
            ratio = statistics.median(compiled) / statistics.median(theirs)
            met = verdict(f"{TARGET}x", ratio >= TARGET)
            target = "none: it has a camera" if name in runs[True][0]["cameras"] else met
            rows.append([f"`{name}`", spread(compiled), spread(python), f"{figure(ratio)}x", target])
        rows.append([f"EnvPool's CartPole ({peer.best})", spread(theirs), "", "", ""])
        header = ("World", "Steps/s, compiled", "Steps/s, as Python", "Compiled, to EnvPool", "Target")
        key = "A step is one decision. Actions are random and legal, and drawing them is not timed."
        return f"{table(header, rows)}\n\n{key} {ENVPOOL.versions}."


@dataclass(frozen=True)
class WorldScores:
    title: str = "Returns in the built-in worlds"

    def __call__(self, options: Options) -> str:
        from sandlot.worlds import BUILT_IN  # only once the command has checked that Sandlot is installed

        rows = []
        for name in BUILT_IN:
            job = Job(SANDLOT, "in_worlds.score").given(name=name, copies=SCORED_COPIES, steps=options.steps)
            results = [job.given(seed=seed).run() for seed in range(options.repeats)]
            columns = ("random", "heuristic", "trained", "steps", "seconds")
            rows.append([f"`{name}`", *(spread([result[key] for result in results]) for key in columns)])
            progress(f"  {' | '.join(rows[-1])}")
        header = ("World", "Random", "Heuristic", "Trained with the defaults", "Steps", "Seconds")
        key = (
            f"Own and group rewards in the starting agents' first episodes, over {SCORED_COPIES:,} copies. "
            "Where there are two teams, the other follows the heuristic."
        )
        return f"{table(header, rows)}\n\n{key}"
