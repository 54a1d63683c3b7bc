"""Top-k, top-p sampling with a temperature, from logits of any type and vocabulary, as one tile kernel."""

import ml_dtypes
import numpy as np

from coopbench import tile


@tile.jit
def sample(logits, k, p, temperature, uniforms, out):
    """Of a row's k likeliest tokens, keep the fewest whose probabilities reach p, and draw one."""
    row = tile.program_id()
    best, tokens = tile.topk(tile.load(logits[row]), min(k, logits.shape[1]))
    mass = np.exp((best - best[0]) / temperature)
    before = tile.scan(mass, exclusive=True)
    kept = np.where(before < p * mass.sum(), mass, 0)
    # Counting picks exactly one token, even where rounding makes the running sum step down.
    passed = np.count_nonzero((kept > 0) & (before <= uniforms[row] * kept.sum()))
    out[row] = tokens[max(passed - 1, 0)]


def reference(logits, k, p, temperature, uniform):
    tokens = np.argsort(-logits.astype(np.float64), kind="stable")[:k]
    best = logits[tokens].astype(np.float64)
    through = np.cumsum(np.exp((best - best[0]) / temperature))
    kept_mass = through[np.searchsorted(through, p * through[-1])]
    return tokens[np.searchsorted(through, uniform * kept_mass, "right")]


def main() -> None:
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 3, (2, 128_256)).astype(ml_dtypes.bfloat16)
    uniforms = rng.random(len(logits), np.float32)
    out = np.zeros(len(logits), np.int32)
    sample[len(logits)](logits, 50, 0.9, 0.8, uniforms, out)

    expected = [reference(row, 50, 0.9, 0.8, uniform) for row, uniform in zip(logits, uniforms, strict=True)]
    np.testing.assert_array_equal(out, expected)
    print("Matches NumPy")


if __name__ == "__main__":
    main()
