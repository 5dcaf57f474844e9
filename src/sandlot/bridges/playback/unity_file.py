"""What the tensors of a file for Unity mean, in versions 2 and 3 of its contract."""

import copy
import re
from itertools import accumulate, pairwise

import numpy as np

from sandlot.bridges.playback import tensors
from sandlot.bridges.playback.model_file import ModelFile
from sandlot.bridges.playback.plain_file import Answer, Play, joined
from sandlot.bridges.playback.runtime import Runner
from sandlot.bridges.playback.tensors import BRANCHES, CONTINUOUS, CONTINUOUS_SIZE, DISCRETE, Input
from sandlot.core.errors import SpaceError
from sandlot.core.players import MEMORY
from sandlot.core.spaces import Box, Composite
from sandlot.core.specs import BehaviorSpec
from sandlot.simulation.policies import unfit

_VECTOR, _VISUAL, _NOISE = "vector_observation", "visual_observation_", "epsilon"
# Before actions could be of both kinds at once.
_ACTION, _ACTION_SIZE, _IS_CONTINUOUS = "action", "action_output_shape", "is_continuous_control"
_CONSTANTS = (tensors.VERSION, CONTINUOUS_SIZE, BRANCHES, _ACTION_SIZE, _IS_CONTINUOUS)
_MOST_ACTIONS = 2**16
_MOST_PROBED = 2**11  # choices in a file of version 2, each of which costs a row of that many


def is_for_unity(file: ModelFile) -> bool:
    return tensors.VERSION in map(_bare, file.outputs)


