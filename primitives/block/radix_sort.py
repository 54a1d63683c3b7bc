"""cub::BlockRadixSort."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, Unpack

from coopbench.results.policy import Knobs

from .. import calls
from ..calls import Argument, Call
from ..dtypes import parse_dtype
from ..knobs import FLAG, ITEMS, Knob, parse_flag, thread_count, tile_size
from ..wrapper import Options, Threads, Wrapper, wrap
from .scan import SCAN_ALGORITHMS, is_duplicate_scan, raking_bytes
from .sort import Sort
from .transfer import exchange_bytes

MAX_TILE = 65535

RADIX_BITS = Knob(
    "radix_bits",
    "radix_bits",
    range(1, 13),
    default=4,
    searched=range(3, 9),
    doc="Key bits sorted in each pass. Every further bit doubles the counters in shared memory.",
)
MEMOIZE = Knob("memoize", "memoize", FLAG, True, (True, False), "Keeps the counters in registers during their scan.")
INNER_SCAN = Knob(
    "inner_scan",
    "inner_scan",
    SCAN_ALGORITHMS,
    "warp_scans",
    tuple(SCAN_ALGORITHMS),
    "The scan of the counters.",
)
BANK_SIZE = Knob(
    "bank_size",
    "bank_size",
    {"four_byte": "cudaSharedMemBankSizeFourByte", "eight_byte": "cudaSharedMemBankSizeEightByte"},
    default="four_byte",
    searched=("four_byte", "eight_byte"),
    doc="Packs the counters into 32-bit or 64-bit words.",
)


def rank_bytes(knobs: Knobs) -> int:
    """The scratch of cub::BlockRadixRank: a column of packed 16-bit counters for each thread."""
    threads, word = thread_count(knobs), 8 if knobs[BANK_SIZE.name] == "eight_byte" else 4
    lanes = max(2 ** knobs[RADIX_BITS.name] * 2 // word, 1) + 1
    return int(lanes * threads * word + raking_bytes(threads, word, raking=knobs[INNER_SCAN.name] != "warp_scans"))


@dataclass(frozen=True)
class RadixSort(Sort):
    begin_bit: int = 0
    end_bit: int | None = None

    name = "block.radix_sort"
    workload = "radix_sort"
    knobs = (RADIX_BITS, MEMOIZE, INNER_SCAN, BANK_SIZE)

    def __post_init__(self) -> None:
        bits = self.begin_bit, self._end_bit
        if not all(isinstance(bit, Integral) for bit in bits) or not 0 <= bits[0] < bits[1] <= self._key_bits:
            raise ValueError(
                f"begin_bit={bits[0]!r} and end_bit={bits[1]!r} are not a range of {self.dtype}'s bits. "
                f"Use integers with 0 <= begin_bit < end_bit <= {self._key_bits}."
            )

    @property
    def _key_bits(self) -> int:
        return 8 * self.dtype.size

    @property
    def _end_bit(self) -> int:
        return self._key_bits if self.end_bit is None else self.end_bit

    def scratch_bytes(self, knobs: Knobs) -> int:
        return max(rank_bytes(knobs), exchange_bytes(thread_count(knobs), knobs[ITEMS.name], self._widest))

    def objection(self, knobs: Knobs) -> str | None:
        if (tile := tile_size(knobs)) > MAX_TILE:
            return (
                f"radix_sort counts in 16 bits, so its tile is at most {MAX_TILE:,}; got {tile:,}. Use a smaller tile."
            )
        return None

    def is_duplicate(self, knobs: Knobs) -> bool:
        return is_duplicate_scan(knobs[INNER_SCAN.name], thread_count(knobs))

    def call(
        self,
        knobs: Knobs,
        keys: Argument,
        values: Argument | None = None,
        valid: Argument | None = None,
        begin_bit: Argument | None = None,
        end_bit: Argument | None = None,
    ) -> Call:
        arrays = self._arrays(knobs, keys, values)
        tuning = ", ".join(knob.cpp(knobs) for knob in self.knobs)
        begin = f"coopbench::clamp(begin_bit[0], {self._key_bits})" if begin_bit else int(self.begin_bit)
        end = f"coopbench::clamp(end_bit[0], {self._key_bits})" if end_bit else int(self._end_bit)
        method = "SortDescending" if self.descending else "Sort"
        # The sort is stable, so padding stays behind real keys that equal it.
        body = f"""
            {"coopbench::pad(keys, tid, B, valid[0], coopbench::last_radix_key<T, descending>());" if valid else ""}
            const int begin = {begin}, end = {end};
            if (begin < end) Collective(temp).{method}({", ".join(array.name for array in arrays)}, begin, end);
        """
        parameters = *arrays, *calls.counts(valid=valid, begin_bit=begin_bit, end_bit=end_bit)
        return Call(parameters, self._aliases(knobs, f"cub::BlockRadixSort<T, X, N, Value, {tuning}, Y, Z>"), body)


def radix_sort(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    *,
    value_dtype: Any = None,
    descending: bool = False,
    begin_bit: int = 0,
    end_bit: int | None = None,
    radix_bits: int | None = None,
    memoize: bool | None = None,
    inner_scan: str | None = None,
    bank_size: str | None = None,
    **options: Unpack[Options],
) -> Wrapper:
    """Sort a tile by its keys' bits, stably and in place: ``sort(keys, values, valid=n)``.

    Only bits ``begin_bit`` to ``end_bit - 1`` count. A call may pass its own range, by the same names.
    """
    values = None if value_dtype is None else parse_dtype(value_dtype)
    primitive = RadixSort(parse_dtype(dtype), values, parse_flag("descending", descending), begin_bit, end_bit)
    knobs = {"radix_bits": radix_bits, "memoize": memoize, "inner_scan": inner_scan, "bank_size": bank_size}
    return wrap(primitive, threads_per_block, items_per_thread, options, **knobs)
