"""The object that holds a policy's state, and speaks NumPy."""

import copy
import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from pydantic import TypeAdapter

from sandlot.core.environment import Actions, Actor, Step
from sandlot.core.errors import CheckpointError, NonFiniteError, SettingsError, SpaceError, suggest
from sandlot.core.players import Player, Session, answer, best_actions, refuse_memory, stream
from sandlot.core.queries import read_query
from sandlot.core.settings import within
from sandlot.core.specs import BehaviorSpec
from sandlot.core.stored import read_outline, read_state, write_state
from sandlot.learning.algorithm import Algorithm
from sandlot.learning.batch import Batch, pad, padded_size
from sandlot.learning.devices import choose_device
from sandlot.learning.inputs import Inputs
from sandlot.learning.model import Frozen, Model, mismatch, named_arrays, with_arrays
from sandlot.learning.networks import Observations
from sandlot.learning.outline import outline
from sandlot.learning.programs import Program
from sandlot.learning.registry import algorithm_from, describe, has_own_parts
from sandlot.learning.task import Task
from sandlot.learning.transitions import Transitions, encode_actions

# Streams of one seed, apart from each other and from the low-numbered ones that environments spawn.
_LEARNER_STREAM, _ACTOR_STREAM = 2**31, 2**31 + 1
_HEADER_BYTES = 2**26  # room in a checkpoint for the arrays' names and shapes


