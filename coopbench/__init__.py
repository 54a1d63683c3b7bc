"""CUB's cooperative primitives for Numba CUDA kernels, with defaults that were measured on the GPU."""

from .api import compile, find_policy
from .autotuned import autotune
from .primitives import block, warp
from .primitives.dtypes import cpp_dtype, pointer
from .primitives.functions import RawOp
from .results.policy import Policy

__all__ = ["Policy", "RawOp", "autotune", "block", "compile", "cpp_dtype", "find_policy", "pointer", "warp"]
