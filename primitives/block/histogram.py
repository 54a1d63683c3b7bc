"""cub::BlockHistogram."""

from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from coopbench.primitives.build import calls
from coopbench.primitives.build.calls import Argument, CallError, CppCall
from coopbench.primitives.frontends.traits import Traits
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.policy.knobs import ITEMS, Knob, enum, parse_choice, parse_flag, tile_size
from coopbench.primitives.wrappers import simulation
from coopbench.primitives.wrappers.primitive import Primitive
from coopbench.primitives.wrappers.simulation import Array
from coopbench.primitives.wrappers.wrapper import Options, Threads, Wrapper, wrap
from coopbench.results.policy import Knobs

from .radix_sort import BANK_SIZE, INNER_SCAN, MAX_TILE, RADIX_BITS, rank_bytes
from .transfer import exchange_bytes

MAX_BINS = 32768

ALGORITHM = Knob(
    "histogram_algorithm",
    "algorithm",
    enum("BLOCK_HISTO_", "sort", "atomic"),
    default="sort",
    searched=("sort", "atomic"),
    doc="`sort` takes the same time on any data. `atomic` is faster unless most items share a few bins.",
)


@dataclass(frozen=True)
class Histogram(Primitive):
    """CUB does not check that an item is a bin, so it counts into scratch with a spare bin for the others."""

    bins: int
    accumulate: bool

    name = "block.histogram"
    knobs = (ALGORITHM,)

    def traits(self, knobs: Knobs) -> Traits:
        return replace(super().traits(knobs), ignores_order=True)

    def scratch_bytes(self, knobs: Knobs) -> int:
        counters, threads = 4 * (self.bins + 1) + 32, self.threads(knobs)
        if knobs[ALGORITHM.name] == "atomic":
            return counters
        ranking = rank_bytes({**knobs, **{knob.name: knob.default for knob in (RADIX_BITS, INNER_SCAN, BANK_SIZE)}})
        return counters + max(ranking, exchange_bytes(threads, knobs[ITEMS.name], 2), 2 * counters + 4 * threads)

    def objection(self, knobs: Knobs) -> str | None:
        if knobs[ALGORITHM.name] == "sort" and tile_size(knobs) > MAX_TILE:
            return f'a sorting histogram takes at most {MAX_TILE:,} items. Use a smaller tile, or algorithm="atomic".'
        return None

    def call(self, knobs: Knobs, items: Argument, counts: Argument, valid: Argument | None = None) -> CppCall:
        if not (counts.dtype and counts.dtype.is_integer and counts.dtype.size >= 4):
            raise CallError(f"counts must be an array of 32-bit or 64-bit integers; got {counts.description}.")
        count = knobs[ITEMS.name]
        parameters = (
            calls.items("items", items, self.dtype, count, writes=False),
            calls.span("counts", counts, counts.dtype, writes=True, seen_as=counts.dtype.unsigned),
            *calls.counts(valid=valid),
        )
        aliases = f"""
            constexpr int N = {count}, BINS = {self.bins};
            using Bin = {"unsigned char" if self.bins < 256 else "unsigned short"};
            using Collective = cub::BlockHistogram<Bin, X, N, BINS + 1, {ALGORITHM.cpp(knobs)}, Y, Z>;
            struct WithCounts {{ Collective::TempStorage cub; unsigned counts[BINS + 1]; }};
        """
        write = "if (temp.counts[bin]) atomicAdd(&counts[bin], temp.counts[bin]);"
        body = f"""
            Bin mine[N];
            #pragma unroll
            for (int i = 0; i < N; ++i) mine[i] = (unsigned long long)items[i] < BINS ? Bin(items[i]) : Bin(BINS);
            {"coopbench::pad(mine, tid, B, valid[0], Bin(BINS));" if valid else ""}
            Collective(temp.cub).Histogram(mine, temp.counts);
            sync();
            for (int bin = tid; bin < coopbench::clamp(counts.size, BINS); bin += B) {{
              {write if self.accumulate else "counts[bin] = temp.counts[bin];"}
            }}
        """
        return CppCall(parameters, aliases, body, storage="WithCounts")

    def simulate(self, knobs: Knobs, items: Array, counts: Array, valid: Array | None = None) -> None:
        tile, kept = items.ravel()[: simulation.count(valid, items.size)], counts[: self.bins]
        found = np.bincount([int(item) for item in tile if 0 <= int(item) < self.bins], minlength=self.bins)
        if not self.accumulate:
            kept[:] = 0
        kept += found[: kept.size].astype(kept.dtype)


def histogram(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    algorithm: str | None = None,
    *,
    bins: int,
    accumulate: bool = False,
    **options: Unpack[Options],
) -> Wrapper:
    """Count how many items equal 0, 1, ..., ``bins - 1``: ``histogram(items, counts, valid=n)``.

    ``counts`` is a shared or global array. Other items are not counted. With ``accumulate`` the call adds
    to ``counts`` atomically, so tiles and blocks can share it.
    """
    item = parse_dtype(dtype)
    if item.kind not in "biu":
        raise ValueError(
            f"histogram counts bin numbers, so it needs an integer dtype; got {item}. Bin the items first."
        )
    primitive = Histogram(
        item, parse_choice("bins", bins, range(1, MAX_BINS + 1)), parse_flag("accumulate", accumulate)
    )
    return wrap(primitive, threads_per_block, items_per_thread, options, algorithm=algorithm)
