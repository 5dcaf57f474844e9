"""Shows a run's policies, or a world's heuristics, in a window or a GIF."""

from __future__ import annotations

import itertools
import logging
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sandlot.core.environment import Actor
from sandlot.core.errors import SettingsError
from sandlot.simulation.canvas import check_drawn
from sandlot.simulation.pictures import check_size
from sandlot.simulation.window import NoWindowError, Window
from sandlot.simulation.world import World
from sandlot.training.gif import MAX_BYTES, MAX_SECONDS, Gif
from sandlot.training.saved import SavedRun
from sandlot.training.seeds import derive, own_global_random
from sandlot.training.settings import RunSettings
from sandlot.training.stage import Request, Showing, Stage, as_python, players
from sandlot.training.targets import Target, find_target
from sandlot.training.user_code import refuse_while_importing
from sandlot.worlds import BUILT_IN

log = logging.getLogger("sandlot")
GIF_SECONDS = 20


def watch(
    run: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    episodes: Any = None,
    ticks: Any = None,
    seed: int = 0,
    speed: float = 1.0,
    size: int | tuple[int, int] = 600,
    sample: bool = False,
    latest: bool = False,
    force: bool = False,
    target: Any = None,
    world: Mapping[str, Any] | None = None,
    algorithm: Any = None,
) -> Showing:
    """Show the best policies of a run in a window. Given a world in place of a run, show its heuristics.

    With `out`, or where there is no screen, write a GIF. It stops after `episodes` or `ticks`; without
    either, a window runs until it is closed and a GIF for 20 seconds. `sample`, `latest`, `target`,
    `world` and `algorithm` are as in `evaluate`.
    """
    refuse_while_importing()
    request, size = Request(episodes=episodes, ticks=ticks, seed=seed, speed=speed), check_size(size)
    with own_global_random(request.seed):
        if _is_run(run):
            saved = SavedRun(run, latest, target, world, algorithm, compiled=False)
            found = _drawable(saved.target, saved.settings)
        else:
            saved, found = None, _find_world(run, target, world or {})
        with found.open(1, derive(request.seed, "episodes")) as env:
            stage = Stage(env, found.name, request, size)
            if stage.arena is not None:
                check_drawn(stage.arena)
            with _open_screen(found.name, out, force) as screen:
                stage.screen = screen
                _watch(stage, players(env, saved, sample, request.seed))
    return stage.result(screen.path if isinstance(screen, Gif) else None)


def _watch(stage: Stage, actor_for: Callable[[str], Actor]) -> None:
    """An episode is over when all who decided at its start have ended theirs."""
    gif = stage.screen if isinstance(stage.screen, Gif) else None
    seconds = math.inf if stage.request.episodes or stage.request.ticks else GIF_SECONDS
    playing: set[tuple[str, int]] = set()
    for news in stage.steps(actor_for):
        for name, step in news.items():
            stage.score(name, step)
        if playing:
            playing -= {(name, slot) for name, step in news.items() for slot in step.endings.slot.tolist()}
            if not playing:
                stage.count_episode()
        if not playing:
            playing = {(name, slot) for name, step in news.items() for slot in step.decisions.slot.tolist()}
        if gif and gif.seconds >= seconds:
            break
    if gif and gif.closed:
        log.warning(
            f"A GIF stops at {MAX_SECONDS} seconds or {MAX_BYTES // 10**6} MB. A higher speed fits more in."
        )


def _is_run(given: Any) -> bool:
    if not isinstance(given, str):
        return isinstance(given, os.PathLike)
    path = Path(given).expanduser()
    if path.is_dir():  # a folder may share its name with a built-in world
        return given not in BUILT_IN or any(path.glob("*.json"))
    return len(path.parts) > 1 and ":" not in given.removeprefix(path.drive) and path.suffix != ".py"


def _find_world(given: Any, target: Any, world: Mapping[str, Any]) -> Target:
    if target is not None:
        raise SettingsError(f"target replaces the world of a run, but {given!r} is not a run.")
    found = find_target(given, RunSettings(world=dict(world), compiled=False))
    if not isinstance(found.source, World):
        raise SettingsError(f"{found.name} has no heuristic to show. Train on it, and watch the run.")
    return found


def _drawable(found: Target, settings: RunSettings) -> Target:
    if found.external:
        raise SettingsError(
            "Unity draws its own scenes. To see the policy there, use `sandlot eval` or export it."
        )
    # A lambda, a partial or a nested function has no address.
    maker = found.address or getattr(found.source, "maker", None)
    if isinstance(found.source, World) or maker is None:
        return as_python(found)
    rendering = settings.model_copy(update={"world": {**settings.world, "render_mode": "rgb_array"}})
    try:
        return find_target(maker, rendering)
    except SettingsError:  # its maker takes no render_mode, but may well set one itself
        return found


def _open_screen(name: str, out: str | os.PathLike[str] | None, force: bool) -> Window | Gif:
    if out is not None:
        return Gif(Path(out).expanduser(), force)
    try:
        return Window(name)
    except NoWindowError as reason:
        stem = name.replace("/", "-")
        paths = (Path(f"{stem}-{number}.gif") for number in itertools.count(1))
        path = next(path for path in paths if not os.path.lexists(path))
        log.warning(f"{reason}\nWriting {path} instead.")
        return Gif(path)
