"""The built-in workloads: one tile kernel for each collective, written and tuned as a user's would be."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from coopbench.primitives import block, frontends, warp
from coopbench.primitives.block.merge_sort import MergeSort
from coopbench.primitives.block.radix_sort import RadixSort
from coopbench.primitives.block.reduce import Reduce
from coopbench.primitives.block.scan import Scan
from coopbench.primitives.block.segmented_scan import SegmentedScan
from coopbench.primitives.block.select import Select
from coopbench.primitives.block.sort import Sort
from coopbench.primitives.block.sort_base import SortBase
from coopbench.primitives.block.topk import TopK
from coopbench.primitives.block.transfer import Load
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.warp.batched_reduce import BatchedReduce
from coopbench.primitives.wrappers.operators import parse_operator
from coopbench.primitives.wrappers.primitive import Primitive
from coopbench.primitives.wrappers.wrapper import Wrapper
from coopbench.results.policy import Policy
from coopbench.results.wording import describe_work
from coopbench.tuning.workload.callbacks import Callback
from coopbench.tuning.workload.declaration import declare_workload
from coopbench.tuning.workload.workload import Workload

from . import data as data
from .data import HEAD_STEP, WARP, Array, DType

#: The dtypes whose sums the references can give exactly.
TUNABLE = (*(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)), "float32", "float64")
_SMALL_K = 50
_LARGE_K = 2048


def copy(policy: Policy, dtype: DType, size: int | None) -> Any:
    cuda = frontends.active().cuda
    load = block.load(dtype, tile_size=size, policy=policy)
    store, item = block.store(dtype, policy=load.policy), dtype.type

    @cuda.jit
    def copy_tiles(src: Any, dst: Any) -> None:
        start = cuda.blockIdx.x * load.tile_size
        items = cuda.local.array(load.items_per_thread, item)
        load(src[start:], items)
        store(dst[start:], items)

    return copy_tiles


def reduce(policy: Policy, dtype: DType, size: int | None) -> Any:
    cuda = frontends.active().cuda
    load = block.load(dtype, tile_size=size, policy=policy)
    add, item = block.sum(dtype, policy=load.policy, broadcast=False), dtype.type

    @cuda.jit
    def sum_tiles(src: Any, dst: Any) -> None:
        items = cuda.local.array(add.items_per_thread, item)
        load(src[cuda.blockIdx.x * add.tile_size :], items)
        total = add(items)
        if cuda.threadIdx.x == 0:
            dst[cuda.blockIdx.x] = total

    return sum_tiles


def scan(policy: Policy, dtype: DType, size: int | None) -> Any:
    cuda = frontends.active().cuda
    load = block.load(dtype, tile_size=size, policy=policy)
    add = block.inclusive_sum(dtype, policy=load.policy)
    store, item = block.store(dtype, policy=load.policy), dtype.type

    @cuda.jit
    def scan_tiles(src: Any, dst: Any) -> None:
        start = cuda.blockIdx.x * add.tile_size
        items = cuda.local.array(add.items_per_thread, item)
        load(src[start:], items)
        add(items, items)
        store(dst[start:], items)

    return scan_tiles


def radix_sort(policy: Policy, dtype: DType, size: int | None) -> Any:
    return _sorting(block.radix_sort, policy, dtype, size)


def merge_sort(policy: Policy, dtype: DType, size: int | None) -> Any:
    return _sorting(block.merge_sort, policy, dtype, size)


def sort(policy: Policy, dtype: DType, size: int | None) -> Any:
    return _sorting(block.sort, policy, dtype, size)


def _sorting(factory: Callable[..., Wrapper], policy: Policy, dtype: DType, size: int | None) -> Any:
    cuda = frontends.active().cuda
    load = block.load(dtype, tile_size=size, policy=policy)
    sort_tile = factory(dtype, policy=load.policy)
    store, item = block.store(dtype, policy=load.policy), dtype.type

    @cuda.jit
    def sort_tiles(src: Any, dst: Any) -> None:
        start = cuda.blockIdx.x * sort_tile.tile_size
        keys = cuda.local.array(sort_tile.items_per_thread, item)
        valid = load(src[start:], keys)
        sort_tile(keys, valid=valid)
        store(dst[start:], keys)

    return sort_tiles


def _sorting_pairs(
    factory: Callable[..., Wrapper], value_dtype: DType, policy: Policy, dtype: DType, size: int | None
) -> Any:
    cuda = frontends.active().cuda
    load = block.load(dtype, tile_size=size, policy=policy)
    sort_tile = factory(dtype, value_dtype=value_dtype, policy=load.policy)
    store = block.store(dtype, policy=load.policy)
    load_values = block.load(value_dtype, policy=load.policy)
    store_values = block.store(value_dtype, policy=load.policy)
    key, value = dtype.type, value_dtype.type

    @cuda.jit
    def sort_tiles_of_pairs(src: Any, src_values: Any, dst: Any, dst_values: Any) -> None:
        start = cuda.blockIdx.x * sort_tile.tile_size
        keys = cuda.local.array(sort_tile.items_per_thread, key)
        values = cuda.local.array(sort_tile.items_per_thread, value)
        valid = load(src[start:], keys)
        load_values(src_values[start:], values)
        sort_tile(keys, values, valid=valid)
        store(dst[start:], keys)
        store_values(dst_values[start:], values)

    return sort_tiles_of_pairs


def select(policy: Policy, dtype: DType, size: int | None) -> Any:
    cuda = frontends.active().cuda
    load = block.load(dtype, tile_size=size, policy=policy)
    keep = block.select(dtype, policy=load.policy)
    store = block.store(dtype, policy=load.policy)
    item = dtype.type

    @cuda.jit
    def select_odd_items(src: Any, dst: Any) -> None:
        start = cuda.blockIdx.x * keep.tile_size
        items = cuda.local.array(keep.items_per_thread, item)
        is_odd = cuda.local.array(keep.items_per_thread, np.uint8)
        kept = cuda.local.array(keep.items_per_thread, item)
        load(src[start:], items)
        for i in range(keep.items_per_thread):
            is_odd[i] = np.int64(items[i]) & 1
            kept[i] = 0
        keep(items, is_odd, kept)
        store(dst[start:], kept)

    return select_odd_items


def segmented_scan(policy: Policy, dtype: DType, size: int | None) -> Any:
    cuda = frontends.active().cuda
    load = block.load(dtype, tile_size=size, policy=policy)
    add = block.segmented_scan(dtype, policy=load.policy)
    store = block.store(dtype, policy=load.policy)
    item = dtype.type

    @cuda.jit
    def scan_segments(src: Any, dst: Any) -> None:
        start = cuda.blockIdx.x * add.tile_size
        items = cuda.local.array(add.items_per_thread, item)
        heads = cuda.local.array(add.items_per_thread, np.uint8)
        load(src[start:], items)
        for i in range(add.items_per_thread):
            heads[i] = np.int64(items[i]) % HEAD_STEP == 0
        add(items, heads, items)
        store(dst[start:], items)

    return scan_segments


def topk(policy: Policy, dtype: DType, size: int | None) -> Any:
    return _best_of_rows(block.topk(dtype, k=_SMALL_K, tile_size=size, policy=policy))


def large_topk(policy: Policy, dtype: DType, size: int | None) -> Any:
    return _best_of_rows(block.topk(dtype, k=_LARGE_K, tile_size=size, policy=policy))


def _best_of_rows(find_best: Wrapper) -> Any:
    cuda = frontends.active().cuda

    @cuda.jit
    def best_of_rows(src: Any, keys: Any, indices: Any) -> None:
        row = cuda.blockIdx.x
        find_best(src[row], keys[row], indices[row])

    return best_of_rows


def batched_reduce(policy: Policy, dtype: DType, size: int | None) -> Any:
    cuda = frontends.active().cuda
    load = block.load(dtype, algorithm="striped", cache_modifier="default", tile_size=size, policy=policy)
    add = warp.batched_reduce(dtype, policy=load.policy)
    count = add.items_per_thread
    totals_per_lane = -(-count // WARP)
    item = dtype.type

    @cuda.jit
    def sum_narrow_rows(src: Any, dst: Any) -> None:
        start = cuda.blockIdx.x * load.tile_size
        items = cuda.local.array(count, item)
        totals = cuda.local.array(totals_per_lane, item)
        load(src[start:], items)
        add(items, totals)
        lane = np.int64(np.uint32(cuda.threadIdx.x) % np.uint32(WARP))
        for i in range(totals_per_lane):
            slot = i * WARP + lane
            row_start = start + slot * load.threads_per_block + cuda.threadIdx.x - lane
            if slot < count and row_start < src.size:
                dst[np.uint64(row_start) // np.uint64(WARP)] = totals[i]

    return sum_narrow_rows


def _folding(kind: type[Reduce | Scan | BatchedReduce], lanes: int | None = None) -> Callable[..., Primitive]:
    return lambda dtype, op="+": kind(item := parse_dtype(dtype), parse_operator(op, item), lanes=lanes)


def _ordering(kind: type[SortBase]) -> Callable[..., Primitive]:
    return lambda dtype, value_dtype=None: kind(
        parse_dtype(dtype), None if value_dtype is None else parse_dtype(value_dtype)
    )


def _one_block_a_tile(src: Array, tile_size: int) -> int:
    return -(-src.size // tile_size)


def _workload(
    make: Any, inputs: Any, reference: Any, collective: Callable[..., Primitive], grid: Any = _one_block_a_tile
) -> Workload:
    workload = declare_workload(
        make, inputs=inputs, reference=reference, grid=grid, dtypes=["int32", "float32"], rtol=0, atol=0
    )
    return replace(workload, collective=collective)


def _topk_workload(make: Any, k: int) -> Workload:
    def collective(dtype: Any) -> Primitive:
        return TopK(parse_dtype(dtype), k)

    workload = _workload(make, data.topk_inputs(k), data.topk_reference(k), collective, grid=lambda src: len(src))
    describe = Callback("describe", lambda src: describe_work(src.size, src.shape[1], f"k = {k:,}"))
    return replace(workload, describe=describe)


def _by_name(*workloads: Workload) -> dict[str, Workload]:
    return {workload.name: workload for workload in workloads}


#: The workloads whose collective is one of CUB's. A command that names no workload takes these.
CUB_WORKLOADS = _by_name(
    _workload(copy, data.addends, lambda src: {"dst": src}, lambda dtype: Load(parse_dtype(dtype))),
    _workload(reduce, data.addends, data.by_tile(lambda rows: rows.sum(1, rows.dtype)), _folding(Reduce)),
    _workload(scan, data.addends, data.by_tile(lambda rows: rows.cumsum(1, rows.dtype)), _folding(Scan)),
    _workload(radix_sort, data.random_keys, data.by_tile(data.sorted_rows), _ordering(RadixSort)),
    _workload(merge_sort, data.random_keys, data.by_tile(data.sorted_rows), _ordering(MergeSort)),
)
WORKLOADS = CUB_WORKLOADS | _by_name(
    _workload(sort, data.patterned_keys, data.by_tile(data.sorted_rows), _ordering(Sort)),
    _workload(select, data.addends, data.by_tile(data.odd_items_first), lambda dtype: Select(parse_dtype(dtype))),
    _workload(segmented_scan, data.addends, data.by_tile(data.segmented_sums), _folding(SegmentedScan)),
    _workload(batched_reduce, data.addends, data.sums_of_narrow_rows, _folding(BatchedReduce, WARP)),
    _topk_workload(topk, _SMALL_K),
    _topk_workload(large_topk, _LARGE_K),
)


#: The sorts that can carry values, each with its factory and its keys.
PAIR_SORTS: dict[str, tuple[Callable[..., Wrapper], Callable[..., dict[str, Array]]]] = {
    "radix_sort": (block.radix_sort, data.random_keys),
    "merge_sort": (block.merge_sort, data.random_keys),
    "sort": (block.sort, data.patterned_keys),
}


def pair_workload(name: str, value_dtype: Any) -> Workload:
    """A sort's workload, with a value beside each key."""
    value = parse_dtype(value_dtype)
    if name not in PAIR_SORTS:
        raise ValueError(f"{name} has no values to give a dtype to. Name one of {', '.join(PAIR_SORTS)}.")
    if value.kind not in "iu":
        raise ValueError(f"values are only moved, so {value} uses the table of an integer of its width. Tune that.")
    factory, keys = PAIR_SORTS[name]

    def make(policy: Policy, dtype: DType, size: int | None) -> Any:
        return _sorting_pairs(factory, value.numpy, policy, dtype, size)

    def collective(dtype: Any) -> Primitive:
        return find_collective(name, dtype, value_dtype=value)

    workload = _workload(make, data.pair_inputs(keys, value.numpy), data.pair_reference(value.numpy), collective)
    return replace(workload, name=name)


def find_collective(workload: str, dtype: Any, **meaning: Any) -> Primitive:
    """The primitive whose defaults a built-in workload tunes."""
    if workload not in WORKLOADS or not (collective := WORKLOADS[workload].collective):
        raise ValueError(f"{workload!r} is not a workload. Use one of {', '.join(WORKLOADS)}.")
    return collective(dtype, **meaning)
