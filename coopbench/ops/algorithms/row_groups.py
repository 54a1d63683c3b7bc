"""The threads that take one row: a whole block, or a logical warp of `lanes` threads, so that rows share a block."""

import math
from typing import Any

from coopbench.primitives import block, warp
from coopbench.primitives.policy.knobs import ITEMS, THREADS
from coopbench.results.policy import Knobs, Policy


def group_wrapper(factory: str, dtype: Any, policy: Policy, **options: Any) -> Any:
    """The wrapper of that name from `cb.warp` if the policy has lanes, and otherwise from `cb.block`."""
    if lanes := policy.knobs.get("lanes"):
        return getattr(warp, factory)(dtype, policy=policy, threads_per_warp=lanes, **options)
    return getattr(block, factory)(dtype, policy=policy, **options)


def group_tile(knobs: Knobs) -> int:
    return int((knobs.get("lanes") or knobs[THREADS.name]) * knobs[ITEMS.name])


def group_knobs(width: int, group_size: int, threads_for_warps: int) -> dict[str, int]:
    """The knobs that give each row to `group_size` threads. Warps share a block of `threads_for_warps`."""
    is_warp = group_size <= 32
    return {
        "lanes": group_size if is_warp else 0,
        THREADS.name: threads_for_warps if is_warp else group_size,
        ITEMS.name: math.ceil(width / group_size),
    }
