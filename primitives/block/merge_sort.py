"""cub::BlockMergeSort."""

import functools
from dataclasses import dataclass
from typing import Any, ClassVar, Self, Unpack

import numpy as np

from coopbench.primitives.build import calls, toolchain
from coopbench.primitives.build.calls import Argument, CppCall
from coopbench.primitives.build.externs import ExternFunction
from coopbench.primitives.items.dtypes import BOOL, parse_dtype
from coopbench.primitives.policy.knobs import FLAG, ITEMS, Knob, parse_flag
from coopbench.primitives.wrappers import simulation
from coopbench.primitives.wrappers.functions import parse_function
from coopbench.primitives.wrappers.simulation import Array
from coopbench.primitives.wrappers.wrapper import Options, Threads, Wrapper, wrap
from coopbench.results.policy import Knobs

from .sort_base import SortBase
from .transfer import exchange_bytes

UNROLL = Knob(
    "unroll",
    "unroll",
    FLAG,
    default=True,
    searched=(True,),
    doc="False builds faster and runs slower. Before CUB 3.5 it applies to every merge sort in the kernel.",
)


@dataclass(frozen=True)
class MergeSort(SortBase):
    less: ExternFunction | None = None

    name = "block.merge_sort"
    workload = "merge_sort"
    knobs: ClassVar[tuple[Knob, ...]] = (UNROLL,)
    _exchange = "cub::BlockExchange<U, X, N, false, Y, Z>"

    @classmethod
    def of(
        cls, dtype: Any, value_dtype: Any, less: Any, descending: bool, striped: bool, lanes: int | None = None
    ) -> Self:
        key, value = parse_dtype(dtype), None if value_dtype is None else parse_dtype(value_dtype)
        if key.is_struct and less is None:
            raise ValueError("merge_sort needs less= to order a struct. Pass a function of two keys.")
        order = None if less is None else parse_function("less", less, (key, key), BOOL)
        return cls(key, value, parse_flag("descending", descending), parse_flag("striped", striped), order, lanes=lanes)

    def scratch_bytes(self, knobs: Knobs) -> int:
        threads, items = self.threads(knobs), knobs[ITEMS.name]
        tile = exchange_bytes(threads, items, self._widest) if self.striped else threads * items * self._widest
        return int(tile + 2 * self._widest + 16)

    def objection(self, knobs: Knobs) -> str | None:
        if (threads := self.threads(knobs)).bit_count() != 1:
            below = 1 << (threads.bit_length() - 1)
            return (
                f"merge_sort needs a power of two threads per block; got {threads}. "
                f"Use {below} or {2 * below}, or radix_sort."
            )
        return None

    def call(
        self, knobs: Knobs, keys: Argument, values: Argument | None = None, valid: Argument | None = None
    ) -> CppCall:
        arrays = self._arrays(knobs, keys, values)
        names = ", ".join(array.name for array in arrays)
        collective, macros = self._collective(knobs)
        order = "coopbench::Order<descending>"
        if self.less:
            order = f"decltype({self.less.functor('bool')})"
            order = f"coopbench::Reversed<{order}>" if self.descending else order
        exchanged = arrays if self.striped else []
        exchanges = [f"Exchange<{array.cpp}>::TempStorage {array.name};" for array in exchanged]
        aliases = f"""using Order = {order};
            using Collective = {collective};
            template <class U> using Exchange = {self._exchange};
            union Shared {{ Collective::TempStorage sort; T last_keys[B]; {" ".join(exchanges)} }};"""
        if not valid:
            body = f"Collective(temp.sort).StableSort({names}, Order{{}});"
        elif self.less or self.dtype.kind == "c":
            # CUB wants padding that no valid key comes after. No such key is known here, so the tile's last is found.
            body = f"""
            if (valid[0] > 0) {{
              if (valid[0] < B * N) {{
                const T last = coopbench::last_valid_key(keys, tid, int(valid[0]), Order{{}}, temp.last_keys, sync);
                coopbench::pad(keys, tid, B, valid[0], last);
              }}
              Collective(temp.sort).StableSort({names}, Order{{}});
            }}
            """
        else:
            # The sort is stable, so padding stays behind real keys that equal it.
            body = f"""
            coopbench::pad(keys, tid, B, valid[0], Order::last<T>());
            Collective(temp.sort).StableSort({names}, Order{{}});
            """
        for array in exchanged:
            body += f"\nsync(); Exchange<{array.cpp}>(temp.{array.name}).BlockedToStriped({array.name}, {array.name});"
        parameters, functions = (*arrays, *calls.counts(valid=valid)), (self.less,) if self.less else ()
        return CppCall(parameters, self._aliases(knobs, aliases), body, None, "Shared", macros, functions)

    def _collective(self, knobs: Knobs) -> tuple[str, tuple[str, ...]]:
        """The class, and the macros that it needs."""
        if knobs[UNROLL.name]:
            return "cub::BlockMergeSort<T, X, N, Value, Y, Z>", ()
        if toolchain.cub_version() < (3, 5):
            return "cub::BlockMergeSort<T, X, N, Value, Y, Z>", ("CCCL_AVOID_SORT_UNROLL",)
        return "cub::BlockMergeSort<T, X, N, Value, Y, Z, false>", ()

    def simulate(self, knobs: Knobs, keys: Array, values: Array | None = None, valid: Array | None = None) -> None:
        tile, less = keys.ravel(), self.less.python if self.less else _less
        # Python's sort asks only whether one key is less, and keeps ties in order when it reverses.
        indices = range(simulation.count(valid, keys.size))
        by_key: Any = functools.cmp_to_key(lambda a, b: -1 if less(a, b) else 1)
        order = sorted(indices, key=lambda index: by_key(tile[index]), reverse=self.descending)
        self._permute(np.array(order, int), keys, values)


def _less(a: Any, b: Any) -> bool:
    if isinstance(a, np.complexfloating):
        return _less(a.real, b.real) or (not _less(b.real, a.real) and _less(a.imag, b.imag))
    return bool(not a >= b and a == a)


def merge_sort(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    *,
    value_dtype: Any = None,
    less: Any = None,
    descending: bool = False,
    striped: bool = False,
    unroll: bool | None = None,
    **options: Unpack[Options],
) -> Wrapper:
    """Sort a tile by comparing keys, stably and in place: ``sort(keys, values, valid=n)``.

    ``less(a, b)`` is a strict weak order. Without it NaN counts as the largest key, and complex keys go
    by their real, then their imaginary part. ``striped`` is the output's arrangement.
    """
    primitive = MergeSort.of(dtype, value_dtype, less, descending, striped)
    return wrap(primitive, threads_per_block, items_per_thread, options, unroll=unroll)
