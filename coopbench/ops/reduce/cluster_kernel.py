"""The kernel that gives a long row to one block or cluster. With no state in memory, a small call ends sooner."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.common.folds import InitialKind
from coopbench.primitives import block, warp
from coopbench.primitives.cluster import cluster_size
from coopbench.primitives.dtypes import ItemType
from coopbench.primitives.operators import parse_operator
from coopbench.results.policy import Policy

from .kernels import result_writer


def reduce_in_clusters(policy: Policy, dtype: ItemType, op: str, work: ItemType, initial_kind: InitialKind) -> Any:
    """The blocks take turns with a row's tiles. The operator is a named one, since they take any order."""
    blocks = cluster_size(policy.knobs)
    load = block.load(work, memory_dtype=dtype, policy=policy)
    fold_own = warp.reduce(work, threads_per_warp=1, op=op, policy=policy)
    join = warp.reduce(work, None, 2, threads_per_warp=1, op=op, policy=policy)
    combine = block.reduce(work, op=op, broadcast=False, blocks_per_cluster=blocks, policy=policy)
    write_result = result_writer(policy, op, work, initial_kind, is_empty=False)
    identity = work.numpy.type(parse_operator(op, work).python_identity(work))
    count = load.items_per_thread
    tile = load.tile_size
    item = work.numpy

    @cuda.jit
    def reduce_row(x: Any, out: Any, initial: Any) -> None:
        row = np.int64(np.uint32(cuda.blockIdx.x) // np.uint32(blocks))
        part = np.int64(np.uint32(cuda.blockIdx.x) % np.uint32(blocks))
        items = cuda.local.array(count, item)
        # This thread's total so far, and that of its latest items.
        totals = cuda.local.array(2, item)
        totals[0] = identity
        start = part * tile
        while start < x.shape[1]:
            load(x[row, start:], items, identity)
            totals[1] = fold_own(items)
            totals[0] = join(totals)
            start += blocks * tile
        total = combine(totals[0])
        if part == 0 and cuda.threadIdx.x == 0:
            write_result(out, row, total, initial)

    return reduce_row
