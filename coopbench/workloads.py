"""The built-in workloads: one tile kernel for each collective, written as a user would write it."""

from collections.abc import Callable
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
from .primitives.dtypes import ItemType, parse_dtype
from .primitives.operators import parse_operator
from .primitives.primitive import Primitive
from .primitives.wrapper import Wrapper
from .results.policy import Policy
from .tuning.workload import Workload

Array = NDArray[Any]

#: The dtypes whose sums the references can give exactly.
TUNABLE = (*(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)), "float32", "float64")


def _by_tile(data: Array, tile: int, along_rows: Callable[[Array], Array]) -> Array:
    whole = data.size // tile * tile
    parts = data[:whole].reshape(-1, tile), data[whole:].reshape(1, -1)
    return np.concatenate([along_rows(part).ravel() for part in parts if part.size])


class _TileWorkload(Workload):
    def make_input(self, dtype: ItemType, count: int, rng: Generator) -> Array:
        if dtype.is_integer:
            return rng.integers(0, 1 << 8 * dtype.size, count, dtype.unsigned.numpy).view(dtype.numpy)
        # Sums of small whole numbers are exact in any order.
        return rng.integers(-50, 51, count, np.int8).astype(dtype.numpy)


class _Copy(_TileWorkload):
    name = "copy"

    def primitive(self, dtype: Any) -> Primitive:  # type: ignore[override]
        return Load(parse_dtype(dtype))

    def kernel(self, dtype: ItemType, policy: Policy) -> Any:
        from numba import cuda

        load, store, item = (
            block.load(dtype, policy=policy),
            block.store(dtype, policy=policy),
            dtype.numpy.type,
        )

        @cuda.jit
        def copy_tiles(src: Any, dst: Any) -> None:
            start = cuda.blockIdx.x * load.tile_size
            items = cuda.local.array(load.items_per_thread, item)
            load(src[start:], items)
            store(dst[start:], items)

        return copy_tiles

    def reference(self, data: Array, tile: int) -> Array:
        return data


class _Reduce(_TileWorkload):
    name = "reduce"

    def primitive(self, dtype: Any, op: Any = "+") -> Primitive:  # type: ignore[override]
        return Reduce(item := parse_dtype(dtype), parse_operator(op, item))

    def kernel(self, dtype: ItemType, policy: Policy) -> Any:
        from numba import cuda

        load, item = block.load(dtype, policy=policy), dtype.numpy.type
        add = block.sum(dtype, policy=policy, broadcast=False)

        @cuda.jit
        def sum_tiles(src: Any, dst: Any) -> None:
            items = cuda.local.array(add.items_per_thread, item)
            load(src[cuda.blockIdx.x * add.tile_size :], items)
            total = add(items)
            if cuda.threadIdx.x == 0:
                dst[cuda.blockIdx.x] = total

        return sum_tiles

    def reference(self, data: Array, tile: int) -> Array:
        return _by_tile(data, tile, lambda rows: rows.sum(axis=1, dtype=data.dtype))

    def output_count(self, count: int, tile: int) -> int:
        return -(-count // tile)


class _Scan(_TileWorkload):
    name = "scan"

    def primitive(self, dtype: Any, op: Any = "+") -> Primitive:  # type: ignore[override]
        return Scan(item := parse_dtype(dtype), parse_operator(op, item))

    def kernel(self, dtype: ItemType, policy: Policy) -> Any:
        from numba import cuda

        load, store, item = (
            block.load(dtype, policy=policy),
            block.store(dtype, policy=policy),
            dtype.numpy.type,
        )
        scan = block.inclusive_sum(dtype, policy=policy)

        @cuda.jit
        def scan_tiles(src: Any, dst: Any) -> None:
            start = cuda.blockIdx.x * scan.tile_size
            items = cuda.local.array(scan.items_per_thread, item)
            load(src[start:], items)
            scan(items, items)
            store(dst[start:], items)

        return scan_tiles

    def reference(self, data: Array, tile: int) -> Array:
        return _by_tile(data, tile, lambda rows: rows.cumsum(axis=1, dtype=data.dtype))


class _Sort(_TileWorkload):
    def __init__(self, kind: type[Sort], factory: Callable[..., Wrapper]) -> None:
        self.name, self._kind, self._factory = kind.workload, kind, factory

    def primitive(self, dtype: Any, value_dtype: Any = None) -> Primitive:  # type: ignore[override]
        return self._kind(parse_dtype(dtype), None if value_dtype is None else parse_dtype(value_dtype))

    def kernel(self, dtype: ItemType, policy: Policy) -> Any:
        from numba import cuda

        load, store, item = (
            block.load(dtype, policy=policy),
            block.store(dtype, policy=policy),
            dtype.numpy.type,
        )
        sort = self._factory(dtype, policy=policy)

        @cuda.jit
        def sort_tiles(src: Any, dst: Any) -> None:
            start = cuda.blockIdx.x * sort.tile_size
            keys = cuda.local.array(sort.items_per_thread, item)
            valid = load(src[start:], keys)
            sort(keys, valid=valid)
            store(dst[start:], keys)

        return sort_tiles

    def make_input(self, dtype: ItemType, count: int, rng: Generator) -> Array:
        if dtype.is_integer:
            return super().make_input(dtype, count, rng)
        return rng.standard_normal(count, np.float64 if dtype.size == 8 else np.float32).astype(dtype.numpy)

    def reference(self, data: Array, tile: int) -> Array:
        return _by_tile(data, tile, np.sort)


WORKLOADS: dict[str, Workload] = {
    workload.name: workload
    for workload in (
        _Copy(),
        _Reduce(),
        _Scan(),
        _Sort(RadixSort, block.radix_sort),
        _Sort(MergeSort, block.merge_sort),
    )
}


def find_workload(name: str) -> Workload:
    if name not in WORKLOADS:
        raise ValueError(f"{name!r} is not a workload. Use one of {', '.join(WORKLOADS)}.")
    return WORKLOADS[name]
