"""CUB's cooperative primitives for Numba CUDA kernels, with defaults that were measured on the GPU."""

import importlib
from typing import TYPE_CHECKING, Any

from .primitives.runtime import bridges as _bridges

if TYPE_CHECKING:
    from . import ops, tile
    from .api import compile, find_policy
    from .benchmarking.api import bench
    from .calls.steps import tune
    from .kernels.autotune import autotune
    from .kernels.jit import jit
    from .primitives import block, warp
    from .primitives.items.dtypes import cpp_dtype, pointer
    from .primitives.runtime.tracing import temporary
    from .primitives.wrappers.functions import RawOp
    from .results.policy import Policy
    from .results.reports.comparing import compare_runs
    from .results.reports.loading import load_results
    from .results.reports.winners import best_per_key, gain_over_defaults

__all__ = [
    "Policy",
    "RawOp",
    "autotune",
    "bench",
    "best_per_key",
    "block",
    "compare_runs",
    "compile",
    "cpp_dtype",
    "find_policy",
    "gain_over_defaults",
    "jit",
    "load_results",
    "ops",
    "pointer",
    "temporary",
    "tile",
    "tune",
    "warp",
]

# Each name is imported when it is first used: `ops` loads Numba, and the reports load pandas.
_MODULES = {"block": "primitives.block", "ops": "ops", "tile": "tile", "warp": "primitives.warp"}
_HOMES = {
    "Policy": "results.policy",
    "RawOp": "primitives.wrappers.functions",
    "autotune": "kernels.autotune",
    "bench": "benchmarking.api",
    "best_per_key": "results.reports.winners",
    "compare_runs": "results.reports.comparing",
    "compile": "api",
    "cpp_dtype": "primitives.items.dtypes",
    "find_policy": "api",
    "gain_over_defaults": "results.reports.winners",
    "jit": "kernels.jit",
    "load_results": "results.reports.loading",
    "pointer": "primitives.items.dtypes",
    "temporary": "primitives.runtime.tracing",
    "tune": "calls.steps",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        value = importlib.import_module(f"{__name__}.{_MODULES[name]}")
    elif name in _HOMES:
        value = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    else:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def _through_torch(name: str, arguments: dict[str, Any]) -> Any:
    """The first call that PyTorch has to see loads the bridge, so the user registers nothing."""
    from coopbench.torch import call_through_torch

    return call_through_torch(name, arguments)


def _launch_through_torch(*launch: Any) -> bool:
    from coopbench.torch import launch_through_torch

    return launch_through_torch(*launch)


_bridges.through_torch = _through_torch
_bridges.launch_through_torch = _launch_through_torch
