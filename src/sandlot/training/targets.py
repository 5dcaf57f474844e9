"""Turns what a user names or passes as the target into something that opens environments."""

import hashlib
import inspect
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, Protocol

import sandlot
from sandlot.bridges.factory import Factory, refuse_parameters
from sandlot.bridges.unity.settings import UnitySettings
from sandlot.bridges.zoo_names import constructor_in, find_game
from sandlot.core.environment import Environment
from sandlot.core.errors import SettingsError, suggest
from sandlot.core.installed import is_installed
from sandlot.core.settings import within
from sandlot.training import user_code
from sandlot.training.settings import RunSettings
from sandlot.worlds import BUILT_IN

FORMS = (
    f"A target is {', '.join(BUILT_IN)}, file.py:Class, module:Class, gym:ENV_ID, pettingzoo:MODULE, "
    "unity: for the editor, or unity:BUILD."
)
SECOND_ENVIRONMENT = (
    "{} evaluates during training, which takes a second environment. In place of one that is ready made, "
    "pass a function that makes one. In place of Unity's editor, name a build."
)
MOST_PYTHON_COPIES = 2**14


class Source(Protocol):
    """Makes environments: a world, or a bridge."""

    @property
    def compiled(self) -> bool: ...

    @property
    def agents_per_copy(self) -> int: ...

    @property
    def longest_episode(self) -> int | None:
        """The most decisions in an episode, if it declares a limit. A bridge knows once it has opened."""

    def open(self, copies: int, seed: int) -> Environment: ...


@dataclass(frozen=True)
class Target:
    """A source, and what a run remembers about it."""

    source: Source
    name: str
    address: str | None
    """A string that finds it again, from any folder."""
    files: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each of its source files."""
    evaluable: Literal["anytime", "afterwards", "never"] = "anytime"
    """Something ready made cannot be duplicated, and a ready `Environment` cannot even be reset again."""
    behavior_names: Collection[str] = ()
    """A world's behaviours, those that appear late included."""
    shares: Mapping[str, float] = field(default_factory=dict)
    """Each behaviour's expected share of a world's decisions."""
    arena_steps: int | None = None
    """An arena's `max_step`, where 0 is no limit. None if the target has no matches that end for all."""
    more_may_come: bool = False
    """Whether behaviours may appear beyond `behavior_names`, as they do through `set_model`."""
    external: bool = False
    """Whether each copy is another program, which is costly to start and holds any number of agents."""
    spare: Source | None = None
    """What evaluation opens, where a second use of `source` would clash with the first."""

    def at_least_an_episode(self, steps: int) -> int:
        """Raise a number of steps to the declared length of an episode. Call it after `open`."""
        return max(steps, self.source.longest_episode or 0)

    @contextmanager
    def open(self, copies: int, seed: int) -> Iterator[Environment]:
        """Open some copies, and close them afterwards unless they are the caller's."""
        if copies > MOST_PYTHON_COPIES and not self.source.compiled:
            raise SettingsError(
                f"It is {copies:,}; uncompiled, the limit is {MOST_PYTHON_COPIES:,}.", ("copies",)
            )
        if self.evaluable == "never":
            yield self.source.open(copies, seed)
        else:
            with closing(self.source.open(copies, seed)) as env:
                yield env


class _ReadyMade:
    """The source of one `Environment` that the caller opened."""

    agents_per_copy = 1
    longest_episode = None

    def __init__(self, env: Environment) -> None:
        self.compiled = env.compiled
        self._unused = [env]

    def open(self, copies: int, seed: int) -> Environment:
        if not self._unused:
            raise SettingsError("A ready Environment serves once. Pass a fresh one as target=.")
        return self._unused.pop()


