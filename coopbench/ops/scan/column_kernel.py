"""The kernel that scans columns. In each turn, a block's levels take one stretch of a column after another."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.column_groups import ColumnGroup, ColumnShape, locate_column
from coopbench.ops.algorithms.item_maps import ItemMap
from coopbench.ops.core.rows import row_index, rows_in
from coopbench.ops.folds.fold import InitialKind, initial_reader
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.wrappers.operators import parse_operator


def scan_columns(
    shape: ColumnShape,
    dtype: ItemType,
    op: Any,
    work: ItemType,
    result: ItemType,
    initial_kind: InitialKind,
    item_map: ItemMap | None,
    exclusive: bool,
) -> Any:
    """`running` has each column's running value at the end of each part, if it has several."""
    group = ColumnGroup(shape, work)
    (_, pick, load), unpack, word_count, word_in = group.reader(dtype, item_map)
    # If the results' columns are rows in memory, a thread's stretch is written in vectors.
    store = group.transfer("store", result, "vectorize" if shape.vector == 1 and result.is_real else "direct")
    pack = group.packer(result)
    fold = group.own("reduce", work, op=op)
    scan = group.own("exclusive_scan" if exclusive else "inclusive_scan", work, op=op)
    join = group.joiner(op)
    scan_levels = _level_scanner(shape, work, join)
    read_initial = initial_reader(initial_kind)
    has_initial = initial_kind is not InitialKind.ABSENT
    starts_from_identity = isinstance(op, str) and not has_initial
    identity = work.numpy.type(parse_operator(op, work).python_identity(work)) if starts_from_identity else 0
    may_start_from_nothing = not (has_initial or starts_from_identity)
    threads, count, vector, _ = shape
    item, word_out = work.numpy, group.word(result).numpy

    @cuda.jit
    def scan_column(
        x: Any, out: Any, running: Any, initial: Any, across_bits: int, column_blocks: int, part_length: int
    ) -> None:
        column, part, level = locate_column(across_bits, column_blocks)
        is_idle = column >= rows_in(out)
        at = row_index(out, 0 if is_idle else column)
        # The first level's threads carry the running values from turn to turn.
        carried = cuda.local.array(vector, item)
        for slot in range(vector):
            if part > 0:
                carried[slot] = running[at][part - 1, slot]
            elif has_initial:
                carried[slot] = read_initial(initial)
            elif starts_from_identity:
                carried[slot] = identity

        loaded = cuda.local.array(word_count, word_in)
        scanned = cuda.local.array(count, word_out)
        items = cuda.local.array(count, item)
        totals = cuda.local.array(vector, item)
        before = cuda.local.array(vector, item)
        turn_start = part * part_length
        part_end = min(turn_start + part_length, out.shape[-1])
        end = 0 if is_idle else part_end
        while turn_start < part_end:
            start = turn_start + level * count
            is_first = may_start_from_nothing and start == 0
            valid = load(pick(pick(x, at), slice(start, end)), loaded, start, 1)
            for slot in range(vector):
                unpack(loaded, slot, items)
                totals[slot] = fold(items, valid=valid)
                if level == 0 and valid > 0 and not is_first:
                    before[slot] = carried[slot]
                    totals[slot] = join(totals[slot], initial=carried[slot])
            scan_levels(totals, valid > 0, before, carried, across_bits)
            if valid > 0:
                for slot in range(vector):
                    unpack(loaded, slot, items)
                    if not may_start_from_nothing:
                        scan(items, items, valid=valid, initial=before[slot])
                    elif is_first:
                        scan(items, items, valid=valid)
                    else:
                        scan(items, items, valid=valid, initial=before[slot])
                    pack(items, slot, scanned)
                store(out[at][start:end], scanned)
            turn_start += (threads >> across_bits) * count

    return scan_column


def _level_scanner(shape: ColumnShape, work: ItemType, join: Any) -> Any:
    """A device function for the whole block, which scans each of a thread's `totals` over the levels.

    The first level's threads get the fold of all levels in `last`. The others get that of the earlier ones in `before`.
    """
    threads, _, vector, _ = shape
    slots = threads * vector
    item = work.numpy

    @cuda.jit(device=True, forceinline=True)
    def scan_levels(totals: Any, is_busy: bool, before: Any, last: Any, across_bits: int) -> None:
        # The steps take turns with two buffers, so each needs only one barrier.
        shared = cuda.shared.array((2, slots), item)
        rank = np.int64(cuda.threadIdx.x)
        across = 1 << across_bits
        side = np.uint32(0)
        distance = across
        while True:
            for slot in range(vector):
                shared[side, np.uint32(slot * threads + rank)] = totals[slot]
            cuda.syncthreads()
            if distance >= threads:
                break
            if is_busy and rank >= distance:
                for slot in range(vector):
                    totals[slot] = join(totals[slot], initial=shared[side, np.uint32(slot * threads + rank - distance)])
            side = np.uint32(side ^ 1)
            distance *= 2
        for slot in range(vector):
            if rank < across:
                last[slot] = shared[side, np.uint32(slot * threads + rank + threads - across)]
            else:
                before[slot] = shared[side, np.uint32(slot * threads + rank - across)]
        cuda.syncthreads()

    return scan_levels
