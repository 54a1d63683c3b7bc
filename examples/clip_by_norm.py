"""Scales an array in place so that its norm is at most a limit, as gradient clipping does.

The norm needs all of the array before any item can be scaled, so this takes three launches and two temporaries.
They are tuned as a whole. To tune them for your GPU: python examples/clip_by_norm.py --tune
"""

import math
import sys

import numba
import numpy as np
from numba import cuda

import coopbench as cb


@cb.autotune(pin={"threads_per_block": [128, 256, 512], "items_per_thread": [4, 8, 16, 32]})
def clip_by_norm(policy):
    load = cb.block.load("float32", policy=policy)
    store = cb.block.store("float32", policy=policy)
    add = cb.block.sum("float32", policy=policy)
    tile, items_per_thread = load.tile_size, load.items_per_thread

    @cb.jit
    def sum_squares(x, partial_sums):
        items = cuda.local.array(items_per_thread, numba.float32)
        load(x[cuda.blockIdx.x * tile :], items)
        for i in range(items_per_thread):
            items[i] *= items[i]
        partial_sums[cuda.blockIdx.x] = add(items)

    @cb.jit
    def find_factor(partial_sums, limit, factor):
        items = cuda.local.array(items_per_thread, numba.float32)
        total = np.float32(0)
        for start in range(0, len(partial_sums), tile):
            load(partial_sums[start:], items)
            total += add(items)
        largest_norm = np.float32(limit)
        factor[0] = largest_norm / max(math.sqrt(total), largest_norm)

    @cb.jit
    def scale(x, factor):
        items = cuda.local.array(items_per_thread, numba.float32)
        start = cuda.blockIdx.x * tile
        load(x[start:], items)
        for i in range(items_per_thread):
            items[i] *= factor[0]
        store(x[start:], items)

    def clip(x, limit):
        blocks = (x.size + tile - 1) // tile
        partial_sums = cb.temporary(blocks, "float32")
        factor = cb.temporary(1, "float32")
        sum_squares[blocks](x, partial_sums)
        find_factor[1](partial_sums, limit, factor)
        scale[blocks](x, factor)

    return clip


def main() -> None:
    is_tuning = "--tune" in sys.argv
    x = np.random.default_rng(0).standard_normal(1 << 24 if is_tuning else 3000, np.float32)
    on_gpu = cuda.to_device(x)
    if is_tuning:
        clip_by_norm.tune_on(on_gpu, 1.0, effort="quick")
    clip_by_norm(on_gpu, 1.0)

    np.testing.assert_allclose(on_gpu.copy_to_host(), x / np.linalg.norm(x.astype(np.float64)), rtol=1e-4)
    print(f"Matches NumPy, with {clip_by_norm.policy('float32', x.size).source} knobs")


if __name__ == "__main__":
    main()
