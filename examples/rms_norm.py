"""RMS norm of float16 rows, computed in float32."""

import math

import numba
import numpy as np
from numba import cuda

import coopbench as cb

load = cb.block.load("float32", 128, 8, "vectorize", memory_dtype="float16")
store = cb.block.store("float32", algorithm="warp_transpose", memory_dtype="float16", policy=load.policy)
add = cb.block.sum("float32", policy=load.policy)


@cuda.jit
def rms_norm(x, weight, out, epsilon):
    row = cuda.blockIdx.x
    items = cuda.local.array(load.items_per_thread, numba.float32)
    weights = cuda.local.array(load.items_per_thread, numba.float32)
    width = load(x[row], items)
    load(weight, weights)
    squares = np.float32(0)
    for i in range(load.items_per_thread):
        squares += items[i] * items[i]
    scale = np.float32(1) / math.sqrt(add(squares) / np.float32(width) + epsilon)
    for i in range(load.items_per_thread):
        items[i] *= scale * weights[i]
    store(out[row], items)


def main() -> None:
    rng = np.random.default_rng(0)
    # Squares of these overflow float16.
    x, weight = rng.normal(0, 300, (4, 1000)).astype(np.float16), rng.normal(1, 0.1, 1000).astype(np.float16)
    out = cuda.device_array_like(x)
    rms_norm[len(x), load.threads_per_block](cuda.to_device(x), cuda.to_device(weight), out, np.float32(1e-6))

    exact = x.astype(np.float64)
    expected = exact / np.sqrt((exact**2).mean(axis=1, keepdims=True) + 1e-6) * weight
    np.testing.assert_allclose(out.copy_to_host(), expected, rtol=1e-3, atol=1e-6)
    print("Matches NumPy")


if __name__ == "__main__":
    main()
