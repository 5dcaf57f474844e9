"""From a learner to a checked ONNX file."""

import dataclasses
import hashlib
import json
import logging
import os
import uuid
from pathlib import Path
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr

import sandlot
from sandlot.bridges.playback.policy import Policy, needing_the_extra
from sandlot.bridges.playback.tensors import SPEC_KEY
from sandlot.core.errors import ExportError
from sandlot.learning.dqn import DQN
from sandlot.learning.learner import Learner
from sandlot.learning.model import mismatch, named_arrays, with_arrays

with needing_the_extra():
    from sandlot.bridges.playback.model_file import MOST_BYTES, ModelFile
    from sandlot.export.check import BRIEF_ROUNDS, ROUNDS, check
    from sandlot.export.edges import Edges, Port
    from sandlot.export.graph import Graph, kept_as
    from sandlot.export.translate import Gap, Random, Translator

log = logging.getLogger("sandlot")


class Exporter:
    """Traces a learner once, and then exports its weights as often as they change."""

    def __init__(self, learner: Learner, unity: bool = False) -> None:
        if not isinstance(learner, Learner):
            raise ExportError(f"Only a run or a Learner can be exported, and not a {type(learner).__name__}.")
        self._learner, self._unity = learner, unity
        self._edges = Edges(learner.spec, learner.memory_size, unity)
        self._on_cpu: Learner | None = None
        self._warned = False
        self._passed = b""  # the hash of the last file that had the whole check
        self._best = trace_policy(learner, self._edges, sample=False)
        # Unity plays the sampled actions by default, and DQN's are blunders made in order to learn.
        greedy = unity and isinstance(learner.algorithm, DQN)
        self._sampled = self._best if greedy else trace_policy(learner, self._edges, sample=True)

    def check(self, learner: Learner | None = None, *, brief: bool = False) -> bytes:
        """Return the file's contents, once ONNX Runtime acts by them as the learner does.

        Another `learner` must have the same algorithm and spaces. A `brief` check tries fewer inputs.
        """
        learner = self._reference(learner or self._learner)
        with jax.default_device(jax.devices("cpu")[0]):
            data, samples = self._translate(learner)
        if (digest := hashlib.sha256(data).digest()) != self._passed:
            check(Policy(ModelFile(data, "The export")), learner, samples, BRIEF_ROUNDS if brief else ROUNDS)
            self._passed = self._passed if brief else digest
        return data

    def write(
        self, out: str | os.PathLike[str], learner: Learner | None = None, *, brief: bool = False
    ) -> Path:
        """Check the export, and put it in place of `out` in one go."""
        path = Path(out).expanduser()
        check_place(path)
        data = self.check(learner, brief=brief)
        target = path.resolve()  # a link goes on pointing at the policy
        draft = target.with_name(f".{uuid.uuid4().hex}.draft")  # hidden, so that Unity does not import it
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                with draft.open("xb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                draft.replace(target)
            finally:
                draft.unlink(missing_ok=True)
        except OSError as error:
            raise ExportError(f"{path} cannot be written: {error.strerror}.") from None
        return path

    def _reference(self, learner: Learner) -> Learner:
        """Return a copy that training cannot change, on the CPU: a GPU rounds too coarsely for the check."""
        ours = self._learner
        if learner is not ours and (
            learner.spec != ours.spec or mismatch(learner.get_weights(), ours.get_weights())
        ):
            raise ExportError("This Exporter was made for other spaces or another network. Make a new one.")
        if learner.device.platform == "cpu":
            return learner.fork([0])
        if self._on_cpu is None:
            self._on_cpu = Learner(learner.algorithm, learner.spec, device="cpu", model=learner.model)
        self._on_cpu.set_weights(learner.get_weights())
        return self._on_cpu

    def _translate(self, learner: Learner) -> tuple[bytes, bool]:
        """Return the file's contents, and whether it can sample."""
        graph, edges, weights = Graph(), self._edges, learner.get_weights()
        arguments = [*jax.tree.leaves(weights), *(graph.input(*port) for port in edges.inputs), Random.KEY]
        best, sampled = (Translator(graph).run(program, arguments) for program in (self._best, self._sampled))
        if gap := _first_gap(best):
            raise ExportError(f"This policy cannot be exported: {gap}. Write that part another way.")
        outputs: dict[Port, Any] = dict(zip(edges.outputs(False), best, strict=True))
        if (gap := _first_gap(sampled)) is None:
            for port, value in zip(edges.outputs(True), sampled, strict=True):
                if outputs.setdefault(port, value) is not value and outputs[port] != value:
                    raise ExportError(
                        "Unity has one output for memory, but this policy's depends on its sample."
                    )
        elif self._unity:
            raise ExportError(f"This policy cannot sample in Unity: {gap}. Write that part another way.")
        elif not self._warned:
            self._warned = True
            log.warning(f"The export can predict but not sample: {gap}.")
        for name, values in edges.constants.items():
            graph.constant_output(name, values)
        for port, value in outputs.items():
            if 0 in port.shape:
                raise ExportError("This policy cannot be exported: it has no actions.")
            graph.output(port.name, value, port.shape, port.dtype)
        model = graph.model({SPEC_KEY: json.dumps(dataclasses.asdict(learner.spec))}, sandlot.__version__)
        if sum(len(each.raw_data) for each in model.graph.initializer) > MOST_BYTES - 2**24:
            raise ExportError(f"This policy cannot be exported: its file would pass {MOST_BYTES >> 20} MiB.")
        return model.SerializeToString(), gap is None


def trace_policy(learner: Learner, edges: Edges, sample: bool) -> ClosedJaxpr:
    """Return the program from weights, one row of each input and a key, to the outputs."""
    algorithm, model, ports = learner.algorithm, learner.model, edges.inputs

    def play(weights: Any, inputs: list[jax.Array], key: jax.Array) -> list[jax.Array]:
        query = edges.read({port.name: values for port, values in zip(ports, inputs, strict=True)})
        now = with_arrays(model, weights)
        return edges.write(algorithm.sample(now, *query, key) if sample else algorithm.predict(now, *query))

    inputs = [jax.ShapeDtypeStruct((1, *port.shape), kept_as(port.dtype)) for port in ports]
    return jax.make_jaxpr(play)(named_arrays(model), inputs, jax.eval_shape(jax.random.key, 0))


def check_place(path: Path) -> None:
    """Refuse a path that cannot take an export. Its ending keeps a slip from replacing another file."""
    try:
        if path.is_dir() or path.suffix.lower() != ".onnx":
            what = "a folder" if path.is_dir() else "no .onnx file"
            raise ExportError(f"{path} is {what}. Name one such as policy.onnx.")
        folder = next(each for each in path.resolve().parents if each.exists())
    except OSError as error:
        raise ExportError(f"{path} cannot be written: {error.strerror}.") from None
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise ExportError(f"{path} cannot be written: {folder} is not a folder that takes files.")


def _first_gap(values: list[Any]) -> str | None:
    return next((each.reason for each in values if isinstance(each, Gap)), None)
