"""Exports a run's policies, when asked to or at the end of training."""

from __future__ import annotations

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from sandlot.core.errors import SettingsError, suggest
from sandlot.training.callbacks import Callback
from sandlot.training.run import Checkpoint, load

if TYPE_CHECKING:
    from sandlot.export.exporter import Exporter

log = logging.getLogger("sandlot")


def export_policy(
    run: Any,
    out: str | os.PathLike[str],
    *,
    behavior: str | None = None,
    unity: bool = False,
    latest: bool = False,
    algorithm: Any = None,
) -> Path:
    """Write a `Learner`, or the policy that `load` gives for a run, as an ONNX file. Return its path.

    With `unity`, the file has the tensors that the ML-Agents package expects.
    """
    if not hasattr(run, "decide"):
        run = load(run, behavior, latest=latest, algorithm=algorithm, device="cpu")
    elif behavior is not None or latest or algorithm is not None:
        raise SettingsError(
            "behavior, latest and algorithm choose a policy from a run. A Learner takes none."
        )
    from sandlot.export.exporter import Exporter

    return Exporter(run, unity).write(out)


class Export(Callback):
    """Export each trained policy when the run ends, as BEHAVIOUR.onnx in the run folder, or in `out`.

    A policy that cannot be exported is refused as the run starts. A later failure is only logged.
    """

    def __init__(
        self, out: str | os.PathLike[str] | None = None, *, behavior: str | None = None, unity: bool = False
    ) -> None:
        """`out` is a folder, or an .onnx file for the only behaviour or the one that `behavior` names."""
        self.out = None if out is None else Path(out).expanduser().absolute()
        self.behavior, self.unity = behavior, unity
        self.paths: dict[str, Path] = {}
        """By behaviour, the files that have been written."""
        self._exporters: dict[str, Exporter | None] = {}

    def on_fit_begin(self) -> None:
        self.paths, self._exporters = {}, {}
        learners = self.run.learners
        if self.behavior is not None and self.behavior not in learners:
            hint = suggest(self.behavior, learners)
            raise SettingsError(f"Export names {self.behavior!r}, which is no behaviour that learns. {hint}")
        for name in self._waiting():
            self._prove(name)

    def on_progress(self) -> None:
        for name in self._waiting():  # it has appeared late, when there is training to lose
            self._exporters[name] = None
            try:
                self._prove(name)
            except Exception as error:
                log.warning(f"{name} will not be exported: {error}")

    def on_fit_end(self) -> None:
        self.on_progress()
        for name, exporter in self._exporters.items():
            try:
                if exporter is not None:
                    chosen = Checkpoint.find(self.run.path).load(
                        name, "cpu", self.run.learners[name].algorithm
                    )
                    self.paths[name] = exporter.write(self._path(name), chosen)
            except Exception as error:
                log.warning(f"{name} was not exported: {error} The run in {self.run.path} is unharmed.")

    def _waiting(self) -> list[str]:
        wanted = (name for name in self.run.learners if self.behavior in (None, name))
        return [name for name in wanted if name not in self._exporters]

    def _prove(self, name: str) -> None:
        from sandlot.export.exporter import Exporter, check_place

        if self._one_file and any(self._exporters.values()):
            raise SettingsError(
                f"{self.out} holds one policy, but the behaviours {list(self.run.learners)} learn. "
                "Give Export a folder, or behavior=."
            )
        check_place(self._path(name))
        exporter = Exporter(self.run.learners[name], self.unity)
        exporter.check(brief=True)
        self._exporters[name] = exporter

    @property
    def _one_file(self) -> bool:
        return self.out is not None and self.out.suffix.lower() == ".onnx"

    def _path(self, name: str) -> Path:
        if self.out is not None and self._one_file:
            return self.out
        # A name may come from a player, and must not lead out of the folder.
        safe = "".join(each if each.isalnum() else quote(each, safe=" ") for each in name)
        return (self.out or self.run.path) / f"{safe}.onnx"
