"""cub::BlockRadixSort."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Unpack

import numpy as np

from coopbench.primitives.build import calls
from coopbench.primitives.build.calls import Argument, CppCall
from coopbench.primitives.items import structs
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.primitives.policy.knobs import FLAG, ITEMS, Knob, parse_flag, thread_count, tile_size
from coopbench.primitives.wrappers import simulation
from coopbench.primitives.wrappers.simulation import Array
from coopbench.primitives.wrappers.wrapper import Options, Threads, Wrapper, wrap
from coopbench.results.policy import Knobs

from .scan import SCAN_ALGORITHMS, is_duplicate_scan, raking_bytes
from .sort_base import SortBase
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
MEMOIZE = Knob(
    "memoize", "memoize", FLAG, True, (True, False), "Keeps the counters in registers during their scan.", minor=True
)
INNER_SCAN = Knob(
    "inner_scan",
    "inner_scan",
    SCAN_ALGORITHMS,
    "warp_scans",
    tuple(SCAN_ALGORITHMS),
    "The scan of the counters.",
    minor=True,
)
BANK_SIZE = Knob(
    "bank_size",
    "bank_size",
    {"four_byte": "cudaSharedMemBankSizeFourByte", "eight_byte": "cudaSharedMemBankSizeEightByte"},
    default="four_byte",
    searched=("four_byte", "eight_byte"),
    doc="Packs the counters into 32-bit or 64-bit words.",
    minor=True,
)


def rank_bytes(knobs: Knobs) -> int:
    """The scratch of cub::BlockRadixRank: a column of packed 16-bit counters for each thread."""
    threads, word = thread_count(knobs), 8 if knobs[BANK_SIZE.name] == "eight_byte" else 4
    lanes = max(2 ** knobs[RADIX_BITS.name] * 2 // word, 1) + 1
    return int(lanes * threads * word + raking_bytes(threads, word, raking=knobs[INNER_SCAN.name] != "warp_scans"))


@dataclass(frozen=True)
class RadixSort(SortBase):
    begin_bit: int = 0
    end_bit: int | None = None

    name = "block.radix_sort"
    workload = "radix_sort"
    knobs = (RADIX_BITS, MEMOIZE, INNER_SCAN, BANK_SIZE)

    def __post_init__(self) -> None:
        if self.dtype.kind == "c":
            raise ValueError(f"radix_sort has no order for {self.dtype}. Use merge_sort.")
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
    ) -> CppCall:
        arrays = self._arrays(knobs, keys, values)
        begin = f"coopbench::clamp(begin_bit[0], {self._key_bits})" if begin_bit else int(self.begin_bit)
        end = f"coopbench::clamp(end_bit[0], {self._key_bits})" if end_bit else int(self._end_bit)
        method = "SortDescending" if self.descending else "Sort"
        if self.striped:
            method += "BlockedToStriped"
        # The sort is stable, so padding stays behind real keys that equal it.
        body = f"""
            {"coopbench::pad(keys, tid, B, valid[0], coopbench::last_radix_key<T, descending>());" if valid else ""}
            const int begin = {begin}, end = {end};
            // With no bits to sort by, one pass over none still arranges the output.
            const int from = begin < end ? begin : 0, to = begin < end ? end : 0;
            Collective(temp).{method}({", ".join(array.name for array in arrays)}, from, to);
        """
        aliases = f"using Collective = {self.cub_class(knobs, 'T', 'Value')};"
        parameters = *arrays, *calls.counts(valid=valid, begin_bit=begin_bit, end_bit=end_bit)
        return CppCall(parameters, self._aliases(knobs, aliases), body)

    @classmethod
    def cub_class(cls, knobs: Knobs, key: str, value: str) -> str:
        tuning = ", ".join(knob.cpp(knobs) for knob in cls.knobs)
        return f"cub::BlockRadixSort<{key}, X, N, {value}, {tuning}, Y, Z>"

    def simulate(
        self,
        knobs: Knobs,
        keys: Array,
        values: Array | None = None,
        valid: Array | None = None,
        begin_bit: Array | None = None,
        end_bit: Array | None = None,
    ) -> None:
        begin = self.begin_bit if begin_bit is None else simulation.count(begin_bit, self._key_bits)
        end = self._end_bit if end_bit is None else simulation.count(end_bit, self._key_bits)
        bits = self._ordered(keys.ravel()[: simulation.count(valid, keys.size)], self.dtype)
        self._permute(np.argsort(bits & max((1 << end) - (1 << begin), 0), kind="stable"), keys, values)

    def _ordered(self, keys: Array, dtype: ItemType) -> Array:
        return simulation.ordered_bits(keys, is_float=dtype.kind == "f", descending=self.descending)


@dataclass(frozen=True)
class RadixSortByFields(RadixSort):
    """One stable sort for each field, the least significant first, with the struct as its value.

    CUB's decomposer needs references to the fields, which a packed struct cannot give.
    """

    fields: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if (self.begin_bit, self.end_bit) != (0, None):
            raise ValueError("a bit range is for scalar keys. Choose a struct's part with fields= alone.")
        if not self.fields:
            raise ValueError(f"radix_sort needs fields= to order a struct, such as {self.dtype.numpy.names!r}.")
        self._key_fields()

    def _key_fields(self) -> list[tuple[ItemType, int]]:
        """The type and offset of each field, the least significant first."""
        found = []
        for path in reversed(self.fields):
            kind, offset = self.dtype.numpy, 0
            for name in path.split(".") if path not in (kind.names or ()) else [path]:
                members = {member: (inner, start) for member, inner, start in structs.fields(kind)}
                if name not in members:
                    raise ValueError(f"fields= names {path!r}, which {self.dtype} does not have. Use its field names.")
                kind, offset = members[name][0], offset + members[name][1]
            if kind.names or kind.subdtype or kind.kind == "c":
                raise ValueError(
                    f"field {path!r} is {kind}, and a key must be a real scalar. Name one, as 'outer.inner'."
                )
            found.append((parse_dtype(kind), offset))
        return found

    @property
    def _widest(self) -> int:
        # A struct and its value travel as one item, which may be padded.
        return self.dtype.size + (self.value_dtype.size + 16 if self.value_dtype else 0)

    def call(  # type: ignore[override]
        self, knobs: Knobs, keys: Argument, values: Argument | None = None, valid: Argument | None = None
    ) -> CppCall:
        fields = self._key_fields()
        digits = max((kind for kind, _ in fields), key=lambda kind: kind.size).unsigned
        aliases = f"""using Digits = {digits.cpp};
            struct Pair {{ T key; {"Value value;" if values else ""} }};
            using Collective = {self.cub_class(knobs, "Digits", "Pair")};"""

        def each(statement: str) -> str:
            return f"\n#pragma unroll\nfor (int i = 0; i < N; ++i) {{ {statement} }}\n"

        passes = []
        for number, (kind, at) in enumerate(fields, 1):
            field = f"coopbench::field<{kind.cpp}, {at}>(pairs[i].key)"
            code = each(f"digits[i] = coopbench::ordered_bits<descending>({field});")
            if valid:
                code += "coopbench::pad(digits, tid, B, valid[0], Digits(~Digits(0)));\n"
            method = "SortBlockedToStriped" if self.striped and number == len(fields) else "Sort"
            passes.append(f"{code}Collective(temp).{method}(digits, pairs, 0, {8 * kind.size});")
        body = "Digits digits[N]; Pair pairs[N];"
        body += each("pairs[i].key = keys[i]; pairs[i].value = values[i];" if values else "pairs[i].key = keys[i];")
        body += "\nsync();".join(passes)
        body += each("keys[i] = pairs[i].key; values[i] = pairs[i].value;" if values else "keys[i] = pairs[i].key;")
        parameters = *self._arrays(knobs, keys, values), *calls.counts(valid=valid)
        return CppCall(parameters, self._aliases(knobs, aliases), body)

    def simulate(  # type: ignore[override]
        self, knobs: Knobs, keys: Array, values: Array | None = None, valid: Array | None = None
    ) -> None:
        tile = keys.ravel()[: simulation.count(valid, keys.size)]
        columns = [self._ordered(tile.getfield(kind.numpy, offset), kind) for kind, offset in self._key_fields()]
        self._permute(np.lexsort(columns), keys, values)


def radix_sort(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    *,
    value_dtype: Any = None,
    descending: bool = False,
    striped: bool = False,
    fields: str | Sequence[str] = (),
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
    Struct keys are ordered by ``fields``, the most significant first. ``striped`` is the output's arrangement.
    """
    values = None if value_dtype is None else parse_dtype(value_dtype)
    key, flags = parse_dtype(dtype), (parse_flag("descending", descending), parse_flag("striped", striped))
    if key.is_struct or fields:
        names = (fields,) if isinstance(fields, str) else tuple(map(str, fields))
        primitive: RadixSort = RadixSortByFields(key, values, *flags, begin_bit, end_bit, names)
    else:
        primitive = RadixSort(key, values, *flags, begin_bit, end_bit)
    knobs = {"radix_bits": radix_bits, "memoize": memoize, "inner_scan": inner_scan, "bank_size": bank_size}
    return wrap(primitive, threads_per_block, items_per_thread, options, **knobs)
