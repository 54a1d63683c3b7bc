"""A sort in NumPy's order, whose algorithm is a knob: a sorting network in registers, radix or merge."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self, Unpack

from coopbench.primitives.build import calls
from coopbench.primitives.build.calls import Argument, CppCall
from coopbench.primitives.build.codegen import SCRATCH_ALIGNMENT
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.machine.targets import round_up
from coopbench.primitives.policy.knobs import FLAG, Knob, parse_flag
from coopbench.primitives.wrappers import simulation
from coopbench.primitives.wrappers.primitive import ELASTIC
from coopbench.primitives.wrappers.simulation import Array
from coopbench.primitives.wrappers.wrapper import Options, Threads, Wrapper, wrap
from coopbench.results.policy import Knobs

from .group import group_alias, group_bytes, shared_tile_bytes
from .merge_sort import UNROLL, MergeSort
from .radix_sort import BANK_SIZE, INNER_SCAN, MAX_TILE, MEMOIZE, RADIX_BITS, RadixSort
from .sort_base import SortBase

_ALGORITHMS = ("network", "radix", "merge")
_WORD_BYTES = 4

ALGORITHM = Knob(
    "sort_algorithm",
    "algorithm",
    dict.fromkeys(_ALGORITHMS, ""),
    default="network",
    searched=_ALGORITHMS,
    doc="`network` compares in registers, and suits many items a thread. `radix` does the same work on any keys, and "
    "suits large tiles. `merge` needs a power of two threads.",
)
MULTIPLY_ADD = Knob(
    "multiply_add",
    "multiply_add",
    FLAG,
    default=False,
    searched=(False, True),
    doc="The network finds most maxima as `a + b - min`, on the multiply-add pipe, which is otherwise idle.",
)
#: The algorithm that each of these knobs is for.
_USED_BY = {MULTIPLY_ADD: "network", RADIX_BITS: "radix"}
#: The knobs of CUB's sorts that `sort` does not offer.
_CUBS_DEFAULTS = {knob.name: knob.default for knob in (MEMOIZE, INNER_SCAN, BANK_SIZE, UNROLL)}


@dataclass(frozen=True)
class Sort(SortBase):
    name = "block.sort"
    workload = "sort"
    knobs: ClassVar[tuple[Knob, ...]] = (ALGORITHM, MULTIPLY_ADD, RADIX_BITS)
    _merge_sort: ClassVar[type[MergeSort]] = MergeSort

    @classmethod
    def of(cls, dtype: Any, value_dtype: Any, descending: bool, striped: bool, lanes: int | None = None) -> Self:
        key = parse_dtype(dtype)
        if key.kind not in "biuf":
            raise ValueError(f"sort needs keys that are integers or floats; got {key}. Use merge_sort.")
        value = None if value_dtype is None else parse_dtype(value_dtype)
        return cls(key, value, parse_flag("descending", descending), parse_flag("striped", striped), lanes=lanes)

    def scratch_bytes(self, knobs: Knobs) -> int:
        algorithm = knobs[ALGORITHM.name]
        if algorithm == "merge":
            return self._as_merge_sort.scratch_bytes(knobs)
        own = self._network_bytes(knobs) if algorithm == "network" else self._radix_bytes(knobs)
        return group_bytes(self.threads(knobs)) + own

    def objection(self, knobs: Knobs) -> str | None:
        threads = self.threads(knobs)
        algorithm = knobs[ALGORITHM.name]
        if algorithm == "merge" and threads.bit_count() != 1:
            return f'algorithm="merge" needs a power of two threads per block; got {threads}. Use algorithm="network".'
        if algorithm == "radix" and (tile := self.tile_size(knobs)) > MAX_TILE:
            return f'algorithm="radix" takes at most {MAX_TILE:,} items; got {tile:,}. Use a smaller tile.'
        return None

    def is_duplicate(self, knobs: Knobs) -> bool:
        idle = [knob for knob, algorithm in _USED_BY.items() if algorithm != knobs[ALGORITHM.name]]
        return any(knobs[knob.name] != knob.default for knob in idle)

    def suits_elastic_block(self, knobs: Knobs) -> bool:
        return knobs[ALGORITHM.name] == "network" and not self.striped

    def call(
        self, knobs: Knobs, keys: Argument, values: Argument | None = None, valid: Argument | None = None
    ) -> CppCall:
        algorithm = knobs[ALGORITHM.name]
        if algorithm == "merge":
            return self._as_merge_sort.call({**_CUBS_DEFAULTS, **knobs}, keys, values, valid)
        arrays = self._arrays(knobs, keys, values)
        aliases = f"""constexpr bool striped = {FLAG[self.striped]};
            {group_alias(self.lanes, is_elastic=ELASTIC in knobs)}
            using Collective = {self._network_class(knobs) if algorithm == "network" else self._radix_class(knobs)};"""
        names = ", ".join(array.name for array in arrays)
        body = f"Collective::sort(temp, tid, {names}, {'valid[0]' if valid else 'B * N'});"
        return CppCall((*arrays, *calls.counts(valid=valid)), self._aliases(knobs, aliases), body)

    def simulate(self, knobs: Knobs, keys: Array, values: Array | None = None, valid: Array | None = None) -> None:
        tile = keys.ravel()[: simulation.count(valid, keys.size)]
        order = simulation.stable_order(tile, is_float=self.dtype.kind == "f", descending=self.descending)
        self._permute(order, keys, values)

    @property
    def _as_merge_sort(self) -> MergeSort:
        return self._merge_sort(self.dtype, self.value_dtype, self.descending, self.striped, lanes=self.lanes)

    @property
    def _sorts_keys_as_words(self) -> bool:
        return self.value_dtype is None and self.dtype.size <= _WORD_BYTES

    def _network_class(self, knobs: Knobs) -> str:
        kind = "KeyNetworkSort<T" if self._sorts_keys_as_words else "IndexNetworkSort<T, Value"
        return f"coopbench::{kind}, N, descending, striped, {MULTIPLY_ADD.cpp(knobs)}, Group>"

    def _network_bytes(self, knobs: Knobs) -> int:
        threads = self.threads(knobs)
        tile = self.tile_size(knobs)
        if self._sorts_keys_as_words:
            sorting = self._ties_bytes(knobs) + round_up(_WORD_BYTES * (tile if threads > 32 else 1), 16)
            return max(sorting, shared_tile_bytes(tile if self.striped else 1, self.dtype.size))
        moved = shared_tile_bytes(tile, max(self.value_dtype.size if self.value_dtype else 0, _WORD_BYTES))
        ends = 2 * threads * (max(self.dtype.size, _WORD_BYTES) + _WORD_BYTES)
        return shared_tile_bytes(tile, self.dtype.size) + max(moved, ends)

    def _ties_bytes(self, knobs: Knobs) -> int:
        """Room to put zeros and NaNs aside."""
        return round_up(self.dtype.size * (self.tile_size(knobs) if self.dtype.kind == "f" else 1), 16)

    def _radix_class(self, knobs: Knobs) -> str:
        cub = RadixSort.cub_class({**knobs, **_CUBS_DEFAULTS}, "T", "Value")
        return f"coopbench::BlockRadixSort<{cub}, T, N, descending, striped, Group>"

    def _radix_bytes(self, knobs: Knobs) -> int:
        cub = RadixSort(self.dtype, self.value_dtype).scratch_bytes({**knobs, **_CUBS_DEFAULTS})
        return self._ties_bytes(knobs) + cub + SCRATCH_ALIGNMENT


def sort(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    algorithm: str | None = None,
    *,
    value_dtype: Any = None,
    descending: bool = False,
    striped: bool = False,
    multiply_add: bool | None = None,
    radix_bits: int | None = None,
    **options: Unpack[Options],
) -> Wrapper:
    """Sort a tile of integers or floats, stably and in place: ``sort(keys, values, valid=n)``.

    The two zeros are equal, and NaN is the largest key. Every ``algorithm`` gives the same bits.
    ``striped`` is the output's arrangement.
    """
    primitive = Sort.of(dtype, value_dtype, descending, striped)
    knobs = {"algorithm": algorithm, "multiply_add": multiply_add, "radix_bits": radix_bits}
    return wrap(primitive, threads_per_block, items_per_thread, options, **knobs)
