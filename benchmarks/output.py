"""Markdown for the results, and progress lines that stay out of it."""

import statistics
import sys
from collections.abc import Iterable, Sequence


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def figure(value: float) -> str:
    """Write three significant digits, which is more than a timing can bear."""
    return f"{float(f'{value:.3g}'):,.10g}"


def spread(values: Sequence[float]) -> str:
    """Write the median, then the lowest and highest."""
    median = figure(statistics.median(values))
    return median if len(values) == 1 else f"{median} ({figure(min(values))} to {figure(max(values))})"


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB"


def verdict(target: str, met: bool) -> str:
    return f"{target}: {'met' if met else '**missed**'}"
