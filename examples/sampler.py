"""Top-k, top-p sampling with a temperature, from bfloat16 logits of any vocabulary, in one launch."""

import math

import ml_dtypes
import numpy as np
from numba import cuda

import coopbench as cb

THREADS = 512
MAX_K = 256
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)

likeliest = cb.block.topk(BFLOAT16, THREADS, 16, k=MAX_K, min_blocks_per_sm=2)
mass_before = cb.block.exclusive_sum("float32", THREADS, 1, "warp_scans")
add = cb.block.sum("float32", THREADS, 1, "warp_reductions")


@cb.jit
def sample(logits, k, p, temperature, uniforms, out):
    """Of a row's k likeliest tokens, keep the fewest whose probabilities reach p, and draw one. k is up to MAX_K."""
    row = cuda.blockIdx.x
    place = cuda.threadIdx.x
    best = cuda.shared.array(MAX_K, BFLOAT16)
    tokens = cuda.shared.array(MAX_K, np.int32)
    count = likeliest(logits[row], best[:k], tokens)

    # From here on, each thread has one token, the likeliest first.
    mass = np.float32(0)
    if place < count:
        mass = math.exp((np.float32(best[place]) - np.float32(best[0])) / np.float32(temperature))
    before = mass_before(mass)
    total = add(mass)
    if place > 0 and before >= np.float32(p) * total:
        mass = np.float32(0)
    draw = uniforms[row] * add(mass)
    # Counting picks exactly one token, even where rounding makes the running sum step down.
    passed = cuda.syncthreads_count(np.int32(mass > 0 and before <= draw))
    if place == 0:
        out[row] = tokens[max(passed - 1, 0)]


def reference(logits, k, p, temperature, uniform):
    tokens = np.argsort(-logits.astype(np.float64), kind="stable")[:k]
    best = logits[tokens].astype(np.float64)
    through = np.cumsum(np.exp((best - best[0]) / temperature))
    kept_mass = through[np.searchsorted(through, p * through[-1])]
    return tokens[np.searchsorted(through, uniform * kept_mass, "right")]


def main() -> None:
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 3, (2, 128_256)).astype(BFLOAT16)
    uniforms = rng.random(len(logits), np.float32)
    out = np.zeros(len(logits), np.int32)
    sample[len(logits)](logits, 50, 0.9, 0.8, uniforms, out)

    expected = [reference(row, 50, 0.9, 0.8, uniform) for row, uniform in zip(logits, uniforms, strict=True)]
    np.testing.assert_array_equal(out, expected)
    print("Matches NumPy")


if __name__ == "__main__":
    main()
