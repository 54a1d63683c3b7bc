"""Keys in the patterns that sorts and selections get wrong or slow on, and their right order."""

import numpy as np
from support import random_items, stable_order

KEY_TYPES = [
    "bool",
    "int8",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
]
PATTERNS = [
    "any_bits",
    "normal",
    "rising",
    "falling",
    "equal",
    "periodic",
    "outliers",
    "extremes",
    "mostly_nan",
    "equal_nans",
]


def patterned(pattern, dtype, count):
    rng, dtype = np.random.default_rng([PATTERNS.index(pattern), count]), np.dtype(dtype)
    bits = np.dtype(f"u{dtype.itemsize}")
    if dtype.kind == "b":
        return rng.random(count) < PATTERNS.index(pattern) / (len(PATTERNS) - 1)
    any_bits = random_items(bits, count, seed=count).view(dtype)
    normal = rng.normal(0, 30, count)
    normal = (normal.astype(np.int64) if dtype.kind in "iu" else normal).astype(dtype)
    match pattern:
        case "any_bits":
            return any_bits
        case "normal":
            return normal
        case "rising" | "falling":
            return normal[in_order(normal, descending=pattern == "falling")]
        case "equal":
            return np.full(count, 3, dtype)
        case "periodic":
            return (np.arange(count) % 16).astype(dtype)
        case "outliers":
            # Most keys differ only in their lowest bits, and a few stretch the range.
            cluster = (np.full(count, 1, dtype).view(bits) + rng.integers(0, 100, count, bits)).view(dtype)
            return np.where(np.arange(count) % 29 == 1, any_bits, cluster)
        case "extremes":
            return rng.choice(_extremes(dtype), count)
        case "equal_nans":
            return np.where(rng.random(count) < 0.5, _extremes(dtype)[-3], normal)
        case "mostly_nan":
            return np.where(rng.random(count) < 0.9, rng.choice(_extremes(dtype)[-3:], count), normal)


def _extremes(dtype):
    """For floats, the last three are NaNs of different bits."""
    if dtype.kind in "iu":
        return np.array([0, 1, np.iinfo(dtype).min, np.iinfo(dtype).max - 1, np.iinfo(dtype).max], dtype)
    bits = np.dtype(f"u{dtype.itemsize}")
    named = np.array([0.0, -0.0, np.inf, -np.inf, np.nan], dtype).view(bits)
    least_positive, all_ones = np.array([1, np.iinfo(bits).max], bits)
    return np.array([least_positive, *named, all_ones, all_ones >> 1], bits).view(dtype)


def in_order(keys, descending=False):
    with np.errstate(invalid="ignore"):
        return stable_order(keys if keys.dtype.kind in "biu" else keys.astype(np.float64), descending)
