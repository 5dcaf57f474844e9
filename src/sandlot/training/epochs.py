"""Divides a run into epochs. Each ends with a chance to evaluate, the callbacks, and a checkpoint."""

import os
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

from sandlot.bridges.unity.errors import PlayerGoneError
from sandlot.training.episodes import Evaluation
from sandlot.training.evaluation import warn_if_capped
from sandlot.training.followed import Followed
from sandlot.training.judge import Score
from sandlot.training.logs import plain_line
from sandlot.training.metrics import metrics_line, plain_statistics
from sandlot.training.notes import Notes
from sandlot.training.progress import Display, Standing
from sandlot.training.records import BEST, Status
from sandlot.training.run import Run
from sandlot.training.session import Session
from sandlot.training.signals import Signals, handled_by
from sandlot.training.verdict import Verdict, best_leads, evaluate_latest, reach_verdict

SECONDS_BETWEEN_LOOKS = 0.2  # at the display, the callbacks and signals
SAVING_SHARE, ALWAYS_SAVED_EPOCHS, QUICK_SAVE_SECONDS = 0.1, 100, 1.0


class Epochs:
    """A run from its first step to its result. `as_asked` says that the epochs' length was given."""

    def __init__(self, run: Session, followed: Followed, notes: Notes, resumed: bool, as_asked: bool) -> None:
        self._always_saved = ALWAYS_SAVED_EPOCHS if as_asked else 0
        self.run, self._followed, self._notes = run, followed, notes
        self._signals = Signals()
        self._unsaved = not resumed
        self._saved_at = self._save_seconds = 0.0
        self._before: dict[str, Any] | None = None  # the run's state, while the end of an epoch changes it
        self._returns: dict[str, float | None] = {}
        self._group_returns: dict[str, float | None] = {}
        self._eval_return: float | None = None

    def train(self, show: Display) -> Run:
        """Go on until the budget is spent or a callback says stop. Whatever happens, leave a checkpoint."""
        with handled_by(self._signals):
            try:
                return self._report(self._train(show))
            except BaseException as error:
                with self._signals.held():
                    self._rescue(error)
                    raise

    def _train(self, show: Display) -> Verdict:
        run, plan = self.run, self.run.settings
        while run.stop_reason is None and run.ended_at < run.budget:
            # Epochs end on multiples of their length, so overshooting one does not shift the next.
            end = (run.epochs + 1) * plan.epoch_steps
            with self._working():
                self._unsaved = True
                try:
                    run.loop.run(min(end, run.budget), SECONDS_BETWEEN_LOOKS)
                except PlayerGoneError as gone:
                    if not gone.orderly:
                        raise
                    run.stop("the player was stopped")
            with self._signals.held():  # a callback's state is saved as this leaves it
                show(self._standing())
                run.crew.on_progress()
            if run.steps >= min(end, run.budget) and (verdict := self._end_epoch()):
                return verdict
            if run.save_wanted:
                with self._working():
                    self._save(run.get_state())
        if self._unsaved:
            with self._working():
                self._save(run.get_state())
        verdict = reach_verdict(run)
        with self._signals.held():
            run.folder.update(**self._outcome(verdict))
        return verdict

    def _end_epoch(self) -> Verdict | None:
        """Until the save, all that this changes is in `_before`. So a run can break off anywhere in it."""
        run, loop, plan = self.run, self.run.loop, self.run.settings
        with self._signals.held():
            run.gather_statistics()
            self._before = run.get_state()
        run.epochs, run.ended_at = max(run.epochs + 1, run.steps // plan.epoch_steps), run.steps
        epoch, last = run.epochs - 1, run.steps >= run.budget

        by_behavior = run.metrics
        lengths = [metrics["length"] or loop.calls for metrics in by_behavior.values()]
        run.judge.credit(loop.decisions, loop.calls, min(max(lengths), plan.eval_max_steps))
        result = final = None
        # Unless somebody follows the small evaluations, the final one will do for the last epoch.
        if plan.evaluate and run.target.evaluable == "anytime" and (plan.eval_every or not last):
            result = run.judge.score_if_due(run.policies, run.epochs, loop.updates)
        if last and result is None:
            result = final = evaluate_latest(run)
        self._eval_return = result.mean if result else self._eval_return

        timings = run.timings
        logs = metrics_line(epoch, run.steps, timings["seconds"], by_behavior, result, self._followed.several)
        logs |= timings | plain_statistics("statistics", run.statistics)
        run.crew.on_epoch_end(epoch, logs)
        line = plain_line(logs | {"steps": run.steps})
        followed = self._followed.read(logs, loop)
        if BEST in run.labels:
            run.judge.best = Score.of(result) if result else None
        verdict = reach_verdict(run, final) if last or run.stop_reason else None
        changes = self._outcome(verdict) if verdict else {"use_best": best_leads(run, result)}

        run.statistics = {}
        state = run.get_state()
        with self._working():
            self._before, self._unsaved = None, False  # if this save fails, the previous one has to stand
            for name, behavior in loop.behaviors.items():
                behavior.begin_epoch()
                if behavior.trainee:
                    behavior.trainee.end_epoch(epoch, followed[name])
            if verdict or run.labels or run.save_wanted or self._can_afford_saving():
                self._save(state, line, **changes)
            else:
                run.folder.log(line)
                self._unsaved = True
        return verdict

    def _can_afford_saving(self) -> bool:
        """Very short epochs, or a huge replay store, must not make saving the bulk of a run."""
        if self.run.epochs <= self._always_saved and self._save_seconds < QUICK_SAVE_SECONDS:
            return True
        return perf_counter() - self._saved_at >= self._save_seconds / SAVING_SHARE

    def _save(self, state: dict[str, Any], line: dict[str, Any] | None = None, **changes: Any) -> None:
        run, began = self.run, perf_counter()
        save = run.to_save(state, run.folder.lines + (line is not None))
        run.folder.save(save, line, run.labels, notes=tuple(self._notes.lines), **changes)
        run.labels, run.save_wanted, self._unsaved = set(), False, False
        self._saved_at = perf_counter()
        self._save_seconds = self._saved_at - began

    def _outcome(self, verdict: Verdict) -> dict[str, Any]:
        run = self.run
        spent = run.steps >= run.budget
        status: Status = "reached" if run.reached else "finished" if spent else "stopped"
        where = f"after epoch {run.epochs - 1}" if run.steps == run.ended_at else f"in epoch {run.epochs}"
        return {
            "status": status,
            "stop_reason": None if status == "finished" else f"Stopped {where}: {run.stop_reason}.",
            "use_best": verdict.earlier is not None,
            "eval_return": verdict.result.mean if verdict.result else None,
        }

    def _report(self, verdict: Verdict) -> Run:
        run, record = self.run, self.run.folder.record
        result: Evaluation | None = verdict.result
        if result:
            warn_if_capped(result, "eval_max_steps")
        for name, behavior in run.loop.behaviors.items():
            behavior.warn_if_untrained(name)
        if record.stop_reason:
            self._notes.show(record.stop_reason)
        record = record.model_copy(update={"notes": tuple(self._notes.lines)})
        learners, seconds = verdict.earlier or run.policies, run.timings["seconds"]
        return Run.of(
            run.path, record, run.steps, seconds, learners, run.settings, run.target, run.roster.actors
        )

    def _rescue(self, error: BaseException) -> None:
        """Save what has been learnt. A learner only ever holds the weights of a whole, finite update."""
        run, folder = self.run, self.run.folder
        if folder.replacing:
            error.add_note(f"No epoch was completed, so {run.path} still holds the earlier run.")
            return
        failed = isinstance(error, Exception) and self._signals.first is None
        if self._unsaved and not self._signals.repeated:
            if self._before:
                run.labels = set()  # they were earned by an epoch that will end again
            try:
                self._save(self._before or run.get_state())
            except Exception as problem:
                error.add_note(f"No further checkpoint could be saved: {problem}")
        ended = folder.record.status != "running"
        folder.break_off(failed)
        if ended:
            error.add_note(f"The run had ended, and is saved in {run.path}.")
        elif folder.record.latest:
            error.add_note(f"The run is saved as of {folder.record.latest}. {how_to_resume(run)}")

    def _standing(self) -> Standing:
        run, loop = self.run, self.run.loop
        for name, behavior in loop.behaviors.items():
            if behavior.episodes or name not in self._returns:
                self._returns[name] = behavior.mean("return")
                if behavior.grouped:
                    self._group_returns[name] = behavior.mean("group_return")
        known = all(trainee.compile_seconds is not None for trainee in loop.trainees.values())
        seconds = run.timings["seconds"] if known else None
        return Standing(run.steps, run.budget, seconds, self._returns, self._group_returns, self._eval_return)

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Count the time, and keep a signal from landing in the middle."""
        began = perf_counter()
        with self._signals.held():
            try:
                yield
            finally:
                self.run.clock += perf_counter() - began


def how_to_resume(run: Session) -> str:
    if run.settings.target is None or run.crew.needs_python or run.roster.needs_python:
        return f"To carry on, call train again with out={str(run.path)!r} and resume=True."
    path = subprocess.list2cmdline([run.path]) if os.name == "nt" else shlex.quote(str(run.path))
    return f"To carry on: sandlot train --resume {path}"
