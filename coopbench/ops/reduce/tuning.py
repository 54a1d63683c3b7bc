"""The workload that tunes the reduction, and its reference."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from coopbench.ops.core.row_sizes import LONG
from coopbench.ops.workloads.restrictions import coalescing, enough_lanes, suits_vectors
from coopbench.ops.workloads.rows import ALONG_ROWS, WIDTHS, Benchmarked, any_size, first_guess, row_workload
from coopbench.ops.workloads.samples import Array, DType, for_each_row, random_rows, widened_array
from coopbench.primitives.runtime.views import View
from coopbench.results.policy import Knobs

from .kernels import reduce_tiles

# A shorter row could go to one cluster, whose kernel has no knobs. It is prime, so its last tile is partial.
_LEAST_LONG_ITEMS = 2_000_003


def reference(x: Array) -> dict[str, Array]:
    return for_each_row(x, lambda rows: {"out": widened_array(rows).sum(1).astype(rows.dtype)})


def _inputs(rng: Generator, dtype: DType, size: int, items: int) -> dict[str, Any]:
    x = random_rows(rng, dtype, size, max(items, _LEAST_LONG_ITEMS) if size == LONG else items, has_exact_sums=True)
    return {"x": x, "out": np.empty(len(x), dtype)}


def _striping(knobs: Knobs, rows: Sequence[View], commutes: bool) -> Knobs:
    """Rows that do not suit vectors need no transposing either, if the order of their items does not matter."""
    return {"is_striped": True, **enough_lanes(knobs)} if commutes and not suits_vectors(knobs, rows) else {}


WORKLOAD = row_workload(
    "reduce",
    reduce_tiles,
    guess=lambda dtype, size: first_guess(size),
    sizes=(*WIDTHS, LONG),
    size_of=any_size,
    inputs=_inputs,
    reference=reference,
    restrictions=[coalescing, _striping],
    tuned_whole=ALONG_ROWS,
    benchmarked=Benchmarked(
        "reduce", lambda reduce, x, out: reduce(x, axis=-1, out=out), reference, has_exact_sums=True
    ),
)
