"""Collectives for a logical warp of `threads_per_warp` threads, each of which must make the call."""

from .array_topk import array_topk
from .batched_reduce import batched_reduce
from .exchange import exchange
from .merge_sort import merge_sort
from .reduce import reduce, sum
from .scan import exclusive_scan, exclusive_sum, inclusive_scan, inclusive_sum
from .sort import sort
from .topk import topk
from .transfer import load, store

__all__ = [
    "array_topk",
    "batched_reduce",
    "exchange",
    "exclusive_scan",
    "exclusive_sum",
    "inclusive_scan",
    "inclusive_sum",
    "load",
    "merge_sort",
    "reduce",
    "sort",
    "store",
    "sum",
    "topk",
]
