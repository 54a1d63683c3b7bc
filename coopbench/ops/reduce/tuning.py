"""The workload that tunes the reduction, and its reference."""

from typing import Any

import numpy as np
from numpy.random import Generator

from coopbench.ops.common.row_sizes import LONG
from coopbench.ops.common.row_tuning import WIDTHS, WholeCall, any_size, first_guess, row_workload
from coopbench.ops.common.samples import Array, DType, for_each_row, random_rows, widened_array

from .kernels import reduce_tiles

# No tile of a long row is smaller, so this many items for each result leave room for all of them.
_LEAST_TILE = 64


def reference(x: Array) -> dict[str, Array]:
    return for_each_row(x, lambda rows: {"out": widened_array(rows).sum(1).astype(rows.dtype)})


def _inputs(rng: Generator, dtype: DType, size: int, items: int) -> dict[str, Any]:
    x = random_rows(rng, dtype, size, items, has_exact_sums=True)
    results_per_row = x.shape[1] // _LEAST_TILE + 1 if size == LONG else 1
    return {"x": x, "out": np.empty(len(x) * results_per_row, dtype), "initial": 0}


def _sums_of_tiles(x: Array, size: int, tile_size: int) -> dict[str, Array]:
    starts = np.arange(0, x.shape[1], tile_size if size == LONG else size)

    def sums(rows: Array) -> dict[str, Array]:
        wide = widened_array(rows)
        return {"out": np.add.reduceat(wide, starts, 1, wide.dtype)}

    return {"out": for_each_row(x, sums)["out"].ravel()}


WORKLOAD = row_workload(
    "reduce",
    reduce_tiles,
    guess=lambda dtype, size: first_guess(size),
    sizes=(*WIDTHS, LONG),
    size_of=any_size,
    inputs=_inputs,
    reference=_sums_of_tiles,
    whole_call=WholeCall("reduce", lambda reduce, x, out: reduce(x, axis=-1, out=out), reference, has_exact_sums=True),
)
