"""The thread settings that each peer is tried with."""

from dataclasses import dataclass, field, replace
from typing import Any

from machine import CAN_PIN, CORES
from process import Job


@dataclass(frozen=True)
class Threads:
    label: str
    arguments: dict[str, Any] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    pinned: bool = False

    def apply(self, job: Job) -> Job:
        job = job.given(**self.arguments)
        return replace(job, variables=job.variables | self.variables, pinned=self.pinned)


def _also_pinned(threads: Threads) -> list[Threads]:
    pinned = replace(threads, label=f"{threads.label}, pinned to one core", pinned=True)
    return [threads, pinned] if CAN_PIN and CORES > 1 else [threads]


def _pool(threads: int, batches: int) -> Threads:
    return Threads(f"threads={threads}, batches={batches}", {"threads": threads, "batches": batches})


def _torch(threads: int) -> Threads:
    return Threads(f"threads={threads}", {"threads": threads})


_SEVERAL = sorted({min(2, CORES), CORES // 2, CORES} - {0, 1})

PLAIN_THREADS = _also_pinned(Threads("defaults"))
XLA_THREADS = [*PLAIN_THREADS, Threads("one XLA thread", variables={"PJRT_NPROC": "1"})]
TORCH_THREADS = [*_also_pinned(_torch(1)), *map(_torch, _SEVERAL)]
ENVPOOL_THREADS = [
    *_also_pinned(_pool(1, 1)),
    _pool(1, 2),
    *(_pool(threads, batches) for threads in _SEVERAL for batches in (1, 2, 4)),
]
