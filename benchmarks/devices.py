"""Measures PPO on the CPU and on a GPU, on both sides of the size at which Sandlot changes over."""

import statistics
from dataclasses import dataclass, replace

from libraries import SANDLOT
from options import Options
from output import figure, progress, spread, table
from process import Job

WIDTHS = (64, 256, 1024)
STEPS = 100_000
_TRAIN = Job(SANDLOT, "with_sandlot.train_on")
_DEVICES = {"cpu": _TRAIN, "gpu": replace(_TRAIN, variables={"JAX_PLATFORMS": ""})}


@dataclass(frozen=True)
class Devices:
    title: str = "PPO's steps a second on compiled `cartpole`, by device"

    def __call__(self, options: Options) -> str:
        rows = []
        for width in WIDTHS:
            rates: dict[str, list[float]] = {device: [] for device in _DEVICES}
            for seed in range(options.repeats):
                for device, job in _DEVICES.items():
                    result = job.given(
                        device=device, width=width, steps=options.steps or STEPS, seed=seed
                    ).run()
                    rates[device].append(result["rate"])
                    progress(f"  width {width}, {device}: {figure(result['rate'])} steps/s")
            cpu, gpu = rates.values()
            ratio = statistics.median(gpu) / statistics.median(cpu)
            rows.append(
                [f"{width:,}", f"{result['weights']:,}", spread(cpu), spread(gpu), f"{figure(ratio)}x"]
            )
        return table(("Width of two layers", "Weights", "CPU", "GPU", "GPU to CPU"), rows)
