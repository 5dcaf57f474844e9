"""The libraries that are measured, and the virtual environment that each peer gets to itself."""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from output import progress

PEERS = Path(__file__).resolve().parent.parent / ".peers"


@dataclass(frozen=True)
class Library:
    packages: tuple[str, ...]
    """Those whose versions are reported. The first names the virtual environment."""
    requirements: tuple[str, ...] = ()
    """What pip installs there. With none, the library is in the environment that runs the benchmarks."""
    programs: tuple[str, ...] = ()
    """For a peer that needs another Python: what micromamba takes from conda-forge first."""

    @property
    def folder(self) -> Path:
        return PEERS / self.packages[0]

    @property
    def python(self) -> str:
        inside = "Scripts/python.exe" if sys.platform == "win32" else "bin/python"
        return str(self.folder / inside) if self.requirements else sys.executable

    @cached_property
    def versions(self) -> str:
        script = "import sys, importlib.metadata as m; print(*map(m.version, sys.argv[1:]))"
        found = subprocess.check_output([self.python, "-c", script, *self.packages], text=True).split()
        return ", ".join(map(" ".join, zip(self.packages, found, strict=True)))

    def install(self) -> str | None:
        """Install a peer unless that has been done. If it cannot be, return the reason."""
        receipt, wanted = self.folder / "installed.txt", " ".join((*self.programs, *self.requirements))
        if not wanted or (receipt.exists() and receipt.read_text() == wanted):
            return None
        create = [sys.executable, "-m", "venv", str(self.folder)]
        if self.programs:
            if not shutil.which("micromamba"):
                return "It needs another Python, which takes micromamba, and that is not on the PATH."
            create = ["micromamba", "create", "-y", "-p", str(self.folder), "-c", "conda-forge"]
            create += self.programs
        progress(f"Installing {wanted} into {self.folder}")
        shutil.rmtree(self.folder, ignore_errors=True)
        for command in (
            create,
            [self.python, "-m", "pip", "install", "--disable-pip-version-check", *self.requirements],
        ):
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if done.returncode:
                return (done.stderr.strip() or f"exit status {done.returncode}").splitlines()[-1]
        receipt.write_text(wanted)
        return None


SANDLOT = Library(("sandlot", "jax", "numba", "numpy", "gymnasium"))
ENVPOOL = Library(("envpool", "numpy"), ("envpool",))
GYMNASIUM = Library(("gymnasium", "numpy"), ("gymnasium",))
REJAX = Library(("rejax", "gymnax", "jax"), ("rejax==0.1.3", "gymnax==0.0.9"))
SB3 = Library(("stable-baselines3", "torch", "gymnasium"), ("stable-baselines3", "torch==2.13.0"))
SB3_CONTRIB = Library(("sb3-contrib", *SB3.packages), ("sb3-contrib", *SB3.requirements))
SBX = Library(("sbx-rl", "jax", "flax", *SB3.packages), ("sbx-rl", *SB3.requirements))
