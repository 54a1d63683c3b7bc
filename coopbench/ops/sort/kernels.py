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


def listed_segments(function: Any) -> Any:
    """The programs take turns with the first `count[0]` segments of `listed`. See algorithms/segments.py."""

    def run(rows: Any, others: Any) -> None:
        bounds, listed, count = others
        place, listed_count = tile.program_id(), count[0]
        while place < listed_count:
            segment = max(int(listed[max(place, 0)]), 0)
            begin = max(int(bounds[max(segment - 1, 0)]), 0) if segment > 0 else 0
            end = max(int(bounds[segment]), 0) if segment < len(bounds) else rows[0].shape[1]
            function(*[None if each is None else each[0, begin:end] for each in rows])
            place += tile.num_programs()

    return run
