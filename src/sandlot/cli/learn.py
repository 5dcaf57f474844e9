"""The `sandlot-learn` command. It uses argparse, to read flags just as `mlagents-learn` reads them."""

import argparse
import logging
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sandlot.cli.output import explain
from sandlot.core.errors import SettingsError
from sandlot.training.signals import Terminated, handled_by, raise_for

log = logging.getLogger("sandlot")

# By section of the file: a flag, its key where that is not the flag's own name, its value, and its help.
# The values stay text, since they are checked together with the file's.
_FLAGS: dict[str, list[tuple[str, str, str, str]]] = {
    "checkpoint_settings": [
        ("--run-id", "", "ID", "the run's folder within the results (ppo)"),
        ("--results-dir", "", "FOLDER", "where runs are kept (results)"),
        ("--resume", "", "", "carry the run on"),
        ("--force", "", "", "replace the run"),
        ("--initialize-from", "", "ID", "start from the weights of another run"),
        ("--inference", "", "", "play without learning; needs --resume or --initialize-from"),
        ("--load", "load_model", "", "the same as --resume"),
        ("--train", "train_model", "", "has no effect"),
    ],
    "env_settings": [
        ("--env", "env_path", "BUILD", "the player to start; without it, wait for the editor"),
        ("--num-envs", "", "N", "how many players to start (1)"),
        ("--num-areas", "", "N", "training areas in each player (1)"),
        ("--base-port", "", "PORT", "the first build's port (5005); 0 picks free ones"),
        ("--seed", "", "N", "fixes the random streams (drawn)"),
        ("--timeout-wait", "", "SECONDS", "how long to wait for a player (60)"),
        ("--max-lifetime-restarts", "", "N", "restarts of a crashed player; -1 is no limit (10)"),
        ("--restarts-rate-limit-n", "", "N", "restarts within a period; -1 is no limit (1)"),
        ("--restarts-rate-limit-period-s", "", "SECONDS", "that period (60)"),
    ],
    "engine_settings": [
        ("--width", "", "PIXELS", "of the player's window (84)"),
        ("--height", "", "PIXELS", "of the player's window (84)"),
        ("--quality-level", "", "N", "Unity's quality level (5)"),
        ("--time-scale", "", "FACTOR", "how fast the game runs (20)"),
        ("--target-frame-rate", "", "N", "Unity's target frame rate (-1)"),
        ("--capture-frame-rate", "", "N", "Unity's capture frame rate (60)"),
        ("--no-graphics", "", "", "start builds without graphics"),
        ("--no-graphics-monitor", "", "", "let only the first build draw"),
    ],
    "torch_settings": [("--torch-device", "device", "DEVICE", "cpu or cuda (chosen by the network's size)")],
}

# The run's own messages name the remedies of `sandlot train`.
_REMEDIES = {
    r"To carry on, call train again.*": "To carry on, repeat the command with --resume.",
    r"use --init-from or init_from=": "use --initialize-from",
    r"set init_partial": "add --partial",
    r"raise one of its budgets": "raise max_steps",
    r"lower rollout_steps": "lower buffer_size",
    r"lower warmup_steps": "lower buffer_init_steps",
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sandlot-learn",
        description="Train a Unity scene's behaviours, from the files and flags of mlagents-learn.",
    )
    add = parser.add_argument
    add("config", nargs="?", type=Path, help="a trainer file; without it, every behaviour gets the defaults")
    for section, flags in _FLAGS.items():
        group = parser.add_argument_group(section)
        for flag, key, value, about in flags:
            kind: Any = {"metavar": value} if value else {"action": "store_const", "const": True}
            group.add_argument(
                flag, dest=f"{section}.{key or flag[2:].replace('-', '_')}", help=about, **kind
            )
    rest = "pass the rest of the line to the build"
    add("--env-args", dest="env_settings.env_args", nargs=argparse.REMAINDER, help=rest)
    add("--deterministic", action="store_true", help="with --inference, take the best actions")
    add("--debug", action="store_true", help="show debugging messages, and whole tracebacks")
    add("--torch", "--tensorflow", dest="framework", action="store_true", help="have no effect")
    own = parser.add_argument_group("not in mlagents-learn").add_argument
    own("--host", help="the address to listen on (127.0.0.1)")
    own("--editor-port", metavar="PORT", help="the port that the editor dials (5004)")
    own("--partial", action="store_true", help="start from those weights of another run that fit")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    asked = _parser().parse_args(arguments)
    with _console():
        try:
            with handled_by(raise_for):
                _run(asked)
        except (Exception, KeyboardInterrupt, Terminated) as error:
            if log.isEnabledFor(logging.DEBUG):
                traceback.print_exception(error)
            explain(_reworded(error))
            return (
                error.status if isinstance(error, Terminated) else 1 if isinstance(error, Exception) else 130
            )
    return 0


def _run(asked: argparse.Namespace) -> None:
    from sandlot.training.mlagents.learn import learn
    from sandlot.training.mlagents.reading import TrainerFile

    flags: dict[str, Any] = {"debug": True} if asked.debug else {}
    for name, value in vars(asked).items():
        section, dot, key = name.partition(".")
        if dot and value is not None:
            flags.setdefault(section, {})[key] = value
    file = TrainerFile(asked.config, flags, asked.deterministic)
    if file.options.debug:
        log.setLevel(logging.DEBUG)
    if asked.framework:
        log.warning("--torch and --tensorflow have no effect.")
    if asked.editor_port and file.options.env_settings.env_path:
        raise SettingsError("--editor-port is for the editor, and --base-port for builds. Leave it out.")
    unity = {"host": asked.host, "port": asked.editor_port}
    learn(file, {key: value for key, value in unity.items() if value is not None}, asked.partial)


def _in_our_words(text: str) -> str:
    for theirs, ours in _REMEDIES.items():
        text = re.sub(theirs, ours, text)
    return text


def _reworded(error: BaseException) -> BaseException:
    error.__notes__ = [_in_our_words(note) for note in getattr(error, "__notes__", ())]
    if isinstance(error, SettingsError):
        error.message = _in_our_words(error.message)
    return error


class _Lines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"[{record.levelname}] {_in_our_words(record.getMessage())}"


@contextmanager
def _console() -> Iterator[None]:
    """Show the log on standard output, as ML-Agents does."""
    handler, level = logging.StreamHandler(sys.stdout), log.level
    handler.setFormatter(_Lines())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
