"""A saved run, ready to be played again: its world, and who drives each behaviour."""

import logging
import os
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from sandlot.core.environment import Actor, Environment
from sandlot.core.errors import SettingsError
from sandlot.simulation.policies import HEURISTIC, as_policy, check_policy, names_onnx
from sandlot.training.disk import SETTINGS
from sandlot.training.fixed import fixed_actor, fixed_by
from sandlot.training.records import RECORD, Record
from sandlot.training.run import Checkpoint, Run, algorithms_of
from sandlot.training.seeds import derive
from sandlot.training.settings import RunSettings, merged
from sandlot.training.settings_file import gather
from sandlot.training.targets import Target, find_target

log = logging.getLogger("sandlot")


class SavedRun:
    """Imports a run's world, and loads its policies. The arguments are those of `evaluate`.

    `compiled=False` spares the wait for a world that is imported anew.
    """

    def __init__(
        self,
        run: str | os.PathLike[str],
        latest: bool = False,
        target: Any = None,
        world: Mapping[str, Any] | None = None,
        algorithm: Any = None,
        compiled: bool | None = None,
    ) -> None:
        self.checkpoint = Checkpoint.find(run, latest)
        self.target, self.settings = _find_world(run, self.checkpoint, target, world or {}, compiled)
        self.learners = self.checkpoint.load_all(algorithm=algorithm or algorithms_of(run))
        self._actors = run.actors if isinstance(run, Run) else {}
        self._alone = len(self.learners) == 1 and not self.checkpoint.fixed

    def trained(self, env: Environment) -> list[str]:
        """Return the behaviours of `env`, once it is reset, that the run's trained policies play."""
        names = [name for name in self.learners if name not in self.checkpoint.fixed]
        if self._alone and names[0] not in {*env.behaviors, *self.target.behavior_names}:
            # A single policy may drive a single behaviour of any name.
            return [name for name in env.behaviors if name not in fixed_by(env)][:1] or names
        return names

    def actor_for(self, env: Environment, name: str, sample: bool = False, seed: int = 0) -> Actor:
        """Return who plays a behaviour that has appeared in `env`. Only trained policies ever `sample`."""
        trained = name in self.trained(env)
        learner = next(iter(self.learners.values())) if self._alone and trained else self.learners.get(name)
        given: Actor | str | None
        if learner is not None:
            check_policy(learner, name, env.behaviors[name])
            given = learner.actor(sample and trained, derive(seed, f"actor {name}"))
        else:
            given = HEURISTIC if name in self.checkpoint.heuristic else deepcopy(self._actors.get(name))
            if (
                given is None
                and isinstance(file := self.settings.behaviors.get(name), str)
                and names_onnx(file)
            ):
                given = as_policy(file, name)
        actor = fixed_actor(env, name, given)
        if actor is None:
            raise SettingsError(f"The world has the behaviour {name!r}, for which the run holds no policy.")
        return actor


def _find_world(
    run: Any, checkpoint: Checkpoint, target: Any, world: Mapping[str, Any], compiled: bool | None
) -> tuple[Target, RunSettings]:
    if isinstance(run, Run) and target is None and not world:
        return run.target, run.settings
    folder = next((path for path in checkpoint.path.parents[:3] if (path / RECORD).exists()), None)
    sources = gather(settings_file_of(folder, checkpoint) if folder else None)
    with sources.blame():
        saved = RunSettings(**sources.data)
    # A world that compiled once may not any more, and that is no reason to refuse it.
    if compiled is None and not saved.compiled:
        compiled = saved.compiled
    changes = {"world": merged({"world": saved.world}, {"world": world})["world"], "compiled": compiled}
    settings = saved.model_copy(update=changes)
    heuristics = bool(checkpoint.heuristic)
    if target is not None:
        return find_target(target, settings, heuristics), settings
    if folder is None or settings.target is None:
        raise SettingsError(
            f"{os.fspath(run)} does not remember its world, which had no name to be imported by, or "
            "arguments that a file cannot hold. Name it with --target, or pass target= and world=."
        )
    record = Record.read(folder)
    found = find_target(moved(settings.target, Path(record.home), folder), settings, heuristics)
    now = set(found.files.values())
    # A run started from Python knows fewer of its files than an import finds, so only its own are compared.
    if changed := [Path(file).name for file, digest in record.files.items() if digest not in now]:
        log.warning(f"The world's source has changed since training: {', '.join(changed)}.")
    return found, settings


def settings_file_of(folder: Path, checkpoint: Checkpoint | None) -> Path | None:
    """Return a run's settings file, or else the copy in its checkpoint."""
    places = [folder, checkpoint.path] if checkpoint else [folder]
    return next((place / SETTINGS for place in places if (place / SETTINGS).exists()), None)


def moved(address: str, home: Path, folder: Path) -> str:
    """Follow a world's file that was moved or copied along with the run."""
    where, _, name = address.rpartition(":")
    file = Path(where)
    if not where.endswith(".py"):
        return address
    for old, new in zip([home, *home.parents], [folder, *folder.parents], strict=False):
        if file.is_relative_to(old):
            if (there := new / file.relative_to(old)).is_file():
                return f"{there}:{name}"
            break
    if not file.is_file():
        raise SettingsError(
            f"The run's world was in {file}, which is gone. Name its new place with --target."
        )
    return address
