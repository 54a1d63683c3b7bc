"""cub::BlockLoad and cub::BlockStore."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self, Unpack

import numpy as np

from coopbench.primitives.build import calls
from coopbench.primitives.build.calls import Argument, CppCall, Parameter
from coopbench.primitives.build.codegen import assert_statement
from coopbench.primitives.frontends.traits import CHECKS_DATA, RUN, Arrangement, Traits
from coopbench.primitives.items import fp8, structs
from coopbench.primitives.items.dtypes import INT32, ItemType, parse_dtype
from coopbench.primitives.machine.targets import round_up
from coopbench.primitives.policy.knobs import FLAG, ITEMS, Knob, enum, thread_count, tile_size
from coopbench.primitives.wrappers import simulation
from coopbench.primitives.wrappers.primitive import Primitive
from coopbench.primitives.wrappers.simulation import Array
from coopbench.primitives.wrappers.wrapper import Options, Threads, Wrapper, wrap
from coopbench.results.policy import Knobs

_BLOCKED = ("direct", "vectorize", "transpose", "warp_transpose", "warp_transpose_timesliced")
_VECTOR_STRIPED = "vector_striped"
_ARRANGEMENTS: dict[str, Arrangement] = {"striped": "striped", "vector_striped": "vector_striped"}
_VECTOR_BYTES = 16
_ALGORITHM_DOC = (
    "`direct` suits few items. `vectorize` uses accesses of up to 16 bytes where the tile is full and aligned. The "
    "transposes coalesce through shared memory; the `warp_` ones need a multiple of 32 threads. `striped` "
    "changes the arrangement: slot `i` of thread `t` is item `i * threads + t`. `vector_striped` "
    "leaves the arrangement to coopbench, which stripes runs of up to 16 bytes, each one access where the array is "
    "aligned, unless another wrapper of the kernel needs a blocked tile."
)

LOAD_ALGORITHM = Knob(
    "load_algorithm",
    "algorithm",
    enum("BLOCK_LOAD_", *_BLOCKED, "striped") | {_VECTOR_STRIPED: ""},
    "direct",
    _BLOCKED,
    _ALGORITHM_DOC,
)
STORE_ALGORITHM = Knob(
    "store_algorithm",
    "algorithm",
    enum("BLOCK_STORE_", *_BLOCKED, "striped") | {_VECTOR_STRIPED: ""},
    "direct",
    _BLOCKED,
    "As for a load.",
)
LOAD_MODIFIER = Knob(
    "load_modifier",
    "cache_modifier",
    enum("LOAD_", "default", "ca", "cg", "cs", "cv", "ldg", "volatile"),
    default="default",
    searched=("default", "cg", "cs"),
    doc="The PTX cache operator. `ldg` needs global memory that the kernel never writes.",
    minor=True,
)
STORE_MODIFIER = Knob(
    "store_modifier",
    "cache_modifier",
    enum("STORE_", "default", "wb", "cg", "cs", "wt", "volatile"),
    default="default",
    searched=("default", "cg", "cs"),
    doc="The PTX cache operator. Any but `default` turns `vectorize` into `direct`.",
    minor=True,
)


def exchange_bytes(threads: int, items: int, item_bytes: int) -> int:
    """The scratch of cub::BlockExchange, which pads against bank conflicts."""
    count = threads * items
    return round_up((count + (count // 32 if items > 4 and items.bit_count() == 1 else 0)) * item_bytes, 16)


@dataclass(frozen=True)
class _Transfer(Primitive):
    """`dtype` is the type in memory, since that decides the speed, and `local` the type in registers."""

    local: ItemType | None = None

    workload = "copy"
    takes_fp8 = True
    _role: ClassVar[Literal["load", "store"]]
    _cub_class: ClassVar[str]
    _cub_iterator: ClassVar[str]

    @classmethod
    def of(cls, dtype: Any, memory_dtype: Any, lanes: int | None = None) -> Self:
        local, memory = parse_dtype(dtype), parse_dtype(dtype if memory_dtype is None else memory_dtype)
        if local != memory and not (local.is_real and memory.is_real):
            raise ValueError(f"{local} and {memory} do not convert. memory_dtype= is for integers and floats.")
        return cls(memory, None if local == memory else local, lanes=lanes)

    @property
    def dtype_in_registers(self) -> ItemType:
        return self.local or self.dtype

    @property
    def _moved(self) -> ItemType:
        # CUB vectorizes half and FP8 types only as integers.
        return self.dtype.unsigned if self.dtype.kind == "f" and self.dtype.size <= 2 else self.dtype

    def _items(self, knobs: Knobs, items: Argument, *, writes: bool) -> Parameter:
        local = self.dtype_in_registers
        return calls.items("items", items, local, knobs[ITEMS.name], writes=writes, seen_as=self.local or self._moved)

    def _positions(self, knobs: Knobs, items: Array) -> Array:
        if self._algorithm(knobs) == _VECTOR_STRIPED:
            return simulation.positions_in_runs(items.shape, self._run(knobs))
        return simulation.positions(items.shape, "striped" if self._algorithm(knobs) == "striped" else "blocked")

    def _algorithm(self, knobs: Knobs) -> str:
        return str(knobs[self.knobs[0].name])

    def _run(self, knobs: Knobs) -> int:
        count = knobs[ITEMS.name]
        return int(knobs.get(RUN) or min(count & -count, max(_VECTOR_BYTES // self.dtype.size, 1)))

    def traits(self, knobs: Knobs) -> Traits:
        arrangement = _ARRANGEMENTS.get(self._algorithm(knobs), "blocked")
        return replace(
            super().traits(knobs), role=self._role, takes=arrangement, gives=arrangement, run=self._run(knobs)
        )

    def pipeline(self) -> tuple[Primitive, ...]:
        return (Load(self.dtype), Store(self.dtype)) if self.workload else (self,)

    def scratch_bytes(self, knobs: Knobs) -> int:
        algorithm = self._algorithm(knobs)
        if "transpose" not in algorithm:
            return 0
        threads = 32 if algorithm.endswith("timesliced") else self.threads(knobs)
        # A guarded store keeps its count beside the tile, and a warp's tile has a spare item.
        spare = 16 + 2 * self.dtype.size if self.lanes else 16
        return exchange_bytes(threads, knobs[ITEMS.name], self.dtype.size) + spare

    def objection(self, knobs: Knobs) -> str | None:
        algorithm, threads = self._algorithm(knobs), thread_count(knobs)
        if algorithm == _VECTOR_STRIPED and not self.dtype.is_real:
            return f'{algorithm} moves integers and floats; got {self.dtype}. Use algorithm="striped".'
        if algorithm.startswith("warp_") and threads % 32:
            nearest = " or ".join(str(n) for n in (threads // 32 * 32, round_up(threads, 32)) if n)
            return (
                f"{algorithm} needs a multiple of 32 threads per block; got {threads}. "
                f'Use {nearest}, or algorithm="transpose".'
            )
        return None

    def is_duplicate(self, knobs: Knobs) -> bool:
        algorithm = self._algorithm(knobs)
        if algorithm == "vectorize":
            return not self._vectorizes(knobs)
        # With one warp, the three transposes move the same items through the same memory.
        return thread_count(knobs) == 32 and algorithm in ("transpose", "warp_transpose_timesliced")

    def suits_elastic_block(self, knobs: Knobs) -> bool:
        return self._algorithm(knobs) in ("direct", "vectorize", "warp_transpose")

    def _vectorizes(self, knobs: Knobs) -> bool:
        return bool(knobs[ITEMS.name] % 2 == 0 or self._own_vector_bytes(knobs))

    def _own_vector_bytes(self, knobs: Knobs) -> int | None:
        """The widest access that a thread's items fill, if CUB's own would be narrower."""
        widest = math.gcd(knobs[ITEMS.name] * self.dtype.size, _VECTOR_BYTES)
        of_cub = 4 * self.dtype.size if self.dtype.kind in "biuf" else max(structs.word_bytes(self.dtype.numpy), 4)
        return widest if widest > of_cub else None

    def carries_over(self, measured: Knobs, knobs: Knobs) -> bool:
        # The warps of a timesliced transpose take turns, so its time and its code grow with the tile.
        if self._algorithm(knobs).endswith("timesliced"):
            return tile_size(knobs) <= tile_size(measured)
        # Without a transpose, coalescing gets worse with every item that a thread takes.
        return "transpose" in self._algorithm(knobs) or bool(measured[ITEMS.name] % knobs[ITEMS.name] == 0)

    def _aliases(self, knobs: Knobs) -> str:
        algorithm, modifier = self.knobs
        iterator = "T*" if knobs[modifier.name] == "default" else f"{self._cub_iterator}<{modifier.cpp(knobs)}, T>"
        is_cubs = self._algorithm(knobs) != _VECTOR_STRIPED
        stripes = f"coopbench::VectorStripes<T, N, B, {self._run(knobs)}, {FLAG[self._is_packed(knobs)]}>"
        collective = self._cub_class.format(algorithm.cpp(knobs)) if is_cubs else stripes
        return f"""
            using T = {self._moved.cpp};
            constexpr int N = {knobs[ITEMS.name]};
            using Collective = {collective};
            using Iterator = {iterator};
        """

    def _if_dense(self, knobs: Knobs, array: Parameter, whole: str, transfer: str) -> str:
        """A row of a sliced or permuted array often has no gaps, though its type does not say so."""
        if array.kind == "span" or self._algorithm(knobs) != "vectorize" or not self._vectorizes(knobs):
            return ""
        return f"if ({array.name}.stride == sizeof(T) && {whole}) Collective(temp).{transfer}; else"

    def _own_vectors(self, knobs: Knobs) -> str | None:
        """The class that `vectorize` tries before CUB's."""
        size = self._tries_own_vectors(knobs) and self._own_vector_bytes(knobs)
        return f"coopbench::Vectors<T, N, B, {size}, false, {FLAG[self._is_packed(knobs)]}>" if size else None

    def _tries_own_vectors(self, knobs: Knobs) -> bool:
        is_vectorized = self._algorithm(knobs) == "vectorize" and self._vectorizes(knobs)
        return is_vectorized and bool(self._own_vector_bytes(knobs))

    def _is_packed(self, knobs: Knobs) -> bool:
        """Whether its items stay in words, which saves instructions. Other transfers would need more registers."""
        is_striped = self._algorithm(knobs) == _VECTOR_STRIPED
        if not (is_striped or self._tries_own_vectors(knobs)):
            return False
        if self._moved != self.dtype and self.dtype_in_registers.name == "float32":
            return self.dtype.is_fp8 or (is_striped and self._role == "load")
        return self.dtype.kind in "cV"

    def _as_stored(self, array: str) -> str:
        return f"reinterpret_cast<{self.dtype.cpp} (&)[N]>({array})"

    def _converting(self, knobs: Knobs, source: str, target: str) -> str:
        return f"coopbench::{'convert_all' if self._is_packed(knobs) else 'convert_each'}({source}, {target});"

    @staticmethod
    def _iterator(array: Parameter) -> str:
        if array.kind == "span":
            return f"Iterator({array.name}.data)"
        return f"coopbench::Strided<T, Iterator>{{reinterpret_cast<char*>({array.name}.data), {array.name}.stride}}"


