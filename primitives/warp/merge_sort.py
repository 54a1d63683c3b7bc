"""cub::WarpMergeSort."""

from dataclasses import dataclass
from typing import Any, Unpack

from coopbench.primitives.block.merge_sort import MergeSort as BlockMergeSort
from coopbench.primitives.wrappers.wrapper import Options, Threads, Wrapper, wrap
from coopbench.results.policy import Knobs

from .lanes import parse_lanes


@dataclass(frozen=True)
class MergeSort(BlockMergeSort):
    name = "warp.merge_sort"
    workload = ""
    knobs = ()
    fixed_tile = False
    _exchange = "cub::WarpExchange<U, N, B>"

    def _collective(self, knobs: Knobs) -> tuple[str, tuple[str, ...]]:
        return "cub::WarpMergeSort<T, N, B, Value>", ()


def merge_sort(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    *,
    threads_per_warp: int = 32,
    value_dtype: Any = None,
    less: Any = None,
    descending: bool = False,
    striped: bool = False,
    **options: Unpack[Options],
) -> Wrapper:
    """`block.merge_sort` for each logical warp."""
    primitive = MergeSort.of(dtype, value_dtype, less, descending, striped, parse_lanes(threads_per_warp))
    return wrap(primitive, threads_per_block, items_per_thread, options)
