"""How the alignment of a call's rows restricts the knobs of a kernel in the tile language."""

import math
from collections.abc import Sequence

from coopbench.ops.algorithms.tile_rows import capacity, team_size
from coopbench.ops.core.row_sizes import TILE_BYTES
from coopbench.ops.core.rows import aligned_items, is_dense, row_count, widest_vector
from coopbench.primitives.machine.targets import round_up
from coopbench.primitives.policy.cluster import CLUSTER
from coopbench.primitives.policy.knobs import ITEMS, MIN_BLOCKS, THREADS
from coopbench.primitives.policy.rules import BLOCK_OF_WARPS, USUAL_BLOCK, WARP
from coopbench.primitives.runtime.symbols import Size
from coopbench.primitives.runtime.views import View
from coopbench.primitives.tile.knobs import LOAD_ALGORITHM, STORE_ALGORITHM, VECTOR
from coopbench.results.arguments import power_of_two
from coopbench.results.policy import Knobs
from coopbench.tuning.space.any_width import ANY_WIDTH, HELD, IN_PASSES, SKEWED

#: An array with no more rows and items than these takes about as long as one row does.
FEW_ROWS, FEW_ITEMS = 128, 1 << 21

# A shorter row gains too little from a skew to pay for its extra slot, unless its accesses would be very narrow.
_LEAST_SKEWED, _LEAST_SKEWED_IF_NARROW = 512, 64
_WORD_BYTES = 4
# A thread of a staged row takes up to this much, and a block of logical warps at least that much.
_STAGED_BYTES, _STAGED_BLOCK_BYTES = 80, 4096
# The lanes of a program move at least this many consecutive bytes together, if `_SECTOR_LANES` of them can.
_COALESCED_BYTES = 64
_SECTOR_LANES = 8
_LEAST_ITEMS_TO_SHARE = 8
# A thread's own consecutive items are moved directly only in words of this size or more, and up to this much in all.
_LEAST_DIRECT_BYTES, _MOST_DIRECT_BYTES = 8, 64


def has_few_rows(x: View) -> bool:
    return bool((row_count(x) <= FEW_ROWS) & (x.size <= FEW_ITEMS))


def for_alignment(knobs: Knobs, size: int, rows: Sequence[View], commutes: bool) -> Knobs:
    """The widest accesses that the rows allow. The knobs then give one kernel for all the widths that they serve."""
    if VECTOR.name not in knobs:
        return {}
    wanted = math.gcd(knobs[VECTOR.name], widest_vector(min(view.item.size for view in rows)))
    chosen = {**knobs, VECTOR.name: wanted}
    if not commutes and CLUSTER.name in knobs:
        chosen[CLUSTER.name] = 1

    # A few rows all get the kernel that needs no alignment, which is as quick for them.
    aligned = 1 if commutes and has_few_rows(rows[0]) else aligned_items(rows, wanted)
    if aligned < wanted and capacity(chosen) >= size:
        chosen[ITEMS.name] = math.ceil(size / team_size(chosen))
    if aligned < wanted and (staged := _staged(chosen, size, rows, aligned, commutes)):
        chosen |= staged
    else:
        chosen |= _in_any_order(chosen, size, rows, aligned) if commutes else _in_order(chosen, rows, aligned)
    chosen[ITEMS.name] = round_up(chosen[ITEMS.name], chosen[VECTOR.name])
    mode = HELD if capacity(chosen) >= size else IN_PASSES
    return chosen | {ANY_WIDTH: mode + SKEWED if chosen[VECTOR.name] > aligned else mode}


