"""What a callback is told about a run, and what it can do to it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from sandlot.core.environment import Environment
    from sandlot.core.returns import Episodes
    from sandlot.core.statistics import Summary
    from sandlot.learning.learner import Learner
    from sandlot.training.episodes import Evaluation
    from sandlot.training.settings import Plan

Logs = dict[str, Any]


class Training(Protocol):
    """A run that is under way."""

    @property
    def path(self) -> Path: ...

    @property
    def settings(self) -> Plan: ...

    @property
    def environment(self) -> Environment: ...

    @property
    def steps(self) -> int: ...

    @property
    def budget(self) -> int:
        """The steps at which it ends, unless a behaviour with a budget of its own has yet to appear."""

    @property
    def timings(self) -> Mapping[str, float]:
        """`seconds`, and where they have gone."""

    @property
    def behavior_steps(self) -> Mapping[str, int]:
        """Each learning behaviour's part of `steps`."""

    @property
    def metrics(self) -> Mapping[str, Logs]:
        """By behaviour, those of the epoch so far."""

    @property
    def learners(self) -> Mapping[str, Learner]: ...

    @property
    def stop_reason(self) -> str | None: ...

    def stop(self, reason: str = ..., reached: Evaluation | None = None) -> None:
        """End the run once this round of callbacks is over. `reached` shows that a goal has been met."""

    def evaluate(self, episodes: int = ...) -> Evaluation:
        """Play fresh episodes with the policies as they are. It changes nothing in training."""

    def pause_at(self, behavior: str, steps: int) -> None:
        """Have `on_progress` run as soon as a learning behaviour has made so many steps."""

    def gather_statistics(self) -> None:
        """Have `on_statistics` run now, with what the world has recorded since it last did."""

    def save(self) -> None:
        """Save a checkpoint after the next round of callbacks."""

    def keep(self, label: str) -> None:
        """Keep the next checkpoint under a label, in place of the one that has had it."""

    def release(self, label: str) -> None:
        """Let the checkpoint under a label go, unless something else keeps it."""

    @property
    def kept(self) -> dict[str, Path]:
        """The checkpoints that have a label."""


class Callback:
    """Override the hooks that you need. Epochs count from 0."""

    run: Training = None  # type: ignore[assignment]
    """Set before `on_fit_begin`. None in a loop of your own."""

    def on_fit_begin(self) -> None:
        """Runs whenever training starts, and so also on resuming, ahead of `set_state`."""

    def on_progress(self) -> None:
        """Runs between steps, about five times a second, and when a behaviour appears."""

    def on_episodes_end(self, behavior: str, episodes: Episodes) -> None:
        """Runs within each step that ends some, so keep it quick. They have `returns` and `lengths`."""

    def on_statistics(self, statistics: Mapping[str, Summary]) -> None:
        """Gets what the world has recorded since the last call, at least once in each epoch."""

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        """`logs` is the epoch's line of metrics. What is added to it gets logged, and can be monitored."""

    def on_fit_end(self) -> None:
        """Runs once the last checkpoint is saved, also after an error or an interruption."""

    def get_state(self) -> Any:
        """Return what a resumed run should hand to `set_state`: plain data and NumPy arrays."""

    def set_state(self, state: Any) -> None:
        """Take up what `get_state` returned. Tuples have become lists."""
