"""A sort's kernels in the tile language."""

from typing import Any

import numpy as np

from coopbench.ops.algorithms.row_functions import RowFunction
from coopbench.ops.algorithms.tile_rows import capacity
from coopbench.primitives.tile import language as tile
from coopbench.primitives.tile.knobs import STORE_ALGORITHM
from coopbench.results.policy import Policy

#: The type of a key's original place in a short row.
ORIGIN = "int16"


def sorting(policy: Policy, descending: bool) -> RowFunction:
    # With a transposing store, the sort gives its results striped.
    options = {"longest": capacity(policy.knobs), "descending": descending}
    return RowFunction(_row_sorter, options, {STORE_ALGORITHM.name: "transpose"})


def _row_sorter(longest: int, descending: bool) -> Any:
    def sort_row(x: Any, keys: Any, indices: Any, values: Any, moved: Any) -> None:
        """Each result gets as many of the first items as it has room for."""
        t = tile.load(x[:longest], x.dtype)
        if indices is None and moved is None:
            tile.store(keys, tile.sort(t, descending=descending)[: len(keys)])
            return
        t, order = tile.sort(t, tile.arange(len(t), dtype=ORIGIN), descending=descending)
        if keys is not None:
            tile.store(keys, t[: len(keys)])
        if indices is not None:
            tile.store(indices, order[: len(indices)])
        if moved is not None:
            tile.store(moved, values[order[: len(moved)].view("uint16")])

    return sort_row


def origin_follower(length: int) -> Any:
    def follow_origins(origins: Any, indices: Any, values: Any, moved: Any, number: Any) -> None:
        """Writes one part of a long row's results, from the original places of its sorted keys."""
        part = slice(number * length, number * length + length)
        order = tile.load(origins[part])
        if indices is not None:
            tile.store(indices[part], order)
        if moved is not None:
            tile.store(moved[part], values[np.maximum(order, 0)])

    return follow_origins