def find_target(target: Any, settings: RunSettings, heuristics: bool = False) -> Target:
    """Resolve a target. This may run the user's file and compile a world, but never imports JAX.

    With `heuristics`, a world's are compiled too.
    """
    address: str | None
    if isinstance(target, str) and target.startswith("unity:"):
        return unity_target(target.removeprefix("unity:"), settings)
    if isinstance(target, str) and target.startswith("gym:"):
        return _from_bridge(target.removeprefix("gym:"), target.rpartition(":")[2], target, {}, settings)
    if isinstance(target, str) and target.startswith("pettingzoo:"):
        found, name, address, files = _find_game(target.removeprefix("pettingzoo:"))
    elif isinstance(target, str):
        where, _, name = BUILT_IN.get(target, target).rpartition(":")
        found, address, files = _member(_import(target, where), where, name)
        address = target if target in BUILT_IN else address
    else:
        found, (address, files) = target, _locate(target)
        name = getattr(found, "__name__", type(found).__name__)
    digests = {str(file): digest(file) for file in files}

    if _is_world(found):
        return _from_world(found, name, address, digests, settings, heuristics)
    if not isinstance(found, type) and hasattr(found, "behaviors") and hasattr(found, "step"):
        if settings.world or settings.compiled not in (None, found.compiled):
            raise SettingsError("world.* and compiled cannot change an Environment that is already open.")
        _refuse_bridge_settings(name, settings)
        return Target(_ReadyMade(found), name, address, digests, "never")
    return _from_bridge(found, name, address, digests, settings)


def unity_target(build: str, settings: RunSettings, logs: Path | None = None) -> Target:
    """With no `build`, it is the editor. `logs` is a folder for those of the builds."""
    from sandlot.bridges.unity.source import UnitySource

    _refuse_bridge_settings("Unity", settings)
    _refuse_compiling("Unity", settings)
    unity, path = settings.unity or UnitySettings(), Path(build) if build else None
    with within("world"):
        source = UnitySource(path, unity, settings.world, logs)
    if path is None or source.executable is None:
        return Target(source, "Unity", "unity:", evaluable="afterwards", more_may_come=True, external=True)
    spare = UnitySource(path, unity.model_copy(update={"port": 0}), settings.world)
    name, address = source.executable.stem, f"unity:{source.executable}"
    return Target(source, name, address, more_may_come=True, external=True, spare=spare)


def digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def _is_world(found: Any) -> bool:
    return _comes_from(found, "sandlot.simulation.")


def _comes_from(cls: Any, package: str) -> bool:
    # Asking by module imports nothing, which keeps Numba and PettingZoo out of a Gymnasium run.
    return isinstance(cls, type) and any(base.__module__.startswith(package) for base in cls.__mro__)


def _from_world(
    cls: type, name: str, address: str | None, files: dict[str, str], settings: RunSettings, heuristics: bool
) -> Target:
    from sandlot.simulation.arena import Arena
    from sandlot.simulation.copies import classes_of
    from sandlot.simulation.validation import swaps_models
    from sandlot.simulation.world import World

    _refuse_bridge_settings(name, settings)
    with within("world"):
        world = World(cls, settings.compiled, settings.world, heuristics)
    arena_steps = cls.max_step if issubclass(cls, Arena) else None
    names, swaps = world.behavior_names, swaps_models(classes_of(world.arena_class))
    return Target(world, name, address, files, "anytime", names, world.shares, arena_steps, swaps)


def _refuse_bridge_settings(name: str, settings: RunSettings) -> None:
    if settings.image_layout or not settings.info_masks:
        setting = "image_layout" if settings.image_layout else "info_masks"
        raise SettingsError(
            f"It is for Gymnasium and PettingZoo environments, and {name} is not one. Leave it out.",
            (setting,),
        )


def _refuse_compiling(name: str, settings: RunSettings) -> None:
    if settings.compiled:
        raise SettingsError(
            f"It is true, but {name} is not an Agent or Arena class. Leave it out.", ("compiled",)
        )


