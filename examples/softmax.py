"""Softmax of each row, from a block load, two reductions and a store."""

import math

import numba
import numpy as np
from numba import cuda

import coopbench as cb

load = cb.block.load("float32", tile_size=1024)  # The widest row that this kernel takes.
store = cb.block.store("float32", policy=load.policy)
largest = cb.block.reduce("float32", op="max", policy=load.policy)
add = cb.block.sum("float32", policy=load.policy)


@cb.jit
def softmax_rows(x, out):
    row = cuda.blockIdx.x
    items = cuda.local.array(load.items_per_thread, numba.float32)
    load(x[row], items, -math.inf)
    top = largest(items)
    for i in range(load.items_per_thread):
        items[i] = math.exp(items[i] - top)
    scale = np.float32(1) / add(items)
    for i in range(load.items_per_thread):
        items[i] *= scale
    store(out[row], items)


def main() -> None:
    x = np.random.default_rng(0).normal(0, 5, (4, 1000)).astype(np.float32)
    out = cuda.device_array_like(x)
    softmax_rows[len(x)](cuda.to_device(x), out)

    powers = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(out.copy_to_host(), powers / powers.sum(axis=1, keepdims=True), rtol=1e-5)
    print("Matches NumPy")


if __name__ == "__main__":
    main()
