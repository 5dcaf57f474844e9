"""Runs some copies of a world: compiled if it can be, else as Python."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from sandlot.core.errors import CheckpointError, CompileError, SettingsError
from sandlot.simulation import tick
from sandlot.simulation.arena import Arena
from sandlot.simulation.copies import Copies
from sandlot.simulation.stored import Tree
from sandlot.simulation.streams import Streams

if TYPE_CHECKING:
    from sandlot.simulation.compiler.machine import Machine

logger = logging.getLogger("sandlot")
Seed = int | np.random.SeedSequence


class Engine:
    """`compiled=None` compiles if it can. `interactive` means that a user's code holds the objects.

    `heuristics` compiles those too, and `timed` measures each hook. `like` runs other copies of the
    same world, and makes compiling quicker.
    """

    def __init__(
        self,
        world: type[Arena],
        count: int,
        seed: Seed,
        compiled: bool | None,
        parameters: Mapping[str, Any],
        *,
        interactive: bool = False,
        heuristics: bool = False,
        timed: bool = False,
        like: Engine | None = None,
    ) -> None:
        arenas_seed, streams_seed, spare_seed = _children(seed, 3)
        self.streams = Streams(streams_seed)
        """Enter it to run hooks as Python."""
        with self.streams:
            self.copies = Copies(world, count, arenas_seed, parameters, timed)
        self.routes = self.copies._all_routes
        self.routes.list_specs()
        self.scripted: set[str] = like.scripted if like else set()
        """The behaviours whose heuristics have run, here or in other copies of the world."""
        self._required = compiled
        self._interactive = interactive
        self._machine: Machine | None = None
        self._ran_as_python = False
        if compiled is not False and not find_spec("numba"):  # a game may ship without it
            self._fall_back("Numba is not installed.")
        elif compiled is not False:
            from sandlot.simulation.compiler import machine  # Numba is slow to import

            wanted: list[Any] = [tick.repopulate] if interactive else []
            if interactive or heuristics or set(self.routes.types.values()) != {"default"}:
                wanted.append(tick.run_heuristics)
            spare = Streams(spare_seed)
            try:
                self._machine = machine.Machine(
                    self.copies, self.streams, spare, wanted, like._machine if like else None
                )
                self.streams = spare
            except CompileError as error:
                self._fall_back(str(error))

    @property
    def compiled(self) -> bool:
        return self._machine is not None

    def run(self, command: int) -> None:
        """Carry out one of the tick's commands."""
        # In training, none of the user's own Python runs between ticks to change a constant.
        if self._machine and (reason := self._machine.outdated(self._interactive)):
            self._fall_back(reason)
        if self._machine and self._machine.runs(command):
            self._machine.run(command)
        else:
            self._ran_as_python = True
            with self.streams:
                tick.run(self.copies, command)

    def snapshot(self) -> Tree:
        return {
            "count": len(self.copies.arenas),
            "machine": self._exact_machine().snapshot(),
            "copies": self.copies.snapshot_outside_heap(),
            "routes": self.routes.snapshot(),
        }

    def restore(self, saved: Tree) -> None:
        machine = self._exact_machine()
        if self.copies.arenas[0]._match.started:
            raise CheckpointError("the world has already begun")
        if saved["count"] != (count := len(self.copies.arenas)):
            raise CheckpointError(f"the world was saved with {saved['count']} copies, but now has {count}")
        machine.restore(saved["machine"])
        self.copies.restore_outside_heap(saved["copies"])
        self.routes.restore(saved["routes"])

    def _exact_machine(self) -> Machine:
        """Python code may keep its state anywhere, so only a world in which none has run can be saved."""
        if not self._machine or self._machine.outdated(self._interactive):
            raise CheckpointError("the world runs as Python")
        if self._ran_as_python:
            raise CheckpointError("the world's heuristics run as Python")
        if self._machine.ran_python:
            raise CheckpointError("the arguments of set_model or add_writer call Python code")
        return self._machine

    def release(self) -> None:
        """Leave every object as plain Python. Some may be the user's globals."""
        if self._machine:
            self._machine.release()

    def go_on_as_python(self, reason: str) -> None:
        if machine := self._machine:
            self._fall_back(reason)
            machine.release()

    def _fall_back(self, reason: str) -> None:
        if self._required:
            raise CompileError(f"{self.copies.name} cannot run compiled: {reason}") from None
        logger.warning("%s runs as Python: %s", self.copies.name, reason)
        self._machine = None


def _children(seed: Seed, count: int) -> list[np.random.SeedSequence]:
    """Like `spawn`, but it leaves the caller's sequence as it was, so one seed always gives one world."""
    if not isinstance(seed, np.random.SeedSequence):
        if not (isinstance(seed, int | np.integer) and seed >= 0):
            raise SettingsError(f"seed must be a whole number, 0 or more, but got {seed!r}.")
        seed = np.random.SeedSequence(seed)
    return np.random.SeedSequence(seed.entropy, spawn_key=seed.spawn_key).spawn(count)
