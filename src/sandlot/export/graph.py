"""An ONNX graph under construction.

A policy is traced on a batch of one, so every shape is known. Each tensor that depends on the inputs then
has the real batch as one more axis in front, and all else is a NumPy constant.
"""

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 13, 7
Shape = tuple[int, ...]
FLOAT, INT, BOOL = np.dtype(np.float32), np.dtype(np.int32), np.dtype(bool)


class Unsupported(Exception):
    """An operation, or a form of one, that has no translation."""


@dataclass(frozen=True)
class Tensor:
    """An array of `shape` for each row. The graph has it as [B, *held], or in another shape if that is None.

    So a reshape costs nothing until an operator needs it.
    """

    name: str
    shape: Shape
    dtype: np.dtype
    held: Shape | None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def reshape(self, shape: Iterable[int]) -> "Tensor":
        return replace(self, shape=tuple(shape))


Value = Tensor | np.ndarray


def kept_as(dtype: Any) -> np.dtype:
    """Return the type that stands for another. Unity has no more than these."""
    kind = np.dtype(dtype).kind
    if kind == "c":
        raise Unsupported("on complex numbers")
    return BOOL if kind == "b" else INT if kind in "iu" else FLOAT


def squeezed(shape: Iterable[int]) -> Shape:
    return tuple(size for size in shape if size != 1)