class UnityFile:
    """`spec` is from the file's metadata. Without one, the tensors say what the spaces are."""

    def __init__(self, file: ModelFile, spec: BehaviorSpec | None) -> None:
        self.file, self._foreign = file, spec is None
        self._names = {_bare(name): name for name in (*file.inputs, *file.outputs)}
        self._shapes = {_bare(name): shape for name, shape in file.inputs.items()}
        self._observed = {
            name: self._shapes[name] for name in sorted(self._shapes, key=_place) if _place(name)
        }
        self._observed = {name: shape for name, shape in self._observed.items() if 0 not in shape}
        others = {*filter(_place, self._shapes), tensors.UNITY_MASK, tensors.UNITY_MEMORY_IN, _NOISE}
        for name in sorted(self._shapes.keys() - others):
            raise file.refusal(f"it has the input {name!r:.80}, which is no observation, mask or memory.")
        if not self._observed:
            raise file.refusal("it takes no observations.")
        self.memory_size = Box(self._shapes.get(tensors.UNITY_MEMORY_IN, (0,))).size
        self._read_constants()
        self._by_name = spec is not None and not tensors.are_numbered(spec.observations)
        if spec is None:
            space = Composite(tuple(map(Box, self._observed.values())), tuple(self._observed))
            self.spec = BehaviorSpec.of(space, self._continuous, self._branches)
            self._feeds = {
                name: [Input(name, name, Box(shape), shape, "float32")]
                for name, shape in self._observed.items()
            }
        else:
            try:
                self.spec, self._feeds = spec, self._feeds_for(spec)
            except SpaceError:
                raise file.refusal("its tensors are not those of the spaces in its metadata.") from None

    def for_agents_of(self, spec: BehaviorSpec) -> "UnityFile":
        """Unity's files know sensors by their order alone, so any whose shapes agree will do."""
        if self._by_name and (difference := unfit(self.spec, spec)):
            raise SpaceError(difference)
        if self._by_name:
            return self
        other = copy.copy(self)
        other._feeds = self._feeds_for(spec)
        other.spec = spec  # nor is its pace known, which Unity keeps to itself
        return other

    def player(self, rng: np.random.Generator | None) -> Play:
        """Return a function that samples, or without an `rng` one that gives the best actions."""
        wanted = {
            name: name for name, size in ((CONTINUOUS, self._continuous), (DISCRETE, self._branches)) if size
        }
        for name in wanted:
            if rng is None and tensors.DETERMINISTIC + name in self._names:
                wanted[name] = tensors.DETERMINISTIC + name
        wanted |= {tensors.UNITY_MEMORY_OUT: tensors.UNITY_MEMORY_OUT} if self.memory_size else {}
        outputs = {role: self._output(name) for role, name in wanted.items()}
        scored, draws = self._version == 2, rng
        if self._foreign and self.file.argument_of("Tanh", self._names.get(CONTINUOUS, "")):
            outputs[CONTINUOUS] = self._names[CONTINUOUS]  # SAC's deterministic output leaves out the tanh
        # Some files mask by multiplying, after which a forbidden 0 beats every negative score.
        one_branch = self._foreign and not scored and len(self._branches) == 1
        if one_branch and (scores := self.file.argument_of("ArgMax", outputs[DISCRETE])):
            outputs[DISCRETE], scored, draws = scores, True, None
        run = Runner(self.file, list(outputs.values()), rng)

        def play(obs: dict[str, np.ndarray], mask: np.ndarray, rows: int) -> Answer:
            given = {
                name: joined([each.fill(obs[each.key]) for each in parts], rows)
                for name, parts in self._feeds.items()
            } | {tensors.UNITY_MASK: mask.astype(np.float32)}
            if self.memory_size:
                given[tensors.UNITY_MEMORY_IN] = obs[MEMORY]
            if _NOISE in self._shapes:
                shape = (rows, *self._shapes[_NOISE])
                given[_NOISE] = rng.standard_normal(shape, np.float32) if rng else np.zeros(shape, np.float32)
            results = dict(zip(outputs, run(self._shaped(given, rows), rows), strict=True))
            continuous, discrete, state = (
                joined([results[role]] if role in results else [], rows)
                for role in (CONTINUOUS, DISCRETE, tensors.UNITY_MEMORY_OUT)
            )
            if scored and self._branches:
                discrete = _choose(discrete, mask, self._branches, draws)
            return continuous, discrete, state

        return play

    def _read_constants(self) -> None:
        names = [name for name in _CONSTANTS if name in self._names]
        values = Runner(self.file, [self._names[name] for name in names])(self._blank(1))
        if not all(
            0 < each.size <= _MOST_ACTIONS and 0 <= each.min() <= each.max() < 2**31 for each in values
        ):
            raise self.file.refusal("its version or the sizes of its actions are not valid.")
        constants = {name: tuple(map(int, each.ravel())) for name, each in zip(names, values, strict=True)}
        self._version = constants[tensors.VERSION][0]
        if self._version not in (2, 3):
            raise self.file.refusal(f"it has version {self._version} of Unity's contract, and not 2 or 3.")
        if (
            not {CONTINUOUS, DISCRETE} & self._names.keys()
            and {_ACTION_SIZE, _IS_CONTINUOUS} <= constants.keys()
        ):
            name, size = (
                (CONTINUOUS, CONTINUOUS_SIZE) if constants[_IS_CONTINUOUS][0] else (DISCRETE, BRANCHES)
            )
            self._names[name], constants[size] = self._output(_ACTION), constants[_ACTION_SIZE]
        self._continuous = constants.get(CONTINUOUS_SIZE, (0,))[0]
        self._branches = tuple(size for size in constants.get(BRANCHES, ()) if size)
        if not 0 < self._continuous + sum(self._branches) <= _MOST_ACTIONS:
            raise self.file.refusal(f"it has no actions, or more than {_MOST_ACTIONS:,}.")
        if self._shapes.get(_NOISE, (self._continuous,)) != (self._continuous,):
            raise self.file.refusal(f"its {_NOISE} does not fit its continuous actions.")
        if self._version == 2 and self._branches and tensors.UNITY_MASK in self._shapes:
            self._branches = self._find_branches(sum(self._branches))

    def _find_branches(self, choices: int) -> tuple[int, ...]:
        """Version 2 states only the sum. Two neighbours allowed alone share one chance if in one branch."""
        if choices > _MOST_PROBED or self._shapes[tensors.UNITY_MASK] != (choices,):
            raise self.file.refusal(f"its mask does not fit its choices, or those are over {_MOST_PROBED:,}.")
        run, given, edges = Runner(self.file, [self._output(DISCRETE)]), self._blank(1), [0]
        for edge in range(1, choices):
            mask = given[self._names[tensors.UNITY_MASK]]
            mask[:], mask[:, edge - 1 : edge + 1] = 0, 1
            if np.exp(run(given)[0].ravel()[edge - 1 : edge + 1].clip(None, 0)).sum() > 1.5:
                edges.append(edge)
        return tuple(end - start for start, end in pairwise([*edges, choices]))

    def _feeds_for(self, spec: BehaviorSpec) -> dict[str, list[Input]]:
        """Return, for each of the file's observations, the agent's that go into it."""
        if (spec.continuous_size, spec.branches) != (self._continuous, self._branches):
            raise SpaceError(
                f"it was made for {self._continuous} continuous actions and branches {self._branches}, "
                f"but the agent has {spec.continuous_size} and {spec.branches}."
            )
        feeds: dict[str, list[Input]] = {}
        for each in tensors.unity_inputs(spec):
            name = each.name
            if self._version == 2 and len(each.shape) != 2:
                images = sum(other.startswith(_VISUAL) for other in feeds)
                name = _VECTOR if len(each.shape) == 1 else f"{_VISUAL}{images}"
            feeds.setdefault(name, []).append(each)
        shapes = {
            name: (sum(each.shape[0] for each in parts), *parts[0].shape[1:]) for name, parts in feeds.items()
        }
        if shapes != self._observed:
            sources = {name: [each.key for each in parts] for name, parts in feeds.items()}
            raise SpaceError(
                f"it takes observations of shapes {self._observed}, but the agent gives {shapes}, "
                f"from {sources}."
            )
        return feeds

    def _output(self, name: str) -> str:
        if name not in self._names:
            raise self.file.refusal(f"it has no output {name!r}.")
        return self._names[name]

    def _blank(self, rows: int) -> dict[str, np.ndarray]:
        return {name: np.zeros((rows, *shape), np.float32) for name, shape in self.file.inputs.items()}

    def _shaped(self, given: dict[str, np.ndarray], rows: int) -> dict[str, np.ndarray]:
        """Return the file's inputs by its own names. One of size 0 is declared, but stands for nothing."""
        return {
            self._names[name]: given.get(name, np.zeros(0, np.float32)).reshape(rows, *shape)
            for name, shape in self._shapes.items()
        }


def _bare(name: str) -> str:
    return name.removesuffix(":0")  # which TensorFlow adds


def _place(name: str) -> tuple[int, ...]:
    """Return a key that puts observations in order, or nothing for another input."""
    found = re.fullmatch(f"(?:obs_|{_VISUAL})([0-9]{{1,6}})", name)
    return (0, int(found[1])) if found else (1,) * (name == _VECTOR)


def _choose(
    scores: np.ndarray, mask: np.ndarray, branches: tuple[int, ...], rng: np.random.Generator | None
) -> np.ndarray:
    """Take the best allowed choice in each branch, or with an `rng` draw by log-probabilities."""
    scores = np.maximum(scores, -1e30) + (0 if rng is None else rng.gumbel(size=scores.shape))
    scores = np.where(mask, scores, -np.inf)
    spans = pairwise(accumulate(branches, initial=0))
    return np.stack([scores[:, start:end].argmax(axis=1) for start, end in spans], axis=1)
