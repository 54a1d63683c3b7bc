"""The calls that between them launch every kernel of a sort."""

from collections.abc import Iterator

from coopbench.ops.algorithms.slabs import WARP
from coopbench.ops.core.row_sizes import widest_short_row
from coopbench.ops.core.variants import Scope, VariantCall, at_any_address, powers_of_two, size_edges, sizes
from coopbench.ops.workloads.alignment import FEW_ROWS

from .long_plan import WIDEST_NARROW_ROW
from .tuning import MOST_TINY_ROWS


def variants(scope: Scope) -> Iterator[VariantCall]:
    widest = widest_short_row(scope.item.size)
    counts = 1, 2, FEW_ROWS + 1, MOST_TINY_ROWS + 1, scope.many
    yield from at_any_address(scope.rows([*size_edges(widest), WIDEST_NARROW_ROW + 1], counts))
    for size in sizes(2, widest):
        # Columns too few for slabs may still be too many for the policy of small arrays.
        most_without_slabs = scope.most_small // size - 1
        yield from scope.columns([size], [FEW_ROWS + 1, MOST_TINY_ROWS + 1, most_without_slabs, *slab_counts(scope)])
    # Long columns are sorted as rows, whose indices go back in vectors if their length allows.
    lengths = [length + more for length in (widest, scope.most_small, WIDEST_NARROW_ROW + 1) for more in (1, 4)]
    yield from scope.columns(lengths, (2, scope.many))


def slab_counts(scope: Scope) -> list[int]:
    """Counts of columns: too few for slabs, nearly the most that get each width of slab, and more."""
    filling = [columns * scope.card.multiprocessors for columns in powers_of_two(4, WARP)]
    return [2, *(count - 2 for count in filling), scope.many]
