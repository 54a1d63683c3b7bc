"""What an operation declares its variants with, so that `coopbench build` can list its kernels.

A variant is the public arguments of a call, with a `View` for each array. It stands for all the calls that launch the
same kernels. An operation's `variants.py` has a function `variants(scope)`, which gives at least one for each kernel
that a contiguous array can get with default options. Several may launch the same kernel.
"""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Target
from coopbench.primitives.runtime.plan import Plan
from coopbench.primitives.runtime.views import VECTOR_BYTES, View
from coopbench.results.entries import CallSize
from coopbench.tuning.space.policy_choice import lookup_for

from .planner import SMALL_TILE, SMALL_TILES_PER_MULTIPROCESSOR, Planner
from .row_sizes import LONG, size_for

VariantCall = Mapping[str, Any]

#: Arrays are covered up to this size.
MOST_BYTES = 1 << 38


@dataclass(frozen=True)
class Scope:
    """What variants are wanted for.

    Attributes:
        card: A card with a count of multiprocessors.
        all_axes: Whether axes other than the last are wanted too.
        tuned_calls: The sizes of the real calls that have winners of their own in the user's tables.
    """

    item: ItemType
    card: Target
    all_axes: bool = False
    tuned_calls: Collection[CallSize] = ()

    @property
    def most_small(self) -> int:
        """The most items of an array that `Planner.is_small` holds to be small."""
        return SMALL_TILES_PER_MULTIPROCESSOR * SMALL_TILE * self.card.multiprocessors

    @property
    def many(self) -> int:
        """No array with this many rows, or items, is small."""
        return self.most_small + 1

    def planners(self) -> Iterator[Planner]:
        """Between them, these look up each policy that a call can get. They are for thresholds that depend on one."""
        for call in CallSize(1, LONG), *self.tuned_calls:
            x = aligned_to(View.dense(self.item, (call.rows, call.width)), call.alignment)
            yield Planner(Plan(self.card, 1), x, {}, lookup_for)

    def rows(self, widths: Iterable[int], counts: Iterable[int] = (1,), **options: Any) -> Iterator[VariantCall]:
        """Calls on matrices with each count of rows of each width."""
        for shape in self._shapes(widths, counts):
            yield {"x": View.dense(self.item, shape), **options}

    def columns(self, lengths: Iterable[int], counts: Iterable[int], **options: Any) -> Iterator[VariantCall]:
        """Calls along the columns of a matrix, and of a batch of two matrices that share the count of columns."""
        if not self.all_axes:
            return
        for count, length in self._shapes(lengths, counts):
            for shape in (1, length, max(count, 2)), (2, length, max((count + 1) // 2, 2)):
                yield {"x": View.dense(self.item, shape), **options, "axis": 1}

    def _shapes(self, widths: Iterable[int], counts: Iterable[int]) -> Iterator[tuple[int, int]]:
        """Each count with each width. A count is cut to the rows that it takes to reach `MOST_BYTES`."""
        for count, width in itertools.product(counts, widths):
            yield min(count, math.ceil(MOST_BYTES / max(width * self.item.size, 1))), width


def at_any_address(variants: Iterable[VariantCall]) -> Iterator[VariantCall]:
    """Each variant, and the same on an array that does not start at a whole vector."""
    for variant in variants:
        x = variant["x"]
        yield variant
        yield {**variant, "x": x._replace(misalignment=min(x.item.size, VECTOR_BYTES // 2))}


def aligned_to(x: View, items: int | None) -> View:
    """At an address that is a multiple of so many items, and of no more. With None, it stays where it is."""
    return x._replace(misalignment=items * x.item.size % VECTOR_BYTES) if items else x


def sizes(narrowest: int, widest: int) -> list[int]:
    """The sizes of the widths from `narrowest` to `widest`. A size is the greatest width that gets its kernel."""
    found = [size_for(narrowest, widest)]
    while found[-1] < widest:
        found.append(size_for(found[-1] + 1, widest))
    return found


def size_edges(widest: int) -> list[int]:
    """Both ends of each size up to `widest`, and the next width. Only the upper end of a size can fill a tile."""
    return sorted({size + step for size in sizes(1, widest) for step in (0, 1)})


def powers_of_two(least: int, most: int) -> list[int]:
    return [1 << bits for bits in range(most.bit_length()) if 1 << bits >= least]
