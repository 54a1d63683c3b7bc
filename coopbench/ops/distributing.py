"""Sorts rows that are longer than a tile, a byte at a time from the least significant.

In each pass the tiles count their digits, a scan of the counts gives each tile's place in each digit's
range, and the tiles move their keys there.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numba import cuda

from coopbench.primitives import block, warp
from coopbench.primitives.dtypes import INT32, INT64, ItemType, parse_dtype
from coopbench.primitives.knobs import MIN_BLOCKS
from coopbench.primitives.targets import round_up
from coopbench.results.policy import Policy

from . import rows, scanning
from .ordering import Sorted, ordered_bits, zeros_place
from .plans import Plan
from .rows import LONG, Group
from .views import View

_BITS, _DIGITS, _WARP = 8, 256, 32
#: Places in a row up to this wide are kept as int32.
NARROW = 2**31 - 1
# For a policy that names none. With digits this wide, CUB's default needs more shared memory than some GPUs have.
_RANKING = {"rank_algorithm": "match", "inner_scan": "warp_scans", "bank_size": "four_byte", "parts": 1}


def _tile(key_bytes: int) -> int:
    """A little over a power of two: rows of such widths waste little, and CUB's exchange needs no padding."""
    return round_up(rows.longest(key_bytes) * 33 // 32, 2 * _WARP)


def _digit_of(key: ItemType, descending: bool) -> Any:
    order, word = ordered_bits(key, descending=descending), np.uint64 if key.size == 8 else np.uint32

    @cuda.jit(device=True)
    def digit(bits: Any, shift: int) -> Any:
        return np.uint32(word(order(bits) >> word(shift)) & np.uint32(_DIGITS - 1))

    return digit


def count_digits(policy: Policy, dtype: ItemType, descending: bool) -> Any:
    group, digit, bits = Group(policy), _digit_of(dtype, descending), dtype.unsigned.numpy
    load = group.wrapper("load", bits, algorithm="striped", cache_modifier="default", min_blocks_per_sm=0)
    count, threads, tile, locate = group.items, group.threads, group.tile, group.locator(group.tile)
    turns = -(-_DIGITS // threads)

    @cuda.jit
    def count_part(x: Any, counts: Any, shift: int) -> None:
        seen = cuda.shared.array(_DIGITS, np.int32)
        row, part, rank = locate(x.shape[1])
        items = cuda.local.array(count, bits)
        valid = load(x[row, part * tile :], items)
        for turn in range(turns):
            each = np.uint32(turn * threads + rank)
            if each < _DIGITS:
                seen[each] = 0
        cuda.syncthreads()
        for i in range(count):
            cuda.atomic.add(seen, digit(items[i], shift), 1)
        if rank == 0:
            # The load filled the rest of the tile with zeros.
            cuda.atomic.add(seen, digit(np.uint8(0), shift), valid - tile)
        cuda.syncthreads()
        for turn in range(turns):
            each = np.uint32(turn * threads + rank)
            if each < _DIGITS:
                counts[row, np.uint64(each * (counts.shape[1] // _DIGITS) + part)] = seen[each]

    return count_part


def move_keys(
    policy: Policy,
    dtype: Any,
    descending: bool = False,
    place: ItemType = INT32,
    has_origins: bool = False,
    writes_indices: bool = False,
    moves_values: bool = False,
) -> Any:
    """`origins` are the keys' indices so far. The first pass has none.

    Each warp loads and ranks its own run of the tile in striped order, which needs no transpose.
    """
    key, is_indexed = parse_dtype(dtype), writes_indices or moves_values
    # The knobs are tuned on keys alone, and indices need half as many registers again.
    bounds = {MIN_BLOCKS.name: 2} if is_indexed else {}
    group = Group(policy := replace(policy, knobs={**_RANKING, **policy.knobs, **bounds}))
    digit, bits, index = _digit_of(key, descending), key.unsigned.numpy, place.numpy.type
    rank_digits = group.wrapper("radix_rank", np.uint32, radix_bits=_BITS, warp_striped=True)
    arrange = group.wrapper("exchange", bits, pattern="scatter_to_striped", warp_time_slicing=False)
    load = warp.load(bits, policy=policy, algorithm="striped")
    load_origins, arrange_origins = (
        warp.load(index, policy=load.policy),
        block.exchange(index, policy=arrange.policy, pattern="scatter_to_striped"),
    )
    count, threads, tile, locate = group.items, group.threads, group.tile, group.locator(group.tile)
    unsigned, turns = place.unsigned.numpy.type, -(-_DIGITS // threads)

    @cuda.jit
    def move_part(
        x: Any, starts: Any, origins: Any, keys: Any, indices: Any, values: Any, moved: Any, shift: int
    ) -> None:
        firsts, offsets = cuda.shared.array(_DIGITS, np.int32), cuda.shared.array(_DIGITS, index)
        row, part, rank = locate(x.shape[1])
        items, ranks = cuda.local.array(count, bits), cuda.local.array(count, np.uint32)
        run, lane = part * tile + rank // _WARP * _WARP * count, np.int32(rank % _WARP)
        valid, in_run = np.int32(min(x.shape[1] - part * tile, tile)), load(x[row, run:], items)
        begins = cuda.local.array(turns, index)
        for turn in range(turns):
            each = np.uint32(turn * threads + rank)
            if each < _DIGITS:
                begins[turn] = starts[row, np.uint64(each * (starts.shape[1] // _DIGITS) + part)]
        for i in range(count):
            ranks[i] = digit(items[i], shift)
        if valid < tile:
            for i in range(count):
                ranks[i] = ranks[i] if np.int32(i * _WARP + lane) < in_run else np.uint32(_DIGITS - 1)
        rank_digits(ranks, ranks, prefixes=firsts)
        # The rank's last barrier and the exchange's first one guard this.
        for turn in range(turns):
            each = np.uint32(turn * threads + rank)
            if each < _DIGITS:
                offsets[each] = begins[turn] - firsts[each]
        arrange(items, items, ranks)
        sources = cuda.local.array(count, index)
        if has_origins:
            load_origins(origins[row, run:], sources)
        else:
            for i in range(count):
                sources[i] = run + i * _WARP + lane
        if is_indexed:
            arrange_origins(sources, sources, ranks)

        def write(i: int) -> None:
            to = unsigned(offsets[digit(items[i], shift)] + i * threads + rank)
            keys[row, to] = items[i]
            if writes_indices:
                indices[row, to] = sources[i]
            if moves_values:
                moved[row, to] = values[row, unsigned(sources[i])]

        # A test for each key would cost a branch, and its row's address again.
        if valid == tile:
            for i in range(count):
                write(i)
        else:
            for i in range(count):
                if np.int32(i * threads + rank) < valid:
                    write(i)

    return move_part


def plan_passes(plan: Plan, x: View, to: Sorted, *, descending: bool) -> None:
    key, (count, width) = x.item, x.shape
    x, final = x.seen_as(key.unsigned), to.keys.seen_as(key.unsigned)
    group = Group(plan.policy(WORKLOAD, key, LONG))
    parts, place, is_indexed = (
        -(-width // group.tile),
        INT32 if width <= NARROW else INT64,
        bool(to.indices or to.moved),
    )
    starts = plan.temporary((count, _DIGITS * parts), place)
    # The passes go back and forth between two homes, so as to end in the caller's.
    homes = [plan.temporary(x.shape, x.item) if key.size > 1 else final, final]
    trails = [plan.temporary(x.shape, place) for _ in range(min(key.size - 1, 2) * is_indexed)]
    origins, options = None, {"dtype": key, "descending": descending}
    for number in range(key.size):
        step = Sorted(homes[number % 2], trails[number % 2] if trails and number < key.size - 1 else None)
        if number == key.size - 1:
            step = Sorted(final, to.indices, to.values, to.moved)
        plan.launch(group.kernel(count_digits, **options), count * parts, x, starts, _BITS * number)
        scanning.plan_rows(plan, starts, starts, "+", place, None, exclusive=True)
        mover = group.kernel(move_keys, **options, place=place, has_origins=origins is not None, **step.options)
        plan.launch(mover, count * parts, x, starts, origins or starts, *step.arguments, _BITS * number)
        x, origins = step.keys, step.indices


def _inputs(rng: Any, dtype: rows.DType, size: int, items: int) -> dict[str, Any]:
    """One pass, by the lowest byte. Any bits will do for keys whose sign is clear and that are not NaN."""
    bits, tile = parse_dtype(dtype).unsigned.numpy, _tile(dtype.itemsize)
    x = rng.integers(0, 1 << max(8 * bits.itemsize - 2, 7), (1, min(size, items)), bits)
    digits = _lowest_digits(x, dtype)
    counts = np.array([np.bincount(digits[at : at + tile], minlength=_DIGITS) for at in range(0, x.size, tile)]).T
    starts, spare = (counts.cumsum() - counts.ravel()).astype(np.int32)[None], np.zeros((1, 1), np.int64)
    unused = {"origins": starts[:, :1], "indices": spare, "values": spare, "moved": spare}
    return {"x": x, "starts": starts, "keys": np.empty_like(x), "shift": 0, **unused}


def _reference(x: Any, dtype: rows.DType) -> dict[str, Any]:
    return {"keys": x[:, np.argsort(_lowest_digits(x, dtype), kind="stable")]}


def _lowest_digits(x: Any, dtype: rows.DType) -> Any:
    return x[0].astype(np.uint8) + np.uint8(zeros_place(parse_dtype(dtype)) % _DIGITS)


def _guess(dtype: ItemType, size: int) -> dict[str, Any]:
    knobs = {"threads_per_block": 384, "min_blocks_per_sm": 2, "rank_algorithm": "match_early_counts_any"}
    return rows.first_guess(size, _tile(dtype.size) // 384 or 1, **knobs)


WORKLOAD = rows.workload(
    "long_sort",
    move_keys,
    _guess,
    [LONG],
    inputs=_inputs,
    reference=_reference,
    knobs={},
    constraints=lambda tile_size, dtype: tile_size == _tile(dtype.itemsize),
    pin={
        "threads_per_block": (128, 192, 256, 384),
        "items_per_thread": (1, 11, 22, 33),
        "min_blocks_per_sm": (0, 2, 3, 4),
        "load_modifier": "default",
        "rank_algorithm": ("match", "match_early_counts_any", "match_early_counts_atomic_or"),
        "inner_scan": "warp_scans",
        "bank_size": "four_byte",
        "parts": (1, 2),
    },
)
