"""What the command line passes to every benchmark, and what a benchmark is."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Options:
    repeats: int
    steps: int | None
    jobs: int


class Benchmark(Protocol):
    @property
    def title(self) -> str: ...

    def __call__(self, options: Options) -> str:
        """Measure, and return the results as Markdown."""
