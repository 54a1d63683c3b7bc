"""The recurrence h[t] = a[t] * h[t - 1] + b[t] of state-space models such as Mamba, as a scan.

Each step is an affine map, and maps compose. One block takes a row of any length, tile by tile.
"""

import numba
import numpy as np
from numba import cuda

import coopbench as cb

affine = np.dtype([("a", np.float32), ("b", np.float32)])


def then(first, second):
    return second.a * first.a, second.a * first.b + second.b


load = cb.block.load("float32", 64, 8)
store = cb.block.store("float32", policy=load.policy)
scan = cb.block.inclusive_scan(affine, op=then, policy=load.policy)


@cuda.jit
def recur(a, b, h):
    row = cuda.blockIdx.x
    factors = cuda.local.array(scan.items_per_thread, numba.float32)
    terms = cuda.local.array(scan.items_per_thread, numba.float32)
    steps = cuda.local.array(scan.items_per_thread, affine)
    carry = cuda.local.array(1, affine)
    carry[0]["a"], carry[0]["b"] = 1, 0
    for start in range(0, h.shape[1], scan.tile_size):
        load(a[row, start:], factors)
        load(b[row, start:], terms)
        for i in range(scan.items_per_thread):
            steps[i]["a"], steps[i]["b"] = factors[i], terms[i]
        scan(steps, steps, carry=carry)
        for i in range(scan.items_per_thread):
            terms[i] = steps[i]["b"]
        store(h[row, start:], terms)


def main() -> None:
    rng = np.random.default_rng(0)
    a, b = rng.uniform(0.9, 1, (3, 1500)).astype(np.float32), rng.standard_normal((3, 1500), np.float32)
    h = cuda.device_array_like(a)
    recur[len(a), scan.threads_per_block](cuda.to_device(a), cuda.to_device(b), h)

    expected = b.astype(np.float64)
    for t in range(1, a.shape[1]):
        expected[:, t] += a[:, t] * expected[:, t - 1]
    np.testing.assert_allclose(h.copy_to_host(), expected, atol=1e-4)
    print("Matches NumPy")


if __name__ == "__main__":
    main()
