"""The kernels that sort short columns, and that write long ones' indices and values. See algorithms/slabs.py."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.keys import length_checker, length_reader, padding_bits
from coopbench.ops.algorithms.row_groups import RowGroup
from coopbench.ops.algorithms.slabs import Slab, slab_gatherer, slab_loader, slab_storer
from coopbench.ops.core.rows import row_index, rows_in
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.primitives.machine.targets import round_up
from coopbench.primitives.runtime.views import VECTOR_BYTES
from coopbench.results.policy import Policy

ORIGIN = parse_dtype("int16")


def column_sorter(group: RowGroup, key: ItemType, *, is_indexed: bool, descending: bool = False) -> Any:
    origin = ORIGIN if is_indexed else None
    return group.wrapper("sort", key, algorithm="network", value_dtype=origin, descending=descending, striped=True)


def sorted_key_bytes(group: RowGroup, key: ItemType) -> int:
    """A sorted column has its keys in this much of the slab, and then their origins."""
    return round_up(group.tile * key.size, VECTOR_BYTES)


def sort_slabs(
    policy: Policy,
    slab: Slab,
    key: ItemType,
    descending: bool,
    writes_indices: bool,
    moves_values: bool,
    padding: float | None,
) -> Any:
    """`sort_tiles` for columns. `x` and `keys` have the keys' bits.

    The unsorted columns begin at `slab.start`, and the sorted ones at 0. While a turn's keys are in registers, all
    the memory between those that are done and those that wait is the sort's scratch.
    """
    group = RowGroup(policy)
    is_indexed = writes_indices or moves_values
    sort = column_sorter(group, key, is_indexed=is_indexed, descending=descending)
    load_keys = slab_loader(slab, key.unsigned)
    store_keys = slab_storer(slab, key.unsigned)
    store_indices = slab_storer(slab, ORIGIN)
    gather_values = slab_gatherer(slab, ORIGIN)
    has_lengths = padding is not None
    length_of = length_reader(has_lengths)
    check_length = length_checker(has_lengths, policy)
    fill = padding_bits(key, padding or 0)
    item = key.numpy
    bits = key.unsigned.numpy
    count = group.items
    group_size = group.size
    side_by_side = group.threads // group.size
    columns = slab.columns
    start = slab.start
    pitch = slab.pitch
    run_pitch = slab.run_pitch
    key_pitch = pitch // key.size
    origin_pitch = pitch // ORIGIN.size
    origins_start = sorted_key_bytes(group, key)
    storage_bytes = sort.storage_bytes

    @cuda.jit
    def sort_slab(x: Any, lengths: Any, keys: Any, indices: Any, values: Any, moved: Any) -> None:
        memory = cuda.shared.array(0, np.uint64).view(np.uint8)
        unsorted = memory[start:].view(bits)
        sorted_keys = memory.view(bits)
        sorted_origins = memory[origins_start:].view(np.int16)
        first_row = np.int64(cuda.blockIdx.x) * columns
        own_group = np.uint32(cuda.threadIdx.x) // group_size
        rank = np.uint32(cuda.threadIdx.x) % group_size
        load_keys(x, first_row, unsorted)

        items = cuda.local.array(count, item)
        item_bits = items.view(bits)
        origins = cuda.local.array(count, np.int16)
        for first_column in range(0, min(columns, rows_in(x) - first_row), side_by_side):
            column = first_column + own_group
            length = np.int32(length_of(x, lengths, row_index(x, min(first_row + column, rows_in(x) - 1))))
            for i in range(count):
                origin = np.int32(rank * count + i)
                staged = unsorted[np.uint32(column * key_pitch + rank * run_pitch + i)]
                item_bits[i] = staged if origin < length else fill
                origins[i] = -1 if has_lengths and origin >= length else origin
            cuda.syncthreads()
            storage = memory[first_column * pitch : first_column * pitch + storage_bytes]
            if is_indexed:
                sort(items, origins, valid=x.shape[-1], storage=storage)
            else:
                sort(items, valid=x.shape[-1], storage=storage)
            cuda.syncthreads()
            for i in range(count):
                place = i * group_size + rank
                sorted_keys[np.uint32(column * key_pitch + place)] = item_bits[i]
                if is_indexed:
                    sorted_origins[np.uint32(column * origin_pitch + place)] = origins[i]
        cuda.syncthreads()

        store_keys(keys, first_row, sorted_keys)
        if writes_indices:
            store_indices(indices, first_row, sorted_origins)
        if moves_values:
            gather_values(moved, first_row, sorted_origins, values)
        if cuda.threadIdx.x < min(columns, rows_in(x) - first_row):
            check_length(x, lengths, row_index(x, first_row + cuda.threadIdx.x))

    return sort_slab


def follow_origins(slab: Slab, place: ItemType, writes_indices: bool, moves_values: bool) -> Any:
    """Writes `indices` and `moved` from the `origins` of sorted rows. A block takes one part of a slab's columns."""
    load_origins = slab_loader(slab, place)
    store_indices = slab_storer(slab, place)
    gather_values = slab_gatherer(slab, place)
    kind = place.numpy
    columns = slab.columns
    length = slab.length

    @cuda.jit
    def follow_part(origins: Any, indices: Any, values: Any, moved: Any, slabs: int) -> None:
        staged = cuda.shared.array(0, kind)
        part = np.int64(np.uint32(cuda.blockIdx.x) // np.uint32(slabs))
        first_row = (np.int64(cuda.blockIdx.x) - part * slabs) * columns
        begin = part * length
        load_origins(origins[:, begin : begin + length], first_row, staged)
        if writes_indices:
            store_indices(indices[..., begin : begin + length], first_row, staged)
        if moves_values:
            gather_values(moved[..., begin : begin + length], first_row, staged, values)

    return follow_part