@dataclass(frozen=True)
class Load(_Transfer):
    name = "block.load"
    knobs = (LOAD_ALGORITHM, LOAD_MODIFIER)
    _role = "load"
    _cub_class = "cub::BlockLoad<T, X, N, {}, Y, Z>"
    _cub_iterator = "cub::CacheModifiedInputIterator"

    def call(self, knobs: Knobs, src: Argument, items: Argument, fill: Argument | None = None) -> CppCall:
        source = calls.span("src", src, self.dtype, writes=False, seen_as=self._moved, may_convert=self.dtype.is_real)
        fills = calls.scalars(self.dtype_in_registers, self.local or self._moved, fill=fill)
        parameters = source, self._items(knobs, items, writes=True), *fills
        target, padding = ("raw", "T{}") if self.local else ("items", "fill[0]" if fill else "T{}")
        needs_fill = "result < B * N"
        if fill and self.local and self._is_packed(knobs):
            # A zero, or a half type's infinity, can go through the type in memory.
            padding = f"coopbench::bit_cast<T>(coopbench::convert<{self.dtype.cpp}>(fill[0]))"
            needs_fill += " && fill[0] != 0 && !(sizeof(T) == 2 && isinf(fill[0]))"
        body = f"""
            {"T raw[N];" if self.local else ""}
            result = coopbench::clamp(src.size, B * N);
        """
        if CHECKS_DATA in knobs:
            body += assert_statement("src.size <= B * N", self._overflow_message(knobs))
        by_cub = f"""
            const auto from = {self._iterator(source)};
            {self._if_dense(knobs, source, "src.size >= B * N", f"Load(Iterator(src.data), {target})")}
            if (src.size >= B * N) Collective(temp).Load(from, {target});
            else Collective(temp).Load(from, {target}, result, {padding});
        """
        own_load = f"load<{LOAD_MODIFIER.cpp(knobs)}>(src, tid, {target}, {padding}"
        if self._algorithm(knobs) == _VECTOR_STRIPED:
            body += f"Collective::{own_load});"
        elif vectors := self._own_vectors(knobs):
            body += f"{vectors}::{own_load}, [&](T (&{target})[N]) {{ {by_cub} }});"
        else:
            body += by_cub
        if self.local:
            body += self._converting(knobs, self._as_stored("raw"), "items")
        if self.local and fill:
            # The fill keeps the precision of the registers.
            positions = {"striped": "i * B + tid", _VECTOR_STRIPED: "Collective::position(tid, i)"}
            body += f"""
            if ({needs_fill}) {{
              #pragma unroll
              for (int i = 0; i < N; ++i) {{
                if ({positions.get(self._algorithm(knobs), "tid * N + i")} >= result) items[i] = fill[0];
              }}
            }}
            """
        return CppCall(parameters, self._aliases(knobs), body, result=INT32)

    def _overflow_message(self, knobs: Knobs) -> str:
        return (
            f"{self.name} was given a slice of more than its tile's {self.tile_size(knobs):,} items, and nothing reads "
            "the rest. Give it a larger tile_size, or loop over the slice's tiles."
        )

    def simulate(self, knobs: Knobs, src: Array, items: Array, fill: Array | None = None) -> int:
        if CHECKS_DATA in knobs and src.size > items.size:
            raise ValueError(self._overflow_message(knobs))
        positions = self._positions(knobs, items)
        items[:] = np.zeros_like(items) if fill is None else fill
        items[positions < src.size] = fp8.astype(src[positions[positions < src.size]], items.dtype)
        return min(src.size, items.size)


