"""Where a model runs. The choice rests on its size, never on a timing, so a seed fixes the result."""

import os
import platform
from functools import cache
from pathlib import Path
from typing import Any

import jax
from jaxlib import xla_client

from sandlot.core.errors import SettingsError

# With fewer weights than this, handing work to other threads or to a GPU costs more than it saves.
LARGE_MODEL = 100_000


def choose_device(wanted: Any, weights: int) -> Any:
    """Return the device for a model of so many `weights`. `wanted` is None, "cpu", "gpu" or a JAX device."""
    if isinstance(wanted, jax.Device):
        return wanted
    if wanted not in (None, "cpu", "gpu"):
        raise SettingsError(f"device must be 'cpu', 'gpu' or a JAX device, but got {wanted!r}.")
    large = weights >= LARGE_MODEL
    if wanted == "gpu" or (wanted is None and large):
        try:
            return jax.devices("gpu")[0]
        except RuntimeError:
            if wanted == "gpu":
                raise SettingsError(
                    "device is 'gpu', but JAX finds none. Install JAX with GPU support, or use 'cpu'."
                ) from None
    return jax.devices("cpu")[0] if large else _single_thread()


def describe(device: Any) -> str:
    """Return everything about a device and its host that machine code may depend on."""
    try:
        with Path("/proc/cpuinfo").open() as lines:
            host = next(line for line in lines if line.startswith(("flags", "Features")))
    except (OSError, StopIteration):
        host = platform.node()
    threads = 1 if device is _single_thread() else os.cpu_count()
    return f"{device!r} {device.device_kind} {device.client.platform_version} {host} {threads}"


@cache
def _single_thread() -> Any:
    """Return a CPU device of our own that computes in the calling thread. JAX's own devices are untouched."""
    # XLA has no argument for the size of a client's thread pool: it reads this variable on creation.
    before = os.environ.get("PJRT_NPROC")
    os.environ["PJRT_NPROC"] = "1"
    try:
        client: Any = xla_client.make_cpu_client(asynchronous=False, num_devices=1)
        return client.devices()[0]
    finally:
        if before is None:
            del os.environ["PJRT_NPROC"]
        else:
            os.environ["PJRT_NPROC"] = before
