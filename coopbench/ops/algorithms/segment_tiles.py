"""Hands a tile program a ragged array, in tiles that are equal however its lengths are skewed.

segments.py has the terms. A scan starts again at each segment's head, and otherwise looks back at the earlier tiles.
A reduction is such a scan, of which it keeps each segment's last running value.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numba import cuda

from coopbench.ops.core.planner import Planner
from coopbench.primitives import block
from coopbench.primitives.block.segmented_scan import tail_bytes
from coopbench.primitives.block.stamps import state_words
from coopbench.primitives.policy.knobs import ITEMS, THREADS
from coopbench.primitives.runtime.plan import NEW_STAMP
from coopbench.primitives.runtime.symbols import Size
from coopbench.primitives.runtime.views import View
from coopbench.primitives.tile import language as tile
from coopbench.primitives.wrappers.operators import parse_operator
from coopbench.results.policy import Policy

from .segment_plan import inner_edges, plan_firsts
from .shares import Combiner, Parts, as_scalar
from .tile_rows import Split, capacity

# These masks change no index. The first tells the lowering that one lies within every array, and needs no bounds.
# The second tells it that one may lie beyond them all, so that it keeps a bound which the kernel sets.
_WITHIN, _MAYBE_BEYOND = (1 << 40) - 1, (1 << 62) - 1


class Links(NamedTuple):
    edges: Any
    firsts: Any
    state: Any
    stamp: Any


class Place(NamedTuple):
    """The array is a matrix of one row. The segments from `first` up to `end` have their ends in the tile."""

    at: Any
    part: Any
    first: Any
    end: Any
    links: Links


@dataclass(frozen=True, kw_only=True)
class SegmentTiles(Parts):
    """A tile has `length` items and ends of segments in all.

    Attributes:
        threads: So many results of a reduction are written at once.
        skipped: 1 if the results leave out the two segments that lie beyond the user's offsets, and otherwise 0.
        is_padding_harmless: Whether the zeros that a transposed load leaves in the spare slots change no result.
    """

    threads: int
    skipped: int
    is_padding_harmless: bool
    example_parts: ClassVar[int] = 1 << 44
    holds_part_of_row: ClassVar[bool] = False

    def locate(self, sizes: Any, x: Any, links: Links) -> Any:
        number = tile.program_id()
        first, end = links.firsts[number] & _WITHIN, links.firsts[number + 1] & _WITHIN
        start = (number * self.length - first) & _WITHIN
        stop = min(((number + 1) * self.length - end) & _MAYBE_BEYOND, x.shape[1])
        count, ahead = min(int(np.uint32(stop - start)), self.length), self.ahead * self.length
        if ahead and (stop + ahead) & _MAYBE_BEYOND <= x.shape[1]:
            tile.prefetch(x[0, start + ahead :][:count])
        return Place((0,), slice(start, min(start + count, start + self.length)), first, end, links)

    def scan(self, place: Any, tiles: Any, combiner: Combiner, initial: Any, write: Any) -> None:
        write([self._running(place, tiles[0], combiner, initial)])

    def reduce(self, place: Any, tiles: Any, combiner: Combiner, initial: Any, write: Any) -> None:
        """`write` gets tiles of totals, and then where their segments start and which of those are empty.

        An empty one gets the initial value, or else the identity, or else zeros.
        """
        # A named operator takes the initial value once for each segment, and not as a part of the scan.
        start = None if combiner.ufunc else initial
        running = self._running(place, tiles[0].astype(combiner.work.numpy), combiner, start)
        edges, number = place.links.edges[self.skipped :], tile.program_id()
        first = self._results_before(place, number, place.first) & _WITHIN
        stop = min(self._results_before(place, number + 1, place.end), len(edges) - 1 - self.skipped) & _WITHIN
        of_empty = as_scalar(combiner.of_nothing if initial is None else initial, combiner)
        for segment in range(first, stop, self.threads):
            own = slice(segment, min(segment + self.threads, stop))
            starts, ends = tile.load(edges[own]), tile.load(edges[1:][own])
            totals = running[np.maximum(ends - 1 - place.part.start, 0)]
            if combiner.ufunc and initial is not None:
                totals = combiner.ufunc(initial, totals)
            write(0, own, np.where(ends == starts, of_empty, totals), starts, ends == starts)

    def _running(self, place: Any, t: Any, combiner: Combiner, initial: Any) -> Any:
        edges, _, state, stamp = place.links
        where, first = (tile.program_id(), place.part.start, place.first, place.end), as_scalar(initial, combiner)
        return _scan_segments(
            t, edges, *where, state, stamp, first, combiner=combiner, pads=not self.is_padding_harmless
        )

    def _results_before(self, place: Any, number: Any, ended: Any) -> Any:
        """How many the tiles before this one write, if so many segments have their ends in those.

        A segment whose end comes first in a tile has its last item in the tile before, which therefore writes it.
        """
        edges = place.links.edges
        ends_first = edges[min((ended + 1) & _MAYBE_BEYOND, len(edges) - 1)] + ended == number * self.length
        return max(ended + ends_first - self.skipped, 0)

    def spread(self, place: Any, tiles: Any, totals: Any) -> Any:
        zeros = np.zeros(len(tiles[0]), np.uint32)
        numbers = _segment_numbers(zeros, place.links.edges, place.part.start, place.first, place.end)
        return [totals[0][place.first + numbers]]


def split_segments(
    planner: Planner, policy: Policy, length: Size, edges: View, combiner: Combiner, *, has_map: bool, skipped: int = 1
) -> Split:
    """For an array of that length."""
    knobs, operator = policy.knobs, parse_operator(combiner.op, combiner.work)
    # Only a GPU leaves zeros in the spare slots. The simulator puts junk there.
    is_harmless = operator.ignores_zeros and not has_map and planner.target is not None
    share = SegmentTiles(
        length=capacity(knobs), threads=knobs[THREADS.name], skipped=skipped, is_padding_harmless=is_harmless
    )
    firsts = plan_firsts(planner, length, inner_edges(edges), share.length)
    tiles = firsts.size - 1
    state = planner.plan.state((tiles * state_words(tail_bytes(operator)),))
    return Split(share, tiles, Links(edges, firsts, state, NEW_STAMP))


@tile.per_thread(None)
def _scan_segments(policy: Policy, dtype: Any, *, combiner: Combiner, pads: bool) -> Any:
    scan = block.segmented_look_back_scan(dtype, op=combiner.op, exclusive=combiner.is_exclusive, policy=policy)
    threads, count = policy.knobs[THREADS.name], policy.knobs[ITEMS.name]

    @cuda.jit(device=True, forceinline=True)
    def scan_segments(
        items: Any,
        valid: int,
        edges: Any,
        number: int,
        start: int,
        first: int,
        end: int,
        state: Any,
        stamp: int,
        initial: Any,
    ) -> None:
        # Each thread has a bit for each of its items that is a segment's head.
        masks = cuda.shared.array(threads, np.uint32)
        rank = np.int64(cuda.threadIdx.x)
        masks[rank] = 0
        cuda.syncthreads()
        segment = first + rank
        while segment <= end:
            offset = np.uint64(edges[np.uint64(segment)] - start)
            if offset < np.uint64(valid):
                owner = np.uint32(np.uint32(offset) // np.uint32(count))
                cuda.atomic.or_(masks, owner, np.uint32(1 << np.uint32(offset) - owner * count))
            segment += threads
        cuda.syncthreads()
        heads = cuda.local.array(count, np.bool_)
        mask = masks[rank]
        for i in range(count):
            heads[i] = np.uint32(mask & np.uint32(1 << i)) != 0
        if pads:
            scan(items, heads, items, state, number, valid=valid, stamp=stamp, initial=initial)
        else:
            scan(items, heads, items, state, number, stamp=stamp, initial=initial)

    return scan_segments


@tile.per_thread(None)
def _segment_numbers(policy: Policy, dtype: Any) -> Any:
    """Gives each item the number of its segment, counted from the tile's first."""
    running_max = block.inclusive_scan(dtype, op="max", policy=policy)
    threads, count, length = running_max.threads_per_block, running_max.items_per_thread, running_max.tile_size

    @cuda.jit(device=True, forceinline=True)
    def number_items(numbers: Any, valid: int, edges: Any, start: int, first: int, end: int) -> None:
        at_heads = cuda.shared.array(length, np.uint32)
        rank = np.int64(cuda.threadIdx.x)
        for i in range(count):
            at_heads[np.uint32(rank * count + i)] = 0
        cuda.syncthreads()
        for segment in range(first + 1 + rank, end + 1, threads):
            head = edges[np.uint64(segment)]
            if head < start + valid and head < edges[np.uint64(segment + 1)]:
                at_heads[np.uint32(head - start)] = segment - first
        cuda.syncthreads()
        for i in range(count):
            numbers[i] = at_heads[np.uint32(rank * count + i)]
        running_max(numbers, numbers)

    return number_items