def _staged(knobs: Knobs, size: int, rows: Sequence[View], aligned: int, commutes: bool) -> Knobs | None:
    """If the rows' own accesses would be narrow, each warp copies its rows through shared memory as one aligned run."""
    sizes = [view.item.size for view in rows]
    is_narrow = aligned * min(sizes) <= _WORD_BYTES
    # Items whose order does not matter have other ways: to go two in a word, or to be skewed.
    has_other_way = commutes and (aligned > 1 or size >= _LEAST_SKEWED_IF_NARROW)
    if not is_narrow or has_other_way or size == 1 or has_few_rows(rows[0]):
        return None
    lanes, threads = knobs.get("lanes", 0), knobs[THREADS.name]
    if (
        threads % WARP
        or knobs.get(CLUSTER.name, 1) > 1
        or not all(view.item.kind in "biuf" and is_dense(view) for view in rows)
    ):
        return None
    # A staged access has high fixed costs, so fewer threads take more items each.
    team, items = lanes or threads, knobs[ITEMS.name]
    is_held = capacity(knobs) >= size
    while is_held and team > 1 and team.bit_count() == 1 and 2 * items * max(sizes) <= _STAGED_BYTES:
        team, items = team // 2, math.ceil(size / (team // 2))
    block = USUAL_BLOCK if BLOCK_OF_WARPS * items * max(sizes) < _STAGED_BLOCK_BYTES else BLOCK_OF_WARPS
    lanes, threads = (team, block) if team <= WARP else (0, team)
    if 0 < lanes < WARP and not (is_held and all(view.is_contiguous for view in rows)):
        return None
    if not commutes:
        # Threads whose own items take an odd count of words reach them in different banks.
        per_word = max(_WORD_BYTES // max(sizes), 1)
        items = (math.ceil(items / per_word) | 1) * per_word
    if threads * items * sum(set(sizes)) > TILE_BYTES:
        return None
    shape = {"lanes": lanes, THREADS.name: threads, ITEMS.name: items, VECTOR.name: 1, MIN_BLOCKS.name: 0}
    return {**shape, LOAD_ALGORITHM.name: "async", STORE_ALGORITHM.name: "staged"}


def _in_any_order(knobs: Knobs, size: int, rows: Sequence[View], aligned: int) -> Knobs:
    vector = knobs[VECTOR.name]
    if aligned == vector:
        return {}
    access_bytes = aligned * min(view.item.size for view in rows)
    is_narrow = access_bytes <= _WORD_BYTES and not has_few_rows(rows[0])
    if size < (_LEAST_SKEWED_IF_NARROW if is_narrow else _LEAST_SKEWED) or not _are_in_step(rows):
        return {**_with_lanes(knobs, min(_COALESCED_BYTES // access_bytes, _SECTOR_LANES), 1), VECTOR.name: aligned}

    # The items at the two ends of a skewed row need a thread each, so a few lanes must have shorter vectors.
    skewed = _with_lanes(knobs, 2 * vector, vector)
    while vector > aligned and 2 * (vector - 1) > (skewed.get("lanes") or skewed[THREADS.name]):
        vector //= 2
    return {**skewed, VECTOR.name: vector}


def _in_order(knobs: Knobs, rows: Sequence[View], aligned: int) -> Knobs:
    """Each thread has consecutive items. They go through shared memory, unless they make a few wide accesses."""
    item_bytes = min(view.item.size for view in rows)
    widest_bytes = max(view.item.size for view in rows)
    if knobs.get("lanes") and capacity(knobs) <= min(WARP, knobs[THREADS.name]) and has_few_rows(rows[0]):
        # A lane for each item needs no transpose.
        return {"lanes": power_of_two(capacity(knobs)), ITEMS.name: 1, VECTOR.name: 1}
    if all(map(is_dense, rows)) and knobs[ITEMS.name] * widest_bytes <= _MOST_DIRECT_BYTES:
        if aligned == knobs[VECTOR.name]:
            return {}
        spread = _with_lanes(knobs, WARP, 2 * aligned)
        suits_store = knobs.get(STORE_ALGORITHM.name) == "staged" or spread[ITEMS.name] < 4 * aligned
        if aligned * item_bytes >= _LEAST_DIRECT_BYTES and suits_store:
            return {**spread, VECTOR.name: aligned}
    transposes = dict.fromkeys((LOAD_ALGORITHM.name, STORE_ALGORITHM.name), "warp_transpose")
    spread = _with_lanes(knobs, _SECTOR_LANES, 1)
    most_items = max(TILE_BYTES // (spread[THREADS.name] * widest_bytes), 1)
    return {**spread, **transposes, ITEMS.name: min(spread[ITEMS.name], most_items), VECTOR.name: 1}


def _are_in_step(rows: Sequence[View]) -> bool:
    """Whether all the arrays' rows reach a whole vector after the same count of items."""
    if not all(view.item.is_real or view.item.kind == "b" for view in rows):
        return False
    first = min(rows, key=lambda view: view.item.size)
    in_step: Size = True
    for view in rows:
        in_step &= is_dense(view)
        pairs = zip((view.misalignment, *view.strides[:-1]), (first.misalignment, *first.strides[:-1]), strict=True)
        for own, other in pairs:
            in_step &= (own // view.item.size - other // first.item.size) % widest_vector(first.item.size) == 0
        in_step &= (view.misalignment == 0) == (first.misalignment == 0)
    return bool(in_step)


def _with_lanes(knobs: Knobs, wanted: int, vector: int) -> Knobs:
    """With more lanes and fewer items for each, as long as those are enough to bear a thread's fixed costs."""
    lanes, items = knobs.get("lanes", 0), knobs[ITEMS.name]
    while 0 < lanes < min(wanted, WARP, knobs[THREADS.name]) and items >= max(2 * vector, _LEAST_ITEMS_TO_SHARE):
        lanes, items = 2 * lanes, math.ceil(items / 2)
        knobs = {**knobs, "lanes": lanes, ITEMS.name: items}
    return knobs
