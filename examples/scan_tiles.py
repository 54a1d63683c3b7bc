"""The running sum of each 2,048-item tile of an array."""

import math

import numba
import numpy as np
from numba import cuda

import coopbench as cb

scan = cb.block.inclusive_sum("int32", tile_size=2048)
load = cb.block.load("int32", policy=scan.policy)
store = cb.block.store("int32", policy=scan.policy)


@cb.jit
def scan_tiles(src, dst):
    start = cuda.blockIdx.x * scan.tile_size
    items = cuda.local.array(scan.items_per_thread, numba.int32)
    load(src[start:], items)
    scan(items, items)
    store(dst[start:], items)


def main(count: int = 10_000) -> None:
    data = np.random.default_rng(0).integers(-100, 100, count, np.int32)
    src, dst = cuda.to_device(data), cuda.device_array_like(data)
    scan_tiles[math.ceil(src.size / scan.tile_size)](src, dst)

    expected = [np.cumsum(data[start : start + 2048]) for start in range(0, count, 2048)]
    np.testing.assert_array_equal(dst.copy_to_host(), np.concatenate(expected))
    print(f"Matches NumPy, with {scan.policy.source} knobs from {scan.policy.table}")


if __name__ == "__main__":
    main()
