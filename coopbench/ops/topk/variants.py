"""The calls that between them launch every kernel of a top-k, by the ways that plan.py lists."""

from collections.abc import Iterable, Iterator

from coopbench.ops.core.row_sizes import widest_short_row
from coopbench.ops.core.variants import MOST_BYTES, Scope, VariantCall, at_any_address, powers_of_two, sizes
from coopbench.ops.sort import variants as sort
from coopbench.ops.workloads.alignment import FEW_ROWS
from coopbench.primitives.block.topk import MAX_K
from coopbench.primitives.policy.cluster import MAX_BLOCKS
from coopbench.primitives.policy.rules import WARP
from coopbench.primitives.runtime.views import View

from . import halving
from .radix_plan import MOST_COUNTED_COLUMNS
from .restrictions import NARROWEST, most_clusters
from .selection import CHUNK_SIZES
from .tuning import MOST_SHORT_K, TUNED_K, long_k_size

#: The radix passes count the digits of a row this wide in 64 bits.
WIDELY_COUNTED = 1 << 31

# The results of a matrix's columns are contiguous if k is 1, which makes for other kernels.
_SHORT_KS = 1, 2, TUNED_K + 1
_LONG_K_SIZES = powers_of_two(long_k_size(1), MAX_K)
_LEAST_LONG_KS = [size // 2 + 1 for size in _LONG_K_SIZES]


def variants(scope: Scope) -> Iterator[VariantCall]:
    # Short rows that are wanted whole are sorted, and so is what the radix passes keep of long ones.
    widest = widest_short_row(scope.item.size)
    for variant in sort.variants(scope):
        outer, k, *inner = variant["x"].shape
        if k <= widest:
            yield {**variant, "k": k}
        if k > MAX_K:
            yield {**variant, "k": k, "x": View.dense(scope.item, (outer, k + widest, *inner))}
    yield from scope.columns([*sizes(2, NARROWEST), NARROWEST - 1], sort.slab_counts(scope), k=1)
    # The radix passes count the digits of a few columns at once.
    counts = powers_of_two(1, MOST_COUNTED_COLUMNS)
    yield from _along_any_axis(scope, [scope.many, WIDELY_COUNTED], counts, [MAX_K + 1])
    yield from _halvings(scope)
    yield from _short_selections(scope)
    yield from _long_selections(scope)


def _halvings(scope: Scope) -> Iterator[VariantCall]:
    """At the greatest even count of rows that gets each count of lanes, and with more."""
    busy_threads = halving.BUSY_THREADS * scope.card.multiprocessors
    counts = [*(busy_threads // lanes - 2 for lanes in powers_of_two(2, WARP // 2)), scope.many]
    for k in 1, *powers_of_two(halving.SHORTEST_LIST, halving.MOST_K):
        # The least k that gets a list also suits the narrowest rows.
        least_k = k // 2 + 1
        yield from _along_any_axis(scope, sizes(least_k, halving.WIDEST_FOR_SMALL_K), counts, [least_k])
    # The most rows that are sorted where more would go by halving.
    for width in range(halving.SHORTEST_LIST, halving.TUNED_K + 1):
        yield from at_any_address(scope.rows([width], [scope.most_small // width], k=width))


def _short_selections(scope: Scope) -> Iterator[VariantCall]:
    widest = widest_short_row(scope.item.size)
    for k in *_SHORT_KS, *_LEAST_LONG_KS:
        widths = [width for width in sizes(NARROWEST, widest) if width >= 4 * k]
        yield from scope.rows(widths, (1, FEW_ROWS + 1), k=k)
        yield from scope.columns(widths, (FEW_ROWS + 1, scope.many), k=k)
        yield from _along_any_axis(scope, powers_of_two(4 * k, widest), _row_counts(scope), [k])


def _long_selections(scope: Scope) -> Iterator[VariantCall]:
    widest = widest_short_row(scope.item.size)
    counts = _row_counts(scope)
    # A group depends on the octave of the rows that it selects in: the array's, the chunks' ratings or their items.
    # A whole power of two can get a larger cluster than the widths just under it.
    octaves = powers_of_two(2 * widest, MOST_BYTES // scope.item.size)
    widths = [*octaves, *(width - width // 64 for width in octaves)]
    yield from _along_any_axis(scope, widths, counts, [1, 2, *_LEAST_LONG_KS, *_LONG_K_SIZES])
    # With a small k, the chunks' ratings make a short row of any size.
    yield from _along_any_axis(scope, sizes(widest + 1, widest * CHUNK_SIZES[-1]), counts, [2, TUNED_K + 1])
    # So do the items of the best k chunks, of each size of chunk. Those of a huge row's ratings have other kernels.
    for k in sizes(1, MOST_SHORT_K):
        widths = [2 * size * size * k * rated for size in CHUNK_SIZES for rated in (1, *CHUNK_SIZES[-2:])]
        yield from _along_any_axis(scope, widths, counts, [k])


def _row_counts(scope: Scope) -> set[int]:
    """The fewest rows that get each size of cluster, and each of the groups for more rows than multiprocessors."""
    most = [most_clusters(scope.card.multiprocessors, blocks) for blocks in powers_of_two(1, MAX_BLOCKS)]
    # Rows that are narrowed down may be too many, or too large, for the sizes of a few short rows.
    not_few = scope.card.multiprocessors // 2, FEW_ROWS + 1
    return {1, *(count + 1 for count in most), *not_few, 4 * scope.card.multiprocessors}


def _along_any_axis(scope: Scope, widths: list[int], counts: Iterable[int], ks: Iterable[int]) -> Iterator[VariantCall]:
    for k in ks:
        yield from scope.rows(widths, counts, k=k)
        yield from scope.columns(widths, counts, k=k)
