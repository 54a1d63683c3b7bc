"""The inputs of the built-in workloads, and their right outputs."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from coopbench.tuning.workload.key_patterns import mix_in_patterns, mix_in_patterns_by_stretch

Array = NDArray[Any]
DType = np.dtype[Any]

WARP = 32
#: A segment begins at each item that is a multiple of this.
HEAD_STEP = 16
#: A vocabulary's size. It is odd, so rows begin at every alignment and end in a partial tile.
_TOPK_WIDTH = 50_257
# Multiplying by this spreads a key's bits over all of a value's.
_ODD_FACTOR = 0x9E3779B97F4A7C15


def addends(rng: Generator, dtype: DType, items: int) -> dict[str, Array]:
    if dtype.kind == "f":
        # Sums of small whole numbers are exact in any order.
        src = rng.integers(-50, 51, items, np.int8).astype(dtype)
    else:
        src = rng.bit_generator.random_raw(-(-items * dtype.itemsize // 8)).view(dtype)[:items]
    return {"src": src, "dst": np.empty_like(src)}


def random_keys(rng: Generator, dtype: DType, items: int) -> dict[str, Array]:
    if dtype.kind != "f":
        return addends(rng, dtype, items)
    src = rng.standard_normal(items, dtype)
    return {"src": src, "dst": np.empty_like(src)}


def by_tile(along_rows: Callable[[Array], Array]) -> Callable[[Array, int], dict[str, Array]]:
    def reference(src: Array, tile_size: int) -> dict[str, Array]:
        whole = src.size // tile_size * tile_size
        parts = src[:whole].reshape(-1, tile_size), src[whole:].reshape(1, -1)
        return {"dst": np.concatenate([along_rows(part).ravel() for part in parts if part.size])}

    return reference


def sums_of_narrow_rows(src: Array) -> dict[str, Array]:
    """Each row is as wide as a warp."""
    return by_tile(lambda rows: rows.sum(1, rows.dtype))(src, WARP)


def sorted_rows(rows: Array) -> Array:
    # For narrow items the stable sort is a radix sort, and ten times as fast.
    return np.sort(rows, kind="stable" if rows.itemsize <= 2 else None)


def patterned_keys(rng: Generator, dtype: DType, items: int) -> dict[str, Array]:
    inputs = random_keys(rng, dtype, items)
    mix_in_patterns_by_stretch(inputs["src"])
    return inputs


def payloads(keys: Array, dtype: DType) -> Array:
    """A value for each key. Equal keys get equal values, so the right output does not depend on their order."""
    # Adding zero makes one of the two zeros of a float.
    bits = (keys + keys.dtype.type(0)).view(f"u{keys.itemsize}")
    words: Array = bits.astype(f"u{dtype.itemsize}")
    words *= _ODD_FACTOR % (1 << 8 * dtype.itemsize)
    return words.view(dtype)


def pair_inputs(key_inputs: Callable[..., dict[str, Array]], value_dtype: DType) -> Callable[..., dict[str, Array]]:
    def inputs(rng: Generator, dtype: DType, items: int) -> dict[str, Array]:
        keys = key_inputs(rng, dtype, items)
        values = payloads(keys["src"], value_dtype)
        return keys | {"src_values": values, "dst_values": np.empty_like(values)}

    return inputs


def pair_reference(value_dtype: DType) -> Callable[[Array, int], dict[str, Array]]:
    def reference(src: Array, tile_size: int) -> dict[str, Array]:
        keys = by_tile(sorted_rows)(src, tile_size)
        return keys | {"dst_values": payloads(keys["dst"], value_dtype)}

    return reference


def topk_inputs(k: int) -> Callable[[Generator, DType, int], dict[str, Array]]:
    def inputs(rng: Generator, dtype: DType, items: int) -> dict[str, Array]:
        rows = max(items // _TOPK_WIDTH, 1)
        src = random_keys(rng, dtype, rows * _TOPK_WIDTH)["src"].reshape(rows, _TOPK_WIDTH)
        mix_in_patterns(src)
        return {"src": src, "keys": np.empty((rows, k), dtype), "indices": np.empty((rows, k), np.int64)}

    return inputs


def topk_reference(k: int) -> Callable[[Array], dict[str, Array]]:
    def best_of(row: Array) -> Array:
        # The inputs have no infinity, so it can stand for NaN.
        reversed_keys = np.where(np.isnan(row), -np.inf, -row) if row.dtype.kind == "f" else ~row
        passing = np.flatnonzero(reversed_keys <= np.partition(reversed_keys, k - 1)[k - 1])
        return passing[np.argsort(reversed_keys[passing], kind="stable")[:k]]

    def reference(src: Array) -> dict[str, Array]:
        indices = np.array([best_of(row) for row in src])
        return {"keys": np.take_along_axis(src, indices, axis=1), "indices": indices}

    return reference


def odd_items_first(rows: Array) -> Array:
    """Each row's odd items in order, and then zeros."""
    is_odd = rows % 2 != 0
    selected = np.zeros_like(rows)
    selected[np.arange(rows.shape[1]) < is_odd.sum(axis=1, keepdims=True)] = rows[is_odd]
    return selected


def segmented_sums(rows: Array) -> Array:
    is_head = rows % HEAD_STEP == 0
    is_head[:, 0] = True
    through = rows.cumsum(axis=1, dtype=rows.dtype)
    before_each_segment = (through - rows)[is_head]
    lengths = np.diff(np.flatnonzero(is_head), append=rows.size)
    sums: Array = through - before_each_segment.repeat(lengths).reshape(rows.shape)
    return sums
