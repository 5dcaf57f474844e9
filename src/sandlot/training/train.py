"""Starts or resumes a run: finds the target, settles the settings, and proves that one step works."""

from __future__ import annotations

import logging
import os
import secrets
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from time import monotonic
from typing import Any

from sandlot.core.errors import CheckpointError, SettingsError
from sandlot.simulation.policies import is_heuristic
from sandlot.training.callbacks import Callback
from sandlot.training.crew import Crew, read_callbacks, with_stopper
from sandlot.training.folder import RunFolder, check_out, is_unused, numbered_runs
from sandlot.training.notes import Notes
from sandlot.training.records import RECORD
from sandlot.training.resume import Earlier
from sandlot.training.run import Run, runs_near
from sandlot.training.seeds import own_global_random
from sandlot.training.settings import RunSettings
from sandlot.training.settings_file import Sources, gather
from sandlot.training.signals import Terminated
from sandlot.training.targets import FORMS, SECOND_ENVIRONMENT, find_target
from sandlot.training.user_code import refuse_while_importing

log = logging.getLogger("sandlot")


def train(
    target: Any = None,
    algorithm: Any = None,
    *,
    steps: int | float | str | None = None,
    seed: int | None = None,
    out: str | os.PathLike[str] | None = None,
    callbacks: Callback | Iterable[Callback] | None = None,
    world: Mapping[str, Any] | None = None,
    config: str | os.PathLike[str] | None = None,
    resume: bool = False,
    force: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Train policies on a target, and leave them in a run folder.

    `target` is a name as the command line takes it, an Agent or Arena class, a Gymnasium factory or
    environment, or an `Environment`. `algorithm` serves every behaviour, or maps behaviours to algorithms
    and to fixed policies: "heuristic", a run's path or an actor. `steps` counts the decisions of those
    that learn. `resume` carries on the run that is in `out`, and `force` replaces it.
    Further keywords are the fields of `RunSettings`, such as `copies`, `stop_at` and `init_from`.
    They win over those in the YAML file `config`.
    """
    named = {"steps": steps, "seed": seed, "world": world}
    settings |= {name: value for name, value in named.items() if value is not None}
    sources = gather(None if config is None else Path(config), options=settings)
    try:
        return train_with(
            sources, target, algorithm, out=out, callbacks=callbacks, resume=resume, force=force, quiet=quiet
        )
    except Terminated as error:
        for note in getattr(error, "__notes__", ()):  # Python shows none of a SystemExit's
            log.warning(note)
        raise


def train_with(
    sources: Sources,
    target: Any = None,
    algorithm: Any = None,
    *,
    out: str | os.PathLike[str] | None = None,
    callbacks: Any = None,
    resume: bool = False,
    force: bool = False,
    quiet: bool = False,
) -> Run:
    """Like `train`, from gathered settings. A `target` or `algorithm` given here wins over theirs."""
    began = monotonic()
    refuse_while_importing()
    if resume and force:
        raise SettingsError("resume carries a run on, and force replaces it. Leave one out.")
    callbacks = read_callbacks(() if callbacks is None else callbacks)
    folder = None if out is None else Path(out).expanduser()
    notes, earlier = Notes(quiet), None
    with sources.blame():
        data = with_stopper(sources.data, callbacks)
    with ExitStack() as stack:
        held = None
        if resume:
            with sources.blame():
                folder, target = _run_to_resume(folder, target, data)
            held = stack.enter_context(closing(RunFolder(folder)))
            earlier = Earlier(held.path, notes)
            sources = sources.over(earlier.sources)
            with sources.blame():
                data = earlier.settings(data, algorithm)
        elif folder:
            check_out(folder, force)
        stack.enter_context(sources.blame())

        settings = RunSettings(**data)
        if earlier:
            earlier.check_settings(settings)
        if target is None and settings.target is not None:
            target = earlier.find_again(settings.target) if earlier else settings.target
        if target is None:
            forgotten = "The run does not remember its target, so name it again. " * resume
            raise SettingsError(f"There is no target to train on. {forgotten}{FORMS}")
        crew = Crew(callbacks, settings, began)
        seed = secrets.randbelow(2**31) if settings.seed is None else settings.seed
        stack.enter_context(own_global_random(seed))
        found = find_target(target, settings, _names_a_heuristic(algorithm, settings))
        if settings.unity and not found.external:
            raise SettingsError(f"It is for Unity, and the target is {found.name}. Leave it out.", ("unity",))
        if settings.stop_at is not None and found.evaluable != "anytime":
            raise SettingsError(SECOND_ENVIRONMENT.format("stop_at"))

        # This imports JAX, which a wrong target or setting need not wait for.
        from sandlot.training.launch import launch

        def take_folder() -> RunFolder:
            return held or stack.enter_context(closing(RunFolder.new(folder, found.name, force)))

        return launch(found, algorithm, settings, seed, crew, earlier, notes, take_folder)


def _names_a_heuristic(algorithm: Any, settings: RunSettings) -> bool:
    named = [*settings.behaviors.values(), *(algorithm.values() if isinstance(algorithm, Mapping) else ())]
    return any(map(is_heuristic, named))


def _run_to_resume(out: Path | None, target: Any, data: dict[str, Any]) -> tuple[Path, Any]:
    """Return the folder and the target. The run is in `out`, or is the target, or is the target's newest."""
    if out is None and _names_a_folder(target):
        out, target = Path(target).expanduser(), None
    if out is None:
        asked = RunSettings(**data)
        if (named := asked.target if target is None else target) is None:
            raise SettingsError("Name the run to resume, as in `sandlot train --resume runs/Roller-1`.")
        name = find_target(named, asked.model_copy(update={"compiled": False})).name
        if not (runs := numbered_runs(name)):
            raise CheckpointError(f"There is no run of {name} in {Path('runs').resolve()}. Name its folder.")
        out = runs[max(runs)]
    if not ((out / RECORD).exists() or is_unused(out)):
        raise CheckpointError(f"There is no run to resume in {out}.{runs_near(out)}")
    return out, target


def _names_a_folder(target: Any) -> bool:
    if not isinstance(target, str):
        return isinstance(target, os.PathLike)
    path = Path(target).expanduser()
    return (path / RECORD).exists() or (len(path.parts) > 1 and ":" not in target.removeprefix(path.drive))
