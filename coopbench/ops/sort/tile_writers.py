"""The ways in which a pass of the long sort writes a tile's keys to their places."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.row_groups import RowGroup
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.policy.rules import WARP

#: The top bits of a look-back word, which a place in a row cannot use.
STATUS_BITS = 2
_SECTOR_BYTES = 32


def tile_writer(
    group: RowGroup,
    digit_of: Any,
    place: ItemType,
    *,
    writes_indices: bool,
    moves_values: bool = False,
    is_last: bool = False,
) -> Any:
    """A device function that writes a tile's keys, which are striped in the order of their ranks, to their places."""
    count = group.items
    threads = group.threads
    tile = group.tile
    index = place.unsigned.numpy.type
    place_mask = index(largest_place(place))

    @cuda.jit(device=True, forceinline=True)
    def write_tile(
        items: Any,
        sources: Any,
        offsets: Any,
        shift: int,
        valid: int,
        row: int,
        begin: int,
        keys: Any,
        indices: Any,
        values: Any,
        moved: Any,
    ) -> None:
        def write(i: int) -> None:
            to = index(begin + offsets[digit_of(items[i], shift)] + i * threads + cuda.threadIdx.x)
            keys[to] = items[i]
            # The last pass widens each index to 64 bits. The mask changes no index, but without it ptxas keeps each in
            # a pair of registers all through the look-back and spills, which costs an argsort 15%.
            source = index(sources[i]) & place_mask if is_last else sources[i]
            if writes_indices:
                indices[row, to] = source
            if moves_values:
                moved[row, to] = values[row, index(begin + source)]

        # A full tile has a loop of its own, since a test for each key would cost a branch and its row's address again.
        if valid == tile:
            for i in range(count):
                write(i)
        else:
            for i in range(count):
                if np.int32(i * threads + cuda.threadIdx.x) < valid:
                    write(i)

    return write_tile


def largest_place(place: ItemType) -> int:
    """All the bits of a look-back word but its status."""
    return (1 << 8 * place.size - STATUS_BITS) - 1


def aligned_writer(group: RowGroup, digit_of: Any, key: ItemType, place: ItemType) -> Any:
    """A device function that writes keys which lie in shared memory in the order of their ranks.

    Each warp takes a run of them, and ends each of its stores with a sector if it can. That makes fewer transactions,
    for more instructions. It is CUB's `RADIX_SORT_STORE_ALIGNED`.
    """
    run = WARP * group.items
    sector = np.uint32(min(_SECTOR_BYTES // key.size, WARP // 4))
    index = place.unsigned.numpy.type

    @cuda.jit(device=True, forceinline=True)
    def write_runs(ranked: Any, offsets: Any, shift: int, valid: int, begin: int, keys: Any) -> None:
        def place_of(rank: Any) -> Any:
            return index(begin + offsets[digit_of(ranked[rank], shift)] + rank)

        lane = np.uint32(cuda.threadIdx.x % WARP)
        first = np.uint32(cuda.threadIdx.x // WARP * run)
        end = np.uint32(first + run if np.int32(first + run) < valid else valid)
        while first < end:
            stop = np.uint32(first + WARP)
            stop = np.uint32(stop - np.uint32(place_of(np.uint32(stop - 1)) + index(1)) % sector) if stop < end else end
            rank = np.uint32(first + lane)
            if rank < stop:
                keys[place_of(rank)] = ranked[rank]
            first = stop

    return write_runs
