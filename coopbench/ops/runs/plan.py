"""The launch that finds an array's runs."""

from collections.abc import Sequence

from coopbench.ops.algorithms.compaction import launch_tiles
from coopbench.ops.core.counted import plan_count, waits
from coopbench.ops.core.planner import Planner
from coopbench.ops.core.row_sizes import LONG
from coopbench.primitives.items.dtypes import BOOL
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.views import View

from .kernels import find_runs
from .tuning import WORKLOAD


def plan_runs(planner: Planner, call: Call, results: Sequence[View]) -> None:
    x = planner.input_vector(call["x"])
    values, offsets = (planner.output_vector(result) for result in results)
    bits = x.item.unsigned
    # Any two integers are equal if their bits are.
    key = x.item if x.item.kind == "f" else bits
    policy = planner.policy(WORKLOAD, key, LONG, is_small=planner.is_small(x))
    if x.item == BOOL:
        key = BOOL
    arrays = x.seen_as(bits), values.seen_as(bits), offsets, plan_count(planner, call)
    launch_tiles(planner, find_runs, policy, x.size, *arrays, dtype=key, fills_offsets=not waits(call))
