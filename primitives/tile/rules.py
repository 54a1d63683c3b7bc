"""The knobs of an untuned tile kernel, from its width, its dtypes and its count of programs."""

import math
from typing import Any, NamedTuple

from coopbench.primitives.machine.targets import Target, round_up
from coopbench.primitives.policy.knobs import MAX_THREADS
from coopbench.primitives.policy.rules import BLOCK_OF_WARPS, LARGE_BLOCK, USUAL_BLOCK, WARP, busy_threads
from coopbench.primitives.runtime.views import VECTOR_BYTES
from coopbench.results.arguments import power_of_two

from .knobs import CLUSTER, EARLY_LOADS, ITEMS, LOAD_ALGORITHM, PROGRAM_THREADS, STORE_ALGORITHM, THREADS, VECTOR
from .lowering.layouts import MOST_SLOTS
from .survey import Survey

# A thread that has this many bytes of loads under way keeps the memory busy, and leaves registers for other blocks.
_BYTES_PER_THREAD = 128
_MOST_USUAL_ITEMS = 32
# These fit in 64 registers, so that a multiprocessor has room for two large blocks. One loads while the other computes.
_MOST_HELD_ITEMS = 40
_ITEMS_OF_SCANS = 8
_ITEMS_OF_SORTS = 16
_ITEMS_OF_COLUMNS = 16
# Fewer long columns than this would fill too few blocks.
_LEAST_LONG_COLUMNS = 128
_SECTOR_BYTES = 32
# The lanes of a program move at least this many consecutive bytes together.
_COALESCED_BYTES = 64
# A shorter tile gains too little from a skew to pay for its extra slot.
_LEAST_SKEWED = 512
# Very few programs each get a cluster of so many blocks.
_SPREAD_BLOCKS = 8
# Up to these lengths, its barriers cost more than it gains. The second is for a tile that is only reduced.
LONGEST_UNSPREAD, _LONGEST_UNSPREAD_REDUCED = 8192, 16_384
# The simulator has a thread of the host for each of the GPU's.
_SIMULATED_THREADS = 4


class _Team(NamedTuple):
    """A program's threads in each block, its blocks, and each thread's items."""

    threads: int
    blocks: int
    items: int


# The teams that may hold a long tile, each with its most items per thread. A cluster's blocks are small, so that others
# on the multiprocessor can work while they wait at its barriers.
_LARGE_TEAMS = (
    _Team(LARGE_BLOCK, 1, _MOST_HELD_ITEMS),
    _Team(USUAL_BLOCK, 4, _MOST_HELD_ITEMS),
    _Team(BLOCK_OF_WARPS, 8, MOST_SLOTS),
    _Team(USUAL_BLOCK, 8, MOST_SLOTS),
    _Team(MAX_THREADS, 1, _MOST_HELD_ITEMS),
)


