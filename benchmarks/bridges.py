"""Measures the bridges: the cost of a step through one, and learning across them in both directions."""

import statistics
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from libraries import SANDLOT, SB3
from options import Options
from output import figure, progress, spread, table, verdict
from process import HERE, Job

COPIES = 1024
SECONDS = 1.5
_ONE = Job(SANDLOT, "with_bridges.step_one", {"seconds": SECONDS})
_MANY = Job(SANDLOT, "with_bridges.step_many", {"seconds": SECONDS, "copies": COPIES})
_THEIR_MANY = Job(SANDLOT, "with_gymnasium.simulate", {"seconds": SECONDS, "copies": COPIES, "seed": 0})
# The first of each group is what the others are compared with.
_STEPPERS = {
    1: {
        "Gymnasium's CartPole-v1": _ONE.given(ours=False),
        "`as_gymnasium`, compiled": _ONE.given(ours=True),
        "`as_gymnasium`, as Python": _ONE.given(ours=True, compiled=False),
    },
    COPIES: {
        "Gymnasium's SyncVectorEnv": _THEIR_MANY.given(mode="sync"),
        "Gymnasium's NumPy cart-pole": _THEIR_MANY.given(mode="vector_entry_point"),
        "`as_gymnasium_vector`, compiled": _MANY.given(compiled=True),
        "`as_gymnasium_vector`, as Python": _MANY.given(compiled=False),
    },
}


@dataclass(frozen=True)
class Stepping:
    title: str = "Cart-pole through Gymnasium's interfaces"

    def __call__(self, options: Options) -> str:
        rows = []
        for copies, jobs in _STEPPERS.items():
            rates: dict[str, list[float]] = {name: [] for name in jobs}
            for _ in range(options.repeats):
                for name, job in jobs.items():
                    rates[name].append(job.run()["rate"])
                    progress(f"  {name}: {figure(rates[name][-1])} steps/s")
            first = statistics.median(next(iter(rates.values())))
            for name, values in rates.items():
                rows.append(
                    [name, f"{copies:,}", spread(values), f"{figure(statistics.median(values) / first)}x"]
                )
        return table(("Environment", "Copies", "Steps/s", "Ratio to the first with as many copies"), rows)


@dataclass(frozen=True)
class LearningAGame:
    """Each seed must beat random play by `margin` of the size of its return."""

    title: str = "Learning mpe2's simple_spread with the defaults"
    env_id: str = "mpe/simple_spread"
    margin: float = 0.2

    def __call__(self, options: Options) -> str:
        rows = []
        for seed in range(options.repeats):
            at_random = Job(SANDLOT, "with_bridges.play_at_random").given(env_id=self.env_id, seed=seed).run()
            job = Job(SANDLOT, "with_sandlot.learn").given(
                task=f"pettingzoo:{self.env_id}", steps=options.steps
            )
            trained = job.given(seed=seed).run()
            floor, score = (statistics.fmean(result["returns"]) for result in (at_random, trained))
            progress(f"  seed {seed}: {score:.1f}, and {floor:.1f} at random")
            target = verdict(f"{self.margin:.0%} better", score >= floor + self.margin * abs(floor))
            work = f"{trained['steps']:,}", f"{trained['wall_seconds']:.0f}"
            rows.append([str(seed), f"{floor:.1f}", f"{score:.1f}", *work, target])
        return table(("Seed", "Random return", "Trained return", "Steps", "Seconds", "Target"), rows)


@dataclass(frozen=True)
class PeerLearning:
    """`score` turns the returns of `world` into a percentage."""

    score: Callable[[Sequence[float]], float]
    title: str = "Stable-Baselines3's PPO on `roller`, through `as_gymnasium`"
    world: str = "roller"
    steps: int = 250_000
    passing: float = 95

    def __call__(self, options: Options) -> str:
        if problem := SB3.install() or _install_sandlot_beside_the_peer():
            return f"Skipped, as an install failed: {problem}"
        result = Job(SB3, "with_sb3.learn_world").given(world=self.world, steps=self.steps, seed=0).run()
        before, after = self.score(result["untrained"]), self.score(result["returns"])
        header = ("Steps", "Steps/s", "Score before", "Score after", "Target")
        row = [f"{self.steps:,}", figure(result["rate"]), f"{before:.0f}%", f"{after:.0f}%"]
        row.append(verdict(f"{self.passing:g}%", after >= self.passing))
        return f"{table(header, [row])}\n\n{SB3.versions}."


def _install_sandlot_beside_the_peer() -> str | None:
    command = [
        SB3.python,
        "-m",
        "pip",
        "install",
        "--disable-pip-version-check",
        "--editable",
        str(HERE.parent),
    ]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    return (
        (done.stderr.strip() or f"exit status {done.returncode}").splitlines()[-1]
        if done.returncode
        else None
    )
