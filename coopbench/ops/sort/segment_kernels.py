"""The kernels that list a ragged array's segments by size, and the long ones' tiles. See algorithms/segments.py."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.segments import segment_end
from coopbench.primitives.tile import language as tile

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


def listed_segments(function: Any) -> Any:
    """The programs take turns with the first `count[0]` segments of `listed`.

    The function takes a segment of each array. If there are further arguments, it then takes those, the segment's place
    on the list, and where it begins.
    """

    def run(rows: Any, others: Any) -> None:
        (bounds, listed, count), further = others[:3], others[3:]
        place, listed_count = tile.program_id(), count[0]
        while place < listed_count:
            segment = max(int(listed[max(place, 0)]), 0)
            begin = max(int(bounds[max(segment - 1, 0)]), 0) if segment > 0 else 0
            end = max(int(bounds[segment]), 0) if segment < len(bounds) else rows[0].shape[1]
            segments = [None if each is None else each[0, begin:end] for each in rows]
            function(*segments, *((*further, max(place, 0), begin) if len(further) else ()))
            place += tile.num_programs()

    return run


def tile_lister(tile_items: int) -> Any:
    def list_tiles(x: Any, tiles: Any, tile_total: Any, counts: Any, varying: Any, slot: Any, begin: Any) -> None:
        """Gives a long segment a run of rows in `tiles`, and clears its counts. `tile_total[0]` counts the rows."""
        parts = (len(x) + tile_items - 1) // tile_items
        first = max(cuda.atomic.add(tile_total, 0, parts), 0)
        own = tiles[first : first + parts]
        own[:, SLOT], own[:, BEGIN], own[:, LENGTH] = slot, begin, len(x)
        tile.store(own[:, PART], tile.arange(len(own)))
        counts[slot, :], varying[slot] = 0, 0

    return list_tiles
