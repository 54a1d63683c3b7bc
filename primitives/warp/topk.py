"""The best few items of each logical warp's tile. include/warp_topk.cuh has the algorithm."""

from dataclasses import dataclass
from typing import Any, Unpack

from coopbench.primitives.block.topk import parse_key, result_arrays
from coopbench.primitives.build import calls
from coopbench.primitives.build.calls import Argument, CppCall
from coopbench.primitives.items.dtypes import INT32
from coopbench.primitives.policy.knobs import FLAG, ITEMS, parse_flag
from coopbench.primitives.wrappers import simulation
from coopbench.primitives.wrappers.primitive import Primitive
from coopbench.primitives.wrappers.simulation import Array
from coopbench.primitives.wrappers.wrapper import Options, Threads, Wrapper, wrap
from coopbench.results.policy import Knobs

from .lanes import parse_lanes


@dataclass(frozen=True)
class TopK(Primitive):
    largest: bool = True

    name = "warp.topk"

    def scratch_bytes(self, knobs: Knobs) -> int:
        return 0

    def call(
        self, knobs: Knobs, items: Argument, keys: Argument, indices: Argument, valid: Argument | None = None
    ) -> CppCall:
        count = knobs[ITEMS.name]
        tile = calls.items("items", items, self.dtype, count, writes=False)
        parameters = tile, *result_arrays(self.dtype, keys, indices), *calls.counts(valid=valid)
        aliases = f"using Collective = coopbench::WarpTopK<{self.dtype.cpp}, {count}, B, {FLAG[self.largest]}>;"
        # The barriers let any lane read the arrays, both before the call and after it.
        body = f"""
            sync();
            result = Collective::find(items, tid, {"valid[0]" if valid else f"B * {count}"}, keys, indices);
            sync();
        """
        return CppCall(parameters, aliases, body, result=INT32)

    def simulate(self, knobs: Knobs, items: Array, keys: Array, indices: Array, valid: Array | None = None) -> int:
        tile = items.ravel()[: simulation.count(valid, items.size)]
        order = simulation.stable_order(tile, is_float=self.dtype.kind == "f", descending=self.largest)
        best = order[: min(keys.size, indices.size)]
        keys[: best.size] = tile[best]
        indices[: best.size] = best
        return int(best.size)


def topk(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    *,
    threads_per_warp: int = 32,
    largest: bool = True,
    **options: Unpack[Options],
) -> Wrapper:
    """The best items of each logical warp's tile, and their positions: ``count = topk(items, keys, indices, valid=n)``.

    ``keys`` and ``indices`` are the warp's own 1-D arrays, in global or shared memory. It finds as many items as the
    shorter one holds, in the order of `block.topk`. Each takes a round over the tile, so for many use `warp.sort`.
    """
    primitive = TopK(parse_key(dtype), parse_flag("largest", largest), lanes=parse_lanes(threads_per_warp))
    return wrap(primitive, threads_per_block, items_per_thread, options)
