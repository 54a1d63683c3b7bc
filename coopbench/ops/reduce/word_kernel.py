"""The kernel that gives a whole row to a logical warp, a block or a cluster, which reads it in aligned words.

With no state in memory, a small call ends sooner. The operator is a named one, since the items come in any order.
"""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.row_bodies import body_finder
from coopbench.ops.algorithms.row_groups import RowGroup
from coopbench.ops.algorithms.words import filled_word
from coopbench.ops.core.rows import row_index, rows_in
from coopbench.ops.folds.fold import InitialKind
from coopbench.primitives import warp
from coopbench.primitives.items.dtypes import UINT64, ItemType
from coopbench.primitives.policy.cluster import cluster_size
from coopbench.primitives.wrappers.operators import parse_operator
from coopbench.results.policy import Policy

from .kernels import result_writer, tile_total_type


def reduce_words(policy: Policy, dtype: ItemType, op: str, work: ItemType, initial_kind: InitialKind) -> Any:
    """The kernel's `misalignment` is the address of `x`, modulo a vector's size."""
    group = RowGroup(policy)
    blocks = cluster_size(policy.knobs)
    per_word = UINT64.size // dtype.size
    word_count = group.items
    count = word_count * per_word
    load = group.wrapper("load", UINT64)
    narrow = tile_total_type(op, dtype, work)
    fold_own = warp.reduce(narrow, None, count, threads_per_warp=1, op=op, policy=policy)
    join = warp.inclusive_scan(work, None, 1, threads_per_warp=1, op=op, policy=policy)
    in_cluster = {} if group.lanes else {"blocks_per_cluster": blocks}
    combine = group.wrapper("reduce", work, op=op, broadcast=False, **in_cluster)
    write_result = result_writer(group.threads, policy.arch, op, work, initial_kind)
    locate = group.locator(None)
    find_body = body_finder(dtype)
    identity = work.numpy.type(parse_operator(op, work).python_identity(work))
    fill = filled_word(dtype, per_word, parse_operator(op, dtype).python_identity(dtype))
    tile = group.tile
    group_size = group.size
    kind, item = dtype.numpy, narrow.numpy

    @cuda.jit
    def reduce_row(x: Any, out: Any, initial: Any, misalignment: int) -> None:
        number, _, rank = locate(x.shape[-1])
        row = np.int64(np.uint64(number) // np.uint64(blocks))
        part = number - row * blocks
        if row >= rows_in(x):
            return
        at = row_index(x, row)
        body_start, body_end = find_body(x, misalignment, at)
        body = x[at][body_start:body_end].view(np.uint64)
        words = cuda.local.array(word_count, np.uint64)
        items = cuda.local.array(count, item)
        total = identity
        start = part * tile
        while start < body.size:
            load(body[start:], words, fill)
            for i in range(count):
                items[i] = words.view(kind)[i]
            total = join(fold_own(items), initial=total)
            start += blocks * tile

        edge = part * group_size + rank
        while edge < x.shape[-1] - (body_end - body_start):
            items[0] = x[at][np.uint64(edge if edge < body_start else edge - body_start + body_end)]
            total = join(items[0], initial=total)
            edge += blocks * group_size
        total = combine(total)
        if part == 0 and rank == 0:
            write_result(out, at, total, initial)

    return reduce_row
