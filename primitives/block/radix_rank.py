"""cub::BlockRadixRank and its matching variants."""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from coopbench.primitives.build import calls
from coopbench.primitives.build.calls import Argument, CppCall
from coopbench.primitives.items.dtypes import INT32, parse_dtype
from coopbench.primitives.machine.targets import round_up
from coopbench.primitives.policy.knobs import ITEMS, Knob, block_dim, parse_choice, parse_flag, tile_size
from coopbench.primitives.wrappers import simulation
from coopbench.primitives.wrappers.primitive import Primitive
from coopbench.primitives.wrappers.simulation import Array
from coopbench.primitives.wrappers.wrapper import Options, Threads, Wrapper, wrap
from coopbench.results.policy import Knobs

from .radix_sort import BANK_SIZE, INNER_SCAN, MAX_TILE, RADIX_BITS, rank_bytes
from .scan import raking_bytes
from .transfer import exchange_bytes

_CLASSES = {
    "memoize": "cub::BlockRadixRank<X, BITS, false, true, SCAN, BANK, Y, Z>",
    "basic": "cub::BlockRadixRank<X, BITS, false, false, SCAN, BANK, Y, Z>",
    "match": "cub::BlockRadixRankMatch<X, BITS, false, SCAN, Y, Z>",
    "match_early_counts_any": "cub::BlockRadixRankMatchEarlyCounts<X, BITS, false, SCAN, cub::WARP_MATCH_ANY, PARTS>",
    "match_early_counts_atomic_or": (
        "cub::BlockRadixRankMatchEarlyCounts<X, BITS, false, SCAN, cub::WARP_MATCH_ATOMIC_OR, PARTS>"
    ),
}
ALGORITHM = Knob(
    "rank_algorithm",
    "algorithm",
    _CLASSES,
    default="memoize",
    searched=tuple(_CLASSES),
    doc="`basic` and `memoize` keep counters for each thread. The `match` ones keep them for each warp, which "
    "suits wide digits, and need a 1-D block of whole warps.",
)
PARTS = Knob(
    "parts",
    "parts",
    {count: str(count) for count in (1, 2, 4, 8)},
    default=1,
    searched=(1, 2, 4),
    doc="Copies of the early counts, which spread their atomic adds.",
)


