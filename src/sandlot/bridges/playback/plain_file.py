"""What the tensors of Sandlot's own kind of file mean."""

from collections.abc import Callable

import numpy as np
from pydantic import TypeAdapter

from sandlot.bridges.playback import tensors
from sandlot.bridges.playback.model_file import MOST_NUMBERS, ModelFile
from sandlot.bridges.playback.runtime import Runner
from sandlot.core.errors import SpaceError
from sandlot.core.players import MEMORY
from sandlot.core.spaces import Box, Choices, leaves
from sandlot.core.specs import BehaviorSpec
from sandlot.simulation.policies import unfit

Answer = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Final continuous actions, choices counted from 0, and new states: [B, ·] each."""
Play = Callable[[dict[str, np.ndarray], np.ndarray, int], Answer]
"""From encoded observations, a mask and their number of rows."""


class PlainFile:
    """A file that `export` wrote without `unity`."""

    def __init__(self, file: ModelFile, spec: BehaviorSpec) -> None:
        self.file, self.spec = file, spec
        self.memory_size = (file.inputs.get(tensors.MEMORY_IN) or (0,))[0]
        self._inputs = tensors.plain_inputs(spec)
        expected = {each.name: each.shape for each in self._inputs}
        expected |= {tensors.MASK: (sum(spec.branches),)} if spec.branches else {}
        expected |= {tensors.MEMORY_IN: (self.memory_size,)} if self.memory_size else {}
        if expected != file.inputs:
            raise file.refusal("its inputs are not those of the spaces in its metadata.")

    def for_agents_of(self, spec: BehaviorSpec) -> "PlainFile":
        if difference := unfit(self.spec, spec):
            raise SpaceError(difference)
        return self

    def player(self, rng: np.random.Generator | None) -> Play:
        """Return a function that samples, or without an `rng` one that gives the best actions."""
        parts = tensors.plain_outputs(self.spec)
        names = [*parts, tensors.MEMORY_OUT] if self.memory_size else [*parts]
        names = names if rng is None else [tensors.SAMPLED + name for name in names]
        if rng is not None and names[0] not in self.file.outputs:
            raise self.file.refusal("it holds no way to sample. Use predict.")
        run, starts = Runner(self.file, names, rng), tensors.action_starts(self.spec)
        boxes = [index for index, leaf in enumerate(parts.values()) if isinstance(leaf, Box)]
        choices = [index for index in range(len(parts)) if index not in boxes]
        shifted = starts.any()

        def play(obs: dict[str, np.ndarray], mask: np.ndarray, rows: int) -> Answer:
            given = {each.name: each.fill(obs[each.key]) for each in self._inputs} | {tensors.MASK: mask}
            if self.memory_size:
                given[tensors.MEMORY_IN] = obs[MEMORY]
            results = run(given, rows)
            continuous = joined([results[index] for index in boxes], rows)
            discrete = joined([results[index] for index in choices], rows)
            return continuous, discrete - starts if shifted else discrete, joined(results[len(parts) :], rows)

        return play


def joined(parts: list[np.ndarray], rows: int) -> np.ndarray:
    """Return the parts side by side, [rows, ·]."""
    if len(parts) > 1:
        return np.concatenate([part.reshape(rows, -1) for part in parts], axis=1)
    return parts[0].reshape(rows, -1) if parts else np.empty((rows, 0), np.float32)


def saved_spec(file: ModelFile) -> BehaviorSpec | None:
    """Return the spaces in the metadata of a file that Sandlot wrote."""
    if tensors.SPEC_KEY not in file.metadata:
        return None
    try:
        spec = TypeAdapter(BehaviorSpec).validate_json(file.metadata[tensors.SPEC_KEY])
        numbers = 0
        for space in (spec.observation_space, spec.action_space):
            for _, leaf in leaves(space):
                counts = leaf.counts if isinstance(leaf, Choices) else ()
                if len(leaf.shape) > 32 or min(leaf.shape, default=0) < 0 or min(counts, default=1) < 1:
                    raise ValueError
                size = Box(leaf.shape).size
                lists = (leaf.bounds or range(size),) if isinstance(leaf, Box) else (counts, leaf.starts)
                if any(len(each) != size for each in lists) or np.dtype(leaf.dtype).kind not in "biuf":
                    raise ValueError
                if isinstance(leaf, Box) and leaf.layout and len(leaf.shape) != 3:
                    raise ValueError
                numbers += max(size, sum(counts))
        tensors.action_starts(spec)
        if numbers > MOST_NUMBERS or spec.continuous_size > 2**16 or not spec.observations:
            raise ValueError
    except (ValueError, TypeError, IndexError, OverflowError, SyntaxError):
        raise file.refusal("the spaces in its metadata are damaged, or too large.") from None
    return spec
