"""Compares an exported policy with its learner."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import equinox as eqx
import jax
import numpy as np

from sandlot.bridges.playback.policy import Policy
from sandlot.core.environment import Actions
from sandlot.core.errors import ExportError, NonFiniteError
from sandlot.core.players import MEMORY
from sandlot.core.spaces import Box, Choices, Leaf
from sandlot.learning.inputs import Inputs
from sandlot.learning.learner import Learner
from sandlot.learning.model import named_arrays
from sandlot.learning.moments import Moments

TOLERANCE = 1e-5
PAINTED_TOLERANCE = 1e-3  # the rounding of many equal pixels adds up, where that of noise cancels
ROUNDS, ROWS = 16, 64  # 1,024 inputs, in batches of 1 and 7 by turns
BRIEF_ROUNDS = 2  # the second has memories
# Two runtimes add in different orders. That does less than it would to change each weight by such a share.
_ROUNDING, _TIE, _TRIALS = 1e-6, 1e-4, 24

Query = tuple[dict[str, np.ndarray], np.ndarray | None]


def check(policy: Policy, learner: Learner, samples: bool, rounds: int = ROUNDS) -> None:
    """Raise an `ExportError` if they act differently. `learner` is on the CPU, and stays as it is."""
    rng, model = np.random.default_rng(0), learner.model
    stages = _parts(model, Inputs)
    state = np.zeros((ROWS, learner.memory_size), np.float32)
    # All noise looks alike to a network, so a policy that sees images gets one more round, of painted ones.
    for painted in [False] * rounds + [True] * bool(_images(learner)):
        (obs, mask), actions, state = _ask(learner, stages, state, painted, rng)
        expected = _columns(learner, actions, state)
        answers = (policy.decide(*query, None) for query in _batches(obs, mask))
        got = np.concatenate([_columns(learner, answer[0], answer[2]) for answer in answers])
        allowed = _allowed(learner, expected, PAINTED_TOLERANCE if painted else TOLERANCE)
        if not (np.abs(got - expected) <= allowed).all():
            _excuse(learner, (obs, mask), expected, got, allowed, rng)
        if samples:
            few = next(each for each in _batches(obs, mask) if len(next(iter(each[0].values()))) > 1)
            drawn = policy.decide(*few, rng)[0]
            if _legal(learner, actions, mask) and not _legal(learner, drawn, few[1]):
                raise ExportError("The export samples actions that the mask forbids, so it was not written.")


def _ask(
    learner: Learner, stages: list[Inputs], state: np.ndarray, painted: bool, rng: np.random.Generator
) -> tuple[Query, Actions, np.ndarray]:
    """Return inputs that the learner can answer, its actions, and its next state."""
    for signed in (True, False):  # a model may take the root or logarithm of what is never negative
        obs, mask = _draw(learner, stages, signed, rng)
        for name, layout in _images(learner).items() if painted else ():
            _paint(obs[name].transpose(0, 2, 3, 1) if layout == "chw" else obs[name], rng)
        if learner.memory_size:
            obs[MEMORY] = state
        with suppress(NonFiniteError):
            actions, _, after = learner.decide(obs, mask, None)
            return (obs, mask), actions, after
    raise ExportError(
        "The export cannot be checked, so it was not written: the policy itself gives NaN or infinity "
        "for made-up observations, even those from 0 to 1. Clip its inputs to the range that it can take."
    )


def _excuse(
    learner: Learner, query: Query, expected: np.ndarray, got: np.ndarray, allowed: np.ndarray, rng: Any
) -> None:
    """Accept a difference only where rounding alone makes the learner itself differ as much."""
    start = learner.spec.continuous_size
    is_choice = np.isin(np.arange(got.shape[1]), range(start, start + len(learner.spec.branches)))
    spread, wrong = np.zeros_like(expected), ~(np.abs(got - expected) <= allowed)  # as NaN is
    for share, columns in ((_ROUNDING, ~is_choice), (_TIE, is_choice)):
        for shaken in _shaken(learner, share, rng):
            if not (wrong & columns).any():
                break
            actions, _, state = shaken.decide(*query, None)
            other = _columns(learner, actions, state)
            spread = np.maximum(spread, np.abs(other - expected))
            near = np.abs(got - expected) <= allowed + spread
            wrong = wrong & ~(columns & np.where(is_choice, other == got, near))
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        what = "a choice" if is_choice[column] else "a continuous action" if column < start else "its memory"
        raise ExportError(
            f"The export acts differently from the policy, so it was not written: {what} is "
            f"{got[row, column]:.7g}, and not {expected[row, column]:.7g}. A model must treat each row of a "
            "batch by itself, and compute in float32."
        )


def _shaken(learner: Learner, share: float, rng: np.random.Generator) -> Iterator[Learner]:
    """Yield copies whose weights differ by about `share`. The normaliser rounds alike everywhere."""
    other, weights = learner.fork([0]), learner.get_weights()
    trained = eqx.filter(learner.model, eqx.is_inexact_array, is_leaf=lambda part: isinstance(part, Moments))
    names = list(named_arrays(trained))
    for _ in range(_TRIALS):
        noise = {name: share * rng.standard_normal(weights[name].shape, np.float32) for name in names}
        other.set_weights(
            weights | {name: weights[name] + (abs(weights[name]) + 0.01) * noise[name] for name in names}
        )
        yield other


def _columns(learner: Learner, actions: Actions, state: np.ndarray) -> np.ndarray:
    """Return each row's continuous actions as they count, its choices and its state, side by side."""
    continuous = actions.continuous
    if learner.spec.continuous_size:
        floor, ceiling, _, radius = learner.spec.scaling[:4]
        continuous = continuous.clip(floor, ceiling) * (radius > 0)
    return np.concatenate([continuous, actions.discrete, state], axis=1, dtype=np.float64)


