"""Divides a run into epochs, and ends each with a checkpoint, a chance to evaluate and a line of metrics."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from time import perf_counter

from sandlot.core.environment import Actor, Environment
from sandlot.core.errors import CheckpointError
from sandlot.learning.learner import Learner
from sandlot.training.episodes import Evaluation, play
from sandlot.training.evaluation import warn_if_capped
from sandlot.training.folder import CHECKPOINTS, SETTINGS, RunFolder, Status
from sandlot.training.interrupts import interrupt_deferred
from sandlot.training.judge import Judge, beats
from sandlot.training.loop import Loop
from sandlot.training.metrics import metrics_line, plain_statistics, take_statistics
from sandlot.training.progress import Display, Standing
from sandlot.training.roster import Roster
from sandlot.training.run import Checkpoint, Run
from sandlot.training.seeds import derive
from sandlot.training.settings import Plan
from sandlot.training.settings_file import to_yaml
from sandlot.training.targets import Target

SECONDS_BETWEEN_LOOKS = 0.2  # at the display and at Ctrl-C


class Epochs:
    """A run from its first step to its result."""

    def __init__(self, loop: Loop, roster: Roster, target: Target, plan: Plan, folder: RunFolder) -> None:
        self.loop, self.roster, self.target, self.folder = loop, roster, target, folder
        self.plan = plan
        self.judge = Judge(self._play, plan)
        self.epoch = 0
        self._clock = 0.0
        loop.restart_timings()  # the first step was start-up
        self._evaluated_at = 0  # updates
        self._returns: dict[str, float | None] = {}
        self._group_returns: dict[str, float | None] = {}
        self._in_settings: list[str] | None = None
        self._write_settings()

    @property
    def seconds(self) -> float:
        return self._clock - self.loop.compile_seconds

    @property
    def learners(self) -> dict[str, Learner]:
        return self.loop.learners | self.roster.fixed_learners

    def run(self, show: Display) -> Run:
        """Train until the budget is spent or `stop_at` is reached. Whatever happens, leave a checkpoint."""
        try:
            while True:
                self._collect(show)
                if run := self._end_epoch():
                    return run
        except BaseException as error:
            self._rescue(error)
            raise

    def _collect(self, show: Display) -> None:
        loop, length = self.loop, self.plan.epoch_steps
        # Epochs end on multiples of their length, so overshooting one does not shift the next.
        end = min(loop.budget, (self.epoch + 1) * length)
        while True:
            with self._working():
                loop.run(end, SECONDS_BETWEEN_LOOKS)
                if loop.steps >= loop.budget:
                    loop.finish()
            show(self._standing())
            if loop.steps >= end:
                self.epoch = max(self.epoch + 1, loop.steps // length)
                return

    def _standing(self) -> Standing:
        loop, last = self.loop, self.judge.last
        for name, behavior in loop.behaviors.items():
            if behavior.episodes or name not in self._returns:
                self._returns[name] = behavior.mean("return")
                if behavior.grouped:
                    self._group_returns[name] = behavior.mean("group_return")
        # Until a second update, the time that the first spent compiling is unknown.
        seconds = None if loop.updates == 1 else self.seconds
        eval_return = last.mean if last else None
        return Standing(loop.steps, loop.budget, seconds, self._returns, self._group_returns, eval_return)

    def _end_epoch(self) -> Run | None:
        loop = self.loop
        with self._working():
            self._save()
        by_behavior = {name: behavior.end_epoch() for name, behavior in loop.behaviors.items()}
        lengths = [metrics["length"] or loop.calls for metrics in by_behavior.values()]
        self.judge.credit(loop.decisions, loop.calls, min(max(lengths), self.plan.eval_max_steps))

        run = result = None
        if loop.steps >= loop.budget:
            result, run = self._finish()
        elif self._is_evaluation_due():
            result, run = self._evaluate()
        line = metrics_line(self.epoch, loop.steps, self.seconds, by_behavior, result)
        self.folder.log(line | loop.timings | plain_statistics("statistics", take_statistics(loop.env)))
        return run

    def _is_evaluation_due(self) -> bool:
        allowed = self.plan.evaluate and self.target.evaluable == "anytime"
        return allowed and self.loop.updates > self._evaluated_at and self.judge.can_afford

    def _evaluate(self) -> tuple[Evaluation, Run | None]:
        self._evaluated_at = self.loop.updates
        result = self.judge.score(self.learners)
        if confirmed := self.judge.confirm(self.learners):
            return confirmed, self._close("reached", confirmed)
        # Where several behaviours learn, a return says as much about the others as about its own policy.
        if len(self.loop.learners) == 1 and self.judge.best:
            best = self.folder.record.latest if self.judge.best is result else self.folder.record.best
            self.folder.update(best=best, use_best=beats(self.judge.best, result))
        return result, None

    def _finish(self) -> tuple[Evaluation | None, Run]:
        if not self.plan.evaluate or self.target.evaluable == "never":
            return None, self._close("finished", None)
        best, earlier = self.folder.record.best, None
        if best and len(self.loop.learners) == 1:
            algorithms = {name: learner.algorithm for name, learner in self.learners.items()}
            earlier = Checkpoint.find(self.folder.path / CHECKPOINTS / best).load_all(
                self.plan.device, algorithms
            )
        result, rival = self.judge.settle(self.learners, earlier)
        if rival and beats(rival, result):
            return result, self._close("finished", rival, earlier)
        return result, self._close("finished", result)

    def _close(
        self, status: Status, result: Evaluation | None, earlier: dict[str, Learner] | None = None
    ) -> Run:
        """Record the outcome: the policy to load is the latest, unless an `earlier` one has beaten it."""
        record, eval_return = self.folder.record, result.mean if result else None
        best = record.best if earlier else record.latest
        self.folder.update(status=status, best=best, use_best=bool(earlier), eval_return=eval_return)
        if result:
            warn_if_capped(result, "eval_max_steps")
        for name, behavior in self.loop.behaviors.items():
            behavior.warn_if_untrained(name)
        return Run(
            self.folder.path,
            status,
            self.loop.steps,
            self.seconds,
            eval_return,
            self.plan.compiled,
            earlier or self.learners,
            self.plan,
            self.target,
            self.roster.actors,
        )

    def _rescue(self, error: BaseException) -> None:
        """Save what has been learnt. A learner only ever holds the weights of a whole, finite update."""
        if self.folder.replacing:
            error.add_note(f"No epoch was completed, so {self.folder.path} still holds the earlier run.")
            return
        try:
            self._save()
            self.folder.update(status="interrupted" if isinstance(error, KeyboardInterrupt) else "failed")
        except (OSError, CheckpointError) as problem:
            error.add_note(f"No further checkpoint could be saved: {problem}")
        else:
            error.add_note(f"The policy so far is saved in {self.folder.path}")

    def _save(self) -> None:
        self._write_settings()
        self.folder.save(self.loop.steps, self.learners, self.roster.fixed, self.roster.heuristic)

    def _write_settings(self) -> None:
        """Write them at the start, and again when a behaviour has appeared."""
        learners = self.loop.learners
        if list(learners) != self._in_settings:
            self._in_settings = list(learners)
            self.plan = self.plan.model_copy(update=self.roster.as_settings(learners, self.folder.path))
            self.folder.write(SETTINGS, to_yaml(self.plan.model_dump()))

    def _play(self, learners: Mapping[str, Learner], episodes: int, purpose: str) -> Evaluation:
        def actor_for(env: Environment, name: str) -> Actor:
            return (
                learners[name]
                if name in learners
                else self.roster.stand_in(env, name, self.target, self.plan)
            )

        seed, max_steps = derive(self.plan.seed, purpose), self.plan.eval_max_steps
        return play(
            self.target,
            actor_for,
            lambda _: self.loop.learners,
            episodes=episodes,
            seed=seed,
            max_steps=max_steps,
        )

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Count the time, and keep Ctrl-C from landing in the middle."""
        began = perf_counter()
        with interrupt_deferred():
            yield
        self._clock += perf_counter() - began
