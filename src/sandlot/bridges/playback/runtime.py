"""Runs part of a model file in ONNX Runtime, within a limit of memory."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np
import onnxruntime

from sandlot.bridges.playback.model_file import ModelFile

MOST_MEMORY = 2**31  # for the working tensors of all policies together
_NUMBERS_AT_ONCE = 2**18  # of input: more rows go in several runs, which also suits the CPU's cache


class Runner:
    """Computes some outputs. With an `rng` the file's random operators draw, and else they do not."""

    def __init__(
        self, file: ModelFile, outputs: Sequence[str], rng: np.random.Generator | None = None
    ) -> None:
        self._file, self._outputs = file, list(outputs)
        self._rows = 1 if file.one_row else max(1, _NUMBERS_AT_ONCE // max(int(file.numbers), 64))
        model, self._inputs = file.cut(outputs, rng)
        _limit_memory()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # a game needs its other cores, and a pool slows a small network
        options.log_severity_level = 4  # what goes wrong is raised
        options.enable_mem_pattern = False  # it would keep a plan for every size of batch
        options.add_session_config_entry("session.use_env_allocators", "1")
        options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
        try:
            self._session = onnxruntime.InferenceSession(
                model,
                options,
                ["CPUExecutionProvider"],
                disabled_optimizers=["ConstantFolding"],  # which allocates outside the limit
                enable_fallback=False,
            )
        except Exception as error:  # its errors have no other base in common
            raise file.refusal(f"ONNX Runtime says: {error!s:.400}") from None

    def __call__(self, tensors: Mapping[str, np.ndarray], rows: int = 1) -> list[np.ndarray]:
        """`tensors` have `rows` each. Those that the outputs do not need are ignored."""
        if rows <= self._rows:
            return self._run({name: tensors[name] for name in self._inputs})
        parts = [
            self._run({name: tensors[name][start : start + self._rows] for name in self._inputs})
            for start in range(0, rows, self._rows)
        ]
        return [np.concatenate([np.atleast_1d(part) for part in each]) for each in zip(*parts, strict=True)]

    def _run(self, tensors: dict[str, np.ndarray]) -> list[np.ndarray]:
        try:
            results = self._session.run(self._outputs, tensors)
        except Exception as error:
            raise self._file.refusal(f"ONNX Runtime says: {error!s:.400}") from None
        for result in results:
            if not isinstance(result, np.ndarray) or result.dtype.kind not in "fiu":
                raise self._file.refusal("an output is not an array of numbers.")
        return results


@functools.cache
def _limit_memory() -> None:
    """Register the arena that our sessions ask for. A file can compute a shape, so only this bounds it."""
    place = onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    )
    onnxruntime.create_and_register_allocator(place, onnxruntime.OrtArenaCfg({"max_mem": MOST_MEMORY}))
