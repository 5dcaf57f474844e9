"""Compares an exported policy with its learner."""

from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import numpy as np

from sandlot.bridges.playback.policy import Policy
from sandlot.core.environment import Actions
from sandlot.core.errors import ExportError
from sandlot.core.players import MEMORY
from sandlot.core.spaces import Choices, Leaf
from sandlot.learning.inputs import Inputs
from sandlot.learning.learner import Learner
from sandlot.learning.model import named_arrays
from sandlot.learning.moments import Moments

TOLERANCE = 1e-5
ROUNDS, ROWS = 16, 64  # 1,024 inputs, in batches of 1 and 7 by turns
# Two runtimes add in different orders. That does less than it would to change each weight by such a share.
_ROUNDING, _TIE, _TRIALS = 1e-6, 1e-4, 24

Query = tuple[dict[str, np.ndarray], np.ndarray | None]


def check(policy: Policy, learner: Learner, samples: bool) -> None:
    """Raise an `ExportError` if they act differently. `learner` is on the CPU, and stays as it is."""
    rng, model = np.random.default_rng(0), learner.model
    stages = _parts(model, Inputs)
    state = np.zeros((ROWS, learner.memory_size), np.float32)
    for _ in range(ROUNDS):
        obs, mask = _draw(learner, stages, rng)
        if learner.memory_size:
            obs[MEMORY] = state
        actions, _, state = learner.decide(obs, mask, None)
        expected = _columns(learner, actions, state)
        answers = (policy.decide(*query, None) for query in _batches(obs, mask))
        got = np.concatenate([_columns(learner, answer[0], answer[2]) for answer in answers])
        if (wrong := np.abs(got - expected) > _allowed(learner, expected)).any() or np.isnan(got).any():
            _excuse(learner, (obs, mask), expected, got, wrong | np.isnan(got), rng)
        if samples:
            few = next(each for each in _batches(obs, mask) if len(next(iter(each[0].values()))) > 1)
            drawn = policy.decide(*few, rng)[0]
            if _legal(learner, actions, mask) and not _legal(learner, drawn, few[1]):
                raise ExportError("The export samples actions that the mask forbids, so it was not written.")


def _excuse(
    learner: Learner, query: Query, expected: np.ndarray, got: np.ndarray, wrong: np.ndarray, rng: Any
) -> None:
    """Accept a difference only where rounding alone makes the learner itself differ as much."""
    start = learner.spec.continuous_size
    is_choice = np.isin(np.arange(got.shape[1]), range(start, start + len(learner.spec.branches)))
    spread = np.zeros_like(expected)
    for share, columns in ((_ROUNDING, ~is_choice), (_TIE, is_choice)):
        for shaken in _shaken(learner, share, rng):
            if not (wrong & columns).any():
                break
            actions, _, state = shaken.decide(*query, None)
            other = _columns(learner, actions, state)
            spread = np.maximum(spread, np.abs(other - expected))
            near = np.abs(got - expected) <= _allowed(learner, expected) + spread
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


def _allowed(learner: Learner, expected: np.ndarray) -> np.ndarray:
    spec, allowed = learner.spec, TOLERANCE * np.maximum(np.abs(expected), 1)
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


def _draw(learner: Learner, stages: list[Inputs], rng: np.random.Generator) -> Query:
    """Draw observations like those that the normaliser has seen, and masks that leave a choice."""
    spec = learner.spec
    spaces = spec.observations | {name: space for stage in stages for name, space in stage.spaces}
    moments = {name: each for stage in stages for name, each in stage.moments.items()}
    obs = {name: _observations(spaces[name], moments.get(name), rng) for name in spec.observations}
    parts = [rng.random((ROWS, count)) for count in spec.branches]
    allowed = [(part > 0.3) | (part == part.max(axis=1, keepdims=True)) for part in parts]
    return obs, np.concatenate(allowed, axis=1) if allowed else None


def _observations(space: Leaf, moments: Moments | None, rng: np.random.Generator) -> np.ndarray:
    shape = (ROWS, *space.shape)
    if isinstance(space, Choices):
        return rng.integers(np.reshape(space.counts, space.shape), size=shape).astype(np.int32)
    if space.image:
        return rng.integers(256, size=shape, dtype=np.uint8)
    values = rng.standard_normal(shape, np.float32)
    if moments is not None:
        values = np.asarray(moments.mean) + np.sqrt(np.asarray(moments.variance)) * values
    if space.entities:
        values[np.arange(shape[1]) >= rng.integers(shape[1] + 1, size=(ROWS, 1))] = 0
    return values


def _parts(model: Any, kind: type) -> list[Any]:
    found = jax.tree.leaves(model, is_leaf=lambda part: isinstance(part, kind))
    return [part for part in found if isinstance(part, kind)]
