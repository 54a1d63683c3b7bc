"""Collectives for a whole thread block. Every thread of the block must make each call."""

from .merge_sort import merge_sort
from .radix_sort import radix_sort
from .reduce import reduce, sum
from .scan import exclusive_scan, exclusive_sum, inclusive_scan, inclusive_sum
from .transfer import load, store

__all__ = [
    "exclusive_scan",
    "exclusive_sum",
    "inclusive_scan",
    "inclusive_sum",
    "load",
    "merge_sort",
    "radix_sort",
    "reduce",
    "store",
    "sum",
]
