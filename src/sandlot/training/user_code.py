"""Imports a user's file and its neighbours afresh, from source.

Python trusts a .pyc whose source has the same size and was changed in the same second, and never
imports a module twice. Either would run code that the user has already edited.
"""

import hashlib
import importlib
import importlib.util
import linecache
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from sandlot.core.errors import SettingsError


class _SourceLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        linecache.cache.pop(self.path, None)
        return self.source_to_code(self.get_data(self.path), self.path)


class _Neighbours:
    """Finds the modules in a user's folders ahead of installed ones, though never the standard library's."""

    def __init__(self) -> None:
        self.folders: list[str] = []
        self.importing: str | None = None
        self._added_to_path: list[str] = []

    def move_to(self, folders: list[Path]) -> None:
        """Serve these folders until the next move, since hooks may import too."""
        self.folders = list(dict.fromkeys(map(str, folders)))
        sys.path[:] = [entry for entry in sys.path if entry not in self._added_to_path]
        # What this finder passes over, such as a folder with no __init__.py, is found there, and last.
        self._added_to_path = [folder for folder in self.folders if folder not in sys.path]
        sys.path += self._added_to_path
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        importlib.invalidate_caches()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        top = name.partition(".")[0]
        if top in sys.stdlib_module_names or top == "sandlot":
            return None
        if path is not None and not any(
            Path(entry).is_relative_to(Path(folder, top)) for entry in path for folder in self.folders
        ):
            return None
        spec = PathFinder.find_spec(name, self.folders if path is None else path)
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = _SourceLoader(name, spec.loader.path)
        return spec


_neighbours = _Neighbours()


def import_file(file: Path) -> ModuleType:
    """Run a file as a module: under its own name if that is free, so that its helpers can import it back."""
    root = file.parent
    package: list[str] = []
    while (root / "__init__.py").exists() and root.name.isidentifier():
        root, package = root.parent, [root.name, *package]
    with _importing(str(file), [root, file.parent]):
        name = ".".join([*package, file.stem])
        if file.stem.isidentifier() and name not in sys.modules and _origin(name) == file:
            return importlib.import_module(name)
        name = ".".join([*package, f"_world_{hashlib.sha256(bytes(file)).hexdigest()[:12]}"])
        loader = _SourceLoader(name, str(file))
        spec: Any = importlib.util.spec_from_file_location(name, file, loader=loader)
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        loader.exec_module(module)
        return module


def import_module(name: str) -> ModuleType:
    """Import an installed module, or one in the current folder."""
    with _importing(name, [Path.cwd()]):
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
            raise SettingsError(
                f"There is no module {name!r}, installed or in this folder. A file is named as file.py:Class."
            ) from None


def imported_files() -> list[Path]:
    """Return the files that the latest import has run."""
    return [Path(file) for file in _imported().values()]


def refuse_while_importing() -> None:
    """Stop a script that would start a run merely by being imported."""
    if _neighbours.importing:
        raise SettingsError(
            f"{_neighbours.importing} starts a run when it is imported. "
            'Put that under `if __name__ == "__main__":`.'
        )


def _imported() -> dict[str, str]:
    # Reading the dictionary does not wake a lazy module.
    loaders = {
        name: getattr(module, "__dict__", {}).get("__loader__") for name, module in sys.modules.copy().items()
    }
    return {name: loader.path for name, loader in loaders.items() if isinstance(loader, _SourceLoader)}


def _forget(names: Iterable[str]) -> None:
    """Take modules out of `sys.modules`, along with the plain folders that served as their packages."""
    for name in names:
        while name in sys.modules:
            del sys.modules[name]
            name, _, child = name.rpartition(".")
            package = vars(sys.modules[name]) if name in sys.modules else {}
            package.pop(child, None)
            if package.get("__file__"):
                break


def _origin(name: str) -> Path | None:
    try:
        spec = importlib.util.find_spec(name)
    except ModuleNotFoundError:
        return None
    return Path(spec.origin) if spec and spec.origin else None


@contextmanager
def _importing(what: str, folders: list[Path]) -> Iterator[None]:
    _forget(_imported())
    _neighbours.move_to(folders)
    before = sys.dont_write_bytecode
    sys.dont_write_bytecode, _neighbours.importing = True, what
    try:
        yield
    finally:
        sys.dont_write_bytecode, _neighbours.importing = before, None
