"""The launches that count items by bin."""

from collections.abc import Sequence

import numpy as np

from coopbench.ops.core.planner import Kernel, Planner
from coopbench.ops.core.row_sizes import LONG
from coopbench.primitives.items.dtypes import BOOL
from coopbench.primitives.policy.knobs import MIN_BLOCKS, THREADS, tile_size
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.symbols import Size, ceil_div, maximum, minimum
from coopbench.primitives.runtime.views import View
from coopbench.primitives.wrappers.policies import ROOMIEST

from . import hash_table, histogram
from .tuning import WORKLOAD

# One block counts this many tiles in about the time that a launch to clear the result takes.
_FEW_TILES = 2
# A block's counters have 32 bits.
_MOST_ITEMS_PER_BLOCK = 1 << 31


def plan_bincount(planner: Planner, call: Call, results: Sequence[View]) -> None:
    bins = call["bins"]
    if bins == 0:
        return
    counts = planner.output_vector(results[0])
    if call["x"].size == 0:
        planner.clear(counts)
        return
    x = planner.input_vector(call["x"])
    # Seen as unsigned, a negative item is above the dtype's greatest. No item can reach the bins above that.
    greatest = 1 if x.item == BOOL else int(np.iinfo(x.item.numpy).max)
    reachable = minimum(bins, greatest + 1)
    arch = planner.target.arch if planner.target else ROOMIEST
    if histogram.shared_bytes(reachable) <= arch.shared_bytes_per_block:
        _count_in_histograms(planner, x, counts, reachable)
    else:
        _count_in_hash_tables(planner, x.seen_as(x.item.unsigned), counts, reachable)


def _count_in_histograms(planner: Planner, x: View, counts: View, reachable: Size) -> None:
    bits = x.item.unsigned
    policy = planner.policy(WORKLOAD, bits, LONG)
    tiles = ceil_div(x.size, tile_size(policy.knobs))
    blocks: Size = 1
    if (tiles > _FEW_TILES) | (reachable < counts.size):
        planner.clear(counts)
        blocks = _blocks_for(planner, x, tiles, policy.knobs[MIN_BLOCKS.name])
    options = {"policy": policy, "dtype": BOOL if x.item == BOOL else bits}
    kernel = Kernel(histogram.count_in_histograms, policy.knobs[THREADS.name], options)
    arguments = x.seen_as(bits), counts._replace(shape=(reachable,)), histogram.copies_for(reachable)
    planner.launch(kernel, blocks, *arguments, shared_bytes=histogram.shared_bytes(reachable))


def _count_in_hash_tables(planner: Planner, x: View, counts: View, reachable: Size) -> None:
    planner.clear(counts)
    blocks = _blocks_for(planner, x, ceil_div(x.size, hash_table.TILE), hash_table.BLOCKS_PER_MULTIPROCESSOR)
    kernel = planner.kernel(hash_table.count_in_hash_tables, hash_table.THREADS, dtype=x.item)
    planner.launch(kernel, blocks, x, counts._replace(shape=(reachable,)))


def _blocks_for(planner: Planner, x: View, tiles: Size, blocks_per_multiprocessor: int) -> Size:
    """The blocks take turns with the tiles. More than fill the GPU would only have more counts to pass on."""
    filling = minimum(tiles, planner.multiprocessors * blocks_per_multiprocessor)
    return maximum(filling, ceil_div(x.size, _MOST_ITEMS_PER_BLOCK))