class Graph:
    """The same operator on the same inputs is added once, so `predict` and `sample` share their network."""

    def __init__(self) -> None:
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._nodes: dict[Any, onnx.NodeProto] = {}
        self._constants: dict[Any, tuple[str, np.ndarray]] = {}
        self._drawn = 0

    def input(self, name: str, shape: Shape, dtype: Any) -> Tensor:
        """Declare [B, *shape], and return it as a batch of one."""
        self._inputs.append(_declared(name, ("batch", *shape), dtype))
        return self.cast(Tensor(name, (1, *shape), np.dtype(dtype), shape), kept_as(dtype))

    def output(self, name: str, value: Value, shape: Shape, dtype: Any) -> None:
        source = self.view(self.cast(self.rows_of(value), np.dtype(dtype)), shape)
        self._nodes[name] = helper.make_node("Identity", [source], [name], f"n{len(self._nodes)}")
        self._outputs.append(_declared(name, ("batch", *shape), dtype))

    def constant_output(self, name: str, values: Any) -> None:
        array = np.array(values, FLOAT)
        self._constants[name] = name, array
        self._outputs.append(_declared(name, array.shape, FLOAT))

    def node(self, op: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        """Add an operator, and return the name of its result."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        count = len(self._nodes)
        key = (op, *names, repr(attributes))
        if key not in self._nodes:
            self._nodes[key] = helper.make_node(op, names, [f"t{count}"], f"n{count}", **attributes)
        return self._nodes[key].output[0]

    def view(self, tensor: Tensor, shape: Sequence[int]) -> str:
        """Return the name of the tensor as [B, *shape]. A smaller shape moves the rest into the batch."""
        if tensor.held == tuple(shape):
            return tensor.name
        return self.node("Reshape", tensor.name, whole(-1, *shape))

    def cast(self, tensor: Tensor, dtype: np.dtype) -> Tensor:
        if tensor.dtype == dtype:
            return tensor
        name = self.node("Cast", tensor.name, to=helper.np_dtype_to_tensor_dtype(dtype))
        return replace(tensor, name=name, dtype=dtype)

    def rows_of(self, value: Value) -> Tensor:
        """Return a tensor. A constant is repeated for each row."""
        if isinstance(value, Tensor):
            return value
        flat = value.astype(kept_as(value.dtype)).reshape(1, -1)
        return Tensor(self._expand(flat, whole(value.size)), value.shape, flat.dtype, (value.size,))

    def uniform(self, shape: Shape) -> Tensor:
        """Return new draws from 0 to 1. One operator makes them all: several may get related seeds."""
        start, self._drawn = self._drawn, self._drawn + math.prod(shape)
        self._constants["draws"] = "draws", whole(self._drawn)
        noise = self.node("RandomUniformLike", self._expand(np.zeros((1, 1), FLOAT), "draws"))
        part = self.node("Slice", noise, whole(start), whole(self._drawn), whole(1))
        return Tensor(part, shape, FLOAT, (self._drawn - start,))

    def broadcast(self, tensor: Tensor, shape: Shape) -> Tensor:
        """Grow a tensor's axes of size 1."""
        if math.prod(tensor.shape) == math.prod(shape):
            return tensor.reshape(shape)
        before = [size for size, wanted in zip(tensor.shape, shape, strict=True) if wanted != 1]
        name = self.node("Expand", self.view(tensor, before), whole(1, *squeezed(shape)))
        return Tensor(name, shape, tensor.dtype, squeezed(shape))

    def apply(self, op: str, *operands: Any, dtype: np.dtype | None = None, **attributes: Any) -> Tensor:
        """Add an elementwise operator, which broadcasts. A Python number takes the type of the others."""
        own = kept_as([each for each in operands if hasattr(each, "dtype")][-1].dtype)
        values = [each if hasattr(each, "dtype") else np.array(each, own) for each in operands]
        shape = np.broadcast_shapes(*(each.shape for each in values))
        values = [each if isinstance(each, Tensor) else _compact(each) for each in values]
        if not any(isinstance(each, Tensor) for each in values):
            values[0] = self.rows_of(values[0])
        values = [each.reshape((1,) * (len(shape) - each.ndim) + each.shape) for each in values]
        spanned = np.broadcast_shapes(*(each.shape for each in values))
        first = next(each for each in values if isinstance(each, Tensor))
        held: Shape | None
        # With nothing but scalars and others held alike, it does not matter what that shape is.
        if all(_like(each, first) for each in values):
            held = first.held
            inputs = [each.name if isinstance(each, Tensor) else each.reshape(()) for each in values]
        else:
            held, axes = squeezed(spanned), [axis for axis, size in enumerate(spanned) if size != 1]
            shapes = [[each.shape[axis] for axis in axes] for each in values]
            inputs = [
                self.view(each, part) if isinstance(each, Tensor) else each.reshape(part)
                for each, part in zip(values, shapes, strict=True)
            ]
        return self.broadcast(
            Tensor(self.node(op, *inputs, **attributes), spanned, dtype or own, held), shape
        )

    def model(self, metadata: Mapping[str, str], version: str) -> onnx.ModelProto:
        """Return what the outputs need."""
        needed, nodes = {output.name for output in self._outputs}, []
        for node in reversed(self._nodes.values()):
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.append(node)
        weights = [
            numpy_helper.from_array(array, name) for name, array in self._constants.values() if name in needed
        ]
        model = helper.make_model(
            helper.make_graph(nodes[::-1], "policy", self._inputs, self._outputs, weights),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="sandlot",
            producer_version=version,
        )
        helper.set_model_props(model, dict(metadata))
        return model

    def _expand(self, row: np.ndarray, width: str | np.ndarray) -> str:
        batch = self.node("Slice", self.node("Shape", self._inputs[0].name), whole(0), whole(1))
        return self.node("Expand", row, self.node("Concat", batch, width, axis=0))

    def _constant(self, array: np.ndarray) -> str:
        key = (array.shape, array.dtype, hashlib.sha256(array.tobytes()).digest())
        return self._constants.setdefault(key, (f"c{len(self._constants)}", array))[0]


def whole(*numbers: int) -> np.ndarray:
    """Return the kind of constant in which ONNX takes shapes and axes."""
    return np.array(numbers, np.int64)


def _compact(array: np.ndarray) -> np.ndarray:
    """Undo a broadcast, and take a type that the graph has."""
    part = array[tuple(slice(None if stride else 1) for stride in array.strides)]
    return np.asarray(part, kept_as(array.dtype))


def _like(value: Value, first: Tensor) -> bool:
    if not isinstance(value, Tensor):
        return value.size == 1
    return value is first or (
        value.held is not None and (value.shape, value.held) == (first.shape, first.held)
    )


def _declared(name: str, shape: Sequence[int | str], dtype: Any) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
