"""`cb.ops.scan`. A short row is one tile. A longer one takes one pass, each tile looking back at those before."""

from typing import Any

import numpy as np
from numba import cuda

from ..primitives.dtypes import UINT64, ItemType, parse_dtype
from ..primitives.knobs import parse_flag
from ..primitives.operators import parse_operator
from ..results.policy import Policy
from . import rows
from .calling import call
from .folds import Fold, decoded, fold, group_for, widened
from .plans import Clear, Plan
from .rows import LONG, Group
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
    return call(_plan, (fold(op, axis, initial, dtype), parse_flag("exclusive", exclusive)), (x,), out, stream)


def scan_rows(
    policy: Policy,
    dtype: Any,
    op: Any = "+",
    work: ItemType | None = None,
    result: ItemType | None = None,
    initial: bytes | None = None,
    exclusive: bool = False,
) -> Any:
    group, work = Group(policy), work or widened(parse_dtype(dtype))
    load, store = (
        group.wrapper("load", work, memory_dtype=dtype),
        group.wrapper("store", work, memory_dtype=result or dtype),
    )
    run = group.wrapper(
        "exclusive_scan" if exclusive else "inclusive_scan", work, op=op, initial=decoded(initial, work)
    )
    count, item, locate, is_named = group.items, work.numpy, group.locator(None), isinstance(op, str)

    @cuda.jit
    def scan_row(x: Any, out: Any) -> None:
        row, _, _ = locate(0)
        if row >= x.shape[0]:
            return
        items = cuda.local.array(count, item)
        valid = load(x[row], items)
        if is_named:
            run(items, items)
        else:
            run(items, items, valid=valid)  # The user's operator never sees padding.
        store(out[row], items)

    return scan_row


def scan_long_rows(
    policy: Policy,
    dtype: Any,
    op: Any = "+",
    work: ItemType | None = None,
    result: ItemType | None = None,
    initial: bytes | None = None,
    exclusive: bool = False,
) -> Any:
    group, work = Group(policy), work or widened(parse_dtype(dtype))
    load, store = (
        group.wrapper("load", work, memory_dtype=dtype),
        group.wrapper("store", work, memory_dtype=result or dtype),
    )
    run = group.wrapper("look_back_scan", work, op=op, initial=decoded(initial, work), exclusive=exclusive)
    count, tile, item, locate, is_named = (
        group.items,
        group.tile,
        work.numpy,
        group.locator(group.tile),
        isinstance(op, str),
    )

    @cuda.jit
    def scan_part(x: Any, out: Any, state: Any) -> None:
        row, part, _ = locate(x.shape[1])
        items = cuda.local.array(count, item)
        valid = load(x[row, part * tile :], items)
        if is_named:
            run(items, items, state[row], part)
        else:
            run(items, items, state[row], part, valid=valid)
        store(out[row, part * tile :], items)

    return scan_part


def _plan(plan: Plan, x: View, how: Fold, exclusive: bool) -> None:
    split = how.split(x)
    x, work, result = how.types(x)
    if exclusive and how.initial is None and not isinstance(how.op, str):
        raise ValueError("an exclusive scan with your own operator needs a first value. Pass initial=.")
    shape = (x.size,) if how.axis is None else x.shape
    out, x = plan.output(shape, result, len(shape) - 1, in_place=True), plan.matrix(x, split)
    options = {"op": how.op, "work": work, "result": result, "initial": how.start(work), "exclusive": exclusive}
    if not x.size:
        return
    count, width = x.shape
    group, size = group_for(plan, (WORKLOAD, LONG_WORKLOAD), x, work)
    if size != LONG:
        plan.launch(group.kernel(scan_rows, dtype=x.item, **options), group.blocks(count), x, out)
        return
    parts = -(-width // group.tile)
    state = plan.temporary((count, parts * -(-parse_operator(how.op, work).most_bytes // 4)), UINT64)
    plan.steps.append(Clear(state))
    plan.launch(group.kernel(scan_long_rows, dtype=x.item, **options), group.blocks(count, parts), x, out, state)


def _inputs(rng: Any, dtype: rows.DType, size: int, items: int) -> dict[str, Any]:
    x = rows.random_rows(rng, dtype, size, items, small=True)
    state = np.zeros((len(x), x.shape[1] // 256 + 2) if size == LONG else 0, np.uint64)
    return {"x": x, "out": np.empty_like(x), "state": state}


def _reference(x: Any) -> dict[str, Any]:
    return {"out": x.cumsum(axis=1, dtype=widened(parse_dtype(x.dtype)).numpy)}


def _fits_long(threads_per_block: int, items_per_thread: int, dtype: rows.DType) -> bool:
    """Large tiles leave fewer blocks waiting for each other."""
    most = max(320 // widened(parse_dtype(dtype)).size, 1)
    return most // 6 <= items_per_thread <= most and threads_per_block * items_per_thread * dtype.itemsize <= 45_000


WORKLOAD = rows.workload(
    "scan",
    scan_rows,
    lambda dtype, size: rows.first_guess(size, scan_algorithm="warp_scans"),
    inputs=_inputs,
    reference=_reference,
)
_TRANSPOSES = ("warp_transpose", "warp_transpose_timesliced")
LONG_WORKLOAD = rows.workload(
    "long_scan",
    scan_long_rows,
    lambda dtype, size: rows.first_guess(size, 39, threads_per_block=128, scan_algorithm="warp_scans"),
    [LONG],
    inputs=_inputs,
    reference=_reference,
    knobs={},
    constraints=_fits_long,
    pin={
        "threads_per_block": (64, 128, 192, 256),
        "min_blocks_per_sm": (0, 2, 4),
        "load_algorithm": ("vectorize", *_TRANSPOSES),
        "store_algorithm": _TRANSPOSES,
        "load_modifier": ("default", "cs"),
        "store_modifier": ("default", "cs"),
        "scan_algorithm": ("raking_memoize", "warp_scans"),
    },
)
