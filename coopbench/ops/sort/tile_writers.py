"""The ways in which a pass of the long sort writes a tile's keys to their places."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.policy.knobs import ITEMS, THREADS
from coopbench.primitives.policy.rules import WARP
from coopbench.results.policy import Policy

from .digit_places import largest_place

_SECTOR_BYTES = 32


def tile_writer(
    policy: Policy, digit_of: Any, place: ItemType, writes_indices: bool, moves_values: bool, *, is_last: bool
) -> Any:
    """A device function that writes a tile's keys, which are striped in the order of their ranks, to their places."""
    count, threads = policy.knobs[ITEMS.name], policy.knobs[THREADS.name]
    index = place.unsigned.numpy.type
    place_mask = index(largest_place(place))

    @cuda.jit(device=True, forceinline=True)
    def write_tile(items: Any, sources: Any, places: Any, row: int, keys: Any, indices: Any, arrays: Any) -> None:
        offsets, shift, valid, begin = places

        def write(i: int) -> None:
            to = index(begin + offsets[digit_of(items[i], shift)] + i * threads + cuda.threadIdx.x)
            keys[to] = items[i]
            # The last pass widens each index to 64 bits. The mask changes no index, but without it ptxas keeps each in
            # a pair of registers all through the look-back and spills, which costs an argsort 15%.
            source = index(sources[i]) & place_mask if is_last else sources[i]
            if writes_indices:
                indices[row, to] = source
            if moves_values:
                arrays.moved[row, to] = arrays.values[row, index(begin + source)]

        # A full tile has a loop of its own, since a test for each key would cost a branch and its row's address again.
        if valid == count * threads:
            for i in range(count):
                write(i)
        else:
            for i in range(count):
                if np.int32(i * threads + cuda.threadIdx.x) < valid:
                    write(i)

    return write_tile


def aligned_writer(policy: Policy, digit_of: Any, key: ItemType, place: ItemType) -> Any:
    """A device function that writes keys which lie in shared memory in the order of their ranks.

    Each warp takes a run of them, and ends each of its stores with a sector if it can. That makes fewer transactions,
    for more instructions. It is CUB's `RADIX_SORT_STORE_ALIGNED`.
    """
    run = WARP * policy.knobs[ITEMS.name]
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
