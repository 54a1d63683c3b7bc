"""The kernel that gives each row, or each part of one, to `block.topk`."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.common.keys import length_reader
from coopbench.ops.common.row_sizes import widened
from coopbench.primitives import block
from coopbench.primitives.dtypes import parse_dtype
from coopbench.results.policy import Policy


def select_best(
    policy: Policy,
    dtype: Any,
    most_k: int,
    largest: bool = True,
    is_sorted: bool = True,
    is_clustered: bool = False,
    is_split: bool = False,
    has_lengths: bool = False,
    has_origins: bool = False,
    padding: float | None = None,
) -> Any:
    """`keys` and `indices` have a row for each row of `x`, or with `is_split`, for each part of `part_width` items.

    With `padding`, results that are missing get that key and the index -1. With `has_origins`, the index of
    `x[row, column]` is `origins[row, column]`.
    """
    key = parse_dtype(dtype)
    topk = block.topk(
        key,
        k=most_k,
        largest=largest,
        sorted=is_sorted,
        spare_candidates=policy.knobs["spare"],
        blocks_per_cluster="auto" if is_clustered else None,
        policy=policy,
    )
    blocks = topk.blocks_per_cluster
    threads = topk.threads_per_block
    length_of = length_reader(has_lengths)
    pads = padding is not None
    missing_key = widened(key).numpy.type(padding or 0)

    @cuda.jit
    def select_part(x: Any, lengths: Any, origins: Any, keys: Any, indices: Any, part_width: int) -> None:
        result_row = np.uint32(cuda.blockIdx.x) // np.uint32(blocks)
        row = np.int64(result_row)
        start = np.int64(0)
        if is_split:
            parts = np.uint32(keys.shape[0]) // np.uint32(x.shape[0])
            row = np.int64(result_row // parts)
            start = np.int64(result_row % parts) * part_width
        end = min(length_of(x, lengths, row), start + part_width)
        count = topk(x[row, start:end], keys[result_row], indices[result_row])
        if cuda.blockIdx.x % blocks:
            return
        for place in range(cuda.threadIdx.x, count if is_split or has_origins else 0, threads):
            column = start + indices[result_row, place]
            indices[result_row, place] = origins[row, column] if has_origins else column
        for place in range(count + cuda.threadIdx.x, keys.shape[1] if pads else 0, threads):
            keys[result_row, place] = missing_key
            indices[result_row, place] = -1

    return select_part
