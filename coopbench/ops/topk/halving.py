"""Top-k of many rows by `warp.array_topk`: the calls that it suits, its kernel, and its knobs for a call."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.item_maps import ItemMap
from coopbench.ops.algorithms.keys import length_functions
from coopbench.ops.core.planner import Planner
from coopbench.ops.core.row_sizes import widened
from coopbench.ops.core.rows import is_dense, row_count, row_index, rows_in
from coopbench.primitives import warp
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.primitives.policy.knobs import ITEMS
from coopbench.primitives.policy.rules import WARP
from coopbench.primitives.runtime.symbols import Size, ceil_div, maximum, where
from coopbench.primitives.runtime.views import View
from coopbench.primitives.warp.array_topk import CHUNK_ITEMS
from coopbench.primitives.wrappers.wrapper import wrap
from coopbench.results.policy import Knobs, Policy

from .keyed_topk import KeyedTopK
from .restrictions import NARROWEST

#: The knob `lanes` is for this k.
TUNED_K = 16
#: The greatest k of each of the two workloads, and the widest row that it takes.
MOST_SMALL_K, WIDEST_FOR_SMALL_K = 32, 1 << 15
MOST_K, WIDEST_FOR_LARGE_K = 512, 1 << 13
#: With fewer rows for each multiprocessor, a block for each row is done sooner than a warp is.
LEAST_ROWS_PER_MULTIPROCESSOR = 12
# A block selects quickly in a row that has fewer items than this for each byte of a key.
_QUICK_ITEMS_PER_BYTE = 512
# At such widths, halving needs this many times its usual least count of rows to win.
_QUICK_ROWS_FACTOR = 6
#: Rows get more lanes until they give each multiprocessor this many threads.
BUSY_THREADS = 1024
SHORTEST_LIST = 8
# A list of 4-byte keys has words of 8 bytes. For a k of some dozens, a block is then faster at any wider row.
_WIDEST_FOR_WIDE_LISTS = 768
# With longer chunks, a warp's loads would each touch too many lines of the cache.
_MOST_CHUNK_BYTES = 64
# A thread has all its chunks in registers at once.
_MOST_THREAD_BYTES = 256


def takes(key: ItemType) -> bool:
    return key.is_real and not key.is_fp8 and key.size <= 4


def suits(planner: Planner, x: View, k: Size, *, has_key: bool = False) -> bool:
    """Whether halving is the fastest way. Where most of a row is wanted, a sort of all of it is less work.

    A call that `has_key` goes by halving with fewer rows, since a block would need its keys in a temporary.
    """
    width = x.shape[-1]
    narrowest = where(k <= TUNED_K, SHORTEST_LIST, 2 * MOST_SMALL_K)
    is_small_k = (k <= MOST_SMALL_K) & (width <= WIDEST_FOR_SMALL_K) & (width >= narrowest)
    is_large_k = (k <= MOST_K) & (width <= WIDEST_FOR_LARGE_K) & (width >= 4 * maximum(k, 2 * MOST_SMALL_K))
    beats_block = x.item.size < 4 or (k <= TUNED_K) | (k > 2 * MOST_SMALL_K) | (width <= _WIDEST_FOR_WIDE_LISTS)
    fewest_rows = LEAST_ROWS_PER_MULTIPROCESSOR if has_key else least_rows(x.item, width, k)
    has_many_rows = row_count(x) >= fewest_rows * planner.multiprocessors
    has_shape = (is_small_k | is_large_k) & beats_block & has_many_rows & is_dense(x)
    return takes(x.item) and bool(has_shape) and not planner.is_small(x)


def least_rows(key: ItemType, width: Size, k: Size) -> Size:
    """The rows for each multiprocessor from which halving beats a block for each row."""
    suits_block = (k <= MOST_SMALL_K) & (width >= NARROWEST) & (width < _QUICK_ITEMS_PER_BYTE * key.size)
    return LEAST_ROWS_PER_MULTIPROCESSOR * where(suits_block, _QUICK_ROWS_FACTOR, 1)


def list_length(k: Size) -> int:
    return 1 << int((maximum(k, SHORTEST_LIST) - 1).bit_length())


def for_rows(knobs: Knobs, x: View, size: int, multiprocessors: int, k: Size = TUNED_K) -> Knobs:
    """The lanes that hold a list of `k`, and the chunks that suit the width."""
    if not knobs.get("halves"):
        return {}
    length = list_length(k)
    lanes = min(knobs["lanes"] * max(length // TUNED_K, 1), WARP)
    while lanes < WARP and row_count(x) * lanes < multiprocessors * BUSY_THREADS:
        lanes *= 2
    items = max(length // lanes, 1)
    chunk_items = _chunk_items(x.item, size, lanes, items, knobs["chunk_doublings"])
    return {"lanes": lanes, ITEMS.name: items, CHUNK_ITEMS.name: chunk_items}


def _chunk_items(key: ItemType, width: int, lanes: int, items: int, doublings: int) -> int:
    """A round of halving costs more than a turn of the first pass, so a few turns are better than longer chunks."""
    turns = 2 if lanes * items > MOST_SMALL_K else 4 if key.size <= 2 else 3
    balanced = 1 << int(ceil_div(width, turns * lanes * items) - 1).bit_length()
    most = min(_MOST_CHUNK_BYTES, _MOST_THREAD_BYTES // items) // key.size
    return max(min(int(min(balanced, most) * 2.0**doublings), most, max(CHUNK_ITEMS.searched)), 1)


def select_by_halving(
    policy: Policy, dtype: Any, largest: bool = True, padding: float | None = None, item_map: ItemMap | None = None
) -> Any:
    """With `padding`, only the first `lengths[row]` items count. Missing results get that item and the index -1.

    With an `item_map`, the items rank by what that gives.
    """
    item, lanes = parse_dtype(dtype), policy.knobs["lanes"]
    chunk_items = policy.knobs.get(CHUNK_ITEMS.name, CHUNK_ITEMS.default)
    if item_map:
        key = item_map.result
        keyed = KeyedTopK(item, largest, lanes=lanes, key=key, function=item_map.giving(widened(key)))
        topk = wrap(keyed, None, None, {"policy": policy}, chunk_items=chunk_items)
    else:
        topk = warp.array_topk(item, threads_per_warp=lanes, largest=largest, chunk_items=chunk_items, policy=policy)
    rows_per_block = topk.threads_per_block // lanes
    has_lengths = padding is not None
    length_of, check_length = length_functions(has_lengths, topk.policy)
    missing_key = widened(item).numpy.type(padding or 0)

    @cuda.jit
    def select_in_rows(x: Any, lengths: Any, keys: Any, indices: Any) -> None:
        row = np.int64(np.uint32(cuda.blockIdx.x)) * rows_per_block + np.int64(np.uint32(cuda.threadIdx.x)) // lanes
        # Lanes past the last row must still make the call, so they write that row's results again.
        at = row_index(x, max(min(row, rows_in(x) - 1), 0))
        if not has_lengths:
            topk(x[at], keys[at], indices[at])
            return
        count = topk(x[at][: length_of(x, lengths, at)], keys[at], indices[at])
        for place in range(count + cuda.threadIdx.x % lanes, keys.shape[-1], lanes):
            keys[at][place] = missing_key
            indices[at][place] = -1
        check_length(x, lengths, at)

    return select_in_rows
