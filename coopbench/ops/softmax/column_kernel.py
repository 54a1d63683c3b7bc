"""The softmax of columns. A block summarises its part of them, and then reads it again unless its threads hold it."""

import math
from enum import Enum
from typing import Any

from numba import cuda

from coopbench.ops.algorithms.column_groups import ColumnGroup, ColumnShape, locate_column
from coopbench.ops.algorithms.words import filled_word
from coopbench.ops.core.row_sizes import widened
from coopbench.ops.core.rows import row_index, rows_in
from coopbench.primitives.items.dtypes import ItemType

from .kernels import exponential, join_summaries, summary_type


class Stage(Enum):
    #: A block has whole columns, and does it all.
    WHOLE = "whole"
    #: Each part of a long column writes its summary.
    SUMMARISE = "summarise"
    #: Each part of a long column writes its results, from the column's summary.
    APPLY = "apply"


def softmax_columns(shape: ColumnShape, dtype: ItemType, stage: Stage) -> Any:
    work = widened(dtype)
    real = work.numpy.type
    summary = summary_type(dtype)
    group = ColumnGroup(shape, work)
    load = group.transfer("load", dtype)
    # If the results' columns are rows in memory, a thread's stretch is written in vectors.
    store = group.transfer("store", dtype, "vectorize" if shape.vector == 1 else "direct")
    unpack = group.unpacker(dtype)
    pack = group.packer(dtype)
    fold_levels = ColumnGroup(shape, summary).level_folder(join_summaries)
    exp = exponential(dtype)
    threads, count, vector, _ = shape
    fill = filled_word(dtype, vector, -math.inf) if vector > 1 else real(-math.inf)
    word, summary_kind = group.word(dtype).numpy, summary.numpy
    summarises = stage is Stage.SUMMARISE
    applies = stage is Stage.APPLY

    @cuda.jit(device=True, forceinline=True)
    def take_in(words: Any, so_far: Any) -> None:
        items = cuda.local.array(count, real)
        for slot in range(vector):
            unpack(words, slot, items)
            # A NaN that `max` passes over still reaches the total, and so every result.
            top = so_far[slot]["top"]
            for i in range(count):
                top = max(top, items[i])
            # Items that are all minus infinity must add nothing, and not NaN.
            shift = real(0) if top == -math.inf else top
            total = so_far[slot]["total"] * exp(so_far[slot]["top"] - shift)
            for i in range(count):
                total += exp(items[i] - shift)
            so_far[slot]["top"] = top
            so_far[slot]["total"] = total

    @cuda.jit
    def softmax_column(
        x: Any, out: Any, summaries: Any, across_bits: int, column_blocks: int, part_length: int
    ) -> None:
        column, part, level = locate_column(across_bits, column_blocks)
        is_idle = column >= rows_in(x)
        at = row_index(x, 0 if is_idle else column)
        levels = threads >> across_bits
        own_start = part * part_length + level * count
        end = 0 if is_idle else min((part + 1) * part_length, x.shape[-1])
        words = cuda.local.array(count, word)
        own = cuda.local.array(vector, summary_kind)
        for slot in range(vector):
            own[slot]["top"] = summaries[at][0, slot]["top"] if applies else real(-math.inf)
            own[slot]["total"] = summaries[at][0, slot]["total"] if applies else real(0)

        if not applies:
            start = own_start
            while start < end:
                load(x[at][start:end], words, fill)
                take_in(words, own)
                start += levels * count
            fold_levels(own, 1, levels, across_bits)
        if summarises:
            if level == 0 and not is_idle:
                for slot in range(vector):
                    summaries[at][part, slot] = own[slot]
            return

        items = cuda.local.array(count, real)
        start = own_start
        while start < end:
            if applies or own_start + levels * count < end:
                load(x[at][start:end], words, fill)
            for slot in range(vector):
                unpack(words, slot, items)
                scale = real(1) / own[slot]["total"]
                for i in range(count):
                    items[i] = exp(items[i] - own[slot]["top"]) * scale
                pack(items, slot, words)
            store(out[at][start:end], words)
            start += levels * count

    return softmax_column
