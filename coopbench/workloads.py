"""The built-in workloads: one tile kernel for each collective, written and tuned as a user's would be."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from .primitives import block
from .primitives.block.merge_sort import MergeSort
from .primitives.block.radix_sort import RadixSort
from .primitives.block.reduce import Reduce
from .primitives.block.scan import Scan
from .primitives.block.sort import Sort
from .primitives.block.transfer import Load
from .primitives.dtypes import parse_dtype
from .primitives.operators import parse_operator
from .primitives.primitive import Primitive
from .primitives.wrapper import Wrapper
from .results.policy import Policy
from .tuning.declaration import declare_workload
from .tuning.workload import Workload

Array = NDArray[Any]
DType = np.dtype[Any]

#: The dtypes whose sums the references can give exactly.
TUNABLE = (*(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)), "float32", "float64")


def copy(policy: Policy, dtype: DType, size: int | None) -> Any:
    from numba import cuda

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
    from numba import cuda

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
    from numba import cuda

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


def _sorting(factory: Callable[..., Wrapper], policy: Policy, dtype: DType, size: int | None) -> Any:
    from numba import cuda

    load = block.load(dtype, tile_size=size, policy=policy)
    sort = factory(dtype, policy=load.policy)
    store, item = block.store(dtype, policy=load.policy), dtype.type

    @cuda.jit
    def sort_tiles(src: Any, dst: Any) -> None:
        start = cuda.blockIdx.x * sort.tile_size
        keys = cuda.local.array(sort.items_per_thread, item)
        valid = load(src[start:], keys)
        sort(keys, valid=valid)
        store(dst[start:], keys)

    return sort_tiles


def _addends(rng: Generator, dtype: DType, items: int) -> dict[str, Array]:
    if dtype.kind == "f":
        # Sums of small whole numbers are exact in any order.
        src = rng.integers(-50, 51, items, np.int8).astype(dtype)
    else:
        src = rng.bit_generator.random_raw(-(-items * dtype.itemsize // 8)).view(dtype)[:items]
    return {"src": src, "dst": np.empty_like(src)}


def _keys(rng: Generator, dtype: DType, items: int) -> dict[str, Array]:
    if dtype.kind != "f":
        return _addends(rng, dtype, items)
    return {"src": (src := rng.standard_normal(items, dtype)), "dst": np.empty_like(src)}


def _by_tile(along_rows: Callable[[Array], Array]) -> Callable[[Array, int], dict[str, Array]]:
    def reference(src: Array, tile_size: int) -> dict[str, Array]:
        whole = src.size // tile_size * tile_size
        parts = src[:whole].reshape(-1, tile_size), src[whole:].reshape(1, -1)
        return {"dst": np.concatenate([along_rows(part).ravel() for part in parts if part.size])}

    return reference


def _sorted(rows: Array) -> Array:
    # For narrow items the stable sort is a radix sort, and ten times as fast.
    return np.sort(rows, kind="stable" if rows.itemsize <= 2 else None)


def _folding(kind: type[Reduce | Scan]) -> Callable[..., Primitive]:
    return lambda dtype, op="+": kind(item := parse_dtype(dtype), parse_operator(op, item))


def _ordering(kind: type[Sort]) -> Callable[..., Primitive]:
    return lambda dtype, value_dtype=None: kind(
        parse_dtype(dtype), None if value_dtype is None else parse_dtype(value_dtype)
    )


def _workload(make: Any, inputs: Any, reference: Any, collective: Callable[..., Primitive]) -> Workload:
    workload = declare_workload(
        make,
        inputs=inputs,
        reference=reference,
        grid=lambda src, tile_size: -(-src.size // tile_size),
        dtypes=["int32", "float32"],
        rtol=0,
        atol=0,
    )
    return replace(workload, collective=collective)


WORKLOADS = {
    workload.name: workload
    for workload in (
        _workload(copy, _addends, lambda src: {"dst": src}, lambda dtype: Load(parse_dtype(dtype))),
        _workload(reduce, _addends, _by_tile(lambda rows: rows.sum(1, rows.dtype)), _folding(Reduce)),
        _workload(scan, _addends, _by_tile(lambda rows: rows.cumsum(1, rows.dtype)), _folding(Scan)),
        _workload(radix_sort, _keys, _by_tile(_sorted), _ordering(RadixSort)),
        _workload(merge_sort, _keys, _by_tile(_sorted), _ordering(MergeSort)),
    )
}


def find_collective(workload: str, dtype: Any, **meaning: Any) -> Primitive:
    """The primitive whose defaults a built-in workload tunes."""
    if workload not in WORKLOADS or not (collective := WORKLOADS[workload].collective):
        raise ValueError(f"{workload!r} is not a workload. Use one of {', '.join(WORKLOADS)}.")
    return collective(dtype, **meaning)
