"""What the variants of reductions, scans and softmaxes have in common."""

from collections.abc import Iterator
from typing import Any

from coopbench.ops.algorithms.column_grids import MOST_THREADS
from coopbench.ops.algorithms.words import MOST_WORD_BYTES
from coopbench.ops.core.row_sizes import LONG
from coopbench.ops.core.variants import Scope, Variant, powers_of_two
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.runtime.views import View
from coopbench.tuning.workload.workload import Workload

from .fold import folding_group
from .promotion import JAX, NUMPY, TORCH

# A thread takes a few items of a very short column, and many of any other. A long one is cut into parts, and the
# totals of a very long one's parts are cut again.
_COLUMN_LENGTHS = 0, 2, 5, 1 << 16, LONG


def sum_dtypes(item: ItemType) -> list[ItemType]:
    """A sum has the dtype that its library gives it, or its items' own if `out` has that."""
    results = item, *(promotion.result("+", item) for promotion in (NUMPY, TORCH, JAX))
    return list(dict.fromkeys(results))


def long_tiles(scope: Scope, workload: Workload, item: ItemType, work: ItemType) -> set[int]:
    """The tiles in which long rows of `item` may be folded as `work`."""
    row = View.dense(item, (1, LONG))
    return {folding_group(planner, row, work, workload, workload)[0].tile for planner in scope.planners()}


def column_variants(scope: Scope, **options: Any) -> Iterator[Variant]:
    """A thread takes as many columns at once as divide their count. A matrix has one such group, a few, or many."""
    vectors = powers_of_two(1, 2 * MOST_WORD_BYTES)
    counts = {vector * groups for vector in vectors for groups in (1, 3, MOST_THREADS + 1)}
    return scope.columns(_COLUMN_LENGTHS, counts, **options)
