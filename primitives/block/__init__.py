"""Collectives for a whole thread block. Every thread of the block must make each call."""

from .adjacent_difference import adjacent_difference
from .discontinuity import discontinuity
from .exchange import exchange
from .grid_reduce import grid_reduce
from .histogram import histogram
from .load_mask import load_mask
from .look_back import look_back_scan
from .look_back_select import look_back_select
from .merge_sort import merge_sort
from .ordinal import ordinal
from .prefetch import prefetch
from .radix_rank import radix_rank
from .radix_sort import radix_sort
from .reduce import reduce, sum
from .run_length_decode import run_length_decode
from .scan import exclusive_scan, exclusive_sum, inclusive_scan, inclusive_sum
from .segmented_look_back import segmented_look_back_scan
from .segmented_scan import segmented_scan
from .select import select
from .shuffle import shuffle
from .sort import sort
from .topk import topk
from .transfer import load, store

__all__ = [
    "adjacent_difference",
    "discontinuity",
    "exchange",
    "exclusive_scan",
    "exclusive_sum",
    "grid_reduce",
    "histogram",
    "inclusive_scan",
    "inclusive_sum",
    "load",
    "load_mask",
    "look_back_scan",
    "look_back_select",
    "merge_sort",
    "ordinal",
    "prefetch",
    "radix_rank",
    "radix_sort",
    "reduce",
    "run_length_decode",
    "segmented_look_back_scan",
    "segmented_scan",
    "select",
    "shuffle",
    "sort",
    "store",
    "sum",
    "topk",
]
