"""Shows how a run is going, on standard error: live on a terminal, and as plain lines anywhere else."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter

SECONDS_BETWEEN_LINES = 2.0


@dataclass(frozen=True)
class Standing:
    """A run at one moment."""

    steps: int
    budget: int
    seconds: float | None
    returns: Mapping[str, float | None]
    group_returns: Mapping[str, float | None]
    """Only of the behaviours that are in groups."""
    eval_return: float | None

    def describe(self) -> str:
        parts = [f"{short(self.steps)}/{short(self.budget)} steps"]
        for name, value in self.returns.items():
            parts.append(f"{name if len(self.returns) > 1 else 'return'} {score(value)}")
            if name in self.group_returns:
                parts[-1] += f" + group {score(self.group_returns[name])}"
        if self.eval_return is not None:
            parts.append(f"eval {score(self.eval_return)}")
        if self.seconds:
            rate = self.steps / self.seconds
            minutes, seconds = divmod(round(max(0, self.budget - self.steps) / rate), 60)
            parts += [f"{short(rate)} steps/s", f"{minutes}:{seconds:02} left"]
        return "  ".join(parts)


Display = Callable[[Standing], None]


@contextmanager
def display(title: str, quiet: bool) -> Iterator[Display]:
    """Yield a function that shows a standing."""
    if quiet:
        yield lambda standing: None
        return
    print(title, file=sys.stderr)
    with _live() if sys.stderr.isatty() else _lines() as show:
        yield show


def short(number: float) -> str:
    """Write a count in three digits, as 1.25M."""
    rounded = float(f"{number:.3g}")
    size, suffix = next((s for s in ((1e9, "B"), (1e6, "M"), (1e3, "k")) if rounded >= s[0]), (1, ""))
    return f"{rounded / size:g}{suffix}"


def score(value: float | None) -> str:
    return "none" if value is None else f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"


@contextmanager
def _lines() -> Iterator[Display]:
    began = perf_counter()
    due = began + SECONDS_BETWEEN_LINES

    def show(standing: Standing) -> None:
        nonlocal due
        if perf_counter() >= due or standing.steps >= standing.budget:
            print(standing.describe(), file=sys.stderr, flush=True)
            # Long runs write less often.
            due = perf_counter() + min(60, max(SECONDS_BETWEEN_LINES, (perf_counter() - began) / 10))

    yield show


@contextmanager
def _live() -> Iterator[Display]:
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    def show(standing: Standing) -> None:
        row = Table.grid(padding=(0, 2))
        row.add_row(ProgressBar(standing.budget, standing.steps, width=12), Text(standing.describe()))
        live.update(row, refresh=True)

    # With no thread of its own to refresh it, the display costs nothing between our calls.
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    with Live(console=console, auto_refresh=False, redirect_stdout=sys.stdout.isatty()) as live:
        yield show
