"""A run's callbacks, the user's and those that its settings ask for, in the order that they run."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from typing import Any

from sandlot.core.errors import Key, SettingsError
from sandlot.core.returns import Episodes
from sandlot.core.settings import within
from sandlot.core.statistics import Summary
from sandlot.training.callbacks import Callback, Logs, Training
from sandlot.training.controls import KeepBest, KeepRecent, StopAtReturn, TimeLimit
from sandlot.training.early_stopping import EarlyStopping
from sandlot.training.monitors import Monitor
from sandlot.training.settings import RunSettings

log = logging.getLogger("sandlot")


def read_callbacks(given: Any) -> list[Callback]:
    callbacks = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for each in callbacks:
        if not isinstance(each, Callback):
            kind = isinstance(each, type) and issubclass(each, Callback)
            hint = f"Pass {each.__name__}(), not the class." if kind else "Derive it from sandlot.Callback."
            raise SettingsError(f"callbacks holds {each!r}, which is no Callback. {hint}")
    return callbacks


def with_stopper(settings: Mapping[str, Any], callbacks: Iterable[Callback]) -> dict[str, Any]:
    """Add the setting that stands for an `EarlyStopping`, so that a run's saved settings repeat it."""
    if not (stopper := _plain_stopper(callbacks)):
        return dict(settings)
    asked = RunSettings(early_stopping=settings.get("early_stopping")).early_stopping
    if asked not in (None, stopper.settings):
        raise SettingsError("callbacks holds an EarlyStopping too. Leave one out.", ("early_stopping",))
    return {**settings, "early_stopping": stopper.settings.model_dump()}


class Crew:
    """`began` is when the time limit started, on the monotonic clock."""

    def __init__(self, given: list[Callback], settings: RunSettings, began: float) -> None:
        self.stoppers = [each for each in given if isinstance(each, EarlyStopping)]
        self.others = [each for each in given if not isinstance(each, EarlyStopping)]
        """The user's own. They may add metrics, and so go first."""
        plain = _plain_stopper(given)
        self.needs_python = any(each is not plain for each in given)
        """Whether a settings file cannot say it all."""
        if (asked := settings.early_stopping) and not plain:
            name = asked.monitor or settings.monitor or "eval_return"
            shares_mode = asked.mode == "auto" and settings.monitor in (None, name)
            mode = settings.monitor_mode if shares_mode else asked.mode
            with within("early_stopping", "monitor"):
                self.stoppers.insert(0, EarlyStopping(name, asked.min_delta, asked.patience, mode))
        self.named = bool(settings.monitor or settings.monitor_mode != "auto" or self.stoppers)
        """Whether the user has said which metric counts. It then decides alone which policy is the best."""
        self.monitor = _monitor(settings, self.stoppers)

        self._all = [
            *self.others,
            *self.stoppers,
            KeepBest(self.monitor),
            KeepRecent(settings.keep_checkpoints),
        ]
        if settings.stop_at is not None:
            self._all.append(StopAtReturn(settings.stop_at))
        if settings.time_limit is not None:
            self._all.append(TimeLimit(settings.time_limit, began))

    def followed(self, plateau: bool) -> dict[Monitor, Key]:
        """Return the metrics that need a value in each epoch, with the setting that names each.

        Patience and a `plateau` schedule count epochs, and a named metric alone picks the best of them.
        """
        stoppers: dict[Monitor, Key] = {each.monitor: ("early_stopping", "monitor") for each in self.stoppers}
        if self.named or plateau:
            stoppers.setdefault(self.monitor, ("monitor",))
        return stoppers

    @contextmanager
    def attached(self, run: Training) -> Iterator[None]:
        """Call `on_fit_begin`, and in the end `on_fit_end` for each that has begun."""
        begun: list[Callback] = []
        try:
            for callback in self._all:
                callback.run = run
                callback.on_fit_begin()
                begun.append(callback)
            yield
        finally:
            with ExitStack() as stack:  # an error in one keeps none of the others from running
                for callback in self._all:
                    stack.callback(setattr, callback, "run", None)
                for callback in reversed(begun):
                    stack.callback(callback.on_fit_end)

    def on_progress(self) -> None:
        for callback in self._all:
            callback.on_progress()

    def on_episodes_end(self, behavior: str, episodes: Episodes) -> None:
        for callback in self.others:
            callback.on_episodes_end(behavior, episodes)

    def on_statistics(self, statistics: Mapping[str, Summary]) -> None:
        for callback in self.others:
            callback.on_statistics(statistics)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        for callback in self._all:
            callback.on_epoch_end(epoch, logs)

    def get_state(self) -> dict[str, Any]:
        return {key: deepcopy(callback.get_state()) for key, callback in self._by_key().items()}

    def set_state(self, state: Mapping[str, Any], scores_stand: bool) -> None:
        """Without `scores_stand`, those that compare scores begin anew."""
        callbacks = self._by_key()
        for key, saved in state.items():
            callback, kind = callbacks.get(key), key.rpartition(" ")[0]
            if callback is None and key not in _FROM_SETTINGS:
                log.warning(f"The run had the callback {kind}, and goes on without it.")
            stale = isinstance(callback, EarlyStopping | KeepBest) and not scores_stand
            if callback is not None and saved is not None and not stale:
                callback.set_state(saved)

    def _by_key(self) -> dict[str, Callback]:
        """A callback is known by its class's name, and its place among those of that name."""
        counts: Counter[str] = Counter()
        callbacks = {}
        for callback in self._all:
            name = type(callback).__name__
            counts[name] += 1
            callbacks[f"{name} {counts[name]}"] = callback
        return callbacks


def best_went_by(state: Mapping[str, Any]) -> Any:
    """Return the `Monitor.key` that picked the best policy, from a crew's saved state."""
    return state[f"{KeepBest.__name__} 1"]["monitor"]


def stopped_early(state: Mapping[str, Any]) -> bool:
    """Tell from a crew's saved state whether patience had run out."""
    stoppers = (saved for key, saved in state.items() if key.startswith(EarlyStopping.__name__))
    return any(isinstance(saved, dict) and saved.get("stopped") for saved in stoppers)


_FROM_SETTINGS = {f"{kind.__name__} 1" for kind in (EarlyStopping, StopAtReturn, TimeLimit)}


def _monitor(settings: RunSettings, stoppers: list[EarlyStopping]) -> Monitor:
    if settings.monitor or not stoppers:
        with within("monitor"):
            return Monitor.of(settings.monitor or "eval_return", settings.monitor_mode)
    monitor = stoppers[0].monitor
    if settings.monitor_mode not in ("auto", monitor.mode):
        raise SettingsError(f"Early stopping has {monitor.mode!r} for {monitor.name}.", ("monitor_mode",))
    return monitor


def _plain_stopper(callbacks: Iterable[Callback]) -> EarlyStopping | None:
    return next((each for each in callbacks if type(each) is EarlyStopping), None)
