"""Structured items that several test files use."""

import numpy as np

PACKED = np.dtype([("tag", "u1"), ("key", "i4"), ("w", "f8")])
AFFINE = np.dtype([("a", "u4"), ("b", "u4")])


def compose(first, second):
    """Associative, and not commutative."""
    return second["a"] * first["a"], second["a"] * first["b"] + second["b"]
