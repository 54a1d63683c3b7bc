"""Small tools for the primitives' `simulate` methods."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def count(valid: Array | None, tile: int) -> int:
    """A call's `valid`, within the tile."""
    return tile if valid is None else min(max(int(valid[0, 0]), 0), tile)


def positions(shape: tuple[int, ...], arrangement: str = "blocked") -> NDArray[np.intp]:
    """The place in the tile of each slot of each thread."""
    threads, items = shape
    stripe = {"blocked": 1, "striped": threads, "warp_striped": min(threads, 32)}[arrangement]
    return np.arange(threads * items).reshape(-1, items, stripe).transpose(0, 2, 1).reshape(shape)


def positions_in_runs(shape: tuple[int, ...], run: int) -> NDArray[np.intp]:
    """`positions` for a tile whose runs of so many items are striped over the threads."""
    threads, items = shape
    run_starts = positions((threads, items // run), "striped") * run
    return run_starts.repeat(run, 1) + np.arange(items) % run


def stable_order(keys: Array, *, is_float: bool, descending: bool) -> NDArray[np.intp]:
    """The positions of `keys` once sorted: equal ones keep their order, zeros are equal, and NaN is the largest."""
    comparable = keys.astype(np.float64) if is_float else keys
    if not descending:
        return np.argsort(comparable, kind="stable")
    return keys.size - 1 - np.argsort(comparable[::-1], kind="stable")[::-1]


def ordered_bits(keys: Array, *, is_float: bool, descending: bool) -> Array:
    """Unsigned numbers that order as a radix sort orders `keys`."""
    bits = np.ascontiguousarray(keys).view(f"u{keys.itemsize}")
    sign = bits.dtype.type(1 << (8 * keys.itemsize - 1))
    if is_float:
        bits = np.where(bits > sign, ~bits, bits | sign)
    elif keys.dtype.kind == "i":
        bits = bits ^ sign
    return ~bits if descending else bits
