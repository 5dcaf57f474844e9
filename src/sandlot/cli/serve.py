"""`sandlot serve`. It finds the target here, since a bridge knows nothing of targets."""

import logging
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from sandlot.cli.output import explain, report
from sandlot.core.errors import SettingsError, suggest

if TYPE_CHECKING:
    from sandlot.training.targets import Target

log = logging.getLogger("sandlot")
EDITOR_PORT = 5004


def serve(
    target: str,
    /,
    *,
    port: Annotated[int, Parameter(name=("--port", "--mlagents-port"))] = EDITOR_PORT,
    host: str = "127.0.0.1",
    copies: int = 1,
    name: Annotated[list[str] | None, Parameter(json_list=False)] = None,
    assignments: Annotated[list[str] | None, Parameter(name="--set", json_list=False)] = None,
    wait: float = 60.0,
    log_file: Annotated[
        str | None, Parameter(name=("--log-file", "-logFile", "-logfile"), allow_leading_hyphen=True)
    ] = None,
    no_graphics: Annotated[bool, Parameter(name="-nographics", show=False)] = False,
    batch_mode: Annotated[bool, Parameter(name="-batchmode", show=False)] = False,
) -> None:
    """Act as a Unity player, for sandlot-learn or mlagents-learn to train.

    Example: sandlot serve balance --copies 12 --name 3DBall

    Parameters
    ----------
    target
        A built-in world such as roller, file.py:Class, module:Class, gym:ENV_ID or pettingzoo:MODULE.
    port
        The trainer's port. By default 5004, where it waits for the editor.
    host
        The trainer's address. By default this machine.
    copies
        How many copies to run, in each of the trainer's areas. By default 1.
    name
        The trainer's name for the behaviour. Where there are several, OLD=NEW, which can be repeated.
    assignments
        One of the world's parameters as world.NAME=VALUE, or compiled, image_layout or info_masks.
    wait
        How many seconds to wait for the trainer. By default 60.
    log_file
        Write warnings and errors to this file too.
    """
    from sandlot.bridges.unity.errors import require_unity
    from sandlot.training.seeds import derive, own_global_random

    for option, value, most in (("port", port, 65535), ("copies", copies, 2**20), ("wait", wait, 10**6)):
        if not 0 < value <= most:
            raise SettingsError(f"--{option} must be above 0 and at most {most:,}, but got {value}.")
    with _logged(log_file) as log_path:
        require_unity()
        from sandlot.bridges.unity.serving.link import dial
        from sandlot.bridges.unity.serving.player import Build, Player

        found = _find(target, assignments or ())
        build = Build(
            lambda areas, seed, before: found.open(copies * areas, derive(seed, f"served {before}")),
            _parameters(found),
            _names(name or (), found.behavior_names),
        )
        with dial(host, port) as link:
            print(f"Serving {found.name} to the trainer at {link.address}.", file=sys.stderr, flush=True)
            welcome, player = link.greet(wait, log_path), Player(build, link)
            with own_global_random(welcome.seed):
                ending = player.run(welcome)
    report([f"{ending}, after {player.decisions:,} decisions."])


def _find(target: str, assignments: Sequence[str]) -> "Target":
    from sandlot.training.settings import RunSettings
    from sandlot.training.settings_file import read_assignments
    from sandlot.training.targets import find_target

    settings = read_assignments(assignments)
    if others := sorted(settings.keys() - {"world", "compiled", "image_layout", "info_masks"}):
        raise SettingsError(
            f"Here --set takes world.NAME, compiled, image_layout and info_masks, but got {others[0]!r}."
        )
    if target.startswith("unity:"):
        raise SettingsError(f"{target} is a Unity player already. Give it to the trainer itself.")
    return find_target(target, RunSettings(**settings))


def _parameters(found: "Target") -> dict[str, type]:
    """Those that can change while it runs, which only a world has."""
    arena: Any = getattr(found.source, "arena_class", None)
    if arena is None:
        return {}
    from sandlot.simulation.copies import classes_of
    from sandlot.simulation.parameters import check_parameters, parameter_names

    zeros = dict.fromkeys(parameter_names(classes_of(arena)), 0)
    return {name: type(zero) for name, zero in check_parameters(classes_of(arena), zeros).items()}


def _names(given: Sequence[str], behaviors: Collection[str]) -> dict[str, str]:
    from sandlot.bridges.gym_steps import BEHAVIOR

    behaviors, names = list(behaviors or [BEHAVIOR]), {}
    for old, _, new in (each.rpartition("=") for each in given):
        if not old and len(behaviors) > 1:
            raise SettingsError(f"There are behaviours {', '.join(behaviors)}. Write --name OLD={new}.")
        if old and old not in behaviors:
            raise SettingsError(f"There is no behaviour {old!r}. {suggest(old, behaviors)}")
        names[old or behaviors[0]] = new
    final = [names.get(each, each) for each in behaviors]
    for each in final:
        if not each or "?" in each or final.count(each) > 1:
            raise SettingsError(f"Each behaviour needs a --name of its own, with no '?', but got {each!r}.")
    return names


@contextmanager
def _logged(file: str | None) -> Iterator[str]:
    """A trainer throws away what its player prints, so the log file is all that a user gets to see."""
    if file in (None, "-"):
        yield ""
        return
    path = Path(str(file)).expanduser().resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    to_file, to_screen = logging.FileHandler(path, encoding="utf-8"), logging.StreamHandler()
    log.addHandler(to_file)
    log.addHandler(to_screen)
    try:
        yield str(path)
    except Exception as error:
        with redirect_stderr(to_file.stream):
            explain(error)
        raise
    finally:
        log.removeHandler(to_file)
        log.removeHandler(to_screen)
        to_file.close()
