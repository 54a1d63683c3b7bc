"""cub::BlockMergeSort."""

from dataclasses import dataclass
from typing import Any, Unpack

from coopbench.results.policy import Knobs

from .. import calls, toolchain
from ..calls import Argument, Call
from ..dtypes import parse_dtype
from ..knobs import FLAG, Knob, parse_flag, thread_count, tile_size
from ..targets import round_up
from ..wrapper import Options, Threads, Wrapper, wrap
from .sort import Sort

UNROLL = Knob(
    "unroll",
    "unroll",
    FLAG,
    default=True,
    searched=(True,),
    doc="False builds faster and runs slower. Before CUB 3.5 it applies to every merge sort in the kernel.",
)


@dataclass(frozen=True)
class MergeSort(Sort):
    name = "block.merge_sort"
    workload = "merge_sort"
    knobs = (UNROLL,)

    def scratch_bytes(self, knobs: Knobs) -> int:
        return round_up((tile_size(knobs) + 1) * self._widest, 16)

    def objection(self, knobs: Knobs) -> str | None:
        if (threads := thread_count(knobs)).bit_count() != 1:
            below = 1 << threads.bit_length() - 1
            return (
                f"merge_sort needs a power of two threads per block; got {threads}. "
                f"Use {below} or {2 * below}, or radix_sort."
            )
        return None

    def call(self, knobs: Knobs, keys: Argument, values: Argument | None = None, valid: Argument | None = None) -> Call:
        arrays = self._arrays(knobs, keys, values)
        rolled = not knobs[UNROLL.name]
        by_macro = rolled and toolchain.cub_version() < (3, 5)
        collective = f"cub::BlockMergeSort<T, X, N, Value, Y, Z{', false' if rolled and not by_macro else ''}>"
        # The sort is stable, so padding stays behind real keys that equal it.
        body = f"""
            using Order = coopbench::Order<descending>;
            {"coopbench::pad(keys, tid, B, valid[0], Order::last<T>());" if valid else ""}
            Collective(temp).StableSort({", ".join(array.name for array in arrays)}, Order{{}});
        """
        macros = ("CCCL_AVOID_SORT_UNROLL",) if by_macro else ()
        return Call((*arrays, *calls.counts(valid=valid)), self._aliases(knobs, collective), body, macros=macros)


def merge_sort(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    *,
    value_dtype: Any = None,
    descending: bool = False,
    unroll: bool | None = None,
    **options: Unpack[Options],
) -> Wrapper:
    """Sort a tile by comparing keys, stably and in place: ``sort(keys, values, valid=n)``.

    NaN counts as the largest key.
    """
    values = None if value_dtype is None else parse_dtype(value_dtype)
    primitive = MergeSort(parse_dtype(dtype), values, parse_flag("descending", descending))
    return wrap(primitive, threads_per_block, items_per_thread, options, unroll=unroll)
