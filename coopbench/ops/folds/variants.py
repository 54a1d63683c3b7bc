"""The variants of a kernel that is launched on shares. They cover each way to hand out rows and columns."""

from collections.abc import Iterable, Iterator
from typing import Any

from coopbench.ops.core.row_sizes import LONG, widest_short_row
from coopbench.ops.core.rows import widest_vector
from coopbench.ops.core.variants import MOST_BYTES, Scope, VariantCall, aligned_to, powers_of_two, sizes
from coopbench.ops.workloads.alignment import FEW_ROWS
from coopbench.ops.workloads.columns import MOST_WORD_BYTES
from coopbench.ops.workloads.tiles import MOST_SPREAD_ROWS, WIDEST_FINE_SIZE
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.runtime.views import VECTOR_BYTES, View

from .promotion import JAX, NUMPY, TORCH
from .rows import FEW_LONG_ROWS, SIZES_OF_TOTALS, VERY_MANY_ROWS

# From so many on, more columns change no kernel.
_MANY_COLUMNS = 1 << 23


def sum_dtypes(item: ItemType) -> list[ItemType]:
    """A sum has the dtype that its library gives it, or its items' own if `out` has that."""
    return list(dict.fromkeys([item, *(promotion.result("+", item) for promotion in (NUMPY, TORCH, JAX))]))


def of_shares(scope: Scope, widest_fine_size: int = WIDEST_FINE_SIZE, **options: Any) -> Iterator[VariantCall]:
    """Calls on rows of each size, and on columns."""
    counts = 1, FEW_ROWS, MOST_SPREAD_ROWS, scope.many
    yield from _at_each_alignment(scope, sizes(1, widest_fine_size), counts, **options)
    # As long rows get more, they have clusters, then one launch, then several, and at last a block each.
    long_sizes = *sizes(widest_short_row(scope.item.size), WIDEST_FINE_SIZE), *powers_of_two(WIDEST_FINE_SIZE, LONG)
    long_counts = *powers_of_two(1, MOST_SPREAD_ROWS), MOST_SPREAD_ROWS + 1, FEW_LONG_ROWS + 1, VERY_MANY_ROWS
    yield from _at_each_alignment(scope, long_sizes, long_counts, **options)
    yield from _of_columns(scope, **options)


def of_totals(scope: Scope, part_lengths: Iterable[int], **options: Any) -> Iterator[VariantCall]:
    """Calls on rows with each count of parts whose totals are reduced in a way of their own."""
    remainders = 0, *powers_of_two(1, VECTOR_BYTES // 2)
    for length in part_lengths:
        most = MOST_BYTES // (length * scope.item.size)
        counts = [count + more for count in powers_of_two(SIZES_OF_TOTALS[0], most) for more in remainders]
        yield from scope.rows([count * length for count in counts], (1, 2, FEW_LONG_ROWS + 1), axis=-1, **options)


def _at_each_alignment(
    scope: Scope, of_sizes: Iterable[int], counts: Iterable[int], **options: Any
) -> Iterator[VariantCall]:
    steps = powers_of_two(1, widest_vector(scope.item.size))
    for size in of_sizes:
        widths = {size + 1, *(size // step * step - less for step in steps for less in (0, step))}
        for variant in scope.rows(sorted(width for width in widths if width > 0), counts, axis=-1, **options):
            yield variant
            for step in steps[:-1]:
                yield {**variant, "x": aligned_to(variant["x"], step)}


def _of_columns(scope: Scope, **options: Any) -> Iterator[VariantCall]:
    """A program takes as many columns as it can move as a word. Their count and length decide its threads."""
    item = scope.item
    in_words = powers_of_two(1, max(MOST_WORD_BYTES // item.size, 1))
    for variant in scope.columns(powers_of_two(2, 16 * LONG), powers_of_two(2, _MANY_COLUMNS), **options):
        x = variant["x"]
        matrices, length, count = x.shape
        # The totals of an odd count of columns have no words either.
        yield {**variant, "x": View.dense(item, (matrices, length, max(count - 1, 2)))}
        for columns in in_words:
            yield {**variant, "x": aligned_to(x, columns)}
            if matrices > 1 and columns > 1:
                # In matrices that are one word wide, the words of a column have no gaps.
                yield {**variant, "x": View.dense(item, (count, length, columns))}
