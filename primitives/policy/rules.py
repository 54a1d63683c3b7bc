"""The block shape of an untuned kernel over wrappers, from the width of its rows, their count and their items' size."""

import math
from typing import NamedTuple

from coopbench.primitives.machine.targets import Target
from coopbench.results.arguments import power_of_two

from .knobs import MAX_THREADS, THREADS

WARP = 32
BLOCK_OF_WARPS, USUAL_BLOCK, LARGE_BLOCK = 128, 256, 512
# What is assumed of a GPU that is known only by its architecture.
_MULTIPROCESSORS = 128
# With far fewer threads than this on each multiprocessor, a kernel waits on latency, and not on bandwidth.
_BUSY_THREADS = 1024
# A kernel often has several tiles in registers at once. Tiles of this size leave it room for a few blocks.
_BYTES_PER_THREAD = 64
_FEWEST_ITEMS, _MOST_USUAL_ITEMS = 4, 16
# A loop over more usual tiles than this is worth a larger block, if there are few blocks.
_SHORT_LOOP = 4


def busy_threads(target: Target | None) -> int:
    """About the fewest threads that keep a GPU's memory busy."""
    multiprocessors = target and (target.multiprocessors or (target.card and target.card.multiprocessors))
    return (multiprocessors or _MULTIPROCESSORS) * _BUSY_THREADS


class ShapeRules(NamedTuple):
    """Each gives a block's threads, and each thread's items. They go in coarse steps, so a growing width needs few.

    Attributes:
        item_bytes: The size in registers of the widest items that the kernel loads or stores.
        lanes: Set if a logical warp of so many threads takes each row, and not a block.
        has_few_rows: Whether a usual block for each row would leave much of the GPU idle.
    """

    item_bytes: int
    lanes: int | None = None
    has_few_rows: bool = False

    @property
    def usual(self) -> tuple[int, int]:
        """For a long array, which many blocks share."""
        items = min(max(_BYTES_PER_THREAD // power_of_two(self.item_bytes), 1), _MOST_USUAL_ITEMS)
        return BLOCK_OF_WARPS if self.lanes else USUAL_BLOCK, items

    def for_rows(self, width: int) -> tuple[int, int]:
        """The tile holds a row if a usual one can. A longer row is taken to be worked on in a loop."""
        threads, items = self.usual
        usual_tile = (self.lanes or threads) * items
        if width <= usual_tile:
            return self.holding(width)
        if self.has_few_rows and not self.lanes and width > _SHORT_LOOP * usual_tile:
            return LARGE_BLOCK, items
        return threads, items

    def holding(self, width: int) -> tuple[int, int]:
        """A tile of at least `width` items."""
        usual_threads, usual_items = self.usual
        fewest_items = min(_FEWEST_ITEMS, usual_items)
        if self.lanes:
            return usual_threads, max(power_of_two(math.ceil(width / self.lanes)), fewest_items)
        if width > usual_threads * usual_items:
            return _large_shape(width, usual_items)
        # A block with a still smaller tile would take no less time than the GPU needs to start it.
        tile = max(power_of_two(width), WARP * max(usual_items // 2, 1))
        # More items for each thread share the cost of a collective. Fewer end sooner, if there are threads to spare.
        items = fewest_items if self.has_few_rows else usual_items
        threads = min(max(tile // items, WARP), usual_threads)
        return threads, tile // threads


def _large_shape(width: int, usual_items: int) -> tuple[int, int]:
    """Its tile is a power of two, but for widths such as 5,120 and 7,168, whose own tiles move as whole vectors."""
    for items in (usual_items, 2 * usual_items):
        if width % items == 0 and width // items in THREADS.searched and width // items <= LARGE_BLOCK:
            return width // items, items
    # Up to a point, more items are better than more threads, since two blocks may then share a multiprocessor.
    tile = power_of_two(width)
    threads = LARGE_BLOCK if tile <= LARGE_BLOCK * 2 * usual_items else MAX_THREADS
    return threads, tile // threads
