"""How the count and width of the rows `x` restrict a selection's knobs. `size` is the k that it is built for."""

from coopbench.ops.core.rows import row_count
from coopbench.primitives.policy.cluster import CLUSTER
from coopbench.primitives.policy.knobs import ITEMS, MIN_BLOCKS, THREADS, tile_size
from coopbench.primitives.runtime.symbols import Size, ceil_div
from coopbench.primitives.runtime.views import View
from coopbench.results.policy import Knobs

#: Narrower rows are sorted sooner than a block selects in them.
NARROWEST = 192
#: A cluster's blocks wait for each other, which pays only if each has this many items.
LEAST_BLOCK_ITEMS = 8192
#: The final sort has at most this many results for each thread.
RESULTS_PER_THREAD = 8
_FEWEST_THREADS = 128
# A multiprocessor holds this many threads at once, even if each has 128 registers.
_RESIDENT_THREADS = 512
# Plans assume that clusters of over two blocks leave one multiprocessor in this many unused: 12 of an H100's 132.
_MULTIPROCESSORS_PER_LEFT_OVER = 11


def for_many_rows(knobs: Knobs, x: View, size: int, multiprocessors: int) -> Knobs:
    """The knobs were tuned on rows enough to fill the GPU. Fewer rows get more threads each."""
    # Many rows go faster with a few tiles each, since a block loads one while it works on another.
    tile_items = x.shape[-1] // 4
    doubled_threads = 2 * knobs[THREADS.name]
    resident_blocks = _RESIDENT_THREADS // doubled_threads
    most_rows = multiprocessors * resident_blocks
    if resident_blocks > 1 and (row_count(x) <= most_rows) & (tile_size(knobs) < tile_items):
        return {THREADS.name: doubled_threads, MIN_BLOCKS.name: resident_blocks}
    return _fewer_threads(knobs, tile_items, size)


def for_few_rows(knobs: Knobs, x: View, size: int, multiprocessors: int) -> Knobs:
    """The tuned cluster is the most that a row gets. It shrinks until each block has a multiprocessor, and work."""
    count = row_count(x)
    width = x.shape[-1]
    blocks = knobs.get(CLUSTER.name, 1)
    while blocks > 1 and (count > most_clusters(multiprocessors, blocks)) | (width < blocks * LEAST_BLOCK_ITEMS):
        blocks //= 2
    # The least width of each cluster would otherwise have a kernel to itself.
    block_items = ceil_div(width, blocks) + int(blocks > 1)
    return {CLUSTER.name: blocks, **_fewer_threads(knobs, block_items, size)}


def most_clusters(multiprocessors: int, blocks: int) -> int:
    """How many run at once. A cluster lies within one part of the GPU, so large ones leave multiprocessors over."""
    left_over = multiprocessors // _MULTIPROCESSORS_PER_LEFT_OVER if blocks > 2 else 0
    return (multiprocessors - left_over) // blocks


def _fewer_threads(knobs: Knobs, items: Size, size: int) -> Knobs:
    """The threads are halved for as long as the tile still holds that many items."""
    threads, min_blocks = knobs[THREADS.name], knobs[MIN_BLOCKS.name]
    fewest_threads = max(_FEWEST_THREADS, size // RESULTS_PER_THREAD)
    while threads // 2 >= fewest_threads and threads * knobs[ITEMS.name] // 2 >= items:
        threads //= 2
        min_blocks *= 2
    return {THREADS.name: threads, MIN_BLOCKS.name: min_blocks}
