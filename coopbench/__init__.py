"""CUB's cooperative primitives for Numba CUDA kernels, with defaults that were measured on the GPU."""

from .api import compile, find_policy
from .primitives import block
from .results.policy import Policy

__all__ = ["Policy", "block", "compile", "find_policy"]
