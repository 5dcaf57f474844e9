"""Walks a traced program, and adds its operations to a graph. What the inputs do not affect is worked out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from sandlot.core.installed import is_installed
from sandlot.export import arithmetic, layers, movement
from sandlot.export.graph import FLOAT, Graph, Tensor, Unsupported
from sandlot.learning import networks

MOST_STEPS = 1024  # of a scan, which is written out: Unity has no loops

_RULES = arithmetic.RULES | movement.RULES | layers.RULES
_UNCHANGED = {"optimization_barrier", "stop_gradient", "copy", "device_put", "name", "reduce_precision"}
_CALLS = {
    "jit",
    "closed_call",
    "custom_jvp_call",
    "custom_vjp_call",
    "custom_vmap_call",
    "checkpoint",
    "remat2",
}
# JAX compiles each operation that it runs alone, so the usual ones on weights are left to NumPy.
_IN_NUMPY: dict[str, Callable[..., Any]] = {
    "add": lambda x, y, **_: x + y,
    "mul": lambda x, y, **_: x * y,
    "div": lambda x, y, **_: x / y if x.dtype.kind == "f" else jax.lax.div(x, y),
    "abs": lambda x, **_: abs(x),
    "sqrt": lambda x, **_: np.sqrt(x),
    "exp": lambda x, **_: np.exp(x),
    "convert_element_type": lambda x, *, new_dtype, **_: x.astype(new_dtype),
    "broadcast_in_dim": lambda x, *, shape, broadcast_dimensions, **_: np.broadcast_to(
        np.expand_dims(x, [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]), shape
    ),
}


class Random(Enum):
    """What stands for a key, and for the bits drawn from one. ONNX draws by itself, and only floats."""

    KEY, BITS = range(2)


@dataclass(frozen=True)
class Gap:
    """The result of an operation that has no translation. It matters only if an output depends on it."""

    reason: str


class Translator:
    """Each value is a `Tensor`, a constant, a `Random` or a `Gap`."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._open: list[JaxprEqn] = []

    def run(self, program: ClosedJaxpr | Jaxpr, arguments: Sequence[Any]) -> list[Any]:
        jaxpr, constants = (
            (program.jaxpr, program.consts) if isinstance(program, ClosedJaxpr) else (program, [])
        )
        values = dict(
            zip((*jaxpr.constvars, *jaxpr.invars), map(_plain, (*constants, *arguments)), strict=True)
        )

        def read(atom: Any) -> Any:
            return (
                np.asarray(atom.val, getattr(atom.aval, "dtype", None))
                if isinstance(atom, Literal)
                else values[atom]
            )

        for equation in jaxpr.eqns:
            if equation.outvars:  # the others only print or check
                self._open.append(equation)
                results = self._equation(equation, [*map(read, equation.invars)])
                self._open.pop()
                values.update(zip(equation.outvars, map(_plain, results), strict=True))
        return [*map(read, jaxpr.outvars)]

    def _equation(self, equation: JaxprEqn, operands: list[Any]) -> Sequence[Any]:
        name, params = equation.primitive.name, equation.params
        kinds: list[Any] = [each.aval for each in equation.outvars]
        if all(0 in getattr(kind, "shape", ()) and not _is_key(kind) for kind in kinds):
            return [np.zeros(kind.shape, kind.dtype) for kind in kinds]
        if name in _UNCHANGED:
            return operands
        if name in _CALLS:
            body = params.get("jaxpr") or params.get("call_jaxpr") or params["call"]
            if _is_our_tanh(body) and isinstance(operands[0], Tensor):
                return [self._graph.apply("Tanh", *operands)]  # one operator, in place of twenty
            return self.run(body, operands)
        if gap := next((each for each in operands if isinstance(each, Gap)), None):
            return [gap] * len(kinds)
        try:
            results = self._operation(equation, operands)
        except Unsupported as error:
            what = f"{name} {error}".strip()
            return [Gap(f"it uses the operation {what}{self._place()}, which has no translation")] * len(
                kinds
            )
        return results if equation.primitive.multiple_results else [results]

    def _operation(self, equation: JaxprEqn, operands: list[Any]) -> Any:
        name, params = equation.primitive.name, equation.params
        if not any(isinstance(each, Tensor | Random) for each in operands):
            if name in _IN_NUMPY and all(isinstance(each, np.ndarray) for each in operands):
                with np.errstate(all="ignore"):
                    return _IN_NUMPY[name](*operands, **params)
            return equation.primitive.bind(*operands, **params)
        if name == "scan":
            return self._scan(operands, **params)
        if name == "cond":
            return self._cond(*operands, branches=params["branches"])
        if any(isinstance(each, Random) for each in operands):
            return self._random(equation, operands)
        if name not in _RULES:
            raise Unsupported
        return _RULES[name](self._graph, *operands, **params)

    def _random(self, equation: JaxprEqn, operands: list[Any]) -> Any:
        """JAX makes every random float by putting bits into the mantissa of a number from 1 to 2."""
        name, graph = equation.primitive.name, self._graph
        kind: Any = equation.outvars[0].aval
        if _is_key(kind):
            return [Random.KEY] * len(equation.outvars) if equation.primitive.multiple_results else Random.KEY
        if name in ("random_bits", "shift_right_logical", "or"):
            return Random.BITS
        if name != "bitcast_convert_type" or kind.dtype != FLOAT:
            raise Unsupported("on random integers")
        noise = graph.uniform(kind.shape)
        # Rounding could give 2, whose Gumbel noise is infinite and would lift a forbidden choice.
        return graph.apply("Min", graph.apply("Add", noise, 1), np.nextafter(np.float32(2), np.float32(1)))

    def _cond(self, which: Any, *operands: Any, branches: Sequence[ClosedJaxpr]) -> list[Any]:
        if not isinstance(which, Tensor):
            return self.run(branches[int(which)], operands)
        outcomes = zip(*(self.run(branch, operands) for branch in branches), strict=True)
        return [_odd_one(cases) or arithmetic.select(self._graph, which, *cases) for cases in outcomes]

    def _scan(
        self, operands: list[Any], *, jaxpr: ClosedJaxpr, length: int, reverse: bool, **params: Any
    ) -> list[Any]:
        if not 0 < length <= MOST_STEPS:
            raise Unsupported(f"over {length:,} steps (the most is {MOST_STEPS:,})")
        fixed, carried, graph = params["num_consts"], params["num_carry"], self._graph
        carry, steps = operands[fixed : fixed + carried], []
        rows = [
            movement.unstack(graph, x, axis=0)
            if isinstance(x, Tensor)
            else [x] * length
            if x is Random.KEY
            else x
            for x in operands[fixed + carried :]
        ]
        for step in range(length)[:: -1 if reverse else 1]:
            results = self.run(jaxpr, [*operands[:fixed], *carry, *(each[step] for each in rows)])
            carry = results[:carried]
            steps.append(results[carried:])
        columns = zip(*steps[:: -1 if reverse else 1], strict=True)
        return [*carry, *(_odd_one(parts) or movement.stack(graph, *parts, axis=0) for parts in columns)]

    def _place(self) -> str:
        """Name the innermost line of the user's own code that led to the current operation."""
        for equation in reversed(self._open):
            for frame in getattr(equation.source_info.traceback, "frames", ()):
                if frame.function_name == "trace_policy":  # the rest is whoever asked for the export
                    break
                if not is_installed(Path(frame.file_name)):
                    return f" in {frame.file_name}, line {frame.line_num}"
        return ""


def _odd_one(values: Sequence[Any]) -> Gap | Random | None:
    return next((each for each in values if isinstance(each, Gap | Random)), None)


def _is_key(value: Any) -> bool:
    return hasattr(value, "dtype") and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def _plain(value: Any) -> Any:
    return value if isinstance(value, Tensor | Random | Gap) or _is_key(value) else np.asarray(value)


def _is_our_tanh(body: Any) -> bool:
    origin = getattr(body, "jaxpr", body).debug_info
    return (origin.func_name, origin.func_filename) == ("tanh", networks.__file__)
