"""Finds the installed PettingZoo environment that a name stands for."""

import importlib
import importlib.util
import pkgutil
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from sandlot.core.errors import SettingsError, suggest

FAMILIES = ("atari", "butterfly", "classic", "sisl")


def require_pettingzoo() -> None:
    if importlib.util.find_spec("pettingzoo") is None:
        raise SettingsError('PettingZoo is missing. In the Sandlot folder, run: pip install ".[pettingzoo]"')


def find_game(name: str) -> tuple[Callable[..., Any], str]:
    """Return the function that makes it, and its name in full. The parallel form goes before the other."""
    require_pettingzoo()
    if "/" in name or ":" in name:
        return _registered(name)
    known = _known_modules()
    module = next((full for full in known if f".{full}".endswith(f".{name}")), name)
    found = _import(module, known)
    return getattr(found, constructor_in(found)), module


def constructor_in(module: ModuleType) -> str:
    """Name the function by which a PettingZoo module makes its environment."""
    for name in ("parallel_env", "env", "raw_env"):
        if callable(vars(module).get(name)):
            return name
    raise SettingsError(
        f"{module.__name__} has no parallel_env, env or raw_env. {_hint(module.__name__, _known_modules())}"
    )


def _registered(name: str) -> tuple[Callable[..., Any], str]:
    """Look up `ID`, or `module:ID` where importing the module registers it."""
    import pettingzoo

    if not hasattr(pettingzoo, "make"):
        raise SettingsError(
            f"PettingZoo {pettingzoo.__version__} has no registry. Name a module, or upgrade."
        )
    from pettingzoo.env_registry.exceptions import PettingZooRegistryError

    module, _, env_id = name.rpartition(":")
    if home := module or ("mpe2" if env_id.startswith("mpe/") else None):
        _import(home, [])
    kinds: tuple[Any, ...] = ("parallel", "aec")
    for kind in kinds:
        try:
            spec = pettingzoo.spec(kind, env_id)
        except PettingZooRegistryError:
            continue
        if isinstance(spec.entry_point, str):
            _import(spec.entry_point.partition(":")[0], [])
        return partial(pettingzoo.make, kind, spec), f"{module}:{spec.id}".removeprefix(":")
    ids = {*pettingzoo.aec_registry, *pettingzoo.parallel_registry}
    raise SettingsError(f"PettingZoo's registry has no {env_id!r}. {suggest(env_id, ids)}")


def _import(module: str, known: list[str]) -> ModuleType:
    if not all(part.isidentifier() for part in module.split(".")):
        raise SettingsError(f"There is no PettingZoo environment {module!r}. {_hint(module, known)}")
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        parts = module.split(".")
        if error.name == "mpe2":
            raise SettingsError("The particle environments are missing. Run: pip install mpe2") from None
        if f"{module}.".startswith(f"{error.name}."):
            raise SettingsError(
                f"There is no PettingZoo environment {module!r}. {_hint(module, known)}"
            ) from None
        if parts[0] != "pettingzoo":
            raise
        raise SettingsError(
            f'{module} needs {error.name}. Run: pip install "pettingzoo[{parts[1]}]"'
        ) from None
    except ImportError as error:
        if not module.startswith("pettingzoo."):
            raise
        raise SettingsError(f"{module}: {error}") from None  # it says where a family has moved to


def _known_modules() -> list[str]:
    """List the environments of PettingZoo and mpe2, without importing any."""
    names = []
    for package in (*(f"pettingzoo.{family}" for family in FAMILIES), "mpe2"):
        top, *inside = package.split(".")
        if (spec := importlib.util.find_spec(top)) and spec.origin:
            modules = pkgutil.iter_modules([str(Path(spec.origin).parent.joinpath(*inside))])
            names += [f"{package}.{found.name}" for found in modules if re.search(r"_v\d+$", found.name)]
    return names


def _hint(name: str, known: list[str]) -> str:
    by_last_part = {full.rpartition(".")[2]: full for full in known}
    nearest = suggest(name.rpartition(".")[2], by_last_part)
    if nearest.endswith("?"):
        return nearest
    return "Name a module such as classic.tictactoe_v3, or an id such as classic/tictactoe-v3."
