"""Settings as YAML: in a file, or as `key=value` on the command line."""

import io
from collections.abc import Iterable, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, SafeConstructor, SafeRepresenter, YAMLError, events

from sandlot.core.errors import SettingsError
from sandlot.training.settings import merged

MOST_BYTES = 2**18
MOST_VALUES = 20_000  # with every alias written out
MOST_LEVELS = 32


class _Constructor(SafeConstructor):
    """Also reads `!tuple [1, 2]`, since an environment can tell a tuple from a list."""


class _Representer(SafeRepresenter):
    """Also writes it."""


_Constructor.add_constructor("!tuple", lambda self, node: tuple(self.construct_sequence(node, deep=True)))
_Representer.add_representer(tuple, lambda self, data: self.represent_sequence("!tuple", data, True))


def read_settings(file: Path) -> dict[str, Any]:
    """Return the contents of a settings file, unchecked."""
    try:
        with file.open("rb") as stream:
            text = stream.read(MOST_BYTES + 1)
    except OSError as error:
        raise SettingsError(f"Cannot read the settings file {file}: {error.strerror}.") from None
    if len(text) > MOST_BYTES:
        raise SettingsError(f"{file} is over {MOST_BYTES // 1024} KiB, the limit for a settings file.")
    data = _parse(text, str(file))
    if not isinstance(data, dict | None) or not all(isinstance(key, str) for key in data or ()):
        raise SettingsError(f"{file} must hold lines of the form `name: value`, such as `steps: 2M`.")
    return data or {}


def read_assignments(texts: Iterable[str]) -> dict[str, Any]:
    """Turn `a.b=1` and `a.c=2` into `{"a": {"b": 1, "c": 2}}`."""
    return reduce(merged, map(_read_assignment, texts), {})


def _read_assignment(text: str) -> dict[str, Any]:
    key, equals, value = text.partition("=")
    names = key.strip().split(".")
    if not equals or not all(names) or len(names) > MOST_LEVELS:
        raise SettingsError(f"--set takes key=value, such as algorithm.optimizer.lr=3e-4, but got {text!r}.")
    data = _parse(value, f"--set {key}")
    for name in reversed(names):
        data = {name: data}
    return data


def to_yaml(data: Mapping[str, Any]) -> str:
    """Write plain data in the order given."""
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer = _Representer
    yaml.default_flow_style = False
    yaml.width = 4096
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(dict(data), text)
    return text.getvalue()


def _parse(text: str | bytes, where: str) -> Any:
    try:
        _check_size(YAML(typ="safe", pure=True).parse(text), where)
        yaml = YAML(typ="safe", pure=True)
        yaml.Constructor = _Constructor
        return yaml.load(text)
    except SettingsError:
        raise
    # A scalar that does not fit its tag, such as the date 2024-13-01, raises a built-in error.
    except (YAMLError, ValueError, KeyError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = " ".join(str(getattr(error, "problem", None) or error).split())
        raise SettingsError(f"{where}{f', line {mark.line + 1}' if mark else ''}: {problem}.") from None


def _check_size(stream: Iterable[events.Event], where: str) -> None:
    """Measure a document before it is built, since a few aliases can stand for billions of values."""
    values = 0
    anchored: dict[str, int] = {}
    unfinished: list[tuple[str | None, int]] = []
    for event in stream:
        if isinstance(event, events.AliasEvent):
            inside_itself = any(anchor == event.anchor for anchor, _ in unfinished)
            values += MOST_VALUES if inside_itself else anchored.get(event.anchor, 1)
        elif isinstance(event, events.CollectionEndEvent):
            anchor, before = unfinished.pop()
            anchored[anchor or ""] = values - before
        elif isinstance(event, events.NodeEvent):
            if isinstance(event, events.CollectionStartEvent):
                unfinished.append((event.anchor, values))
            values += 1
        if values > MOST_VALUES or len(unfinished) > MOST_LEVELS:
            raise SettingsError(
                f"{where} is too large: the limits are {MOST_VALUES:,} values, with aliases written out, "
                f"and {MOST_LEVELS} levels."
            )