@dataclass(frozen=True)
class Store(_Transfer):
    name = "block.store"
    knobs = (STORE_ALGORITHM, STORE_MODIFIER)
    _role = "store"
    _cub_class = "cub::BlockStore<T, X, N, {}, Y, Z>"
    _cub_iterator = "cub::CacheModifiedOutputIterator"

    def _vectorizes(self, knobs: Knobs) -> bool:
        count = knobs[ITEMS.name]
        has_vectors = count == 2 or count % 4 == 0 or self._own_vector_bytes(knobs)
        return bool(has_vectors and knobs[STORE_MODIFIER.name] == "default")

    def call(self, knobs: Knobs, dst: Argument, items: Argument) -> CppCall:
        target = calls.span("dst", dst, self.dtype, writes=True, seen_as=self._moved, may_convert=self.dtype.is_real)
        whole = "dst.size >= B * N"
        if self._algorithm(knobs) == "vectorize" and self._vectorizes(knobs):
            # CUB 3.0 vectorizes stores without checking alignment, so a slice like x[1:] would fault.
            whole += " && reinterpret_cast<size_t>(dst.data) % (sizeof(T) * (N == 2 ? 2 : 4)) == 0"
        # The transposing stores permute what they are given.
        body = "T outgoing[N];"
        body += (
            self._converting(knobs, "items", self._as_stored("outgoing"))
            if self.local
            else "coopbench::copy(items, outgoing);"
        )
        by_cub = f"""
            const auto to = {self._iterator(target)};
            {self._if_dense(knobs, target, whole, "Store(Iterator(dst.data), outgoing)")}
            if ({whole}) Collective(temp).Store(to, outgoing);
            else Collective(temp).Store(to, outgoing, coopbench::clamp(dst.size, B * N));
        """
        own_store = f"store<{STORE_MODIFIER.cpp(knobs)}>(dst, tid, outgoing"
        if self._algorithm(knobs) == _VECTOR_STRIPED:
            body += f"Collective::{own_store});"
        elif vectors := self._own_vectors(knobs):
            body += f"{vectors}::{own_store}, [&](T (&outgoing)[N]) {{ {by_cub} }});"
        else:
            body += by_cub
        return CppCall((target, self._items(knobs, items, writes=False)), self._aliases(knobs), body)

    def simulate(self, knobs: Knobs, dst: Array, items: Array) -> None:
        positions = self._positions(knobs, items)
        dst[positions[positions < dst.size]] = fp8.astype(items[positions < dst.size], dst.dtype)


