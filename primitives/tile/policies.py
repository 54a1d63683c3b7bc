"""A tile kernel's side of the policy lookup: knobs from a winner at a near size, or else by rule."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from coopbench.primitives.machine.targets import Arch, Target, round_up
from coopbench.primitives.policy.knobs import MAX_THREADS, MIN_BLOCKS
from coopbench.primitives.policy.lookup import Query
from coopbench.primitives.runtime.views import VECTOR_BYTES
from coopbench.results.arguments import power_of_two
from coopbench.results.entries import Entry
from coopbench.results.policy import Knobs

from .knobs import (
    CLUSTER,
    EARLY_LOADS,
    ITEMS,
    KNOBS,
    LANES,
    LOAD_ALGORITHM,
    PROGRAM_THREADS,
    STORE_ALGORITHM,
    THREADS,
    VECTOR,
)
from .lowering.layouts import MOST_SLOTS
from .survey import Survey

_WARP = 32
# What is assumed of a GPU that is known only by its architecture.
_MULTIPROCESSORS = 128
# A thread that has this many bytes of loads under way keeps the memory busy, and leaves registers for other blocks.
_BYTES_PER_THREAD = 128
# With fewer threads than this on each multiprocessor, a kernel waits on latency, and not on bandwidth.
_BUSY_THREADS = 1024
_LARGEST_USUAL_BLOCK = 512
_BLOCK_OF_WARPS = 128
_BLOCK_OF_PASSES = 256
_MOST_HELD_ITEMS = 32
# A winner serves the calls whose count of programs is within this many octaves of its own, or that both fill the GPU.
_NEAR_OCTAVES = 2
# The simulator has a thread of the host for each of the GPU's.
_SIMULATED_THREADS = 4
_WRAPPERS_DEFAULTS = {"scan_algorithm": "warp_scans"}


def objection(survey: Survey, chosen: Knobs, arch: Arch | None) -> str | None:
    """Why these knobs cannot run the program, or None if they can."""
    threads, block_threads, blocks = (chosen[each.name] for each in (PROGRAM_THREADS, THREADS, CLUSTER))
    if threads != block_threads and not survey.allows_warps:
        return "a program of this kernel needs a whole block. Leave threads_per_program out."
    if blocks > 1 and not (survey.allows_clusters and threads == block_threads and (arch is None or arch.has_clusters)):
        return "a cluster needs sm_90, whole blocks, and a kernel with no scan, sort, selection or top-k."
    held = max(survey.held, survey.held_by_warp if threads in LANES else 0)
    if held > threads * MOST_SLOTS:
        return f"{threads} threads cannot hold a tile of {held:,} items. Use more."
    if arch and chosen[MIN_BLOCKS.name] > arch.resident_blocks(block_threads, 0, 0):
        return f"min_blocks_per_sm={chosen[MIN_BLOCKS.name]} cannot be met by blocks of {block_threads} threads."
    return None


def alignment_note(survey: Survey) -> str:
    """Ends the description of a call's arguments, since rows that are aligned otherwise want other knobs."""
    return f"; by {survey.vector_items}"


