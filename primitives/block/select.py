"""Stable compaction of a tile, with cub::BlockScan."""

from dataclasses import dataclass
from typing import Any, Unpack

from coopbench.primitives.build import calls
from coopbench.primitives.build.calls import Argument, CppCall
from coopbench.primitives.items.dtypes import INT32, parse_dtype
from coopbench.primitives.policy.knobs import ITEMS, parse_flag, thread_count, tile_size
from coopbench.primitives.wrappers import simulation
from coopbench.primitives.wrappers.simulation import Array
from coopbench.primitives.wrappers.wrapper import Options, Threads, Wrapper, wrap
from coopbench.results.policy import Knobs

from .group import shared_tile_bytes
from .scan import ALGORITHM, is_duplicate_scan, scan_bytes
from .transfer import BetweenTransfers


@dataclass(frozen=True)
class Select(BetweenTransfers):
    striped: bool = False

    name = "block.select"
    workload = "select"
    knobs = (ALGORITHM,)

    def scratch_bytes(self, knobs: Knobs) -> int:
        return scan_bytes(knobs, INT32.size) + shared_tile_bytes(tile_size(knobs), self.dtype.size)

    def is_duplicate(self, knobs: Knobs) -> bool:
        return is_duplicate_scan(knobs[ALGORITHM.name], thread_count(knobs))

    def call(
        self, knobs: Knobs, items: Argument, flags: Argument, out: Argument, valid: Argument | None = None
    ) -> CppCall:
        count = knobs[ITEMS.name]
        parameters = (
            calls.items("items", items, self.dtype, count, writes=False),
            calls.integer_items("flags", flags, count, writes=False),
            calls.items("out", out, self.dtype, count, writes=True),
            *calls.counts(valid=valid),
        )
        aliases = f"""
            constexpr int N = {count};
            using Scan = cub::BlockScan<int, X, {ALGORITHM.cpp(knobs)}, Y, Z>;
            struct Shared {{ Scan::TempStorage scan; coopbench::SharedTile<{self.dtype.cpp}, B * N> kept; }};
        """
        body = f"""
            const int slots = coopbench::valid_slots<N, B>(tid, {"valid[0]" if valid else "B * N"});
            int count = 0, place;
            #pragma unroll
            for (int i = 0; i < N; ++i) count += i < slots && flags[i];
            Scan(temp.scan).ExclusiveSum(count, place, result);
            #pragma unroll
            for (int i = 0; i < N; ++i) {{
              if (i < slots && flags[i]) temp.kept[place++] = items[i];
            }}
            sync();
            #pragma unroll
            for (int i = 0; i < N; ++i) {{
              const int position = {"i * B + tid" if self.striped else "tid * N + i"};
              if (position < result) out[i] = temp.kept[position];
            }}
        """
        return CppCall(parameters, aliases, body, INT32, storage="Shared")

    def simulate(self, knobs: Knobs, items: Array, flags: Array, out: Array, valid: Array | None = None) -> int:
        count = simulation.count(valid, items.size)
        kept = items.ravel()[:count][flags.ravel()[:count] != 0]
        positions = simulation.positions(out.shape, "striped" if self.striped else "blocked")
        out[positions < kept.size] = kept[positions[positions < kept.size]]
        return int(kept.size)


def select(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    algorithm: str | None = None,
    *,
    striped: bool = False,
    **options: Unpack[Options],
) -> Wrapper:
    """Move a tile's flagged items to its front, in order: ``count = select(items, flags, out, valid=n)``.

    ``flags`` is a local array of any integer type or bool. ``out`` is a tile too, and may be ``items``. Its slots
    from ``count`` on stay as they were. ``striped`` is its arrangement.
    """
    primitive = Select(parse_dtype(dtype), parse_flag("striped", striped))
    return wrap(primitive, threads_per_block, items_per_thread, options, algorithm=algorithm)
