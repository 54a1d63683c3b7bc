"""The launch of a selection."""

from collections.abc import Sequence

import numpy as np

from coopbench.ops.algorithms.compaction import launch_tiles
from coopbench.ops.core.counted import plan_count
from coopbench.ops.core.planner import Planner
from coopbench.ops.core.row_sizes import LONG
from coopbench.primitives.items.dtypes import UINT8, ItemType, parse_dtype
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.views import View

from .kernels import select_tiles
from .tuning import WORKLOAD

_WIDE_WORDS = tuple(map(parse_dtype, ("uint64", "uint32", "uint16")))


def plan_select(planner: Planner, call: Call, results: Sequence[View]) -> None:
    x = planner.input_vector(call["x"])
    flags = planner.input_vector(call["flags"])
    flags = flags.seen_as(flags.item.unsigned)
    out = planner.output_vector(results[0])
    word = _widest_word(x, out)
    policy = planner.policy(WORKLOAD, word, LONG, is_small=planner.is_small(x))

    words = x.item.size // word.size
    moved = word if words == 1 else parse_dtype(np.dtype([("words", word.numpy, words)]))
    arrays = x.seen_as(moved), flags, out.seen_as(moved), plan_count(planner, call)
    launch_tiles(planner, select_tiles, policy, x.size, *arrays, dtype=moved, flag=flags.item)


def _widest_word(x: View, out: View) -> ItemType:
    """Items are only moved, so one kernel serves all the dtypes that are made of the same words."""
    for word in _WIDE_WORDS:
        if x.item.size % word.size == 0 and x.seen_as(word).is_aligned & out.seen_as(word).is_aligned:
            return word
    return UINT8
