"""`block.sort` for each logical warp."""

from dataclasses import dataclass
from typing import Any, Unpack

from coopbench.primitives.block.group import shared_tile_bytes
from coopbench.primitives.block.radix_sort import RADIX_BITS
from coopbench.primitives.block.sort import Sort as BlockSort
from coopbench.primitives.wrappers.wrapper import Options, Threads, Wrapper, wrap
from coopbench.results.policy import Knobs

from .lanes import parse_lanes
from .merge_sort import MergeSort

_COUNT_BYTES = 4


@dataclass(frozen=True)
class Sort(BlockSort):
    name = "warp.sort"
    workload = ""
    fixed_tile = False
    _merge_sort = MergeSort

    def _radix_class(self, knobs: Knobs) -> str:
        return f"coopbench::WarpRadixSort<T, Value, N, descending, striped, {RADIX_BITS.cpp(knobs)}, Group>"

    def _radix_bytes(self, knobs: Knobs) -> int:
        counts = shared_tile_bytes(self.threads(knobs) << knobs[RADIX_BITS.name], _COUNT_BYTES)
        return max(counts, shared_tile_bytes(self.tile_size(knobs), self._widest))


def sort(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    algorithm: str | None = None,
    *,
    threads_per_warp: int = 32,
    value_dtype: Any = None,
    descending: bool = False,
    striped: bool = False,
    multiply_add: bool | None = None,
    radix_bits: int | None = None,
    **options: Unpack[Options],
) -> Wrapper:
    """`block.sort` for each logical warp."""
    primitive = Sort.of(dtype, value_dtype, descending, striped, parse_lanes(threads_per_warp))
    knobs = {"algorithm": algorithm, "multiply_add": multiply_add, "radix_bits": radix_bits}
    return wrap(primitive, threads_per_block, items_per_thread, options, **knobs)