class Learner:
    """An algorithm with its weights, optimizer and random stream.

    `device` is "cpu", "gpu" or a JAX device. By default a large model goes to the GPU if there is one.
    `model` takes the place of the one that the algorithm would build.
    """

    def __init__(
        self,
        algorithm: Algorithm,
        spec: BehaviorSpec,
        seed: int = 0,
        device: Any = None,
        *,
        model: Model | None = None,
    ) -> None:
        if not isinstance(algorithm, Algorithm):
            raise SettingsError(f"A Learner needs an Algorithm, such as PPO(), but got {algorithm!r}.")
        if not isinstance(spec, BehaviorSpec):
            raise SettingsError(f"A Learner needs a BehaviorSpec, but got {spec!r}.")
        with within("algorithm"):
            algorithm.check_spec(spec)
        self.algorithm = algorithm
        self.spec = spec
        self.memory_size = algorithm.memory_size
        self._rng = stream(seed, _LEARNER_STREAM)
        self._template = algorithm.build_model(spec, self._rng) if model is None else model
        weights = named_arrays(self._template)
        # A target network is a copy, which makes no product any larger.
        parts = jax.tree.leaves(self._template, is_leaf=lambda part: isinstance(part, Frozen))
        size = sum(part.size for part in parts if eqx.is_array(part))
        stages = jax.tree.leaves(self._template, is_leaf=lambda part: isinstance(part, Inputs))
        flops = max((part.flops for part in stages if isinstance(part, Inputs)), default=0)
        self.device = choose_device(device, size, flops=flops)
        self._update_device = choose_device(device, size, algorithm.gradient_rows, flops)
        self._weights = jax.device_put(weights, self.device)
        self._forked_at: Any = None
        self.build_program()
        self._optimizer = self.programs["start"](None, self._weights)

    def build_program(self) -> None:
        """Fill `self.programs`. Each compiles on first use. A subclass may add its own."""
        algorithm, template = self.algorithm, self._template

        def start(weights: Any) -> Any:
            return named_arrays(algorithm.optimizer.build(with_arrays(template, weights)))

        # Actions come back as one array, since fetching each costs a fifth of a small call.
        def predict(weights: Any, obs: Any, mask: Any) -> Any:
            return jnp.column_stack(algorithm.predict(with_arrays(template, weights), obs, mask))

        def sample(weights: Any, obs: Any, mask: Any, key: Any) -> Any:
            return jnp.column_stack(algorithm.sample(with_arrays(template, weights), obs, mask, _as_key(key)))

        def learn(weights: Any, state: Any, batch: Batch, valid: Any, values: Any, key: Any) -> Any:
            lr, *others = values
            now = algorithm.model_copy(update=dict(zip(algorithm.scheduled, others, strict=True)))
            model = with_arrays(template, weights)
            optimizer = with_arrays(algorithm.optimizer.build(model), state)
            model, optimizer, losses = now.learn(model, optimizer, batch, valid, lr, _as_key(key))
            results = [named_arrays(model), named_arrays(optimizer), losses]
            return [*results, _all_finite(results)]

        ours = not has_own_parts(algorithm)
        self.programs = {
            job.__name__: Program(
                job,
                self._update_device if job is learn else self.device,
                f"{job.__name__} {algorithm!r} {self.spec!r}" if ours else None,
            )
            for job in (start, predict, sample, learn)
        }

    @property
    def model(self) -> Any:
        """The algorithm's `Model`, with a copy of the current weights."""
        return with_arrays(self._template, self.get_weights())

    def predict(self, obs: Any, mask: Any = None) -> Any:
        """Return the best action for one observation, or for each of a batch. In `mask`, true = allowed."""
        return answer(self, obs, mask, None)

    def sample(self, obs: Any, mask: Any = None) -> Any:
        """Like `predict`, but explore."""
        return answer(self, obs, mask, self._rng)

    def session(self) -> Session:
        """Return an object with `predict`, `sample` and `reset`, which keeps the policy's memory."""
        return Session(self, self._rng)

    def act(self, step: Step) -> Actions:
        """Answer a step's decisions with the best actions."""
        return best_actions(self, step)

    def actor(self, sample: bool = False, seed: int = 0) -> Actor:
        """Return an actor on the current weights, whatever they become, that changes nothing here."""
        return Player(self, stream(seed, _ACTOR_STREAM) if sample else None)

    def explore(self, obs: Observations, mask: np.ndarray | None = None) -> tuple[Actions, np.ndarray]:
        """Sample for a batch of encoded observations. Return what a `Batch` stores: actions and log-probs."""
        refuse_memory(self, "explore", "decide()")
        return self.decide(obs, mask)[:2]

    def decide(
        self, obs: Observations, mask: np.ndarray | None = None, rng: Any = ...
    ) -> tuple[Actions, np.ndarray, np.ndarray]:
        """Like `explore`, and also return each agent's new state. The old is in `obs`, under `MEMORY`.

        `rng` takes the place of the learner's own. With None, the actions are the best ones.
        """
        rng = self._rng if rng is ... else rng
        rows = len(next(iter(obs.values())))
        middle = self.spec.continuous_size
        end = middle + len(self.spec.branches)
        if rows == 0:
            out = np.zeros((0, end + 1 + self.memory_size), np.float32)
        else:
            size = padded_size(rows)
            if size != rows:
                obs = {name: pad(values, size) for name, values in obs.items()}
                mask = None if mask is None else pad(mask, size)
            job, key = ("predict", ()) if rng is None else ("sample", (_draw_key(rng),))
            out = np.asarray(self.programs[job]((size, mask is None), self._weights, obs, mask, *key))[:rows]
        if not np.isfinite(out).all():
            raise NonFiniteError(
                f"The action is NaN or infinite in row {np.argwhere(~np.isfinite(out))[0, 0]} of its "
                "batch. Look for huge observations, or lower the learning rate."
            )
        actions = Actions(out[:, :middle].copy(), out[:, middle:end].astype(np.int32))
        log_prob = np.zeros(rows, np.float32) if rng is None else out[:, end]
        return actions, log_prob, out[:, out.shape[1] - self.memory_size :]

    def transitions(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        mask: Any = None,
        next_mask: Any = None,
    ) -> Transitions:
        """Return what an off-policy `learn` takes, from batches in the environment's own form."""
        refuse_memory(self, "transitions", "train()")
        (obs, mask, _), (next_obs, next_mask, _) = (
            read_query(self.spec, *each) for each in ((obs, mask), (next_obs, next_mask))
        )
        continuous, discrete = encode_actions(self.spec, action, len(reward))
        discount = np.where(terminated, 0, self.algorithm.resolved(Task(1, False, self.spec)).discount or 0)
        return Transitions(obs, mask, continuous, discrete, reward, discount, next_obs, next_mask)

    def learn(
        self, batch: Batch | Transitions, lr: float | None = None, **scheduled: float
    ) -> dict[str, float]:
        """Make one update, and return its losses and the values that it used.

        `lr` and the algorithm's `scheduled` settings take the place of its own, with no compiling.
        """
        if not isinstance(batch, kind := self.algorithm.learns_from):
            raise SpaceError(f"This algorithm learns from {kind.__name__}, but got a {type(batch).__name__}.")
        rows = len(batch.reward)
        if rows == 0:
            raise SpaceError("The batch is empty; an update needs at least one decision.")
        values = self.algorithm.starting_values()
        for name in scheduled.keys() - values:
            raise SettingsError(f"{name!r} cannot change between updates. {suggest(name, values)}")
        lr = values["lr"] if lr is None else lr
        values = {name: float(value) for name, value in (values | scheduled | {"lr": lr}).items()}
        size = self.algorithm.padded_rows(rows)
        batch = batch.padded(self.spec, size, self.memory_size)
        if isinstance(batch, Batch):
            self.algorithm.check(batch)
            batch = batch.in_sequences(rows) if self.memory_size else batch
        inputs = (
            batch,
            np.arange(size) < rows,
            np.array([*values.values()], np.float32),
            _draw_key(self._rng),
        )
        program, state = self.programs["learn"], (self._weights, self._optimizer)
        apart = program.device is not self.device  # two CPU devices, which trade arrays through NumPy
        if apart:
            state = jax.tree.map(np.asarray, state)
        weights, optimizer, losses, finite = program(size, *state, *inputs)
        if not finite:
            raise NonFiniteError(
                "An update gave NaN or infinite gradients or statistics, so it was dropped and the policy is "
                f"as it was. Look for huge rewards or observations, or lower the learning rate ({lr:g})."
            )
        if apart:
            weights = jax.device_put(jax.tree.map(np.asarray, weights), self.device)
        self._weights, self._optimizer = weights, optimizer
        return {name: float(np.asarray(value)) for name, value in losses.items()} | values

    def prepare_update(self, rows: int) -> Callable[[], None]:
        """Trace `learn` for batches of `rows`, and return a function that compiles it.

        Tracing holds the interpreter's lock and compiling does not, so the second can go to another thread.
        """
        size = self.algorithm.padded_rows(rows)
        values = np.zeros(1 + len(self.algorithm.scheduled), np.float32)
        inputs = (
            self.algorithm.learns_from.blank(self.spec, size, self.memory_size),
            np.ones(size, bool),
            values,
            np.zeros(2, np.uint32),
        )
        return self.programs["learn"].prepare(size, self._weights, self._optimizer, *inputs)

    def fork(self, seed: Sequence[int] | None = None) -> Self:
        """Return a learner as this one is now, copying no array. Without a `seed`, ours draws its stream."""
        other = copy.copy(self)
        other._rng = np.random.default_rng(self._rng.bit_generator.random_raw(2) if seed is None else seed)
        other._forked_at = self._weights
        return other

    def is_where_began(self, fork: Self) -> bool:
        """Tell whether the weights have stayed as they were when `fork` was made."""
        return fork._forked_at is self._weights

    def catch_up(self, fork: Self) -> None:
        """Take the weights and the optimizer's state that one of our forks has reached."""
        self._weights, self._optimizer = fork._weights, fork._optimizer

    def start_from(self, other: "Learner") -> None:
        """Take the weights of a learner with the same networks, and its optimizer's state if that fits."""
        weights = self._adopt(other._weights, self._weights)
        if len({jax.tree.structure(each._template) for each in (self, other)}) > 1:
            raise SpaceError(
                "The weights do not fit: the networks differ in their activation or their spaces."
            )
        if not mismatch(other._optimizer, self._optimizer):
            self._optimizer = self._adopt(other._optimizer, self._optimizer)
        self._weights = weights

    def get_weights(self) -> dict[str, np.ndarray]:
        """Return copies of the weights by name, the normaliser's included."""
        return {name: np.array(array) for name, array in self._weights.items()}

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        """Replace all the weights, or none if any name, shape or value is wrong."""
        self._weights = self._adopt(weights, self._weights)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a checkpoint into `folder`."""
        state = {
            "algorithm": describe(self.algorithm),
            "spec": dataclasses.asdict(self.spec),
            "rng": self._rng.bit_generator.state,
            "model": {name: np.asarray(array) for name, array in self._weights.items()},
            "optimizer": {name: np.asarray(array) for name, array in self._optimizer.items()},
        }
        write_state(Path(folder), "learner", state)

    @classmethod
    def load(cls, folder: str | os.PathLike[str], device: Any = None, algorithm: Any = None) -> Self:
        """Read a checkpoint. It needs neither the world nor the device that it was trained on.

        One made by an algorithm of your own needs that class, or an instance of it, as `algorithm`.
        """
        folder = Path(folder)
        # First by shapes alone, so that neither the settings nor the arrays can ask for more than the other.
        saved = read_outline(folder, "learner")
        with _blaming(folder):
            algorithm = algorithm_from(saved["algorithm"], algorithm)
            spec = TypeAdapter(BehaviorSpec).validate_python(saved["spec"])
            build = partial(algorithm.build_model, spec, stream(0, _LEARNER_STREAM))
            model = outline(build, spec, saved["model"])
            _check_fit(saved["model"], named_arrays(model))
        learner = cls(algorithm, spec, device=device, model=model)
        numbers = sum(array.size for array in jax.tree.leaves((learner._weights, learner._optimizer)))
        saved = read_state(folder, "learner", max_bytes=8 * numbers + _HEADER_BYTES)
        with _blaming(folder):
            learner._weights = learner._adopt(saved["model"], learner._weights)
            learner._optimizer = learner._adopt(saved["optimizer"], learner._optimizer)
            learner._rng.bit_generator.state = saved["rng"]
        return learner

    def _adopt(self, given: Mapping[str, Any], current: Mapping[str, jax.Array]) -> dict[str, jax.Array]:
        """Check arrays against the current ones, and copy them to the device."""
        arrays = {name: np.asarray(array) for name, array in given.items()}
        _check_fit(arrays, current)
        arrays = {name: array.astype(current[name].dtype) for name, array in arrays.items()}
        for name, array in arrays.items():
            if not np.isfinite(array).all():
                raise NonFiniteError(f"The weights {name!r} hold NaN or infinity.")
        return jax.device_put(arrays, self.device)


def _all_finite(tree: Any) -> jax.Array:
    # XLA reduces slowly, so small arrays are joined, and large ones of one shape are laid over each other.
    small = [jnp.ones(1, bool)]
    large: dict[tuple[int, ...], Any] = {}
    for finite in map(jnp.isfinite, jax.tree.leaves(tree)):
        if finite.size <= 2**14:
            small.append(finite.ravel())
        else:
            large[finite.shape] = large.get(finite.shape, True) & finite
    return jnp.stack([each.all() for each in (jnp.concatenate(small), *large.values())]).all()


def _check_fit(given: Mapping[str, Any], expected: Mapping[str, Any]) -> None:
    if problem := mismatch(given, expected):
        raise SpaceError(f"The weights do not fit: {problem}.")


@contextmanager
def _blaming(folder: Path) -> Iterator[None]:
    """Report whatever a checkpoint's contents trip over as a fault of that checkpoint."""
    try:
        yield
    except (KeyError, ValueError, TypeError, AttributeError, OverflowError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else " ".join(str(error).split()[:40])
        raise CheckpointError(f"{folder / 'learner.json'} cannot be used: {problem[:500]}") from None


def _draw_key(rng: np.random.Generator) -> np.ndarray:
    """Draw a key's bits on the host: splitting a JAX key would be a call of its own."""
    return rng.bit_generator.random_raw(1).view(np.uint32)


def _as_key(bits: jax.Array) -> jax.Array:
    # On a CPU, Philox compiles and runs sooner than the default generator.
    return jax.random.wrap_key_data(bits, impl="philox4x32")