class TileTunable:
    """For one program. `pins` has the values that its author allows for some knobs, the first being the default."""

    def __init__(self, survey: Survey, pins: Mapping[str, Sequence[Any]], target: Target | None) -> None:
        self._survey = survey
        self._pins = pins
        self._target = target
        self._arch = target.arch if target else None
        multiprocessors = target and (target.multiprocessors or (target.card and target.card.multiprocessors))
        self._busy_threads = (multiprocessors or _MULTIPROCESSORS) * _BUSY_THREADS

    def fit(self, entry: Entry, query: Query) -> Knobs | None:
        """A winner for another size keeps its threads' work, and changes their count."""
        survey, tuned = self._survey, entry.problem
        if not (tuned.arguments or "").endswith(alignment_note(survey)):
            return None
        try:
            chosen = {
                **entry.knobs,
                **{knob.name: knob.parse(entry.knobs.get(knob.name, knob.default)) for knob in KNOBS},
            }
        except ValueError:
            return None  # A later release may store knob values that this one lacks.
        team = chosen[PROGRAM_THREADS.name] * chosen[CLUSTER.name]
        programs = tuned.rows or survey.programs
        both_fill_gpu = min(programs, survey.programs) * team >= 2 * self._busy_threads
        if not both_fill_gpu and abs(math.log2(programs / survey.programs)) > _NEAR_OCTAVES:
            return None
        if tuned.size and tuned.size != survey.size:
            if not 1 / 2 < survey.size / tuned.size < 2:
                return None
            if team * round_up(chosen[ITEMS.name], chosen[VECTOR.name]) >= tuned.size:
                chosen[ITEMS.name] = round_up(math.ceil(survey.size / team), chosen[VECTOR.name])
                # The registers that the winner was held to may not do for more items.
                chosen[MIN_BLOCKS.name] *= survey.size < tuned.size
        is_pinned_otherwise = any(chosen.get(name, values[0]) not in values for name, values in self._pins.items())
        if is_pinned_otherwise or chosen[ITEMS.name] > MOST_SLOTS or objection(survey, chosen, self._arch):
            return None
        return chosen

    def guess(self, query: Query) -> Knobs:
        chosen: dict[str, Any] = {knob.name: knob.default for knob in KNOBS} | _WRAPPERS_DEFAULTS | self._shape()
        pinned = {
            name: chosen[name] if chosen.get(name) in values else values[0] for name, values in self._pins.items()
        }
        chosen |= pinned
        threads, block_threads = chosen[PROGRAM_THREADS.name], chosen[THREADS.name]
        if PROGRAM_THREADS.name in pinned and THREADS.name not in pinned:
            is_warp = threads in LANES and self._survey.allows_warps and chosen[CLUSTER.name] == 1
            chosen[THREADS.name] = self._block_of_warps(threads) if is_warp else threads
        elif PROGRAM_THREADS.name not in pinned and (
            threads > _WARP or block_threads % threads or CLUSTER.name in pinned
        ):
            chosen[PROGRAM_THREADS.name] = block_threads
        if CLUSTER.name not in pinned and chosen[PROGRAM_THREADS.name] != chosen[THREADS.name]:
            chosen[CLUSTER.name] = 1
        if reason := objection(self._survey, chosen, self._arch):
            raise ValueError(f"the pinned knobs do not suit this call: {reason}")
        return chosen

    def _block_of_warps(self, lanes: int) -> int:
        """Few programs are spread over the multiprocessors."""
        if self._target is None:
            return lanes
        return _BLOCK_OF_WARPS if self._survey.programs * lanes * 4 >= self._busy_threads else _WARP

    def _shape(self) -> dict[str, Any]:
        survey = self._survey
        vector = min(survey.vector_items, max(VECTOR_BYTES // survey.item_bytes, 4))
        fewest = power_of_two(math.ceil(max(survey.held, survey.held_by_warp) / MOST_SLOTS))
        if self._target is None:
            threads = max(_SIMULATED_THREADS, fewest)
            threads = threads if survey.allows_warps else max(threads, _WARP if not survey.has_topk else 128)
            return {PROGRAM_THREADS.name: threads, THREADS.name: threads, ITEMS.name: MOST_SLOTS, VECTOR.name: vector}
        threads, blocks, items = self._team(vector)
        is_warp = threads <= _WARP and survey.allows_warps
        threads = max(threads, fewest if is_warp else 2 * _WARP)
        # A thread's consecutive items are worth moving directly if they make only a few whole vectors.
        is_direct = (
            survey.vector_items * survey.item_bytes >= VECTOR_BYTES and items * survey.item_bytes <= 4 * VECTOR_BYTES
        )
        algorithm = "vectorize" if is_direct or items == 1 else "warp_transpose"
        return {
            PROGRAM_THREADS.name: threads,
            THREADS.name: self._block_of_warps(threads) if is_warp else threads,
            CLUSTER.name: blocks,
            ITEMS.name: items,
            VECTOR.name: vector,
            EARLY_LOADS.name: survey.programs * threads * blocks < 2 * self._busy_threads,
            LOAD_ALGORITHM.name: algorithm,
            STORE_ALGORITHM.name: algorithm,
        }

    def _team(self, vector: int) -> tuple[int, int, int]:
        """A program's threads in each block, its blocks, and each thread's items."""
        survey, size = self._survey, self._survey.size
        usual = _BYTES_PER_THREAD // power_of_two(max(survey.loaded_bytes, 1))
        usual = max(
            min(usual, 8 if survey.is_ordered and not survey.held else 16 if vector == 1 else _MOST_HELD_ITEMS),
            vector,
            1,
        )
        # Few programs get more threads each, until the GPU is busy.
        items = usual
        while items > max(vector, 1 + survey.is_ordered) and survey.programs * size < self._busy_threads * items:
            items //= 2
        threads = max(power_of_two(math.ceil(size / items)), power_of_two(math.ceil(survey.held / 16)))
        if not survey.is_ordered:
            # A warp's lanes read a whole sector of 32 bytes together, and better a line of 128.
            threads = max(
                threads,
                min(power_of_two(math.ceil(size / vector)), 128 // (vector * survey.item_bytes) or 1, _WARP) // 2,
            )
        has_clusters = survey.allows_clusters and self._arch is not None and self._arch.has_clusters
        most_blocks = CLUSTER.searched[-1] if has_clusters else 1
        must_hold = (survey.is_reread and not survey.is_chunked) or survey.held >= size
        is_few = survey.programs * _BLOCK_OF_PASSES < self._busy_threads
        if threads <= _BLOCK_OF_PASSES or (threads <= _LARGEST_USUAL_BLOCK and (must_hold or is_few)):
            return threads, 1, _items_for(size, threads, vector)
        if is_few and threads <= MAX_THREADS:
            return threads, 1, _items_for(size, threads, vector)
        if must_hold:
            for threads, blocks in (
                (_LARGEST_USUAL_BLOCK, 1),
                (MAX_THREADS, 1),
                *((_LARGEST_USUAL_BLOCK, 4), (_LARGEST_USUAL_BLOCK, 8), (MAX_THREADS, 8)),
            ):
                if (
                    blocks <= most_blocks
                    and size <= threads * blocks * _MOST_HELD_ITEMS
                    and (blocks > 1 or not is_few or most_blocks == 1)
                ):
                    return threads, blocks, _items_for(size, threads * blocks, vector)
        if survey.has_topk:
            return _LARGEST_USUAL_BLOCK, 1, 16
        threads = MAX_THREADS if is_few or must_hold else _BLOCK_OF_PASSES
        blocks = min(
            most_blocks,
            max(self._busy_threads // (survey.programs * threads), 1),
            power_of_two(math.ceil(size / (threads * usual))),
        )
        return threads, 1 << blocks.bit_length() - 1, usual


def _items_for(size: int, threads: int, vector: int) -> int:
    """Enough to hold a tile, in steps of half an octave, so that a growing width needs few kernels."""
    needed = math.ceil(size / threads)
    items = power_of_two(needed)
    fewer = items * 3 // 4
    return fewer if fewer >= needed and fewer % vector == 0 else items
