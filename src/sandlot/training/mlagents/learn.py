"""Carries out what a trainer file and the flags ask for."""

import logging
import secrets
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from time import monotonic
from typing import Any, Literal

from sandlot.bridges.unity.errors import PlayerGoneError
from sandlot.core.errors import CheckpointError, ExportError, Key, SettingsError
from sandlot.core.settings import within
from sandlot.training.crew import Crew
from sandlot.training.folder import RunFolder
from sandlot.training.mlagents.gaps import find_gaps
from sandlot.training.mlagents.names import LOGS, Names
from sandlot.training.mlagents.options import Options
from sandlot.training.mlagents.reading import TrainerFile
from sandlot.training.mlagents.results import NO_TORCH, Results, check_folder, check_run
from sandlot.training.mlagents.translation import algorithm_settings, run_settings
from sandlot.training.notes import Notes
from sandlot.training.resume import Earlier
from sandlot.training.run import Checkpoint
from sandlot.training.settings import OTHERS, RunSettings
from sandlot.training.targets import Target, unity_target

log = logging.getLogger("sandlot")
_THEIR_KEYS: dict[Key, Key] = {("init_from",): (), ("algorithm", "replay_size"): ("buffer_size",)}


class _LoggedNotes(Notes):
    """The summaries take the place of the progress display, but the run's notes are still shown."""

    def show(self, text: str) -> None:
        log.info(text)


def learn(file: TrainerFile, unity: Mapping[str, Any] = {}, partial: bool = False) -> None:
    """Train, or play. `unity` has settings for which ML-Agents has no key. `partial` is `init_partial`."""
    options, run = file.options, file.options.checkpoint_settings
    with file.blame():
        gaps = find_gaps(file)
        donors = _donors(options)
        if not run.inference:
            check_folder(run.folder, run.resume, run.force)
        data = run_settings(options)
        data["unity"] |= unity
        settings = RunSettings(**data, init_partial=partial, device=_device(options))
    build = options.env_settings.env_path
    target = unity_target(build or "", settings, None if run.inference else run.folder.resolve() / LOGS)
    for gap in gaps:
        log.warning(gap.describe(file))
    if run.inference:
        return _play(options, target, settings, donors)
    reminders = [gap.describe(file) for gap in gaps if gap.serious]
    _train(options, target, settings, donors, reminders)


def _train(
    options: Options, target: Target, settings: RunSettings, donors: dict[str, Path], reminders: list[str]
) -> None:
    from sandlot.learning.registry import algorithm_from
    from sandlot.training.launch import launch
    from sandlot.training.mlagents.reporter import Reporter

    run, notes = options.checkpoint_settings, _LoggedNotes(quiet=True)
    algorithms = {name: algorithm_from(algorithm_settings(each)) for name, each in options.behaviors.items()}
    reporter = Reporter(options, Results(run.folder), run.resume)
    with closing(RunFolder.new(run.folder, target.name, force=True)) as folder:
        check_folder(run.folder, run.resume, run.force)  # another run may have come and gone meanwhile
        earlier = Earlier(folder.path, notes) if run.resume else None
        seed = _seed(options, earlier)
        notes.lines += [line for line in reminders if line not in notes.lines]
        first = {name: str(path.resolve()) for name, path in donors.items()}
        changes = {"seed": seed, "init_from": first.pop(OTHERS, None), "init_behaviors": first}
        settings = settings.model_copy(update=changes)
        crew = Crew([reporter], settings, monotonic())
        try:
            ended = launch(target, algorithms, settings, seed, crew, earlier, notes, lambda: folder)
        except SettingsError as error:
            if error.key[:1] == ("budgets",):  # which has an entry for each trainer
                error.message, error.key = options.lacking(str(error.key[1])), ()
            error.key = _THEIR_KEYS.get(error.key, error.key)
            raise
        finally:
            for line in reminders if reporter.began else ():
                log.warning(f"This run was trained without a part of its file. {line}")
        if not reporter.began:
            reporter.export_again(ended.learners)
    log.info(
        f"Trained for {ended.steps:,} steps, {ended.steps_per_second:,.0f} a second. Saved in {run.folder}"
    )
    if reporter.unexported:
        raise ExportError(
            f"There is no final model of {', '.join(reporter.unexported)}. The run is saved, so once the "
            "cause is mended, --resume writes one."
        )


def _play(options: Options, target: Target, settings: RunSettings, donors: dict[str, Path]) -> None:
    from sandlot.training.mlagents.inference import Inference

    run, seed = options.checkpoint_settings, _seed(options, None)
    if run.resume:
        check_run(run.folder, "play")
    inference = Inference(options, {OTHERS: run.folder} if run.resume else donors, seed, settings.device)
    try:
        with target.open(options.env_settings.num_envs, seed) as env:
            inference.play(env)
    except PlayerGoneError as gone:
        if not gone.orderly:
            raise
        log.info(str(gone))


def _seed(options: Options, earlier: Earlier | None) -> int:
    given = options.env_settings.seed
    saved = RunSettings(**earlier.sources.data).seed if earlier else None
    if saved is None:
        return secrets.randbelow(10_000) if given == -1 else given
    if given not in (-1, saved):
        log.warning(f"The seed {given} has no effect: a resumed run goes on with its own, {saved}.")
    return saved


def _donors(options: Options) -> dict[str, Path]:
    """Return, by behaviour or for `OTHERS`, the run or checkpoint whose weights it starts from."""
    run, donors = options.checkpoint_settings, {}
    if run.resume:  # which has weights of its own
        return {}
    if run.donor:
        check_run(run.donor, "start from")
        donors[OTHERS] = run.donor
    for key, trainer in options.trainers():
        if trainer.init_path:
            name = str(key[1]) if key[0] == "behaviors" else OTHERS
            with within(*key, "init_path"):
                donors[name] = _init_path(Path(trainer.init_path).expanduser(), name, run.donor)
    return donors


def _init_path(path: Path, behavior: str, donor: Path | None) -> Path:
    """Find our counterpart of a .pt file: `checkpoint.pt` is the run, and `NAME-STEP.pt` a folder."""
    if donor and len(path.parts) == 1:
        path = donor / Names()[behavior] / path
    place = path.parent.parent if path.name == "checkpoint.pt" else Path(str(path).removesuffix(".pt"))
    if path.suffix == ".pt" and path.is_file():
        raise SettingsError(f"{NO_TORCH} Name a run or a checkpoint of sandlot-learn, or leave it out.")
    try:
        Checkpoint.find(place)
    except CheckpointError as error:
        raise SettingsError(f"{error} {NO_TORCH * (path.suffix == '.pt')}".strip()) from None
    return place


def _device(options: Options) -> Literal["cpu", "gpu"] | None:
    """A GPU that PyTorch could use may be one that JAX cannot, which is no reason to refuse."""
    wanted = options.torch_settings.device
    if wanted in (None, "cpu"):
        return "cpu" if wanted else None
    import jax

    with suppress(RuntimeError):
        if wanted in ("cuda", "cuda:0") and jax.devices("gpu"):
            return "gpu"
    log.warning(
        f"torch_settings.device: JAX has no such device as {wanted!r} here, so one is chosen by size."
    )
    return None
