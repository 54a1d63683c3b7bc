"""`cb.ops.topk`. For a small k only a few of a row's items need to be put in order."""

import functools
from numbers import Integral
from typing import Any

import numpy as np
from numba import cuda

from coopbench.primitives.dtypes import INT64, ItemType, parse_dtype
from coopbench.primitives.knobs import parse_flag
from coopbench.results.policy import Policy

from . import rows, sorting
from .calling import call
from .ordering import Sorted, last_bits, ordered_bits
from .plans import Plan
from .rows import Group
from .views import View

_MOST_SELECTED, TUNED_K = 64, 32
NARROWEST = 256


def topk(x: Any, k: int, *, largest: bool = True, out: Any = None, stream: Any = None) -> Any:
    """The ``k`` largest or smallest items of each row along the last axis, best first, and their int64 indices.

    Of equal items the earlier comes first, and NaN counts as the largest. ``out`` is a tuple of two arrays.
    """
    if type(k) is not int or type(largest) is not bool:
        if isinstance(k, bool) or not isinstance(k, Integral):
            raise TypeError(f"k={k!r} is not a count. Use an integer.")
        k, largest = int(k), parse_flag("largest", largest)
    return call(_plan, (k, largest), (x,), out, stream)


def select_tiles(
    policy: Policy,
    dtype: Any,
    size: int,
    is_split: bool = False,
    largest: bool = True,
    most: int = TUNED_K,
    writes_indices: bool = True,
    moves_values: bool = False,
) -> Any:
    """The k-th best of the threads' best items is a bar that the k best of all pass, and few others.

    An item's score holds its order and then its position, so no two are equal. Only the few items that
    might pass get one.
    """
    group, key = Group(policy), parse_dtype(dtype)
    load, order = group.wrapper("load", key.unsigned, algorithm="striped"), ordered_bits(key, descending=not largest)
    count, threads, bits, room = group.items, group.threads, key.unsigned.numpy, most * group.items
    locate, low_word, shift = group.locator(size if is_split else None), np.uint64(2**32 - 1), np.uint64(32)
    padding, flags = last_bits(key, descending=largest), np.uint32 if count <= 32 else np.uint64
    one: Any = flags(1)

    @cuda.jit(device=True)
    def score(merit: Any, at: int) -> Any:
        return np.uint64(merit) << shift | low_word - np.uint64(at)

    @cuda.jit
    def select_part(x: Any, keys: Any, indices: Any, values: Any, moved: Any, kept: int) -> None:
        bests = cuda.shared.array(threads, np.uint64)
        passed = cuda.shared.array(room, np.uint64)
        bar = cuda.shared.array(1, np.uint64)
        found = cuda.shared.array(1, np.int32)
        row, part, rank = locate(x.shape[1])
        items, merits, start = cuda.local.array(count, bits), cuda.local.array(count, np.uint32), part * size
        tile = x[row, start : start + size]
        valid, top, slot = load(tile, items, padding), np.uint32(0), np.int32(0)
        for i in range(count):
            merits[i] = order(items[i])
            top = max(top, merits[i])
        for i in range(count - 1, -1, -1):
            slot = np.int32(i) if merits[i] == top else slot
        best = score(top, slot * threads + rank) if rank < valid else np.uint64(0)
        bests[rank] = best
        if rank == 0:
            bar[0], found[0] = 1, 0
        cuda.syncthreads()
        ahead = np.int32(0)
        for other in range(threads):
            ahead = np.int32(ahead + (bests[other] > best))
        if ahead == kept - 1 and best > 0:
            bar[0] = best
        cuda.syncthreads()
        least, hopeful = bar[0], flags(0)
        for i in range(count):
            if merits[i] >= np.uint32(least >> shift):
                hopeful = flags(hopeful | one << flags(i))
        while hopeful:
            # Registers cannot be indexed, so these few are read again, from the cache.
            at, hopeful = (cuda.ffs(hopeful) - 1) * threads + rank, flags(hopeful & hopeful - one)
            mine = score(order(tile[np.uint64(at)]), at) if at < valid else np.uint64(0)
            if mine >= least:
                passed[cuda.atomic.add(found, 0, 1)] = mine
        cuda.syncthreads()
        total = found[0]
        for index in range(rank, total, threads):
            mine, ahead = passed[index], np.int32(0)
            for other in range(total):
                ahead = np.int32(ahead + (passed[other] > mine))
            if ahead < kept:
                origin, at = start + np.int64(low_word - (mine & low_word)), part * kept + np.int64(ahead)
                keys[row, at] = x[row, origin]
                if writes_indices:
                    indices[row, at] = origin
                if moves_values:
                    moved[row, at] = values[row, origin]

    return select_part


