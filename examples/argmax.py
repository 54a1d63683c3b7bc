"""The index of each row's largest item, by a reduction over (value, index) pairs."""

import math

import numba
import numpy as np
from numba import cuda

import coopbench as cb

pair = np.dtype([("value", np.float32), ("index", np.int32)])


def larger(a, b):
    return b if b.value > a.value or (b.value == a.value and b.index < a.index) else a


load = cb.block.load("float32", 128, 4)
best = cb.block.reduce(pair, op=larger, commutative=True, broadcast=False, policy=load.policy)


@cb.jit
def argmax_rows(x, out):
    row = cuda.blockIdx.x
    items = cuda.local.array(load.items_per_thread, numba.float32)
    value, index = np.float32(-math.inf), 0
    for start in range(0, x.shape[1], load.tile_size):
        load(x[row, start:], items, -math.inf)
        for i in range(load.items_per_thread):
            if items[i] > value:
                value, index = items[i], start + cuda.threadIdx.x * load.items_per_thread + i
    winner = best((value, index))
    if cuda.threadIdx.x == 0:
        out[row] = winner.index


def main() -> None:
    x = np.random.default_rng(0).integers(0, 500, (4, 1500)).astype(np.float32)
    out = cuda.device_array(len(x), np.int32)
    argmax_rows[len(x)](cuda.to_device(x), out)

    np.testing.assert_array_equal(out.copy_to_host(), x.argmax(axis=1))
    print("Matches NumPy")


if __name__ == "__main__":
    main()
