"""`cb.ops.scan`. A short row is one tile. A longer one takes one pass, each tile looking back at those before."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.primitives.block.look_back import state_words
from coopbench.primitives.dtypes import ItemType, parse_dtype
from coopbench.primitives.knobs import parse_flag
from coopbench.primitives.operators import parse_operator
from coopbench.results.policy import Policy

from . import rows
from .calling import call
from .folds import Fold, decoded, fold, group_for
from .plans import PerCall, Plan
from .rows import LONG, Group, widened
from .views import View


def scan(
    x: Any,
    op: Any = "+",
    *,
    axis: int | None = None,
    exclusive: bool = False,
    initial: Any = None,
    dtype: Any = None,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """Running results over a whole array, or along each row. With ``axis=None`` the result is 1-D, as in NumPy.

    An ``exclusive`` scan leaves out each result's own item. The other arguments are as for `reduce`.
    """
    if type(exclusive) is not bool:
        exclusive = parse_flag("exclusive", exclusive)
    return call(_plan, (fold(op, axis, initial, dtype), exclusive), (x,), out, stream)


def scan_tiles(
    policy: Policy,
    dtype: Any,
    size: int,
    op: Any = "+",
    work: ItemType | None = None,
    result: ItemType | None = None,
    initial: bytes | None = None,
    exclusive: bool = False,
) -> Any:
    group, work, is_split = Group(policy), work or widened(parse_dtype(dtype)), size == LONG
    load = group.wrapper("load", work, memory_dtype=dtype)
    store = group.wrapper("store", work, memory_dtype=result or dtype)
    meaning = {"op": op, "initial": decoded(initial, work)}
    if is_split:
        run = group.wrapper("look_back_scan", work, exclusive=exclusive, **meaning)
    else:
        run = group.wrapper("exclusive_scan" if exclusive else "inclusive_scan", work, **meaning)
    count, tile, item, is_named = group.items, group.tile, work.numpy, isinstance(op, str)
    locate, fetch_ahead = group.locator(tile if is_split else None), group.prefetcher(dtype, tile)
    fetches = fetch_ahead is not None

    @cuda.jit
    def scan_part(x: Any, out: Any, state: Any, stamp: int) -> None:
        row, part, _ = locate(x.shape[1])
        if row >= x.shape[0]:
            return
        if fetches:
            fetch_ahead(x)
        items = cuda.local.array(count, item)
        valid = load(x[row, part * tile :], items)
        # The user's own operator never sees padding.
        if is_split:
            if is_named:
                run(items, items, state[row], part, stamp=stamp)
            else:
                run(items, items, state[row], part, valid=valid, stamp=stamp)
        elif is_named:
            run(items, items)
        else:
            run(items, items, valid=valid)
        store(out[row, part * tile :], items)

    return scan_part


def plan_rows(plan: Plan, x: View, out: View, op: Any, work: ItemType, initial: bytes | None, exclusive: bool) -> None:
    group, size = group_for(plan, (WORKLOAD, LONG_WORKLOAD), x, work)
    group, count, parts = group.coalescing(plan, x, out), x.shape[0], -(-x.shape[1] // group.tile)
    state = plan.stamped((count, parts * state_words(parse_operator(op, work).most_bytes) * (size == LONG)))
    options = {"op": op, "work": work, "result": out.item, "initial": initial, "exclusive": exclusive}
    kernel = group.kernel(scan_tiles, dtype=x.item, size=size, **options)
    plan.launch(kernel, group.blocks(count, parts), x, out, state, PerCall.STAMP)


def _plan(plan: Plan, x: View, how: Fold, exclusive: bool) -> None:
    split = how.split(x)
    x, work, result = how.types(x)
    if exclusive and how.initial is None and not isinstance(how.op, str):
        raise ValueError("an exclusive scan with your own operator needs a first value. Pass initial=.")
    shape = (x.size,) if how.axis is None else x.shape
    out, x = plan.output(shape, result, len(shape) - 1, in_place=True), plan.matrix(x, split)
    start = how.start(work)
    if x.size:
        plan_rows(plan, x, out, how.op, work, start, exclusive)


def _inputs(rng: Any, dtype: rows.DType, size: int, items: int) -> dict[str, Any]:
    x = rows.random_rows(rng, dtype, size, items, small=True)
    state = np.zeros((len(x), x.shape[1] // 128 + 2) if size == LONG else (1, 1), np.uint64)
    return {"x": x, "out": np.empty_like(x), "state": state, "stamp": 0}


def reference(x: Any) -> dict[str, Any]:
    return rows.for_each_row(
        x, lambda x: {"out": (wide := rows.widened_array(x)).cumsum(1, wide.dtype).astype(x.dtype)}
    )


def _fits_long(threads_per_block: int, items_per_thread: int, dtype: rows.DType) -> bool:
    """Large tiles leave fewer blocks waiting for each other."""
    most = 320 // max(dtype.itemsize, 4)
    return (
        most // 4 <= items_per_thread <= most
        and 1024 <= threads_per_block * items_per_thread <= 45_000 // dtype.itemsize
    )


WORKLOAD = rows.workload(
    "scan",
    scan_tiles,
    lambda dtype, size: rows.first_guess(size, scan_algorithm="warp_scans"),
    inputs=_inputs,
    reference=reference,
)
_TRANSPOSES = ("warp_transpose", "warp_transpose_timesliced")
LONG_WORKLOAD = rows.workload(
    "long_scan",
    scan_tiles,
    lambda dtype, size: rows.first_guess(
        size, 39, threads_per_block=128, ahead_kib=4096, scan_algorithm="warp_scans", delay="no_delay"
    ),
    [LONG],
    inputs=_inputs,
    reference=reference,
    knobs={"ahead_kib": (0, 2048, 4096, 8192, 12288)},
    constraints=_fits_long,
    pin={
        "threads_per_block": (64, 128, 192, 256),
        "min_blocks_per_sm": (0, 4, 6),
        "load_algorithm": _TRANSPOSES,
        "store_algorithm": _TRANSPOSES,
        "load_modifier": ("default", "cs"),
        "store_modifier": ("default", "cs"),
        "scan_algorithm": ("raking_memoize", "warp_scans"),
        "delay": ("no_delay", "fixed_delay", "exponential_backoff", "exponential_backon_jitter"),
        "delay_ns": (50, 350, 1400),
        "l2_write_latency_ns": (0, 450, 1000),
    },
)
