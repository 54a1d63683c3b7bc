"""The softmax of rows that are too long for one block. The blocks of a cluster hold a row between them."""

import math
from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.row_bodies import body_finder
from coopbench.ops.core.row_sizes import widened
from coopbench.ops.core.rows import row_index, rows_in
from coopbench.primitives import block
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.primitives.policy.cluster import MAX_BLOCKS
from coopbench.results.policy import Policy

from .kernels import exponential, widest_whole_row


def widest_cluster_row(item: ItemType) -> int:
    return MAX_BLOCKS * widest_whole_row(item)


def softmax_in_clusters(policy: Policy, dtype: Any, has_vectors: bool = True) -> Any:
    """The few items at a row's edges go to the first block's first threads.

    The kernel's `misalignment` is the address of `x`, modulo a vector's size.
    """
    item = parse_dtype(dtype)
    work = widened(item)
    real = work.numpy.type
    algorithm = "vector_striped" if has_vectors else "striped"
    load = block.load(work, memory_dtype=item, algorithm=algorithm, policy=policy)
    store = block.store(work, memory_dtype=item, algorithm=algorithm, policy=policy)
    prefetch = block.prefetch(item, policy=policy)
    largest = block.reduce(work, op="max", blocks_per_cluster="auto", policy=policy)
    add = block.sum(work, blocks_per_cluster="auto", policy=policy)
    blocks = add.blocks_per_cluster
    count = add.items_per_thread
    tile = add.tile_size
    item_bytes = item.size
    find_body = body_finder(item)
    rows_ahead = math.ceil(policy.knobs["ahead_kib"] * 1024 / (blocks * tile * item_bytes))
    exp = exponential(item)

    @cuda.jit
    def softmax_row(x: Any, out: Any, misalignment: int) -> None:
        row = np.int64(np.uint32(cuda.blockIdx.x) // np.uint32(blocks))
        part = np.int64(np.uint32(cuda.blockIdx.x) % np.uint32(blocks))
        if rows_ahead and row + rows_ahead < rows_in(x):
            prefetch(x[row_index(x, row + rows_ahead)][part * tile :])
        at = row_index(x, row)
        body_start, end = find_body(x, misalignment, at)
        start = body_start + part * tile

        rank = np.int64(cuda.threadIdx.x)
        edge_column = np.uint64(rank if rank < body_start else rank + end - body_start)
        has_edge = part == 0 and edge_column < x.shape[-1]
        edge = real(x[at][edge_column]) if has_edge else real(-math.inf)
        items = cuda.local.array(count, real)
        load(x[at][start:end], items, real(-math.inf))

        # A NaN that `max` passes over still reaches the total, and so every result.
        top = edge
        for i in range(count):
            top = max(top, items[i])
        top = largest(top)
        edge = exp(edge - top)
        total = edge
        for i in range(count):
            items[i] = exp(items[i] - top)
            total += items[i]
        scale = real(1) / add(total)
        for i in range(count):
            items[i] *= scale
        store(out[at][start:end], items)
        if has_edge:
            out[at][edge_column] = edge * scale

    return softmax_row
