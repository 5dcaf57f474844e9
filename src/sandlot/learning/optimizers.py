"""Optimizers: plain data that builds the state for one model."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

import equinox as eqx
import jax
from jax.typing import ArrayLike
from pydantic import Field

from sandlot.core.settings import Number, Settings
from sandlot.learning.model import Tree
from sandlot.learning.moments import Moments

Positive = Annotated[Number, Field(gt=0)]
Decay = Annotated[Number, Field(ge=0, lt=1)]


class Adam(Settings):
    """Adam (Kingma and Ba, 2015), after clipping the gradient."""

    name: Literal["adam"] = "adam"
    lr: Annotated[Number, Field(ge=0)] = 3e-3
    """The learning rate, unless an update is given another."""
    betas: tuple[Decay, Decay] = (0.9, 0.999)
    """How slowly the running mean of the gradient, and of its square, forget."""
    eps: Positive = 1e-5
    """Added to the root of the mean square."""
    max_grad_norm: Positive | None = 0.5
    """A longer gradient, measured over all weights, is scaled down to this. None leaves it."""

    def build(self, model: Any) -> "Optimizer":
        """Return a fresh optimizer for any Equinox model."""
        return Optimizer(self, self.transformation().init(_split(model)[0]))

    def transformation(self) -> Any:
        """Return the Optax transformation from a gradient to a step at a rate of 1."""
        import optax  # here, because a run whose programs are cached never needs it

        clip = (
            optax.identity() if self.max_grad_norm is None else optax.clip_by_global_norm(self.max_grad_norm)
        )
        # On one long vector the step is a few kernels, not a few for each array: it compiles much sooner.
        return optax.flatten(
            optax.named_chain(("clip", clip), ("adam", optax.scale_by_adam(*self.betas, self.eps)))
        )


class Optimizer(eqx.Module):
    """An optimizer's settings and state. It is immutable, and can pass through `jit` and `scan`."""

    settings: Adam = eqx.field(static=True)
    state: Any

    def backward_step(
        self, loss: Callable[[Tree], Any], model: Tree, lr: ArrayLike | None = None, has_aux: bool = False
    ) -> tuple[Tree, Self, Any]:
        """Take one step down `loss(model)`. Return the new model, the new optimizer and what `loss` returned.

        With `has_aux`, `loss` returns a pair whose first part is the loss.
        """
        weights, rest = _split(model)
        differentiate = jax.value_and_grad(lambda weights: loss(eqx.combine(weights, rest)), has_aux=has_aux)
        result, gradient = differentiate(weights)
        steps, state = self.settings.transformation().update(gradient, self.state, weights)
        rate = self.settings.lr if lr is None else lr
        weights = jax.tree.map(lambda weight, step: weight - rate * step, weights, steps)
        return eqx.combine(weights, rest), type(self)(self.settings, state), result


def _split(model: Any) -> tuple[Any, Any]:
    """Part the trainable arrays from the rest. Running statistics count as one leaf that is no array."""
    return eqx.partition(model, eqx.is_inexact_array, is_leaf=lambda node: isinstance(node, Moments))
