"""CUB's cooperative primitives for Numba CUDA kernels, with defaults that were measured on the GPU."""

import importlib
from typing import TYPE_CHECKING, Any

from .api import compile, find_policy
from .autotuned import autotune
from .primitives import block, warp
from .primitives.dtypes import cpp_dtype, pointer
from .primitives.functions import RawOp
from .results.policy import Policy

if TYPE_CHECKING:
    from . import ops

__all__ = ["Policy", "RawOp", "autotune", "block", "compile", "cpp_dtype", "find_policy", "ops", "pointer", "warp"]


def __getattr__(name: str) -> Any:
    # `ops` loads Numba, which a policy lookup should not pay for.
    if name == "ops":
        return importlib.import_module(f"{__name__}.ops")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