def _plan_rows(plan: Plan, x: View, to: Sorted, k: int, largest: bool) -> None:
    (count, width), most = x.shape, rows.longest(x.item.size)
    if width <= most:
        _plan_tiles(plan, x, to, rows.size_for(width, most), k, largest)
    elif k <= most // 4:
        # Each part's best go on to another round, in order, with their indices as values.
        shape = count, width // most * k + min(width % most, k)
        keys, indices = plan.temporary(shape, x.item), plan.temporary(shape, INT64)
        _plan_tiles(
            plan, x, Sorted(keys, None, to.values, indices) if to.values else Sorted(keys, indices), most, k, largest
        )
        _plan_rows(plan, keys, Sorted(to.keys, None, indices, to.indices or to.moved), k, largest)
    else:
        keys, indices = plan.temporary(x.shape, x.item), plan.temporary(x.shape, INT64)
        sorting.plan_rows(plan, x, Sorted(keys, indices), descending=largest)
        for source, target in ((keys, to.keys), (indices, to.indices)):
            assert target
            plan.copy(source.first_columns(k), target)


def selects(item: ItemType, size: int) -> bool:
    """Otherwise rows are sorted. A score has room for 32 bits of key."""
    return size >= NARROWEST and item.size <= 4


def _plan_tiles(plan: Plan, x: View, to: Sorted, size: int, k: int, largest: bool) -> None:
    if k > _MOST_SELECTED or not selects(x.item, size):
        sorting.plan_tiles(plan, x, to, size, k, descending=largest)
        return
    group, parts = Group(plan.policy(WORKLOAD, x.item, size)), -(-x.shape[1] // size)
    options = {"is_split": parts > 1, "largest": largest, "most": TUNED_K if k <= TUNED_K else _MOST_SELECTED}
    kernel = group.kernel(select_tiles, dtype=x.item, size=size, **options, **to.options)
    keys, *others = to.arguments
    plan.launch(kernel, x.shape[0] * parts, x.seen_as(x.item.unsigned), keys.seen_as(x.item.unsigned), *others, k)


def _plan(plan: Plan, x: View, k: int, largest: bool) -> None:
    keys, last = sorting.as_keys(x, "topk"), len(x.shape) - 1
    if not 0 <= k <= x.shape[-1]:
        raise ValueError(f"k={k} is not from 0 to the rows' width, {x.shape[-1]}.")
    shape = *x.shape[:-1], k
    to = Sorted(sorting.as_keys(plan.output(shape, x.item, last), "topk"), plan.output(shape, INT64, last))
    if to.keys.size:
        _plan_rows(plan, plan.matrix(keys, last), to, k, largest)


def _inputs(rng: Any, dtype: rows.DType, size: int, items: int) -> dict[str, Any]:
    made = sorting.inputs(rng, dtype, size, items, TUNED_K)
    return made | {name: made[name].view(parse_dtype(dtype).unsigned.numpy) for name in ("x", "keys")}


def reference(x: Any, k: int = TUNED_K) -> dict[str, Any]:
    def best(x: Any) -> dict[str, Any]:
        wide = rows.widened_array(x)
        return sorting.picked(x, np.argsort(-wide if wide.dtype.kind == "f" else ~wide, kind="stable")[:, :k])

    return rows.for_each_row(x, best)


def _reference_of_bits(x: Any, dtype: rows.DType) -> dict[str, Any]:
    found = reference(x.view(dtype))
    return found | {"keys": found["keys"].view(x.dtype)}


WORKLOAD = rows.workload(
    "topk",
    select_tiles,
    lambda dtype, size: {
        "threads_per_block": (threads := max(size // 32, 64)),
        "items_per_thread": -(-size // threads),
    },
    (512, 2048, 8192),
    inputs=_inputs,
    reference=_reference_of_bits,
    dtypes=["float16", "float32", "int32"],
    knobs={},
    pin={"threads_per_block": (64, 96, 128, 192, 256, 512)},
    constraints=functools.partial(rows.fits, lanes=0),
)
