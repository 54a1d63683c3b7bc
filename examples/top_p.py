"""Top-p sampling: draws a token from the fewest likeliest ones whose probabilities reach p."""

import numba
import numpy as np
from numba import cuda

import coopbench as cb

sort = cb.block.radix_sort("float32", 64, 16, value_dtype="int32", descending=True)
load = cb.block.load("float32", policy=sort.policy)
mass_before = cb.block.exclusive_sum("float32", policy=sort.policy)
add = cb.block.sum("float32", policy=sort.policy)
count = cb.block.sum("int32", policy=sort.policy)
ITEMS = sort.items_per_thread


@cb.jit
def sample(probabilities, p, uniforms, out):
    row, first = cuda.blockIdx.x, cuda.threadIdx.x * ITEMS
    mass = cuda.local.array(ITEMS, numba.float32)
    before = cuda.local.array(ITEMS, numba.float32)
    tokens = cuda.local.array(ITEMS, numba.int32)
    valid = load(probabilities[row], mass)
    for i in range(ITEMS):
        tokens[i] = first + i
    sort(mass, tokens)
    mass_before(mass, before)
    for i in range(ITEMS):
        if before[i] >= p:
            mass[i] = 0
    draw = uniforms[row] * add(mass, valid=valid)
    passed = 0
    for i in range(ITEMS):
        passed += 1 if mass[i] > 0 and before[i] <= draw else 0
    chosen = count(passed) - 1
    for i in range(ITEMS):
        if first + i == chosen:
            out[row] = tokens[i]


def main() -> None:
    rng = np.random.default_rng(0)
    probabilities, uniforms = rng.dirichlet(np.full(1000, 0.05), 6).astype(np.float32), rng.random(6, np.float32)
    out = cuda.device_array(6, np.int32)
    sample[6](cuda.to_device(probabilities), np.float32(0.9), cuda.to_device(uniforms), out)

    for row, uniform, token in zip(probabilities, uniforms, out.copy_to_host(), strict=True):
        order = np.argsort(-row, kind="stable")
        through = np.cumsum(row[order], dtype=np.float64)
        assert token == order[np.searchsorted(through, uniform * through[np.searchsorted(through, 0.9)], "right")]
    print("Matches NumPy")


if __name__ == "__main__":
    main()
