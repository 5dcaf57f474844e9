"""Runs some copies of a world: compiled if it can be, else as Python."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sandlot.core.environment import Step
from sandlot.core.errors import CompileError, SettingsError
from sandlot.core.specs import BehaviorSpec
from sandlot.simulation import tick
from sandlot.simulation.copies import Copies
from sandlot.simulation.streams import Streams

logger = logging.getLogger("sandlot")
Seed = int | np.random.SeedSequence


class Engine:
    """`compiled=None` compiles if it can. `heuristics` says whether that command will be used."""

    def __init__(
        self,
        world: type,
        count: int,
        seed: Seed,
        compiled: bool | None,
        parameters: Mapping[str, Any],
        heuristics: bool = False,
    ) -> None:
        arenas_seed, streams_seed, spare_seed = _children(seed, 3)
        self._streams = Streams(streams_seed)
        with self._streams:
            self.copies = Copies(world, count, arenas_seed, parameters)
        self.behaviors = {behavior.name: behavior for behavior in self.copies.behaviors}
        self.specs: dict[str, BehaviorSpec] = {}
        self._run_compiled: Callable[[int], bool] | None = None
        if compiled is not False:
            from sandlot.simulation.compiler.machine import Machine  # Numba is slow to import

            try:
                self._run_compiled = Machine(self.copies, self._streams, heuristics).run
                self._streams = Streams(spare_seed)  # for what still runs as Python
            except CompileError as error:
                if compiled:
                    raise CompileError(f"{world.__name__} cannot be compiled: {error}") from None
                logger.warning("%s runs as Python: %s", world.__name__, error)

    @property
    def compiled(self) -> bool:
        return self._run_compiled is not None

    def run(self, command: int) -> None:
        """Carry out one of the tick's commands."""
        if not (self._run_compiled and self._run_compiled(command)):
            with self._streams:
                tick.run(self.copies, command)

    def take_steps(self) -> dict[str, Step]:
        """Collect what each behaviour has reported since the last call."""
        steps = {}
        for name, behavior in self.behaviors.items():
            if (step := behavior.take_step()) is not None:
                steps[name] = step
                if name not in self.specs:
                    self.specs[name] = behavior.spec()
        return steps


def _children(seed: Seed, count: int) -> list[np.random.SeedSequence]:
    """Like `spawn`, but it leaves the caller's sequence as it was, so one seed always gives one world."""
    if not isinstance(seed, np.random.SeedSequence):
        if not (isinstance(seed, int | np.integer) and seed >= 0):
            raise SettingsError(f"seed must be a whole number, 0 or more, but got {seed!r}.")
        seed = np.random.SeedSequence(seed)
    return np.random.SeedSequence(seed.entropy, spawn_key=seed.spawn_key).spawn(count)
