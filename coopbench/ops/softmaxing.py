"""`cb.ops.softmax`. A row that fits a block's registers is read once. A longer one is read twice."""

import math
from typing import Any

import numpy as np
from numba import cuda

from coopbench.primitives.dtypes import ItemType, parse_dtype
from coopbench.results.policy import Policy

from . import rows
from .calling import call
from .plans import Plan
from .reducing import plan_rows
from .rows import LONG, Group, widened
from .views import View

_WHOLE, _SUMMARISE, _APPLY = range(3)
# From this width on, so few blocks fit a multiprocessor that their loads leave gaps.
_FEW_BLOCKS = 8192


def softmax(x: Any, *, out: Any = None, stream: Any = None) -> Any:
    """The softmax of each row along the last axis. Half types are computed in float32."""
    return call(_plan, (), (x,), out, stream)


def softmax_rows(policy: Policy, dtype: Any, vectors: bool, stage: int = _WHOLE) -> Any:
    """The order of a row's items does not matter, so they need no transposing."""
    group, work = Group(policy), widened(parse_dtype(dtype))
    transfer = {"memory_dtype": dtype, "algorithm": "vectorize" if vectors else "striped"}
    load, store = group.wrapper("load", work, **transfer), group.wrapper("store", work, **transfer)
    largest, add = group.wrapper("reduce", work, op="max"), group.wrapper("sum", work)
    count, tile, real = group.items, group.tile, work.numpy.type
    locate, summarises, applies = group.locator(None if stage == _WHOLE else tile), stage == _SUMMARISE, stage == _APPLY
    fetch_ahead = group.prefetcher(dtype, None if stage == _WHOLE else tile)
    fetches = fetch_ahead is not None

    @cuda.jit
    def softmax_part(x: Any, out: Any, summaries: Any) -> None:
        row, part, rank = locate(x.shape[1])
        if row >= x.shape[0]:
            return
        if fetches:
            fetch_ahead(x)
        items = cuda.local.array(count, real)
        load(x[row, part * tile :], items, real(-math.inf))
        top = real(summaries[row]["top"] if applies else largest(items))
        shift = real(0) if summarises and top == -math.inf else top
        for i in range(count):
            items[i] = math.exp(items[i] - shift)
        total = real(summaries[row]["total"] if applies else add(items))
        if summarises:
            if rank == 0:
                summaries[cuda.blockIdx.x]["top"], summaries[cuda.blockIdx.x]["total"] = top, total
            return
        scale = real(1) / total
        for i in range(count):
            items[i] *= scale
        store(out[row, part * tile :], items)

    return softmax_part


def _join(a: Any, b: Any) -> Any:
    """Two parts' largest items, and their sums relative to those."""
    if a.top == b.top:
        return a.top, a.total + b.total
    if a.top > b.top:
        return a.top, a.total + b.total * math.exp(b.top - a.top)
    return b.top, b.total + a.total * math.exp(a.top - b.top)


def _summary_dtype(dtype: Any) -> rows.DType:
    real = widened(parse_dtype(dtype)).numpy
    return np.dtype([("top", real), ("total", real)], align=True)


def widest(item: ItemType) -> int:
    """The row that a block's registers hold. It needs no shared memory, so that is more than others take."""
    return 4 * rows.longest(widened(item).size)


def _plan(plan: Plan, x: View) -> None:
    if x.item.kind != "f" or not x.shape:
        raise ValueError(f"softmax needs an array of floats with an axis; got {x.item} of shape {x.shape}.")
    out, x = plan.output(x.shape, x.item, len(x.shape) - 1, in_place=True), plan.matrix(x, len(x.shape) - 1)
    if not x.size:
        return
    (count, width), most = x.shape, widest(x.item)
    size = rows.size_for(width, most)
    policy = plan.policy(WORKLOAD, x.item, most // 8 if size == LONG else size)
    group, summary = Group(policy), parse_dtype(_summary_dtype(x.item))
    is_neat = plan.suits_vectors(group.tile, x, out)
    group, options = (
        group if is_neat else group.striping(),
        {"dtype": x.item, "vectors": policy.knobs["vectors"] and is_neat},
    )
    if size != LONG:
        plan.launch(group.kernel(softmax_rows, **options), group.blocks(count), x, out, plan.temporary((0,), summary))
        return
    parts = -(-width // group.tile)
    of_parts, of_rows = plan.temporary((count, parts), summary), plan.temporary((count,), summary)
    plan.launch(group.kernel(softmax_rows, **options, stage=_SUMMARISE), count * parts, x, out, of_parts.flat())
    plan_rows(plan, of_parts, of_rows, _join, summary)
    plan.launch(group.kernel(softmax_rows, **options, stage=_APPLY), count * parts, x, out, of_rows)


def _inputs(rng: Any, dtype: rows.DType, size: int, items: int) -> dict[str, Any]:
    x = rows.random_rows(rng, dtype, size, items, small=False)
    return {"x": x, "out": np.empty_like(x), "summaries": np.zeros(1, _summary_dtype(dtype))}


def reference(x: Any) -> dict[str, Any]:
    def normalised(x: Any) -> dict[str, Any]:
        powers = np.exp(rows.widened_array(x))
        return {"out": (powers / powers.sum(axis=1, keepdims=True)).astype(x.dtype)}

    return rows.for_each_row(x, normalised)


def _has_whole_blocks(lanes: int, size: int, dtype: rows.DType) -> bool:
    """The size whose policy long rows borrow needs a block for each part."""
    return not lanes or size < widest(parse_dtype(dtype)) // 8


WORKLOAD = rows.workload(
    "softmax",
    softmax_rows,
    lambda dtype, size: rows.first_guess(size, max(16, size // 1024)),
    (32, 128, 1024, 4096, 16384, 32768),
    inputs=_inputs,
    reference=reference,
    dtypes=["float16", "float32"],
    knobs={"lanes": rows.LANES, "vectors": [False, True], "ahead_kib": (0, 2048, 4096, 8192)},
    constraints=[rows.fits, _has_whole_blocks, lambda ahead_kib, size: not ahead_kib or size >= _FEW_BLOCKS],
    atol=1e-7,
)
