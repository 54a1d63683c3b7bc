"""Other libraries' ways to do a benchmark's work. Each module has `version()` and `entrants(assignment)`."""

import importlib
import importlib.util
import shutil

from coopbench.benchmarking.entrants import Assignment, Entrant, UnsuitedError

PEERS = {"cub": "CUB", "torch": "PyTorch", "cupy": "CuPy", "triton": "Triton"}
# Triton launches on PyTorch's tensors.
_NEEDS = {"torch": ["torch"], "cupy": ["cupy"], "triton": ["triton", "torch"]}


def enter(name: str, assignment: Assignment) -> tuple[dict[str, str], list[Entrant]]:
    """The peer's version, and its entrants."""
    if name == "cub" and not shutil.which("nvcc"):
        raise UnsuitedError("its device-wide algorithms need nvcc, which is not on the PATH")
    for package in _NEEDS.get(name, ()):
        if not importlib.util.find_spec(package):
            raise UnsuitedError(f"{package} is not installed")
    peer = importlib.import_module(f"{__name__}.with_{name}")
    entrants = peer.entrants(assignment)
    return peer.version(), entrants