@dataclass(frozen=True)
class RadixRank(Primitive):
    """The digit's width changes the result here, so it is no knob."""

    bits: int
    begin_bit: int
    descending: bool
    warp_striped: bool

    name = "block.radix_rank"
    knobs = (ALGORITHM, INNER_SCAN, BANK_SIZE, PARTS)

    def scratch_bytes(self, knobs: Knobs) -> int:
        threads = self.threads(knobs)
        exchange = exchange_bytes(threads, knobs[ITEMS.name], 4) if self._exchanges(knobs) else 0
        if not _matches(knobs):
            return max(rank_bytes({**knobs, RADIX_BITS.name: self.bits}), exchange)
        counters = 4 * (1 << self.bits) * (threads // 32 + 1) * (knobs[PARTS.name] + 1) + 8 * threads
        return int(max(counters + raking_bytes(threads, 4, raking=True), exchange))

    def _exchanges(self, knobs: Knobs) -> bool:
        """The matching classes rank in warp-striped order, the others in blocked. All must give one result."""
        return _matches(knobs) != self.warp_striped

    def objection(self, knobs: Knobs) -> str | None:
        x, y, z = block_dim(knobs)
        if _matches(knobs) and (x % 32 or y * z > 1):
            return f'{knobs[ALGORITHM.name]} needs a 1-D block of whole warps. Use 128 threads, or algorithm="memoize".'
        if self.warp_striped and (threads := self.threads(knobs)) % 32:
            return f"warp_striped needs a multiple of 32 threads per block; got {threads}. Use {round_up(threads, 32)}."
        if "early" in knobs[ALGORITHM.name] and self.bits < 5:
            return f'{knobs[ALGORITHM.name]} needs radix_bits of 5 or more; got {self.bits}. Use algorithm="match".'
        if tile_size(knobs) > MAX_TILE:
            return f"radix_rank counts in 16 bits, so its tile is at most {MAX_TILE:,}. Use a smaller tile."
        return None

    def call(
        self,
        knobs: Knobs,
        keys: Argument,
        ranks: Argument,
        begin_bit: Argument | None = None,
        prefixes: Argument | None = None,
    ) -> CppCall:
        count, exchanges = knobs[ITEMS.name], self._exchanges(knobs)
        parameters = [
            calls.items("keys", keys, self.dtype, count, writes=False),
            calls.integer_items("ranks", ranks, count, writes=True),
            *calls.counts(begin_bit=begin_bit),
        ]
        aliases = f"""
            constexpr int N = {count}, BITS = {self.bits}, DIGITS = 1 << BITS, PARTS = {PARTS.cpp(knobs)};
            constexpr auto SCAN = {INNER_SCAN.cpp(knobs)};
            constexpr auto BANK = {BANK_SIZE.cpp(knobs)};
            constexpr unsigned FLIP = {"DIGITS - 1" if self.descending else 0};
            using Collective = {ALGORITHM.cpp(knobs)};
            using Exchange = cub::BlockExchange<unsigned, X, N, false, Y, Z>;
            struct AsItIs {{ COOPBENCH_INLINE unsigned Digit(unsigned digit) const {{ return digit; }} }};
            union Shared {{ Collective::TempStorage rank; {"Exchange::TempStorage exchange;" if exchanges else ""} }};
        """
        given, needed = ("WarpStriped", "Blocked") if self.warp_striped else ("Blocked", "WarpStriped")
        before = f"Exchange(temp.exchange).{given}To{needed}(digits, digits); sync();" if exchanges else ""
        after = f"sync(); Exchange(temp.exchange).{needed}To{given}(digits, digits);" if exchanges else ""
        shift = f"coopbench::clamp(begin_bit[0], {8 * self.dtype.size - 1})" if begin_bit else self.begin_bit
        body = f"""
            constexpr int TRACKED = Collective::BINS_TRACKED_PER_THREAD;
            unsigned digits[N];
            int places[N], firsts[TRACKED];
            #pragma unroll
            for (int i = 0; i < N; ++i) {{
              digits[i] = (coopbench::ordered_bits<false>(keys[i]) >> {shift}) % DIGITS ^ FLIP;
            }}
            {before}
            Collective(temp.rank).RankKeys(digits, places, AsItIs{{}}, firsts);
            coopbench::copy(places, digits);
            {after}
            coopbench::copy(digits, ranks);
        """
        if prefixes:
            parameters.append(calls.span("prefixes", prefixes, INT32, writes=True))
            body += """
            #pragma unroll
            for (int i = 0; i < TRACKED; ++i) {
              const int digit = (tid * TRACKED + i) ^ FLIP;
              if (digit < coopbench::clamp(prefixes.size, DIGITS)) prefixes[digit] = firsts[i];
            }
            """
        return CppCall(tuple(parameters), aliases, body, storage="Shared")

    def simulate(
        self, knobs: Knobs, keys: Array, ranks: Array, begin_bit: Array | None = None, prefixes: Array | None = None
    ) -> None:
        shift = self.begin_bit if begin_bit is None else simulation.count(begin_bit, 8 * self.dtype.size - 1)
        every = np.arange(1 << self.bits)
        flip = every[-1] if self.descending else 0
        bits = simulation.ordered_bits(keys.ravel(), is_float=self.dtype.kind == "f", descending=False)
        digits = ((bits.astype(np.uint64) >> shift).astype(np.int64) % every.size) ^ flip
        places = simulation.positions(keys.shape, "warp_striped" if self.warp_striped else "blocked")
        order = np.lexsort((places.ravel(), digits))
        ranks.ravel()[order] = np.arange(keys.size)
        if prefixes is not None:
            prefixes[: every.size] = np.searchsorted(digits[order], every ^ flip)[: prefixes.size]


def _matches(knobs: Knobs) -> bool:
    return bool(knobs[ALGORITHM.name].startswith("match"))


def radix_rank(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    algorithm: str | None = None,
    *,
    radix_bits: int = 4,
    begin_bit: int = 0,
    descending: bool = False,
    warp_striped: bool = False,
    inner_scan: str | None = None,
    bank_size: str | None = None,
    parts: int | None = None,
    **options: Unpack[Options],
) -> Wrapper:
    """Each key's place in a stable sort by one digit: ``rank(keys, ranks, begin_bit=, prefixes=)``.

    The digit is ``radix_bits`` bits from ``begin_bit`` on, as `radix_sort` sees them. ``prefixes``, a shared
    or global int32 array, gets the place at which each digit's keys begin. Ties go by blocked order, or
    with ``warp_striped`` by the order that each warp's striped load gives, which the ``match`` algorithms rank faster.
    """
    key = parse_dtype(dtype)
    if key.kind in "cV":
        raise ValueError(f"radix_rank needs real scalar keys; got {key}. Rank one field or part at a time.")
    bits, begin = RADIX_BITS.parse(radix_bits), parse_choice("begin_bit", begin_bit, range(8 * key.size))
    flags = parse_flag("descending", descending), parse_flag("warp_striped", warp_striped)
    primitive = RadixRank(key, bits, begin, *flags)
    knobs = {"algorithm": algorithm, "inner_scan": inner_scan, "bank_size": bank_size, "parts": parts}
    return wrap(primitive, threads_per_block, items_per_thread, options, **knobs)
