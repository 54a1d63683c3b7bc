"""The kernel that gives a long row to one block or cluster. With no state in memory, a small call ends sooner."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.common.folds import InitialKind
from coopbench.ops.common.row_bodies import body_finder
from coopbench.primitives import block, warp
from coopbench.primitives.cluster import cluster_size
from coopbench.primitives.dtypes import ItemType
from coopbench.primitives.operators import parse_operator
from coopbench.results.policy import Policy

from .kernels import result_writer


def reduce_in_clusters(policy: Policy, dtype: ItemType, op: str, work: ItemType, initial_kind: InitialKind) -> Any:
    """The blocks take turns with the tiles of a row's body. The operator is a named one, since they take any order.

    The kernel's `misalignment` is the address of `x`, modulo a vector's size.
    """
    blocks = cluster_size(policy.knobs)
    load = block.load(work, memory_dtype=dtype, policy=policy)
    load_edge = block.load(work, None, 1, "striped", memory_dtype=dtype, policy=policy)
    find_body = body_finder(dtype)
    fold_own = warp.reduce(work, threads_per_warp=1, op=op, policy=policy)
    join = warp.reduce(work, None, 2, threads_per_warp=1, op=op, policy=policy)
    combine = block.reduce(work, op=op, broadcast=False, blocks_per_cluster=blocks, policy=policy)
    write_result = result_writer(policy, op, work, initial_kind, is_empty=False)
    identity = work.numpy.type(parse_operator(op, work).python_identity(work))
    count = load.items_per_thread
    tile = load.tile_size
    item = work.numpy

    @cuda.jit
    def reduce_row(x: Any, out: Any, initial: Any, misalignment: int) -> None:
        row = np.int64(np.uint32(cuda.blockIdx.x) // np.uint32(blocks))
        part = np.int64(np.uint32(cuda.blockIdx.x) % np.uint32(blocks))
        items = cuda.local.array(count, item)
        # This thread's total so far, and that of its latest items.
        totals = cuda.local.array(2, item)
        body_start, end = find_body(x, misalignment, row)
        # The first block takes the edges. It folds them last, so that nothing waits for their loads.
        head = cuda.local.array(1, item)
        tail = cuda.local.array(1, item)
        load_edge(x[row, : body_start if part == 0 else 0], head, identity)
        load_edge(x[row, end : x.shape[1] if part == 0 else 0], tail, identity)
        totals[0] = identity
        start = body_start + part * tile
        while start < end:
            load(x[row, start:end], items, identity)
            totals[1] = fold_own(items)
            totals[0] = join(totals)
            start += blocks * tile
        totals[1] = head[0]
        totals[0] = join(totals)
        totals[1] = tail[0]
        total = combine(join(totals))
        if part == 0 and cuda.threadIdx.x == 0:
            write_result(out, row, total, initial)

    return reduce_row
