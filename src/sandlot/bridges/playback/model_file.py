"""Reads an ONNX file that may come from anywhere, and cuts from it the part that some outputs need."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from sandlot.bridges.protobuf import message_classes
from sandlot.core.errors import ExportError

MOST_BYTES = 2**29
MOST_NODES = 100_000
MOST_NUMBERS = 2**24  # in one row of all the inputs

# Only the fields that are read or changed here. Protobuf carries the others along.
_CLASSES = message_classes(
    "playback",
    {
        "Model": "1 ir_version int64, 7 graph Graph, 8 opsets bytes[], 14 metadata Entry[], "
        "25 functions bytes[]",
        "Entry": "1 key string, 2 value string",
        "Graph": "1 nodes Node[], 2 name string, 5 weights Tensor[], 11 inputs Value[], 12 outputs Value[], "
        "15 sparse bytes[]",
        "Node": "1 inputs string[], 2 outputs string[], 4 op string, 5 attributes Attribute[], "
        "7 domain string",
        "Attribute": "1 name string, 2 real float, 3 whole int64, 5 tensor Tensor, 6 graph bytes, "
        "10 tensors Tensor[], 11 graphs bytes[], 20 kind int32, 22 sparse bytes, 23 sparses bytes[]",
        "Tensor": "1 shape int64[], 8 name string, 13 elsewhere bytes[], 14 location int32",
        "Value": "1 name string, 2 type Type",
        "Type": "1 tensor TensorType",
        "TensorType": "1 element int32, 2 shape Shape",
        "Shape": "1 axes Axis[]",
        "Axis": "1 size int64",
    },
    "proto2",
)
_REAL, _WHOLE = 1, 2  # kinds of attribute
_RANDOM = {
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
    "Bernoulli",
}


class ModelFile:
    """One graph of standard operators, with all its weights inside. `label` names it in errors."""

    def __init__(self, data: bytes, label: str) -> None:
        self.label = label
        try:
            self._model = _CLASSES["Model"].FromString(data)
        except DecodeError:
            lfs = data.startswith(b"version https://git-lfs")
            raise self.refusal(
                "it is a Git LFS pointer. Run `git lfs pull`." if lfs else "it is not ONNX, or is cut short."
            ) from None
        graph = self._model.graph
        self._vet(graph, len(data))
        self.metadata = {entry.key: entry.value for entry in self._model.metadata}
        self.outputs = [value.name for value in graph.outputs]
        self._makers = {name: node for node in graph.nodes for name in node.outputs}
        weights = {tensor.name for tensor in graph.weights}
        shapes = {
            value.name: tuple(axis.size for axis in value.type.tensor.shape.axes)
            for value in graph.inputs
            if value.name not in weights
        }
        self.inputs = {name: shape[1:] for name, shape in shapes.items()}
        """The shape of one row of each."""
        self.one_row = any(shape[:1] == (1,) and len(shape) > 1 for shape in shapes.values())
        """Whether it takes no batches."""
        if not all(isinstance(name, str) for name in (*self.inputs, *self.outputs)):
            raise self.refusal("the name of a tensor is not text.")
        self.numbers = sum(_size(shape) for shape in self.inputs.values())
        if self.numbers > MOST_NUMBERS:
            raise self.refusal(f"its inputs have more than {MOST_NUMBERS:,} numbers for each agent.")

    @classmethod
    def read(cls, path: Path) -> "ModelFile":
        try:
            if not path.is_file():
                folder = " It is a folder; `sandlot export` makes a file of a run." * path.is_dir()
                raise ExportError(f"There is no file {path}.{folder}")
            if path.stat().st_size > MOST_BYTES:
                raise ExportError(f"{path} cannot be played: it is larger than {MOST_BYTES >> 20} MiB.")
            return cls(path.read_bytes(), str(path))
        except OSError as error:
            raise ExportError(f"{path} cannot be read: {error.strerror}.") from None

    def refusal(self, reason: str) -> ExportError:
        return ExportError(f"{self.label} cannot be played: {reason}")

    def argument_of(self, op: str, output: str) -> str | None:
        """Return the first input of the node that makes `output`, if that is an `op`."""
        node = self._makers.get(output)
        return node.inputs[0] if node is not None and node.op == op and node.inputs else None

    def cut(self, outputs: Sequence[str], rng: np.random.Generator | None) -> tuple[bytes, list[str]]:
        """Return a model of these outputs alone, and its inputs' names.

        `rng` seeds its random operators. Without one, each gives its likeliest value.
        """
        source, needed, waiting = self._model.graph, set(), list(outputs)
        while waiting:
            if (name := waiting.pop()) and name not in needed:
                needed.add(name)
                waiting += self._makers[name].inputs if name in self._makers else ()
        model = _CLASSES["Model"](ir_version=self._model.ir_version, opsets=self._model.opsets)
        graph = model.graph
        graph.name = "policy"
        graph.nodes.extend(node for node in source.nodes if needed.intersection(node.outputs))
        graph.weights.extend(tensor for tensor in source.weights if tensor.name in needed)
        graph.inputs.extend(value for value in source.inputs if value.name in needed)
        for name in dict.fromkeys(outputs):
            graph.outputs.add(name=name)  # without its declared shape, which in Unity's files may be wrong
        for node in (node for node in graph.nodes if node.op in _RANDOM):
            if rng is not None:
                _set(node, "seed", float(rng.integers(1, 2**24)))
            elif node.op == "Multinomial":
                node.op = "ArgMax"
                node.ClearField("attributes")
                node.attributes.add(name="axis", kind=_WHOLE, whole=1)
            elif node.op.startswith("RandomNormal"):
                _set(node, "scale", 1e-30)  # 0 would abort the process
            else:
                raise self.refusal(f"it has no deterministic actions, since they depend on {node.op}.")
        return model.SerializeToString(), [name for name in self.inputs if name in needed]

    def _vet(self, graph: Any, size: int) -> None:
        if not graph.outputs:
            raise self.refusal("it is not ONNX, or has no outputs.")
        if len(graph.nodes) > MOST_NODES:
            raise self.refusal(f"it has more than {MOST_NODES:,} operations.")
        attributes = [attribute for node in graph.nodes for attribute in node.attributes]
        if self._model.functions or any(each.graph or each.graphs for each in attributes):
            raise self.refusal("it has loops, branches or functions, which may never end.")
        if graph.sparse or any(each.sparse or each.sparses for each in attributes):
            raise self.refusal("it has sparse weights.")
        for node in graph.nodes:
            if node.domain not in ("", "ai.onnx"):
                raise self.refusal(f"it has the operator {node.op!r:.80}, which is not one of ONNX's own.")
            if node.op in _RANDOM and not _can_draw({each.name: each.real for each in node.attributes}):
                raise self.refusal(f"its {node.op} has no range to draw from.")
        for tensor in _tensors(graph, attributes):
            if tensor.elsewhere or tensor.location:
                raise self.refusal("it keeps weights in other files. Save it as a single file.")
            if _size(tensor.shape) > 2 * size:  # the smallest types take half a byte
                raise self.refusal(f"it declares more weights, in {tensor.name!r:.80}, than it holds.")


def _size(shape: Sequence[int]) -> float:
    return math.inf if len(shape) > 32 or min(shape, default=0) < 0 else math.prod(max(n, 1) for n in shape)


def _can_draw(settings: dict[str, float]) -> bool:
    return settings.get("scale", 1) > 0 and settings.get("low", 0) <= settings.get("high", 1)


def _tensors(graph: Any, attributes: list[Any]) -> Iterable[Any]:
    yield from graph.weights
    for attribute in attributes:
        yield from (attribute.tensor, *attribute.tensors)


def _set(node: Any, name: str, value: float) -> None:
    attribute = next((each for each in node.attributes if each.name == name), None) or node.attributes.add()
    attribute.name, attribute.kind, attribute.real = name, _REAL, value
