"""A configuration's kernel, as it goes from a builder to the process that has the GPU."""

from typing import NamedTuple

from coopbench.primitives.build.kernels import BuiltKernel
from coopbench.primitives.build.needs import Dim


class Candidate(NamedTuple):
    """`parameters` are its kernel's, by name. `shared_bytes` is dynamic shared memory for the kernel's own use."""

    kernel: BuiltKernel
    parameters: tuple[str, ...]
    block: Dim
    shared_bytes: int = 0


class CandidateLaunch(NamedTuple):
    candidate: Candidate
    grid: Dim