class BetweenTransfers(Primitive):
    """A collective whose workload loads a tile, works on it, and stores it."""

    def pipeline(self) -> tuple[Primitive, ...]:
        return (Load(self.dtype), self, Store(self.dtype)) if self.workload else (self,)


def load(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    algorithm: str | None = None,
    *,
    cache_modifier: str | None = None,
    memory_dtype: Any = None,
    **options: Unpack[Options],
) -> Wrapper:
    """Load a tile from the start of a 1-D array: ``valid = load(src, items, fill)``.

    The call returns how many items were there. The slots past them get ``fill``, and collectives count those as
    items. With no ``fill`` they get zeros, and collectives leave them out.
    With ``memory_dtype``, ``src`` has that type and its items are converted to ``dtype``.
    """
    primitive = Load.of(dtype, memory_dtype)
    return wrap(
        primitive,
        threads_per_block,
        items_per_thread,
        options,
        algorithm=algorithm,
        cache_modifier=cache_modifier,
    )


def store(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    algorithm: str | None = None,
    *,
    cache_modifier: str | None = None,
    memory_dtype: Any = None,
    **options: Unpack[Options],
) -> Wrapper:
    """Store a tile at the start of a 1-D array: ``store(dst, items)``.

    Nothing is written past the end of ``dst``, and ``items`` stay as they were.
    With ``memory_dtype``, ``dst`` has that type and the items are converted to it.
    """
    primitive = Store.of(dtype, memory_dtype)
    return wrap(
        primitive,
        threads_per_block,
        items_per_thread,
        options,
        algorithm=algorithm,
        cache_modifier=cache_modifier,
    )
