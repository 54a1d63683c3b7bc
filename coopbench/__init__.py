"""CUB's cooperative primitives for Numba CUDA kernels, with defaults that were measured on the GPU."""

import importlib
from typing import TYPE_CHECKING, Any

from .api import compile, find_policy
from .autotuning import autotune
from .primitives import block, warp
from .primitives.dtypes import cpp_dtype, pointer
from .primitives.functions import RawOp
from .results.policy import Policy

if TYPE_CHECKING:
    from . import ops
    from .results.reports.comparing import compare_runs
    from .results.reports.loading import load_results
    from .results.reports.winners import best_per_key, gain_over_defaults

__all__ = [
    "Policy",
    "RawOp",
    "autotune",
    "best_per_key",
    "block",
    "compare_runs",
    "compile",
    "cpp_dtype",
    "find_policy",
    "gain_over_defaults",
    "load_results",
    "ops",
    "pointer",
    "warp",
]

_REPORTS = {
    "best_per_key": "winners",
    "compare_runs": "comparing",
    "gain_over_defaults": "winners",
    "load_results": "loading",
}


def __getattr__(name: str) -> Any:
    # `ops` loads Numba and the reports load pandas, which a policy lookup should not pay for.
    if name == "ops":
        return importlib.import_module(f"{__name__}.ops")
    if name in _REPORTS:
        return getattr(importlib.import_module(f"{__name__}.results.reports.{_REPORTS[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
