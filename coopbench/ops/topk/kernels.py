"""The kernel that selects a tile's best few items without sorting the rest."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.common.keys import last_key_bits, ordered_bits
from coopbench.ops.common.row_groups import RowGroup
from coopbench.primitives.dtypes import ItemType, parse_dtype
from coopbench.results.policy import Policy

TUNED_K = 32
MOST_SELECTED = 64
#: Narrower rows are sorted sooner.
NARROWEST = 256


def can_select(item: ItemType, size: int) -> bool:
    """A score has room for 32 bits of key."""
    return size >= NARROWEST and item.size <= 4


def select_tiles(
    policy: Policy,
    dtype: Any,
    size: int,
    is_split: bool = False,
    largest: bool = True,
    most_k: int = TUNED_K,
    writes_indices: bool = True,
    moves_values: bool = False,
) -> Any:
    """The k-th best of the threads' best items is a threshold that the k best of all pass, and few others.

    An item's score holds its ordered key and then its position, so no two are equal. Only the few items that
    might pass get one.
    """
    group = RowGroup(policy)
    key = parse_dtype(dtype)
    bits = key.unsigned.numpy
    load = group.wrapper("load", key.unsigned, algorithm="striped")
    # The better a key is, the larger this makes it. The padding is the worst key.
    order = ordered_bits(key, descending=not largest)
    padding = last_key_bits(key, descending=largest)
    count = group.items
    threads = group.threads
    most_passed = most_k * count
    locate = group.locator(size if is_split else None)
    position_mask = np.uint64(2**32 - 1)
    position_bits = np.uint64(32)
    #: A bit for each of a thread's items.
    mask_type: Any = np.uint32 if count <= 32 else np.uint64
    one = mask_type(1)

    @cuda.jit(device=True)
    def score_of(ordered_key: Any, position: int) -> Any:
        return np.uint64(ordered_key) << position_bits | position_mask - np.uint64(position)

    @cuda.jit
    def select_part(x: Any, keys: Any, indices: Any, values: Any, moved: Any, kept: int) -> None:
        best_scores = cuda.shared.array(threads, np.uint64)
        passed = cuda.shared.array(most_passed, np.uint64)
        shared_threshold = cuda.shared.array(1, np.uint64)
        passed_count = cuda.shared.array(1, np.int32)
        row, part, rank = locate(x.shape[1])
        items = cuda.local.array(count, bits)
        ordered_keys = cuda.local.array(count, np.uint32)
        start = part * size
        tile = x[row, start : start + size]
        valid = load(tile, items, padding)

        # Each thread finds its best item.
        best_key = np.uint32(0)
        best_slot = np.int32(0)
        for i in range(count):
            ordered_keys[i] = order(items[i])
            best_key = max(best_key, ordered_keys[i])
        for i in range(count - 1, -1, -1):
            best_slot = np.int32(i) if ordered_keys[i] == best_key else best_slot
        best = score_of(best_key, best_slot * threads + rank) if rank < valid else np.uint64(0)
        best_scores[rank] = best
        if rank == 0:
            shared_threshold[0] = 1
            passed_count[0] = 0
        cuda.syncthreads()

        # The thread with the k-th best of those sets the threshold.
        better = np.int32(0)
        for other in range(threads):
            better = np.int32(better + (best_scores[other] > best))
        if better == kept - 1 and best > 0:
            shared_threshold[0] = best
        cuda.syncthreads()

        # The items that pass it go to shared memory.
        threshold = shared_threshold[0]
        candidate_mask = mask_type(0)
        for i in range(count):
            if ordered_keys[i] >= np.uint32(threshold >> position_bits):
                candidate_mask = mask_type(candidate_mask | one << mask_type(i))
        while candidate_mask:
            position = (cuda.ffs(candidate_mask) - 1) * threads + rank
            candidate_mask = mask_type(candidate_mask & candidate_mask - one)
            # Registers cannot be indexed, so these few items are read again, from the cache.
            score = score_of(order(tile[np.uint64(position)]), position) if position < valid else np.uint64(0)
            if score >= threshold:
                passed[cuda.atomic.add(passed_count, 0, 1)] = score
        cuda.syncthreads()

        # An item's place among the results is the count of better ones.
        total = passed_count[0]
        for index in range(rank, total, threads):
            score = passed[index]
            better = np.int32(0)
            for other in range(total):
                better = np.int32(better + (passed[other] > score))
            if better < kept:
                origin = start + np.int64(position_mask - (score & position_mask))
                place = part * kept + np.int64(better)
                keys[row, place] = x[row, origin]
                if writes_indices:
                    indices[row, place] = origin
                if moves_values:
                    moved[row, place] = values[row, origin]

    return select_part
