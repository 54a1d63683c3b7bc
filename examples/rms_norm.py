"""RMS norm of float16 rows, computed in float32, and tuned for each width.

To tune it for your GPU: coopbench tune examples/rms_norm.py:rms_norm
"""

import math

import numba
import numpy as np
from numba import cuda

import coopbench as cb


def inputs(rng, dtype, size, items):
    # Squares of these overflow float16.
    x = (300 * rng.standard_normal((-(-items // size), size), np.float32)).astype(dtype)
    weight = rng.normal(1, 0.1, size).astype(dtype)
    return {"x": x, "weight": weight, "out": np.empty_like(x), "epsilon": np.float32(1e-6)}


def reference(x, weight, epsilon):
    wide = x.astype(np.float32)
    return {"out": wide / np.sqrt((wide**2).mean(axis=1, keepdims=True) + epsilon) * weight}


@cb.autotune(
    inputs=inputs,
    reference=reference,
    grid=lambda x: x.shape[0],
    dtypes=["float16"],
    sizes=[1024, 4096],
    # One tile holds a row, and a far larger one would be mostly padding.
    constraints=lambda tile_size, size: size <= tile_size < size * 1.5 + 32,
    table="tuned.json",
)
def rms_norm(policy, dtype):
    load = cb.block.load("float32", memory_dtype=dtype, policy=policy)
    store = cb.block.store("float32", memory_dtype=dtype, policy=policy)
    add = cb.block.sum("float32", policy=policy)

    @cuda.jit
    def normalise(x, weight, out, epsilon):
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

    return normalise


def main() -> None:
    x, weight, out, epsilon = inputs(np.random.default_rng(0), np.float16, size=1000, items=4000).values()
    out = cuda.to_device(out)
    rms_norm(cuda.to_device(x), cuda.to_device(weight), out, epsilon)

    np.testing.assert_allclose(out.copy_to_host(), reference(x, weight, epsilon)["out"], rtol=1e-3, atol=1e-6)
    print(f"Matches NumPy, with {rms_norm.policy('float16', 1000).source} knobs")


if __name__ == "__main__":
    main()
