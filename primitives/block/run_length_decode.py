"""cub::BlockRunLengthDecode."""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from coopbench.primitives.build import calls
from coopbench.primitives.build.calls import Argument, CppCall
from coopbench.primitives.items.dtypes import INT64, ItemType, parse_dtype
from coopbench.primitives.policy.knobs import ITEMS, MAX_ITEMS, parse_choice
from coopbench.primitives.wrappers.primitive import Primitive
from coopbench.primitives.wrappers.simulation import Array
from coopbench.primitives.wrappers.wrapper import Options, Threads, Wrapper, wrap
from coopbench.results.policy import Knobs

from .scan import raking_bytes


@dataclass(frozen=True)
class RunLengthDecode(Primitive):
    runs: int
    offset: ItemType

    name = "block.run_length_decode"

    def scratch_bytes(self, knobs: Knobs) -> int:
        threads = self.threads(knobs)
        tables = threads * self.runs * (self.dtype.size + self.offset.size) + 16
        return max(tables, raking_bytes(threads, self.offset.size, raking=True))

    def call(
        self,
        knobs: Knobs,
        values: Argument,
        lengths: Argument,
        out: Argument,
        start: Argument | None = None,
        offsets: Argument | None = None,
    ) -> CppCall:
        count = knobs[ITEMS.name]
        parameters = [
            calls.items("values", values, self.dtype, self.runs, writes=False),
            calls.integer_items("lengths", lengths, self.runs, writes=False),
            calls.items("out", out, self.dtype, count, writes=True),
            *calls.counts(start=start),
        ]
        if offsets:
            parameters.append(calls.integer_items("offsets", offsets, count, writes=True))
        aliases = f"""
            using T = {self.dtype.cpp};
            using Offset = {self.offset.cpp};
            constexpr int N = {count}, RUNS = {self.runs};
            using Scan = cub::BlockScan<Offset, X, cub::BLOCK_SCAN_RAKING_MEMOIZE, Y, Z>;
            template <int Items> using Decode = cub::BlockRunLengthDecode<T, X, RUNS, Items, Offset, Y, Z>;
            union Shared {{ Scan::TempStorage scan; Decode<N>::TempStorage many; Decode<1>::TempStorage one; }};
        """
        body = f"""
            const Offset from = {"Offset(start[0])" if start else 0};
            Offset starts[RUNS], total, within[N];
            coopbench::copy(lengths, starts);
            Scan(temp.scan).ExclusiveSum(starts, starts, total);
            result = total;
            bool has_gap = false;
            #pragma unroll
            for (int i = 0; i < RUNS; ++i) has_gap |= lengths[i] == 0 && starts[i] < total;
            if (!__syncthreads_or(has_gap)) {{
              Decode<N>(temp.many, values, starts).RunLengthDecode(out, within, from);
            }} else {{
              // CUB steps from one run to the next, which fails at an empty one. Searching for each item does not.
              Decode<1> decode(temp.one, values, starts);
              #pragma unroll
              for (int i = 0; i < N; ++i) {{
                T item[1];
                Offset place[1];
                decode.RunLengthDecode(item, place, from + tid * (N - 1) + i);
                out[i] = item[0];
                within[i] = place[0];
              }}
            }}
            {"coopbench::copy(within, offsets);" if offsets else ""}
        """
        return CppCall(tuple(parameters), aliases, body, INT64, storage="Shared")

    def simulate(
        self,
        knobs: Knobs,
        values: Array,
        lengths: Array,
        out: Array,
        start: Array | None = None,
        offsets: Array | None = None,
    ) -> int:
        ends = np.cumsum(lengths, dtype=np.int64)
        starts = ends - lengths.ravel().astype(np.int64)
        places = np.arange(out.size).reshape(out.shape) + (0 if start is None else start[0, 0])
        runs = np.searchsorted(starts, places, "right") - 1
        out[:] = values.ravel()[runs]
        if offsets is not None:
            offsets[:] = places - starts[runs]
        return int(ends[-1])


def run_length_decode(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    *,
    runs_per_thread: int = 1,
    offset_dtype: Any = "uint32",
    **options: Unpack[Options],
) -> Wrapper:
    """Expand runs, as ``np.repeat`` does: ``total = decode(values, lengths, out, start=0, offsets=)``.

    ``out`` gets the tile of decoded items that begins at ``start``; places from ``total`` on hold anything.
    ``offsets`` gets each item's place within its run. ``offset_dtype`` must hold ``total`` plus a tile.
    """
    runs = parse_choice("runs_per_thread", runs_per_thread, range(1, MAX_ITEMS + 1))
    offset = parse_dtype(offset_dtype)
    parse_choice("offset_dtype", offset.name, ("uint32", "uint64"))
    return wrap(RunLengthDecode(parse_dtype(dtype), runs, offset), threads_per_block, items_per_thread, options)
