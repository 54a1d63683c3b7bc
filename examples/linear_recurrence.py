"""The recurrence h[t] = a[t] * h[t - 1] + b[t] of state-space models such as Mamba, as a scan.

Each step is an affine map, and maps compose. One block takes a row of any length, tile by tile.
Run it with --tune to tune it for your GPU first.
"""

import sys

import numba
import numpy as np
from numba import cuda

import coopbench as cb

affine = np.dtype([("a", np.float32), ("b", np.float32)])


def then(first, second):
    return second.a * first.a, second.a * first.b + second.b


def inputs(rng, size, items):
    shape = -(-items // size), size
    a, b = 1 - rng.random(shape, np.float32) / 10, rng.standard_normal(shape, np.float32)
    return {"a": a, "b": b, "h": np.empty_like(a)}


def reference(a, b):
    factors, h = a.T.copy(), b.T.astype(np.float64, order="C")
    for t in range(1, len(h)):
        h[t] += factors[t] * h[t - 1]
    return {"h": h.T}


@cb.autotune(
    inputs=inputs,
    reference=reference,
    grid=lambda a: a.shape[0],
    dtypes=["float32"],
    sizes=[8192],
    pin={"items_per_thread": range(1, 17)},
    table="tuned.json",
)
def linear_recurrence(policy):
    load = cb.block.load("float32", policy=policy)
    store = cb.block.store("float32", policy=policy)
    scan = cb.block.inclusive_scan(affine, op=then, policy=policy)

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

    return recur


def main() -> None:
    if "--tune" in sys.argv:
        linear_recurrence.tune()
    a, b, h = inputs(np.random.default_rng(0), size=2500, items=5000).values()
    h = cuda.to_device(h)
    linear_recurrence(cuda.to_device(a), cuda.to_device(b), h)

    np.testing.assert_allclose(h.copy_to_host(), reference(a, b)["h"], atol=1e-4)
    print(f"Matches NumPy, with {linear_recurrence.policy().source} knobs")


if __name__ == "__main__":
    main()
