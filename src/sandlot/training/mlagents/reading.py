"""Reads a trainer file and the flags into `Options`, and knows the line of each key."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sandlot.core.errors import Key, SettingsError
from sandlot.core.settings import within
from sandlot.training.merging import merged_as_data
from sandlot.training.mlagents.options import CheckpointKeys, Options
from sandlot.training.mlagents.parameters import Parameter
from sandlot.training.mlagents.trainers import HYPERPARAMETERS, Trainer
from sandlot.training.settings_file import read_file

_IN_MEMORY = "It belongs under network_settings.memory"
# Keys of earlier releases that linger in people's files, because the trainer passes over them.
_RETIRED = {
    ("framework",): "There is one framework",
    (
        "network_settings",
        "vis_encoder_type",
    ): "ML-Agents' manual had that spelling, but reads vis_encode_type",
    ("network_settings", "use_recurrent"): "A network has a memory if it has network_settings.memory",
    ("network_settings", "memory_size"): _IN_MEMORY,
    ("network_settings", "sequence_length"): _IN_MEMORY,
    ("network_settings", "memory", "use_recurrent"): "A network has a memory if it has this section",
    ("self_play", "play_against_current_self_ratio"): "It is now play_against_latest_model_ratio",
}
_OLD_LAYOUT = "This is a layout of 2020. `python -m mlagents.trainers.upgrade_config` converts it."


class TrainerFile:
    """`flags` has the sections of a file, and `deterministic` is the one flag for all behaviours.

    With no `file`, every behaviour gets the defaults.
    """

    def __init__(self, file: Path | None, flags: Mapping[str, Any] = {}, deterministic: bool = False) -> None:
        self._file, self._flags, self._deterministic = file, flags, deterministic
        self.passed_over: dict[Key, str] = {}
        """The keys that were left out of `options`, and why."""
        data, self._lines = read_file(file) if file else ({"default_settings": {}}, {})
        with self.blame():
            self.options = self._read(data)

    def place(self, key: Key) -> str:
        """Return where a key was given, or failing that its section. Empty for a flag."""
        if len(key) > 1 and key[0] in self._flags and key[1] in self._flags[str(key[0])]:
            return ""
        inherited = ("default_settings", *key[2:]) if key[:1] == ("behaviors",) else key
        around = (key, inherited, *(key[:end] for end in range(len(key) - 1, 0, -1)))
        return next((f"{self._file}, line {self._lines[each]}" for each in around if each in self._lines), "")

    @contextmanager
    def blame(self) -> Iterator[None]:
        try:
            yield
        except SettingsError as error:
            error.source = error.source or self.place(error.key)
            raise

    def _read(self, data: dict[str, Any]) -> Options:
        _refuse_old_layouts(data)
        default = None
        if data.get("default_settings") is not None:
            default = self._trainer(data["default_settings"], None, ("default_settings",))
        behaviors = {
            name: self._trainer(keys, default, ("behaviors", name))
            for name, keys in _section(data.get("behaviors"), ("behaviors",)).items()
        }
        parameters = {}
        for name, value in _section(data.get("environment_parameters"), ("environment_parameters",)).items():
            with within("environment_parameters", name):
                parameters[name] = Parameter.of(name, value)
        read = {"default_settings": default, "behaviors": behaviors, "environment_parameters": parameters}
        options = Options(**merged_as_data(data, self._flags) | read)
        if not (default or behaviors):
            raise SettingsError(
                f"{self._file} has neither behaviors nor default_settings, so nothing to train."
            )
        return options.model_copy(
            update={"checkpoint_settings": self._one_start(options.checkpoint_settings)}
        )

    def _one_start(self, keys: CheckpointKeys) -> CheckpointKeys:
        """Resuming wins over the other ways to start, but a flag wins over the file."""
        flags = self._flags.get("checkpoint_settings", {})
        resume = keys.resume or keys.load_model
        if resume and "initialize_from" in flags and not flags.keys() & {"resume", "load_model"}:
            self.passed_over["checkpoint_settings", "resume"] = "--initialize-from starts a new run"
            resume = False
        changes: dict[str, Any] = {"resume": resume, "load_model": False}
        for key, nothing in (("initialize_from", None), ("force", False)):
            if resume and getattr(keys, key):
                self.passed_over["checkpoint_settings", key] = "The run is resumed"
                changes[key] = nothing
        return keys.model_copy(update=changes)

    def _trainer(self, given: Any, default: Trainer | None, key: Key) -> Trainer:
        keys = _section(given, key)
        for path, reason in _RETIRED.items():
            if _drop(keys, path):
                self.passed_over[*key, *path] = reason
        for old in sorted(keys.keys() & {"trainer", "curriculum"}):
            raise SettingsError(_OLD_LAYOUT, (*key, old))
        if default:
            # As in ML-Agents, what the default leaves open is filled in first, and so is inherited too.
            base = default.written_out()
            kind = HYPERPARAMETERS.get(str(keys.get("trainer_type", default.trainer_type)).lower())
            if kind and not isinstance(default.hyperparameters, kind):
                common = default.hyperparameters.model_fields_set & kind.model_fields.keys()
                base["hyperparameters"] = default.hyperparameters.model_dump(include=common)
            keys = merged_as_data(base, {k: v for k, v in keys.items() if v is not None or k in _SWITCHED})
        if self._deterministic:
            keys = merged_as_data(keys, {"network_settings": {"deterministic": True}})
        with within(*key):
            return Trainer(**keys)


# Where nothing under a heading turns off what default_settings has turned on.
_SWITCHED = [name for name, field in Trainer.model_fields.items() if field.default is None]


def _section(value: Any, key: Key) -> dict[str, Any]:
    if not isinstance(value, Mapping | None):
        raise SettingsError(f"Expected indented lines of the form `name: value`, but got {value!r:.60}.", key)
    return {str(name): part for name, part in (value or {}).items()}


def _drop(keys: dict[str, Any], path: tuple[str, ...]) -> bool:
    """Take a key out, and say whether it was there. Sections are copied, since aliases may share them."""
    first, *rest = path
    if not rest:
        return keys.pop(first, ...) is not ...
    if not isinstance(keys.get(first), Mapping):
        return False
    keys[first] = dict(keys[first])
    return _drop(keys[first], path[1:])


def _refuse_old_layouts(data: Mapping[str, Any]) -> None:
    for name, keys in data.items():
        flat = isinstance(keys, Mapping) and keys.keys() & {"trainer", "batch_size", "max_steps"}
        if name in ("parameter_randomization", "curriculum") or (
            flat and name not in Options.model_fields and "behaviors" not in data
        ):
            raise SettingsError(_OLD_LAYOUT, (name,))
