"""The workload that tunes the reduction, and its reference."""

from collections.abc import Sequence
from typing import Any

from numpy.random import Generator

from coopbench.ops.core.row_sizes import LONG
from coopbench.ops.workloads.restrictions import coalescing, enough_lanes, suits_vectors
from coopbench.ops.workloads.rows import WIDTHS, any_size, first_guess, row_workload
from coopbench.ops.workloads.samples import Array, DType, RowTask, widened_array
from coopbench.primitives.runtime.views import View
from coopbench.results.policy import Knobs

from .kernels import reduce_tiles

# A shorter row could go to one cluster, whose kernel has no knobs. It is prime, so its last tile is partial.
_LEAST_LONG_ITEMS = 2_000_003


def _sums(rows: Array, axis: int) -> dict[str, Array]:
    return {"out": widened_array(rows).sum(axis).astype(rows.dtype)}


def _inputs(rng: Generator, dtype: DType, size: int, items: int) -> dict[str, Any]:
    return _SUMS.inputs(rng, dtype, size, max(items, _LEAST_LONG_ITEMS) if size == LONG else items)


def _striping(knobs: Knobs, rows: Sequence[View], commutes: bool) -> Knobs:
    """Rows that do not suit vectors need no transposing either, if the order of their items does not matter."""
    return {"is_striped": True, **enough_lanes(knobs)} if commutes and not suits_vectors(knobs, rows) else {}


_SUMS = RowTask("reduce", _sums, lambda size: {"axis": -1}, has_exact_sums=True)

WORKLOAD = row_workload(
    "reduce",
    reduce_tiles,
    _SUMS,
    guess=lambda dtype, size: first_guess(size),
    sizes=(*WIDTHS, LONG),
    size_of=any_size,
    inputs=_inputs,
    restrictions=[coalescing, _striping],
)