def _from_bridge(
    found: Any, name: str, address: str | None, files: dict[str, str], settings: RunSettings
) -> Target:
    """`found` is a Gymnasium id, or a Gymnasium or PettingZoo environment, or something that makes one."""
    from sandlot.bridges.gymnasium import AnyEnv, GymSource, name_of

    if _is_world(type(found)):
        raise SettingsError(f"The target is an instance of {name}. Pass the class itself.")
    ready_made = isinstance(found, AnyEnv) or _comes_from(type(found), "pettingzoo.")
    if not (ready_made or callable(found) or isinstance(found, str)):
        raise SettingsError(f"Cannot train on a {type(found).__name__}. {FORMS}")
    _refuse_compiling(name, settings)
    sample = found
    if ready_made:
        refuse_parameters(settings.world)
    elif callable(found):
        found = Factory(found, settings.world, name)
        sample = found.peek()  # only the environment tells which library it is of

    evaluable: Literal["anytime", "afterwards"] = "afterwards" if ready_made else "anytime"
    options: dict[str, Any] = {"image_layout": settings.image_layout, "info_masks": settings.info_masks}
    if _comes_from(type(sample), "pettingzoo."):
        from sandlot.bridges.pettingzoo import ZooSource

        game = ZooSource(found, **options)
        name = getattr(sample, "metadata", {}).get("name", name)
        return Target(game, name, address, files, evaluable, list(game.shares), game.shares, arena_steps=0)
    source = GymSource(found, settings.world, **options)
    return Target(source, name_of(found) if ready_made else name, address, files, evaluable)


def _find_game(name: str) -> tuple[Any, str, str, list[Path]]:
    """Return the constructor, short name, address and source files of what follows `pettingzoo:`."""
    path = Path(*name.split("."))
    if name.endswith(".py") or Path(f"{path}.py").is_file() or (path / "__init__.py").is_file():
        module = _import("", name)
        found, address, files = _member(module, name, constructor_in(module))
        return found, Path(name).stem if name.endswith(".py") else path.name, address, files
    found, full_name = find_game(name)
    return found, re.split("[./:]", full_name)[-1], f"pettingzoo:{full_name}", []


def _import(target: str, where: str) -> ModuleType:
    """Run the file, or import the module, that comes before a target's last colon."""
    if target.endswith(".py"):
        raise SettingsError(f"The target {target!r} names no class. Write it as {target}:Class.")
    if where.endswith(".py"):
        file = Path(where).expanduser().resolve()
        if not file.is_file():
            neighbours = [other.name for other in file.parent.glob("*.py")]
            raise SettingsError(
                f"There is no file {file}. {suggest(file.name, neighbours) if neighbours else FORMS}"
            )
        return user_code.import_file(file)
    if all(part.isidentifier() for part in where.split(".")):
        return user_code.import_module(where)
    nearest = suggest(target, BUILT_IN)
    raise SettingsError(f"There is no target {target!r}. {f'{nearest} ' * nearest.endswith('?')}{FORMS}")


def _member(module: ModuleType, where: str, name: str) -> tuple[Any, str, list[Path]]:
    """Return the object that `where:name` stands for, its address and its source files."""
    found: Any = module
    for part in name.split("."):
        if not hasattr(found, part):
            own = [k for k, v in vars(module).items() if getattr(v, "__module__", None) == module.__name__]
            raise SettingsError(f"{where} has no {name!r}. {suggest(name, own)}")
        found = getattr(found, part)
    file = Path(getattr(module, "__file__", None) or sandlot.__file__)
    address = f"{where if is_installed(file) and not where.endswith('.py') else file}:{name}"
    return found, address, [*user_code.imported_files(), *([file] if file.is_file() else [])]


def _locate(target: Any) -> tuple[str | None, list[Path]]:
    """Return the address and the source file of a class or function, if its name finds it."""
    module = sys.modules.get(getattr(target, "__module__", ""))
    name, file = getattr(target, "__name__", ""), getattr(module, "__file__", None)
    named = inspect.isclass(target) or inspect.isfunction(target)
    if not (named and module and file and getattr(module, name, None) is target and Path(file).is_file()):
        return None, []
    path = Path(file).resolve()
    return f"{module.__name__ if is_installed(path) else path}:{name}", [path]
