"""Settings as YAML, in a file or as `key=value` on the command line, and which of these gave a key."""

import io
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, SafeRepresenter

from sandlot.core.errors import Key, SettingsError
from sandlot.training.merging import merged, spelled_out
from sandlot.training.yaml_reader import DOUBTFUL, MOST_LEVELS, ODD_SPACE, read_yaml

MOST_BYTES = 2**18


@dataclass(frozen=True)
class _Source:
    name: str  # empty for options, which the user has before their eyes
    data: Mapping[str, Any]
    lines: Mapping[Key, int] = field(default_factory=dict)

    def find(self, key: Key) -> tuple[str, Any] | None:
        """Return where this source gives `key`, and the value. None if it does not."""
        value: Any = self.data
        written: Key = ()
        for part in key:
            if isinstance(value, Mapping):
                section = spelled_out(written[-1], value) if written and key[0] != "world" else value
                if part not in section:
                    return None
                written += () if section is value else tuple(value)  # border's form has a level more
                value = section[part]
            elif isinstance(value, list | tuple) and isinstance(part, int) and part < len(value):
                value = value[part]
            elif isinstance(value, str) and spelled_out(written[-1], value) not in (value, {part: value}):
                return None  # a bare name gives the name alone
            else:
                break
            written += (part,)
        # A key that came by `<<`, or is a name in border's form, has no line of its own.
        around = (written[:end] for end in range(len(written), 0, -1))
        line = next((self.lines[each] for each in around if each in self.lines), None)
        return f"{self.name}, line {line}" if line else self.name, value


class Sources:
    """Settings from several places. `data` has them all, merged and not yet checked."""

    def __init__(self, sources: Iterable[_Source]) -> None:
        self._sources = list(sources)
        self.data: dict[str, Any] = reduce(merged, (source.data for source in self._sources), {})

    def over(self, base: "Sources") -> "Sources":
        return Sources([*base._sources, *self._sources])

    @contextmanager
    def blame(self) -> Iterator[None]:
        """Begin a `SettingsError` with the file and line, or the `--set`, that gave its key."""
        try:
            yield
        except SettingsError as error:
            if error.key and not error.source:
                error.source = " and ".join(reversed([*filter(None, self._places(error.key))]))
            raise

    def _places(self, key: Key) -> Iterator[str]:
        """Yield the last place to give `key`, and for a section the others that add to it."""
        for place, value in filter(None, (source.find(key) for source in reversed(self._sources))):
            yield place
            if not isinstance(value, Mapping):
                return


def gather(
    config: Path | None = None, assignments: Iterable[str] = (), options: Mapping[str, Any] = {}
) -> Sources:
    """Lay each `--set` over the file `config`, and `options` over those. An option of None counts too."""
    file = [] if config is None else [_Source(str(config), *read_file(config))]
    return Sources([*file, *map(_read_assignment, assignments), _Source("", options)])


def read_settings(file: Path) -> dict[str, Any]:
    """Return the contents of a settings file, unchecked."""
    return gather(file).data


def read_assignments(texts: Iterable[str]) -> dict[str, Any]:
    """Turn `a.b=1` and `a.c=2` into `{"a": {"b": 1, "c": 2}}`."""
    return gather(assignments=texts).data


def read_file(file: Path) -> tuple[dict[str, Any], dict[Key, int]]:
    """Return the sections of a YAML file, and the line of each key."""
    try:
        with file.expanduser().open("rb") as stream:
            text = stream.read(MOST_BYTES + 1)
    except OSError as error:
        raise SettingsError(f"Cannot read the settings file {file}: {error.strerror}.") from None
    if len(text) > MOST_BYTES:
        raise SettingsError(f"{file} is over {MOST_BYTES // 1024} KiB, the limit for a settings file.")
    data, lines = read_yaml(text, str(file))
    if not isinstance(data, dict | None) or not all(isinstance(key, str) for key in data or ()):
        raise SettingsError(f"{file} must hold lines of the form `name: value`, such as `steps: 2M`.")
    return data or {}, lines


def _read_assignment(text: str) -> _Source:
    key, equals, value = text.partition("=")
    names = key.strip().split(".")
    if not equals or not all(names) or len(names) > MOST_LEVELS:
        raise SettingsError(f"--set takes key=value, such as algorithm.optimizer.lr=3e-4, but got {text!r}.")
    where = f"--set {key.strip()}"
    # Nobody sets a key to a comment: #ff8800 is a colour.
    data: Any = value if value.startswith("#") else read_yaml(value, where, tuple(names))[0]
    for name in reversed(names):
        data = {name: data}
    return _Source(where, data)


class _Representer(SafeRepresenter):
    """Writes what `read_yaml` reads back the same."""

    def text(self, data: str) -> Any:
        quoted = DOUBTFUL.fullmatch(data) or ODD_SPACE.search(data)
        return self.represent_scalar("tag:yaml.org,2002:str", data, '"' if quoted else None)


_Representer.add_representer(str, _Representer.text)
_Representer.add_representer(tuple, lambda self, data: self.represent_sequence("!tuple", data, True))


def to_yaml(data: Mapping[str, Any]) -> str:
    """Write plain data in the order given."""
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer = _Representer
    yaml.default_flow_style = False
    yaml.width = 4096
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(dict(data), text)
    return text.getvalue()