def _allowed(learner: Learner, expected: np.ndarray, tolerance: float) -> np.ndarray:
    spec, allowed = learner.spec, tolerance * np.maximum(np.abs(expected), 1)
    allowed[:, spec.continuous_size : spec.continuous_size + len(spec.branches)] = 0
    if spec.continuous_size:  # narrow bounds far from 0 leave a float32 few digits
        middle, radius = spec.scaling[2:4]
        allowed[:, : spec.continuous_size] += 2.0**-22 * np.abs(middle) / np.where(radius > 0, radius, 1)
    return allowed


def _legal(learner: Learner, actions: Actions, mask: np.ndarray | None) -> bool:
    offsets = np.cumsum((0, *learner.spec.branches[:-1]))
    return mask is None or bool(np.take_along_axis(mask, actions.discrete + offsets, axis=1).all())


def _batches(obs: dict[str, np.ndarray], mask: np.ndarray | None) -> Iterator[Query]:
    for start in range(0, ROWS, 8):
        for rows in (slice(start, start + 1), slice(start + 1, start + 8)):
            yield {name: values[rows] for name, values in obs.items()}, None if mask is None else mask[rows]


def _draw(learner: Learner, stages: list[Inputs], signed: bool, rng: np.random.Generator) -> Query:
    """Draw observations like those that the normaliser has seen, and masks that leave a choice."""
    spec = learner.spec
    spaces = spec.observations | {name: space for stage in stages for name, space in stage.spaces}
    moments = {name: each for stage in stages for name, each in stage.moments.items()}
    obs = {name: _observations(spaces[name], moments.get(name), signed, rng) for name in spec.observations}
    parts = [rng.random((ROWS, count)) for count in spec.branches]
    allowed = [(part > 0.3) | (part == part.max(axis=1, keepdims=True)) for part in parts]
    return obs, np.concatenate(allowed, axis=1) if allowed else None


def _observations(space: Leaf, moments: Moments | None, signed: bool, rng: np.random.Generator) -> np.ndarray:
    shape = (ROWS, *space.shape)
    if isinstance(space, Choices):
        return rng.integers(np.reshape(space.counts, space.shape), size=shape).astype(np.int32)
    if space.image:
        return rng.integers(256, size=shape, dtype=np.uint8)
    values = rng.standard_normal(shape, np.float32) if signed else rng.random(shape, np.float32)
    if moments is not None:
        values = np.asarray(moments.mean) + np.sqrt(np.asarray(moments.variance)) * values
    if space.entities:
        values[np.arange(shape[1]) >= rng.integers(shape[1] + 1, size=(ROWS, 1))] = 0
    return values


def _images(learner: Learner) -> dict[str, str]:
    """Return the layout of each observation that is an image."""
    spaces = learner.spec.observations.items()
    return {name: space.image for name, space in spaces if isinstance(space, Box) and space.image}


def _paint(noise: np.ndarray, rng: np.random.Generator) -> None:
    """Turn pictures [B, height, width, channels] into a speckled rectangle on another colour."""
    count, height, width, channels = noise.shape
    down, across = (
        abs(np.linspace(0, 1, side) - rng.random((count, 1))) < rng.random((count, 1)) / 2
        for side in (height, width)
    )
    colours = rng.integers(256, size=(2, count, 1, 1, channels), dtype=np.uint8)
    plain = np.where(down[:, :, None, None] & across[:, None, :, None], *colours)
    np.copyto(noise, plain, where=rng.random((count, height, width, 1), np.float32) < 0.75)


def _parts(model: Any, kind: type) -> list[Any]:
    found = jax.tree.leaves(model, is_leaf=lambda part: isinstance(part, kind))
    return [part for part in found if isinstance(part, kind)]
