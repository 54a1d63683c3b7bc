"""The best items of each logical warp's own array. include/halving_topk.cuh has the algorithm."""

from dataclasses import dataclass
from typing import Any, Unpack

from coopbench.primitives.block.group import shared_tile_bytes
from coopbench.primitives.block.sort import MULTIPLY_ADD
from coopbench.primitives.block.topk import parse_key, result_arrays
from coopbench.primitives.build import calls
from coopbench.primitives.build.calls import Argument, CppCall
from coopbench.primitives.items.dtypes import INT32
from coopbench.primitives.machine.targets import round_up
from coopbench.primitives.policy.knobs import FLAG, ITEMS, Knob, parse_flag, thread_count
from coopbench.primitives.policy.rules import WARP
from coopbench.primitives.wrappers import simulation
from coopbench.primitives.wrappers.primitive import Primitive
from coopbench.primitives.wrappers.simulation import Array
from coopbench.primitives.wrappers.wrapper import Options, Threads, Wrapper, wrap
from coopbench.results.policy import Knobs

from .lanes import parse_lanes

#: Positions in the array have 16 bits.
MAX_LENGTH = 65_000
_CHUNK_SIZES = 1, 2, 4, 8, 16, 32

CHUNK_ITEMS = Knob(
    "chunk_items",
    "chunk_items",
    {size: str(size) for size in _CHUNK_SIZES},
    default=8,
    searched=_CHUNK_SIZES,
    doc="Consecutive items that rank as one in the pass over the array. Each doubling halves the sorting in that pass, "
    "and adds a round after it.",
)


@dataclass(frozen=True)
class ArrayTopK(Primitive):
    largest: bool = True

    name = "warp.array_topk"
    knobs = (CHUNK_ITEMS, MULTIPLY_ADD)
    fixed_tile = True

    def scratch_bytes(self, knobs: Knobs) -> int:
        return shared_tile_bytes(self.tile_size(knobs), INT32.size)

    def objection(self, knobs: Knobs) -> str | None:
        if (threads := thread_count(knobs)) % WARP:
            whole = round_up(threads, WARP)
            return f"array_topk needs a multiple of {WARP} threads per block; got {threads}. Use {whole}."
        return None

    def call(self, knobs: Knobs, src: Argument, keys: Argument, indices: Argument) -> CppCall:
        parameters = calls.span("src", src, self.dtype, writes=False), *result_arrays(self.dtype, keys, indices)
        aliases = f"""
            {self._key_declarations()}
            using Collective = coopbench::HalvingTopK<
                {self.dtype.cpp}, {knobs[ITEMS.name]}, B, {CHUNK_ITEMS.cpp(knobs)},
                {FLAG[self.largest]}, {MULTIPLY_ADD.cpp(knobs)}, KeyOf>;
        """
        # The barriers let any lane write `src` before the call, and read the results after it.
        body = """
            __syncwarp();
            result = Collective::find(temp, tid, src, keys, indices);
            __syncwarp();
        """
        return CppCall(parameters, aliases, body, result=INT32)

    def simulate(self, knobs: Knobs, src: Array, keys: Array, indices: Array) -> int:
        if src.size > MAX_LENGTH:
            raise ValueError(f"src has {src.size:,} items, and a warp takes at most {MAX_LENGTH:,}. Use block.topk.")
        best = self._order(src)[: min(self.tile_size(knobs), keys.size, indices.size)]
        keys[: best.size] = src[best]
        indices[: best.size] = best
        return int(best.size)

    def _key_declarations(self) -> str:
        """They declare the functor `KeyOf`. A subclass may rank the items by other keys than themselves."""
        return f"using KeyOf = coopbench::Itself<{self.dtype.cpp}>;"

    def _order(self, src: Array) -> Array:
        return simulation.stable_order(src, is_float=self.dtype.kind == "f", descending=self.largest)


def array_topk(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    *,
    threads_per_warp: int = 32,
    largest: bool = True,
    chunk_items: int | None = None,
    multiply_add: bool | None = None,
    **options: Unpack[Options],
) -> Wrapper:
    """The best items of each logical warp's own 1-D array, and their indices: ``count = topk(src, keys, indices)``.

    It finds as many items as the shorter of ``keys`` and ``indices`` holds, up to ``tile_size``, in the order of
    `block.topk`. ``src`` has at most 65,000 items, and must not overlap the results. All 32 threads of a physical
    warp must make the call together, so give an empty ``src`` to a logical warp that has nothing to do.
    """
    primitive = ArrayTopK(parse_key(dtype), parse_flag("largest", largest), lanes=parse_lanes(threads_per_warp))
    knobs = {"chunk_items": chunk_items, "multiply_add": multiply_add}
    return wrap(primitive, threads_per_block, items_per_thread, options, **knobs)
