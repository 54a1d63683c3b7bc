"""The kernel that gives each row to `block.topk`."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.keys import length_checker, length_reader
from coopbench.ops.core.row_sizes import widened
from coopbench.ops.core.rows import row_index
from coopbench.primitives import block
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.results.policy import Policy


def row_selector(
    policy: Policy, key: ItemType, most_k: int, *, largest: bool, is_sorted: bool, is_clustered: bool = False
) -> Any:
    return block.topk(
        key,
        k=most_k,
        largest=largest,
        sorted=is_sorted,
        spare_candidates=policy.knobs["spare"],
        blocks_per_cluster="auto" if is_clustered else None,
        policy=policy,
    )


def select_best(
    policy: Policy,
    dtype: Any,
    most_k: int,
    largest: bool = True,
    is_sorted: bool = True,
    is_clustered: bool = False,
    has_lengths: bool = False,
    has_origins: bool = False,
    padding: float | None = None,
) -> Any:
    """With `padding`, results that are missing get that key and the index -1.

    With `has_origins`, the index of `x[row, column]` is `origins[row, column]`.
    """
    key = parse_dtype(dtype)
    topk = row_selector(policy, key, most_k, largest=largest, is_sorted=is_sorted, is_clustered=is_clustered)
    blocks = topk.blocks_per_cluster
    threads = topk.threads_per_block
    length_of = length_reader(has_lengths)
    check_length = length_checker(has_lengths, topk.policy)
    pads = padding is not None
    missing_key = widened(key).numpy.type(padding or 0)

    @cuda.jit
    def select_in_row(x: Any, lengths: Any, origins: Any, keys: Any, indices: Any) -> None:
        at = row_index(x, np.int64(np.uint32(cuda.blockIdx.x) // np.uint32(blocks)))
        own_keys = keys[at]
        own_indices = indices[at]
        count = topk(x[at][: length_of(x, lengths, at)], own_keys, own_indices)
        if cuda.blockIdx.x % blocks:
            return
        if has_origins:
            for place in range(cuda.threadIdx.x, count, threads):
                own_indices[place] = origins[at][own_indices[place]]
        if pads:
            for place in range(count + cuda.threadIdx.x, own_keys.size, threads):
                own_keys[place] = missing_key
                own_indices[place] = -1
        if cuda.threadIdx.x == 0:
            check_length(x, lengths, at)

    return select_in_row
