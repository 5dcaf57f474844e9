"""Measures whether Sandlot's defaults learn each task, seed by seed."""

import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from options import Options
from output import progress, table, verdict
from process import Job, JobError

SEEDS = range(5)
SEEDS_TO_PASS = 4
MAX_STEPS = 2_000_000


@dataclass(frozen=True)
class Task:
    target: str
    passing: float
    score: Callable[[Sequence[float]], float] = statistics.fmean
    """Turns the returns of the evaluation's episodes into one number."""
    unit: str = ""


@dataclass(frozen=True)
class Learning:
    title: str
    sandlot: Job
    tasks: Sequence[Task]

    def __call__(self, options: Options) -> str:
        rows = []
        pool = ThreadPoolExecutor(options.jobs)
        try:
            outcomes = [pool.map(partial(self._try, task, options.steps), SEEDS) for task in self.tasks]
            for task, by_seed in zip(self.tasks, outcomes, strict=True):
                cells, passes = zip(*by_seed, strict=True)
                count = verdict(f"{sum(passes)} of {len(SEEDS)}", sum(passes) >= SEEDS_TO_PASS)
                rows.append([f"`{task.target}`", f"{task.passing:g}{task.unit}", *cells, count])
        finally:
            pool.shutdown(cancel_futures=True)  # so that Ctrl-C does not wait for the whole queue
        header = ("Task", "To pass", *(f"Seed {seed}" for seed in SEEDS), "Passed")
        key = f"Each cell: score, steps, seconds for the whole process. Runs at a time: {options.jobs}."
        return f"{table(header, rows)}\n\n{key}"

    def _try(self, task: Task, steps: int | None, seed: int) -> tuple[str, bool]:
        """Return one seed's cell of the table, and whether it passed."""
        try:
            result = self.sandlot.given(task=task.target, steps=steps, seed=seed).run()
        except JobError:  # Box2D is missing, say. The other tasks are still worth having.
            return "did not run", False
        score = task.score(result["returns"])
        cell = f"{score:.1f}{task.unit}, {result['steps']:,}, {result['wall_seconds']:.0f} s"
        progress(f"  {task.target}, seed {seed}: {cell}")
        # A run ends on a whole batch, so it may go a little past the budget that it was given.
        return cell, score >= task.passing and (steps or result["steps"]) <= MAX_STEPS
