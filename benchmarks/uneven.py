"""Measures the training rate where agents decide at different times, or come and go, against lock-step."""

import statistics
from dataclasses import dataclass

from libraries import SANDLOT
from options import Options
from output import figure, megabytes, progress, spread, table, verdict
from process import Job, Result

TARGET = 0.7
STEPS = 2_000_000
PPO = {"rollout_steps": 8192, "minibatch_size": 1024, "passes": 4, "hidden": [64, 64], "discount": 0.99}
TRAIN = Job(SANDLOT, "uneven.train", {"ppo": PPO})
WORLDS = {
    "LockStep": "Lock-step",
    "OutOfPhase": "Period 4, out of phase",
    "MixedPeriods": "Periods 1, 3 and 5",
    "OnRequest": "On request, a quarter of ticks",
    "BirthsAndDeaths": "Births and deaths, a quarter of slots taken",
    "Everything": "Births and deaths, with period 4",
}


@dataclass(frozen=True)
class Uneven:
    title: str = "PPO on compiled arenas of about 8 agents, with uneven decisions and lives"

    def __call__(self, options: Options) -> str:
        steps = options.steps or STEPS
        for world in WORLDS:
            TRAIN.given(world=world, steps=200_000, seed=0).run()  # fills the caches
        results: dict[str, list[Result]] = {world: [] for world in WORLDS}
        for seed in range(options.repeats):
            for world, runs in results.items():
                runs.append(TRAIN.given(world=world, steps=steps, seed=seed).run())
                progress(f"  {WORLDS[world]}: {figure(runs[-1]['rate'])} steps/s")

        rates = {world: [run["rate"] for run in runs] for world, runs in results.items()}
        rows = []
        for world, runs in results.items():
            share = statistics.median(rates[world]) / statistics.median(rates["LockStep"])
            target = "" if world == "LockStep" else verdict(f"{TARGET:.0%}", share >= TARGET)
            rows.append([WORLDS[world], str(runs[0]["copies"]), spread(rates[world]), f"{share:.0%}", target])
        short, long = (
            TRAIN.given(world="Everything", steps=length, seed=0).run()["peak_bytes"]
            for length in (steps, 10 * steps)
        )
        memory = f"Peak memory of the last is {megabytes(short)}, and {megabytes(long)} with 10x the lives."
        return table(("World", "Copies", "Steps/s", "Of lock-step", "Target"), rows) + f"\n\n{memory}"
