"""Checks that a run logs the metrics which its callbacks and schedules follow, and reads them."""

from collections.abc import Collection

from sandlot.core.settings import within
from sandlot.training.callbacks import Logs
from sandlot.training.crew import Crew
from sandlot.training.loop import Loop
from sandlot.training.metrics import metric_names
from sandlot.training.monitors import names_in
from sandlot.training.roster import Roster


class Followed:
    """Refuses a name at once if it can, and else at the end of the first epoch that could have logged it.

    `behaviors` are those known at the start. With `evaluates` the run can do that along the way, and with
    `records` its environment has statistics.
    """

    def __init__(
        self,
        crew: Crew,
        roster: Roster,
        behaviors: Collection[str],
        *,
        evaluates: bool,
        records: bool,
        more_may_come: bool,
    ) -> None:
        self.several = len(behaviors) > 1
        """Whether metrics are named for their behaviour."""
        self._crew, self._more_may_come = crew, more_may_come
        self._unseen = crew.followed(roster.has_plateau)
        reported = {name: roster.reported(name) for name in behaviors}
        self._names = metric_names(reported, evaluates)
        for monitor, key in self._unseen.items():
            with within(*key):
                if monitor.evaluated and not evaluates:
                    monitor.refuse(self._names, "This run does not evaluate along the way.")
                if crew.others or roster.has_own_algorithms:  # which may log anything
                    continue
                if monitor.recorded and not records:
                    monitor.refuse(self._names, "This environment records no statistics.")
                monitor.check(self._names, complete=not more_may_come)

    def read(self, logs: Logs, loop: Loop) -> dict[str, float | None]:
        """Return, by behaviour, the value that its plateau schedule follows."""
        if self._unseen:
            logged = names_in(logs)
            self._unseen = {
                monitor: key for monitor, key in self._unseen.items() if monitor.name not in logged
            }
            complete = not self._more_may_come and all(each.updates for each in loop.trainees.values())
            for monitor, key in self._unseen.items():
                with within(*key):
                    monitor.check([*dict.fromkeys([*self._names, *logged])], complete)
        shared = self._crew.monitor.read(logs)
        if self._crew.named:
            return dict.fromkeys(loop.behaviors, shared)
        return {name: logs.get(f"{name}/eval_return", shared) for name in loop.behaviors}
