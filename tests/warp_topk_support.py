"""Keys for the tests of the warps' two kinds of top-k, and the check of their results."""

import numpy as np
from support import stable_order


def tiles_of(dtype, size):
    """Keys that are close together, keys that are far apart, and many ties among the type's extremes."""
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    any_bits = rng.integers(0, 256, size * dtype.itemsize, "u1").view(dtype)
    if dtype.kind == "f":
        extremes = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1], dtype)
    else:
        extremes = np.array([np.iinfo(dtype).min + step for step in (0, 1)] + [np.iinfo(dtype).max, 0], dtype)
    return np.stack([rng.uniform(50, 100, size).astype(dtype), any_bits, rng.choice(extremes, size), any_bits[::-1]])


def check(tile, valid, largest, count, keys, indices):
    """The results were zeros before the call."""
    with np.errstate(invalid="ignore"):
        comparable = tile.astype("f8") if tile.dtype.kind not in "iu" else tile
    best = stable_order(comparable[: max(valid, 0)], largest)[: len(keys)]
    np.testing.assert_array_equal(count, len(best))
    np.testing.assert_array_equal(indices, np.r_[best, [0] * (len(keys) - count)])
    np.testing.assert_array_equal(keys.view("u1"), list(tile[best].tobytes().ljust(keys.nbytes, b"\0")))
