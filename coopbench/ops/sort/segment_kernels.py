"""The kernels that list the segments by size, and the tiles of the long ones. See algorithms/segments.py."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.segments import segment_end

THREADS = 256
SEGMENTS_PER_THREAD = 4
#: The columns of the table of the long segments' tiles.
TILE_COLUMNS = 4
SLOT, PART, BEGIN, LENGTH = range(TILE_COLUMNS)


def list_segments(shortest: int, sizes: tuple[int, ...]) -> Any:
    """Puts each segment of `shortest` or more on the list for the least size that holds it, or else on one more list.

    List `n` lies in `lists` from `starts[n]` on, and `counts[n]` gets its length. Its order differs from run to run.
    """
    list_count = len(sizes) + 1

    @cuda.jit
    def sort_by_size(bounds: Any, length: int, lists: Any, starts: Any, counts: Any) -> None:
        own_counts = cuda.shared.array(list_count, np.int32)
        own_starts = cuda.shared.array(list_count, np.int64)
        rank = np.int64(cuda.threadIdx.x)
        if rank < list_count:
            own_counts[rank] = 0
        cuda.syncthreads()

        first = np.int64(cuda.blockIdx.x) * THREADS * SEGMENTS_PER_THREAD + rank
        numbers = cuda.local.array(SEGMENTS_PER_THREAD, np.uint32)
        places = cuda.local.array(SEGMENTS_PER_THREAD, np.int32)
        for i in range(SEGMENTS_PER_THREAD):
            segment = first + i * THREADS
            size = segment_end(bounds, segment, length) - segment_end(bounds, segment - 1, length)
            numbers[i] = 0
            for number in range(list_count - 1):
                if size > sizes[number]:
                    numbers[i] = number + 1
            places[i] = cuda.atomic.add(own_counts, numbers[i], 1) if size >= shortest else -1
        cuda.syncthreads()

        if rank < list_count and own_counts[rank]:
            own_starts[rank] = starts[rank] + cuda.atomic.add(counts, rank, own_counts[rank])
        cuda.syncthreads()
        for i in range(SEGMENTS_PER_THREAD):
            if places[i] >= 0:
                lists[np.uint64(own_starts[numbers[i]] + places[i])] = first + i * THREADS

    return sort_by_size


def list_tiles(tile: int) -> Any:
    """Gives each of the first `counts[number]` segments of `listed` a run of rows in `tiles`, and clears its counts.

    Its slot is its place on the list. `tile_total[0]` counts the rows that have been given out.
    """

    @cuda.jit
    def hand_out_tiles(
        bounds: Any,
        length: int,
        listed: Any,
        counts: Any,
        number: int,
        tiles: Any,
        tile_total: Any,
        digit_counts: Any,
        varying: Any,
    ) -> None:
        first_tile = cuda.shared.array(1, np.int64)
        rank = np.int64(cuda.threadIdx.x)
        for slot in range(cuda.blockIdx.x, counts[number], cuda.gridDim.x):
            segment = np.int64(listed[slot])
            begin = segment_end(bounds, segment - 1, length)
            size = segment_end(bounds, segment, length) - begin
            parts = (size + tile - 1) // tile
            if rank == 0:
                first_tile[0] = cuda.atomic.add(tile_total, 0, parts)
                varying[slot] = 0
            for byte in range(digit_counts.shape[1]):
                for digit in range(rank, digit_counts.shape[2], THREADS):
                    digit_counts[slot, byte, digit] = 0
            cuda.syncthreads()
            for part in range(rank, parts, THREADS):
                entry = tiles[first_tile[0] + part]
                entry[SLOT] = slot
                entry[PART] = part
                entry[BEGIN] = begin
                entry[LENGTH] = size
            cuda.syncthreads()

    return hand_out_tiles