class Rules:
    """For one program on one GPU. With no target, they are for the simulator."""

    def __init__(self, survey: Survey, target: Target | None) -> None:
        self._survey = survey
        self._is_simulated = target is None
        # Short vectors for all the lines are faster than long ones for some and single items for the others.
        is_worth_skew = survey.size >= _LEAST_SKEWED and not (survey.is_partly_skewed and survey.vector_items > 1)
        may_skew = is_worth_skew or self._is_simulated
        self._vector = survey.skewed_vector if may_skew else survey.usual_vector
        has_clusters = survey.allows_clusters and target is not None and target.arch.has_clusters
        self._most_blocks = CLUSTER.searched[-1] if has_clusters else 1
        self.busy_threads = busy_threads(target)

    def knobs(self) -> dict[str, Any]:
        survey = self._survey
        fewest = power_of_two(math.ceil(max(survey.held, survey.held_by_warp) / MOST_SLOTS))
        if self._is_simulated:
            threads = max(_SIMULATED_THREADS, fewest)
            if not survey.allows_warps:
                threads = max(threads, BLOCK_OF_WARPS if survey.has_topk else WARP)
            shape = {ITEMS.name: MOST_SLOTS, VECTOR.name: self._vector}
            return {PROGRAM_THREADS.name: threads, THREADS.name: threads} | shape
        if survey.takes_columns and (side_by_side := self._side_by_side()):
            return side_by_side
        threads, blocks, items = self._team()
        is_warp = threads <= WARP and survey.allows_warps
        threads = max(threads, fewest if is_warp else 2 * WARP)
        # A thread's consecutive items are worth moving directly if they make only a few whole vectors.
        has_whole_vectors = survey.vector_items * survey.item_bytes >= VECTOR_BYTES
        is_direct = items == 1 or (has_whole_vectors and items * survey.item_bytes <= 4 * VECTOR_BYTES)
        algorithm = "vectorize" if is_direct else "warp_transpose"
        return {
            PROGRAM_THREADS.name: threads,
            THREADS.name: self.block_of_warps(threads) if is_warp else threads,
            CLUSTER.name: blocks,
            ITEMS.name: items,
            VECTOR.name: self._vector,
            EARLY_LOADS.name: survey.programs * threads * blocks < 2 * self.busy_threads,
            LOAD_ALGORITHM.name: algorithm,
            STORE_ALGORITHM.name: algorithm,
        }

    def _side_by_side(self) -> dict[str, Any] | None:
        """None if the programs are so few that each needs a whole block or more to keep the GPU busy."""
        survey = self._survey
        items = max(min(self._items_of(_BYTES_PER_THREAD), _ITEMS_OF_COLUMNS, power_of_two(survey.size)), self._vector)
        levels = power_of_two(math.ceil(survey.size / items))
        if not survey.is_best_held:
            levels = min(levels, power_of_two(math.ceil(self.busy_threads / survey.programs)))
        # A wide block would leave multiprocessors idle if the columns are few, so it then takes a sector of each row.
        is_wide = survey.programs * WARP >= self.busy_threads // 4
        piece_bytes = _COALESCED_BYTES if is_wide else _SECTOR_BYTES
        across = min(max(piece_bytes // power_of_two(survey.narrowest_bytes), 2), survey.programs)
        if levels > WARP and survey.programs < _LEAST_LONG_COLUMNS:
            return None
        levels = min(levels, MAX_THREADS // across, WARP if is_wide else MAX_THREADS)
        block = max(levels * across, min(USUAL_BLOCK, levels * survey.programs), WARP)
        return {PROGRAM_THREADS.name: levels, THREADS.name: block, ITEMS.name: items, VECTOR.name: self._vector}

    def block_of_warps(self, lanes: int) -> int:
        """Few programs are spread over the multiprocessors."""
        if self._is_simulated:
            return lanes
        return BLOCK_OF_WARPS if self._survey.programs * lanes * 4 >= self.busy_threads else WARP

    def _team(self) -> _Team:
        if self._is_worth_spreading():
            return self._holding(BLOCK_OF_WARPS, _SPREAD_BLOCKS)
        survey, threads = self._survey, self._threads_to_hold()
        must_hold = survey.is_best_held or survey.held >= survey.size
        are_few = survey.programs * USUAL_BLOCK < self.busy_threads
        if threads <= (LARGE_BLOCK if must_hold or are_few else USUAL_BLOCK):
            return self._holding(threads, 1)
        if must_hold and (team := self._large_team()):
            return team
        programs_share_multiprocessors = survey.programs * MAX_THREADS > self.busy_threads
        if survey.has_topk:
            # A thread needs more narrow items to keep the memory busy, which only smaller blocks have registers for.
            if survey.loaded_bytes <= 2 and programs_share_multiprocessors:
                return _Team(USUAL_BLOCK, 1, 2 * _ITEMS_OF_SORTS)
            return _Team(LARGE_BLOCK, 1, _ITEMS_OF_SORTS)
        is_plain_reduction = survey.is_reduced and not (must_hold or survey.is_ordered or survey.is_chunked)
        fits_largest_block = threads <= MAX_THREADS
        if is_plain_reduction and programs_share_multiprocessors and fits_largest_block:
            # The largest blocks would take turns on a multiprocessor, and each would only wait for its one pass.
            return _Team(USUAL_BLOCK, 1, self._usual_items())
        return self._in_passes(wants_most_threads=are_few or must_hold)

    def _is_worth_spreading(self) -> bool:
        """Whether a block for each program would leave most multiprocessors idle, while a few have much to do."""
        survey, threads = self._survey, BLOCK_OF_WARPS * _SPREAD_BLOCKS
        may_spread = self._most_blocks >= _SPREAD_BLOCKS and not survey.is_chunked
        # Even with a cluster each, the programs would have no more than a quarter of the threads that the GPU needs.
        are_very_few = 4 * survey.programs * threads <= self.busy_threads
        if not (may_spread and are_very_few):
            return False
        is_only_reduced = survey.is_reduced and not survey.is_reread
        longest_unspread = _LONGEST_UNSPREAD_REDUCED if is_only_reduced else LONGEST_UNSPREAD
        return longest_unspread < survey.size <= threads * _MOST_USUAL_ITEMS

    def _in_passes(self, *, wants_most_threads: bool) -> _Team:
        """A tile that is read twice wants many threads, so that few tiles share the cache."""
        survey, threads, items = self._survey, USUAL_BLOCK, self._usual_items()
        if wants_most_threads:
            threads = MAX_THREADS
        elif not (survey.is_reduced or survey.is_ordered):
            # These threads never wait for each other, so a large block costs nothing, and fewer items save registers.
            threads, items = LARGE_BLOCK, max(items // 2, self._vector)
        elif survey.is_chunked and survey.is_reduced and survey.programs * BLOCK_OF_WARPS >= 2 * self.busy_threads:
            # Each chunk ends in a reduction, at which a small block waits less.
            threads = BLOCK_OF_WARPS
        blocks_to_fill = max(self.busy_threads // (survey.programs * threads), 1)
        blocks = min(self._most_blocks, blocks_to_fill, math.ceil(survey.size / (threads * items)))
        # A cluster's blocks are rounded down to a power of two.
        return _Team(threads, 2 ** (blocks.bit_length() - 1), items)

    def _usual_items(self) -> int:
        survey = self._survey
        if survey.is_ordered and not survey.held:
            return max(min(2 * self._items_of(_BYTES_PER_THREAD), _ITEMS_OF_SCANS), self._vector)
        return max(min(self._items_of(_BYTES_PER_THREAD), _MOST_USUAL_ITEMS), self._vector)

    def _items_of(self, loaded_bytes: int) -> int:
        return max(loaded_bytes // power_of_two(max(self._survey.loaded_bytes, 1)), 1)

    def _threads_to_hold(self) -> int:
        """With the usual items for each. Few programs get more threads, up to a usual block."""
        survey = self._survey
        threads = power_of_two(math.ceil(survey.size / self._usual_items()))
        useful = power_of_two(math.ceil(survey.size / max(self._vector, 1 + survey.is_ordered)))
        wanted = power_of_two(math.ceil(self.busy_threads / (2 * survey.programs)))
        if not survey.is_ordered:
            wanted = max(wanted, min(_COALESCED_BYTES // (self._vector * survey.narrowest_bytes), WARP // 2))
        threads = max(threads, min(wanted, useful, USUAL_BLOCK))
        # A warp's top-k needs no barrier, and is several times as fast as that of a small block.
        if survey.held_by_warp and survey.size <= WARP * _MOST_USUAL_ITEMS:
            threads = min(threads, WARP)
        return max(threads, power_of_two(math.ceil(survey.held / _ITEMS_OF_SORTS)))

    def _large_team(self) -> _Team | None:
        """The smallest that holds a long tile, if any does."""
        survey = self._survey
        if survey.held >= survey.size:
            return self._holding(MAX_THREADS, 1)
        for threads, blocks, items in _LARGE_TEAMS:
            most_items = min(self._items_of(2 * _BYTES_PER_THREAD), items)
            if blocks <= self._most_blocks and survey.size <= threads * blocks * most_items:
                return self._holding(threads, blocks)
        return None

    def _holding(self, threads: int, blocks: int) -> _Team:
        """The items go in coarse steps, so that a growing width needs few kernels."""
        needed = math.ceil(self._survey.size / (threads * blocks))
        step = max(min(power_of_two(needed) // 4, 8), self._vector)
        return _Team(threads, blocks, round_up(needed, step))
