"""Stream compaction: keeps an array's positive items, in order, in one pass."""

import math

import numba
import numpy as np
from numba import cuda

import coopbench as cb

count_before = cb.block.look_back_scan("int32", exclusive=True)
load = cb.block.load("float32", policy=count_before.policy)


@cb.jit
def keep_positive(src, dst, kept, state):
    tile = cuda.blockIdx.x
    items = cuda.local.array(load.items_per_thread, numba.float32)
    places = cuda.local.array(load.items_per_thread, numba.int32)
    load(src[tile * load.tile_size :], items)
    for i in range(load.items_per_thread):
        places[i] = items[i] > 0
    in_tile = count_before(places, places, state, tile)
    for i in range(load.items_per_thread):
        if items[i] > 0:
            dst[places[i]] = items[i]
    if tile == cuda.gridDim.x - 1 and cuda.threadIdx.x == 0:
        kept[0] = places[0] + in_tile


def main() -> None:
    data = np.random.default_rng(0).standard_normal(10_000, np.float32)
    dst, kept = cuda.device_array_like(data), cuda.device_array(1, np.int32)
    tiles = math.ceil(data.size / load.tile_size)
    keep_positive[tiles](cuda.to_device(data), dst, kept, count_before.new_state(tiles))

    np.testing.assert_array_equal(dst.copy_to_host()[: kept[0]], data[data > 0])
    print("Matches NumPy")


if __name__ == "__main__":
    main()
