"""The `sandlot export` command."""

from pathlib import Path

import sandlot
from sandlot.cli.output import report


def export(
    run: Path, /, *, out: Path, behavior: str | None = None, unity: bool = False, latest: bool = False
) -> None:
    """Write a run's best policy as an ONNX file, once it is seen to act as the policy does.

    Example: sandlot export runs/Roller-1 --out roller.onnx

    Parameters
    ----------
    run
        A run folder, or a checkpoint in one.
    out
        The file to write, such as policy.onnx.
    behavior
        Whose policy, if the run has several.
    unity
        Give it the tensors that Unity's ML-Agents package expects.
    latest
        Use the latest checkpoint, rather than the best.
    """
    from sandlot.bridges.playback.tensors import plain_inputs, unity_inputs

    path = sandlot.export_policy(run, out, behavior=behavior, unity=unity, latest=latest)
    inputs = (unity_inputs if unity else plain_inputs)(sandlot.Policy(path).spec)
    lines = [f"  {each.name}: the observation {each.key!r}, of shape {each.shape}" for each in inputs]
    report([f"Saved in {path}, {path.stat().st_size:,} bytes. It takes:", *lines])
