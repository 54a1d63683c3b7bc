"""Blockwise int8 quantisation: each warp scales 128 items by their largest magnitude."""

import math

import numba
import numpy as np
from numba import cuda

import coopbench as cb

load = cb.warp.load("float32", 128, algorithm="vectorize", tile_size=128)
store = cb.warp.store("float32", algorithm="vectorize", memory_dtype="int8", policy=load.policy)
largest = cb.warp.reduce("float32", op="max", policy=load.policy)


@cb.jit
def quantize(x, codes, scales):
    group = cuda.grid(1) // load.threads_per_warp
    items = cuda.local.array(load.items_per_thread, numba.float32)
    valid = load(x[group * load.tile_size :], items)
    magnitude = np.float32(0)
    for i in range(load.items_per_thread):
        magnitude = max(magnitude, abs(items[i]))
    scale = largest(magnitude) / np.float32(127)
    for i in range(load.items_per_thread):
        items[i] = round(items[i] / scale) if scale > 0 else 0
    store(codes[group * load.tile_size :], items)
    if valid > 0 and cuda.threadIdx.x % load.threads_per_warp == 0:
        scales[group] = scale


def main() -> None:
    x = np.random.default_rng(0).standard_normal(1200, np.float32)
    groups = math.ceil(x.size / 128)
    codes, scales = cuda.device_array(x.size, np.int8), cuda.device_array(groups, np.float32)
    quantize[math.ceil(groups * 32 / load.threads_per_block)](cuda.to_device(x), codes, scales)

    expected = np.maximum.reduceat(abs(x), range(0, x.size, 128)) / np.float32(127)
    np.testing.assert_array_equal(scales.copy_to_host(), expected)
    np.testing.assert_array_equal(codes.copy_to_host(), np.rint(x / expected.repeat(128)[: x.size]))
    print("Matches NumPy")


if __name__ == "__main__":
    main()
