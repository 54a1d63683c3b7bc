"""The calls that between them launch every kernel of a reduction. Scans and softmaxes share some of them."""

from collections.abc import Iterable, Iterator
from typing import Any

from coopbench.ops.algorithms.tile_rows import capacity, widest_vector
from coopbench.ops.core.row_sizes import LONG, widened, widest_short_row
from coopbench.ops.core.variants import MOST_BYTES, Scope, VariantCall, at_any_address, powers_of_two, sizes
from coopbench.ops.folds.promotion import JAX, NUMPY, TORCH
from coopbench.ops.folds.rows import VERY_MANY_ROWS, held_type, program_policy
from coopbench.ops.workloads.alignment import FEW_ROWS
from coopbench.ops.workloads.columns import MOST_WORD_BYTES
from coopbench.ops.workloads.tiles import MOST_SPREAD_ROWS, WIDEST_FINE_SIZE, WIDEST_SIZE
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.policy.cluster import MAX_BLOCKS
from coopbench.primitives.runtime.views import VECTOR_BYTES, View
from coopbench.tuning.workload.workload import Workload

from .row_plan import FEW_LONG_ROWS, QUICK_BYTES, SIZES_OF_TOTALS
from .tuning import WORKLOAD

# From so many on, more columns change no kernel.
_MANY_COLUMNS = 1 << 23


def variants(scope: Scope) -> Iterator[VariantCall]:
    for dtype in sum_dtypes(scope.item):
        yield from fold_variants(scope, widened(dtype), dtype=dtype)
        # Empty columns are folded as rows.
        yield from at_any_address(scope.rows([0], axis=-1, dtype=dtype))
        yield from at_any_address(scope.columns([0], [4], dtype=dtype))


def fold_variants(scope: Scope, work: ItemType, **options: Any) -> Iterator[VariantCall]:
    """Calls on rows and columns that have items, which are folded as `work`."""
    item = scope.item
    yield from tile_variants(scope, WIDEST_FINE_SIZE, axis=-1, **options)
    # Long rows get clusters, then one launch, then several, and at last a block each.
    counts = *powers_of_two(1, MOST_SPREAD_ROWS), MOST_SPREAD_ROWS + 1, FEW_LONG_ROWS + 1, VERY_MANY_ROWS
    yield from at_each_alignment(scope, _long_sizes(item), counts, axis=-1, **options)
    widths = long_widths(scope, item, work, MOST_BYTES // item.size)
    yield from at_any_address(scope.rows(widths, (1, FEW_ROWS + 1, FEW_LONG_ROWS + 1), axis=-1, **options))
    yield from column_variants(scope, **options)


def tile_variants(scope: Scope, widest: int, **options: Any) -> Iterator[VariantCall]:
    """Calls on rows that a program takes whole, with few rows, some and many."""
    return at_each_alignment(scope, sizes(1, widest), (1, FEW_ROWS, MOST_SPREAD_ROWS, scope.many), **options)


def _long_sizes(item: ItemType) -> list[int]:
    return [*sizes(widest_short_row(item.size), WIDEST_FINE_SIZE), *powers_of_two(WIDEST_FINE_SIZE, 64 * WIDEST_SIZE)]


def at_each_alignment(
    scope: Scope, of_sizes: Iterable[int], counts: Iterable[int], **options: Any
) -> Iterator[VariantCall]:
    item_bytes = scope.item.size
    steps = powers_of_two(1, widest_vector(item_bytes))
    for size in of_sizes:
        widths = {size + 1, *(size // step * step - less for step in steps for less in (0, step))}
        for variant in scope.rows(sorted(width for width in widths if width > 0), counts, **options):
            yield variant
            for step in steps[:-1]:
                yield {**variant, "x": variant["x"]._replace(misalignment=step * item_bytes)}


def long_widths(scope: Scope, item: ItemType, work: ItemType, most: int) -> set[int]:
    """A width up to `most` for each kernel that folds the tiles of long rows, or their totals as `work`."""
    widths = set()
    for tile in long_tiles(scope, WORKLOAD, item, item):
        # Whole tiles and a partial one, in the narrowest long rows and in those that are too long for one cluster.
        for least in widest_short_row(item.size), MAX_BLOCKS * QUICK_BYTES // item.size:
            whole_tiles = (least // tile + 1) * tile
            widths |= {whole_tiles, whole_tiles + 1}
        if tile < most:
            widths |= {(parts - 1) * tile + 1 for parts in counts_of_totals(scope, work, most // tile + 1)}
    return {width for width in widths if width <= most}


def counts_of_totals(scope: Scope, work: ItemType, most: int) -> set[int]:
    """A count of a row's parts for each way in which their totals are folded."""
    beyond = {SIZES_OF_TOTALS[-1] * 2**bits + odd for bits in range(most.bit_length()) for odd in (0, 1)}
    return {count for count in (*SIZES_OF_TOTALS, *beyond, *long_widths(scope, work, work, most)) if count <= most}


def sum_dtypes(item: ItemType) -> list[ItemType]:
    """A sum has the dtype that its library gives it, or its items' own if `out` has that."""
    results = item, *(promotion.result("+", item) for promotion in (NUMPY, TORCH, JAX))
    return list(dict.fromkeys(results))


def long_tiles(scope: Scope, workload: Workload, item: ItemType, work: ItemType) -> set[int]:
    """The tiles in which long rows of `item` may be folded as `work`."""
    rows = [View.dense(item, (1, LONG))]
    policies = (program_policy(each, workload, held_type(rows, work), rows, True, LONG) for each in scope.planners())
    return {capacity(policy.knobs) for policy in policies}


def column_variants(scope: Scope, **options: Any) -> Iterator[VariantCall]:
    """A program takes as many columns as it can move as a word. Their count and length decide its threads."""
    item = scope.item
    in_words = powers_of_two(1, max(MOST_WORD_BYTES // item.size, 1))
    for variant in scope.columns(powers_of_two(2, 16 * LONG), powers_of_two(2, _MANY_COLUMNS), **options):
        x = variant["x"]
        matrices, length, count = x.shape
        # The totals of an odd count of columns have no words either.
        yield {**variant, "x": View.dense(item, (matrices, length, max(count - 1, 2)))}
        for columns in in_words:
            yield {**variant, "x": x._replace(misalignment=columns * item.size % VECTOR_BYTES)}
            if matrices > 1 and columns > 1:
                # In matrices that are one word wide, the words of a column have no gaps.
                yield {**variant, "x": View.dense(item, (count, length, columns))}
