"""The kernels of `kth` in which neighbouring threads read neighbouring columns. `x` and `keys` have the keys' bits."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.row_groups import RowGroup
from coopbench.ops.algorithms.slabs import Slab, slab_loader
from coopbench.ops.core.rows import row_index, rows_in
from coopbench.ops.topk import radix_select
from coopbench.ops.topk.column_kernels import CHUNK_THREADS, RUN, locate_chunk, run_loader
from coopbench.primitives import block
from coopbench.primitives.items.dtypes import INT64, ItemType
from coopbench.results.policy import Policy

from .kernels import set_bit, tile_bisector

#: A mask has a bit for each of this many items.
MASK_ITEMS = 64
PICKING_THREADS = 256


def bisect_slabs(policy: Policy, slab: Slab, key: ItemType) -> Any:
    """`bisect_rows` for short columns. See algorithms/slabs.py."""
    group = RowGroup(policy)
    bisect_tile = tile_bisector(group, key)
    load_keys = slab_loader(slab, key.unsigned)
    bits = key.unsigned.numpy
    count = group.items
    group_size = group.size
    side_by_side = group.threads // group.size
    columns = slab.columns
    key_pitch = slab.pitch // key.size
    run_pitch = slab.run_pitch

    @cuda.jit
    def find_in_slab(x: Any, keys: Any, indices: Any, k: int) -> None:
        staged = cuda.shared.array(0, bits)
        first_row = np.int64(cuda.blockIdx.x) * columns
        own_group = np.int64(np.uint32(cuda.threadIdx.x) // group_size)
        rank = np.int64(np.uint32(cuda.threadIdx.x) % group_size)
        load_keys(x, first_row, staged)
        items = cuda.local.array(count, bits)
        for column in range(own_group, min(columns, rows_in(x) - first_row), side_by_side):
            for i in range(count):
                items[i] = staged[np.uint32(column * key_pitch + rank * run_pitch + i)]
            bisect_tile(items, np.int32(x.shape[-1]), rank, k, x, row_index(x, first_row + column), keys, indices)

    return find_in_slab


def mark_range(key: ItemType, arch: str | None) -> Any:
    """Sets a bit of `masks` for each key of a long column that is in its range. There is a thread for each mask."""
    load = run_loader(key, CHUNK_THREADS, arch)
    bits = key.unsigned.numpy
    ordinal = radix_select.ordinal_type(key)
    ordinal_of = block.ordinal(key, policy=load.policy)
    range_of = radix_select.range_reader(key)

    @cuda.jit
    def mark_chunk(x: Any, progress: Any, masks: Any) -> None:
        row, chunk = locate_chunk(x)
        if chunk >= masks.shape[1]:
            return
        own = x[row_index(x, row)][chunk * MASK_ITEMS :]
        low, span = range_of(progress[row])
        items = cuda.local.array(RUN, bits)
        mask = np.uint64(0)
        for start in range(0, MASK_ITEMS, RUN):
            # Padding may be in the range, but it comes after the wanted item.
            load(own[start:], items)
            for i in range(RUN):
                mask |= np.uint64(ordinal(ordinal_of(items[i]) ^ low) <= span) << np.uint64(start + i)
        masks[row, chunk] = mask

    return mark_chunk


def pick_marked(arch: str | None) -> Any:
    """A block for each column. Each thread counts the bits of one stretch of its masks."""
    sum_before = block.exclusive_sum(INT64, PICKING_THREADS, 1, "warp_scans", min_blocks_per_sm=0, arch=arch)

    @cuda.jit
    def pick_in_column(x: Any, progress: Any, masks: Any, keys: Any, indices: Any, k: int) -> None:
        row = np.int64(cuda.blockIdx.x)
        share = (masks.shape[1] + PICKING_THREADS - 1) // PICKING_THREADS
        chunk = cuda.threadIdx.x * share
        marked = np.int64(0)
        for mask in masks[row, chunk : chunk + share]:
            marked += np.int64(cuda.popc(mask))
        wanted = k - progress[row, radix_select.BETTER] - sum_before(marked)
        if 0 <= wanted < marked:
            while wanted >= np.int64(cuda.popc(masks[row, chunk])):
                wanted -= np.int64(cuda.popc(masks[row, chunk]))
                chunk += 1
            at = row_index(x, row)
            place = chunk * MASK_ITEMS + set_bit(masks[row, chunk], wanted)
            keys[at][0] = x[at][place]
            indices[at][0] = place

    return pick_in_column
