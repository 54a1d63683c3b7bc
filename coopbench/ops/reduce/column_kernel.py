"""The kernel that folds columns. Each level of a block takes one stretch of a column's part."""

from typing import Any

from numba import cuda

from coopbench.ops.algorithms.column_groups import ColumnGroup, ColumnShape, locate_column
from coopbench.ops.algorithms.item_maps import ItemMap
from coopbench.ops.core.rows import row_index, rows_in
from coopbench.ops.folds.fold import InitialKind
from coopbench.primitives.items.dtypes import ItemType

from .kernels import result_writer


def reduce_columns(
    shape: ColumnShape,
    dtype: ItemType,
    op: Any,
    work: ItemType,
    initial_kind: InitialKind = InitialKind.ABSENT,
    item_map: ItemMap | None = None,
    place_of: Any = None,
    is_striped: bool = False,
) -> Any:
    """`out` gets a result for each part.

    With `is_striped`, the levels take turns with single items instead, which needs an operator that commutes.
    """
    group = ColumnGroup(shape, work)
    (lead, pick, load), unpack, word_count, word = group.reader(dtype, item_map)
    fold = group.own("reduce", work, op=op)
    join = group.joiner(op)
    fold_levels = group.level_folder(op)
    threads, count, vector, arch = shape
    write_result = result_writer(threads, arch, op, work, initial_kind, place_of)
    item = work.numpy

    @cuda.jit
    def reduce_column(x: Any, out: Any, initial: Any, across_bits: int, column_blocks: int, part_length: int) -> None:
        column, part, level = locate_column(across_bits, column_blocks)
        is_idle = column >= rows_in(lead(x))
        at = row_index(lead(x), 0 if is_idle else column)
        part_start = part * part_length
        length = 0 if is_idle else min(part_length, lead(x).shape[-1] - part_start)
        stretch = 1 if is_striped else (part_length << across_bits) // threads
        first = part_start + level * stretch
        step = threads >> across_bits if is_striped else 1
        if is_striped:
            own = pick(pick(x, at), slice(first, part_start + length, step))
        else:
            own = pick(pick(x, at), slice(first, min(first + stretch, part_start + length)))

        loaded = cuda.local.array(word_count, word)
        items = cuda.local.array(count, item)
        totals = cuda.local.array(vector, item)
        start = 0
        while start < lead(own).size:
            valid = load(pick(own, slice(start, None)), loaded, first + start * step, step)
            for slot in range(vector):
                unpack(loaded, slot, items)
                total = fold(items, valid=valid)
                if start == 0:
                    totals[slot] = total
                else:
                    totals[slot] = join(total, initial=totals[slot])
            start += count
        fold_levels(totals, stretch, length, across_bits)
        if level == 0 and not is_idle:
            for slot in range(vector):
                write_result(out[at], (part, slot), totals[slot], initial)

    return reduce_column
