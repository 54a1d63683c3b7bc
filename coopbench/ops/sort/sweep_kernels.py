"""The kernels of one pass of a long sort, over rows or over segments. onesweep.py has the algorithm."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.row_groups import RowGroup
from coopbench.results.policy import Policy

from .digit_counts import DIGITS
from .onesweep import tile_mover
from .segment_kernels import BEGIN, LENGTH, PART, SLOT


def move_keys(policy: Policy, dtype: Any, **options: Any) -> Any:
    """There is a block for each tile of each row. `options` are those of `tile_mover`."""
    move_tile = tile_mover(policy, dtype, **options)
    group = RowGroup(policy)
    locate = group.locator(group.tile)

    @cuda.jit
    def move_part(
        x: Any,
        spare_keys: Any,
        origins: Any,
        keys: Any,
        indices: Any,
        values: Any,
        moved: Any,
        counts: Any,
        varying: Any,
        words: Any,
        sweep: int,
    ) -> None:
        row, part, _ = locate(x.shape[1])
        arrays = x, spare_keys, origins, keys, indices, values, moved
        move_tile(*arrays, row, 0, x.shape[1], part, row, 0, counts, varying, words, sweep)

    return move_part


def move_segment_keys(policy: Policy, dtype: Any, **options: Any) -> Any:
    """The arrays have one row, whose long segments have the first `tile_total[0]` of `tiles`.

    The blocks take those in order, so a tile only waits for blocks that are running. `tickets[sweep]` counts them.
    """
    move_tile = tile_mover(policy, dtype, **options)

    @cuda.jit
    def move_parts(
        x: Any,
        spare_keys: Any,
        origins: Any,
        keys: Any,
        indices: Any,
        values: Any,
        moved: Any,
        tiles: Any,
        tile_total: Any,
        counts: Any,
        varying: Any,
        words: Any,
        tickets: Any,
        sweep: int,
    ) -> None:
        taken = cuda.shared.array(1, np.int64)
        arrays = x, spare_keys, origins, keys, indices, values, moved
        while tile_total[0]:
            if cuda.threadIdx.x == 0:
                taken[0] = cuda.atomic.add(tickets, sweep, 1)
            cuda.syncthreads()
            number = taken[0]
            if number >= tile_total[0]:
                return
            entry = tiles[np.uint64(number)]
            slot = np.uint64(entry[SLOT])
            part = entry[PART]
            begin = entry[BEGIN]
            first_word = (number - part) * DIGITS
            move_tile(*arrays, 0, begin, begin + entry[LENGTH], part, slot, first_word, counts, varying, words, sweep)
            cuda.syncthreads()

    return move_parts
