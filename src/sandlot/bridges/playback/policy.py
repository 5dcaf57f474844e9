"""An exported policy, which plays without JAX."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sandlot.bridges.playback.tensors import are_numbered
from sandlot.core.environment import Actions, Actor, Step
from sandlot.core.errors import ExportError, NonFiniteError, SettingsError
from sandlot.core.players import Player, Session, answer, best_actions, stream
from sandlot.core.spaces import Composite
from sandlot.core.specs import BehaviorSpec

if TYPE_CHECKING:
    from sandlot.bridges.playback.model_file import ModelFile
    from sandlot.bridges.playback.plain_file import PlainFile, Play
    from sandlot.bridges.playback.unity_file import UnityFile

_MOST_MEMORY = 2**16


class Policy:
    """An ONNX file, from Sandlot or from Unity's trainer, with a `Learner`'s ways of acting.

    `seed` fixes what `sample` draws.
    """

    def __init__(self, path: str | os.PathLike[str] | ModelFile, seed: int = 0) -> None:
        with needing_the_extra():  # here, so that `from sandlot import *` works without it
            from sandlot.bridges.playback.model_file import ModelFile
            from sandlot.bridges.playback.plain_file import PlainFile, saved_spec
            from sandlot.bridges.playback.unity_file import UnityFile, is_for_unity
        if not isinstance(path, str | os.PathLike | ModelFile):
            raise SettingsError(f"Policy takes the path of an .onnx file, but got a {type(path).__name__}.")
        file = path if isinstance(path, ModelFile) else ModelFile.read(Path(path).expanduser().absolute())
        self.path = Path(file.label)
        spec = saved_spec(file)
        self._unlabelled = spec is None
        if is_for_unity(file):
            self._take(UnityFile(file, spec), stream(seed))
        elif spec is not None:
            self._take(PlainFile(file, spec), stream(seed))
        else:
            raise file.refusal("it has neither the metadata of Sandlot's exports nor Unity's version_number.")

    def _take(self, contents: PlainFile | UnityFile, rng: np.random.Generator) -> None:
        if contents.memory_size > _MOST_MEMORY:
            raise contents.file.refusal(f"each agent's memory would have over {_MOST_MEMORY:,} numbers.")
        self._contents, self._rng = contents, rng
        self.spec, self.memory_size = contents.spec, contents.memory_size
        self._best = contents.player(None)
        self._sampler: Play | None = None
        self._branches = np.array(self.spec.branches)
        self._everything = np.ones((1, sum(self.spec.branches)), bool)
        # The file's actions are final, whereas the environment scales an actor's.
        scaling = self.spec.scaling.reshape(6, self.spec.continuous_size)
        self._middle, self._radius = scaling[2], np.where(scaling[3] > 0, scaling[3], 1)
        self._scaled = bool(self._middle.any() or (self._radius != 1).any())

    def predict(self, obs: Any, mask: Any = None) -> Any:
        """Return the best action for one observation, or for each of a batch. In `mask`, true = allowed."""
        return answer(self, self._named(obs), mask, None)

    def sample(self, obs: Any, mask: Any = None) -> Any:
        """Like `predict`, but explore."""
        return answer(self, self._named(obs), mask, self._rng)

    def session(self) -> Session:
        """Return an object with `predict`, `sample` and `reset`, which keeps the policy's memory."""
        return Session(self, self._rng, self._named)

    def act(self, step: Step) -> Actions:
        """Answer a step's decisions with the best actions."""
        return best_actions(self, step)

    def actor(self, sample: bool = False, seed: int = 0) -> Actor:
        """Return what plays one behaviour of one environment, with its agents' memories."""
        if not sample:
            return Player(self, None)
        own = copy.copy(self)
        own._rng, own._sampler = stream(seed), None
        return Player(own, own._rng)

    def for_agents_of(self, spec: BehaviorSpec) -> Self:
        """Return it as it plays a behaviour with these spaces, or raise a `SpaceError` that says why not."""
        if (contents := self._contents.for_agents_of(spec)) is self._contents:
            return self
        other = copy.copy(self)
        other._take(contents, self._rng)
        other._unlabelled = False
        return other

    def decide(
        self, obs: dict[str, np.ndarray], mask: np.ndarray | None, rng: np.random.Generator | None
    ) -> tuple[Actions, None, np.ndarray]:
        """Act on encoded observations, as a learner does. The first `rng` given seeds all its draws."""
        rows = len(next(iter(obs.values())))
        widths = [self.spec.continuous_size, len(self.spec.branches), self.memory_size]
        if rng is not None and self._sampler is None:
            self._sampler = self._contents.player(rng)
        play = self._best if rng is None or self._sampler is None else self._sampler
        mask = self._everything.repeat(rows, axis=0) if mask is None else mask
        try:
            parts = play(obs, mask, rows) if rows else [np.zeros((0, width), np.float32) for width in widths]
        except ValueError as error:  # NumPy's, on a tensor of another size than was declared
            raise self._contents.file.refusal(f"its tensors do not fit each other: {error}") from None
        continuous, discrete, state = parts
        if [part.shape[1] for part in parts] != widths:
            raise self._contents.file.refusal("its outputs are not of the sizes that it declares.")
        if widths[1] and not ((discrete >= 0) & (discrete < self._branches)).all():
            raise self._contents.file.refusal(f"it made a choice outside its branches {self.spec.branches}.")
        if widths[0] and not np.isfinite(continuous).all():
            raise NonFiniteError(f"{self.path} gave a NaN or infinite action. Look for huge observations.")
        if self._scaled:
            continuous = (continuous - self._middle) / self._radius
        return Actions(continuous, discrete.astype(np.int32)), None, state.astype(np.float32, copy=False)

    def __repr__(self) -> str:
        return f"Policy({str(self.path)!r})"

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # its weights never change, and memories live in its actors

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path,)

    def _named(self, obs: Any) -> Any:
        """Unity's sensors have no names, so take them as a tuple too, or the only one by itself."""
        space = self.spec.observation_space
        if not (
            isinstance(space, Composite) and space.keys and (self._unlabelled or are_numbered(space.keys))
        ):
            return obs
        if not isinstance(obs, Mapping) and len(space.keys) == 1:
            obs = {space.keys[0]: obs}
        elif isinstance(obs, tuple | list) and len(obs) == len(space.keys):
            obs = dict(zip(space.keys, obs, strict=True))
        if self._unlabelled and isinstance(obs, Mapping):
            obs = {name: each / np.float32(255) if _is_picture(each) else each for name, each in obs.items()}
        return obs


@contextmanager
def needing_the_extra() -> Iterator[None]:
    """Say how to install what an import lacks."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ExportError(
            f'ONNX files need {error.name}, which is missing. In the Sandlot folder: pip install ".[onnx]"'
        ) from None


def _is_picture(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype == np.uint8 and values.ndim >= 3
