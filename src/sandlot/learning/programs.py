"""Compiled functions, kept on disk between runs.

Machine code is stored under a hash of the traced computation, so it cannot go stale. Tracing takes
about a second, though, so a function made only of Sandlot's own code also leaves a shortcut to its
machine code, under a hash of that source and of everything else that the trace could depend on.
"""

import hashlib
import importlib.util
import json
import os
import uuid
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import equinox
import jax
import jaxlib
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize

from sandlot.core.cache import read_cached, write_cached
from sandlot.learning.devices import compiler_options, describe


class Program:
    """A pure function that is compiled for one device, once for each shape of its arguments.

    It returns arrays in lists and dictionaries. `identity`, if given, must determine the function
    together with Sandlot's source; leave it out for one that runs any other code.
    """

    def __init__(self, function: Callable[..., Any], device: Any, identity: str | None = None) -> None:
        self.function = function
        self.device = device
        self.identity = identity
        self._compiled: dict[Hashable, Callable[..., Any]] = {}

    def __call__(self, shape: Hashable, *args: Any) -> Any:
        """Run it. `shape` is any value that differs whenever the shapes or structure of `args` do."""
        if shape not in self._compiled:
            self.prepare(shape, *args)()
        return self._compiled[shape](*args)

    def prepare(self, shape: Hashable, *args: Any) -> Callable[[], None]:
        """Do the part of building it that runs in Python, and return a function that does the rest."""
        build = self._trace(args)
        return lambda: self._compiled.__setitem__(shape, build())

    def _trace(self, args: tuple[Any, ...]) -> Callable[[], Callable[..., Any]]:
        config = jax.config.values
        if config["jax_compilation_cache_dir"] or not config["jax_enable_compilation_cache"]:
            return partial(self._compile, self._lower(args))  # the user has told JAX how to cache

        leaves, inputs = jax.tree.flatten((args, {}))
        flags = (os.environ.get("XLA_FLAGS"), compiler_options(self.device))
        context = (describe(self.device), _VERSIONS, flags, config)
        shapes = [(leaf.shape, leaf.dtype) for leaf in leaves]
        shortcut = _hash(context, _SOURCE, self.identity, inputs, shapes)
        if self.identity is not None and (note := read_cached("programs", shortcut)):
            name, layout = json.loads(note)
            if cached := self._load(name, inputs, jax.tree.structure(layout)):
                return lambda: cached

        lowered = self._lower(args)
        # The text leaves out the arguments that go unused, but loading needs the same ones.
        name = _hash(context, inputs, shapes, lowered.as_text())

        def build() -> Callable[..., Any]:
            compiled = self._load(name, inputs, lowered.out_tree)
            if compiled is None:
                compiled = self._compile(lowered)
                # Some programs cannot be stored, such as those that call back into Python.
                with suppress(Exception):
                    write_cached("programs", name, serialize(compiled)[0])
            if self.identity is not None:
                layout = jax.tree.map(lambda _: 0, lowered.out_info)
                write_cached("programs", shortcut, json.dumps([name, layout]).encode())
            return compiled

        return build

    def _lower(self, args: tuple[Any, ...]) -> jax.stages.Lowered:
        place = jax.sharding.make_single_device_sharding(self.device)
        # Shapes alone: what a cached program returns carries a layout, which a trace would treat as its type.
        shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), args)
        program = jax.jit(self.function, in_shardings=place, out_shardings=place)
        return program.lower(*shapes)

    def _compile(self, lowered: jax.stages.Lowered) -> jax.stages.Compiled:
        # XLA's options come and go between versions, and ours only add speed.
        with suppress(jax.errors.JaxRuntimeError):
            return lowered.compile(compiler_options(self.device))
        return lowered.compile()

    def _load(self, name: str, inputs: Any, outputs: Any) -> Callable[..., Any] | None:
        if code := read_cached("programs", name):
            with suppress(jax.errors.JaxRuntimeError):
                return deserialize_and_load(code, inputs, outputs, self.device.client, [self.device])
        return None


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _source_hash() -> str:
    package = Path(__file__).parents[1]
    files = sorted([*package.glob("core/**/*.py"), *package.glob("learning/**/*.py")])
    # Optax is known by its folder of metadata, which has the version in its name and needs no import.
    optax = importlib.util.find_spec("optax")
    installed = sorted(Path(optax.origin).parents[1].glob("optax-*")) if optax and optax.origin else []
    if not files or not installed:
        return uuid.uuid4().hex  # nothing to go by, so no shortcut may outlive this process
    return _hash([file.read_bytes() for file in files], [folder.name for folder in installed])


# Taken on import: a file edited later is not the code that this process runs.
_SOURCE = _source_hash()
_VERSIONS = [module.__version__ for module in (jax, jaxlib, equinox, np)]
