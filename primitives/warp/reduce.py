"""cub::WarpReduce."""

from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from coopbench.primitives.block.reduce import BUTTERFLY
from coopbench.primitives.block.reduce import Reduce as BlockReduce
from coopbench.primitives.build import calls
from coopbench.primitives.build.calls import Argument, CallError, CppCall
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.policy.knobs import FLAG, parse_choice, parse_flag
from coopbench.primitives.wrappers.operators import parse_operator
from coopbench.primitives.wrappers.primitive import Primitive
from coopbench.primitives.wrappers.simulation import Array
from coopbench.primitives.wrappers.wrapper import Options, Threads, Wrapper, summing, wrap
from coopbench.results.policy import Knobs

from .lanes import parse_lanes


@dataclass(frozen=True)
class Reduce(BlockReduce):
    name = "warp.reduce"
    workload = ""
    knobs = ()
    _broadcast = "if constexpr (B > 1) total = cub::ShuffleIndex<B>(total, 0, coopbench::warp_mask<B>());"
    objection = Primitive.objection
    is_duplicate = Primitive.is_duplicate

    def scratch_bytes(self, knobs: Knobs) -> int:
        return 0

    def _needs_broadcast(self, knobs: Knobs) -> bool:
        return self.broadcast

    def _collective(self, knobs: Knobs) -> str:
        return "coopbench::WarpReduce<E, B>"

    def call(
        self,
        knobs: Knobs,
        items: Argument,
        valid: Argument | None = None,
        head: Argument | None = None,
        tail: Argument | None = None,
    ) -> CppCall:
        whole = super().call(knobs, items, valid)
        if not (head or tail):
            return whole
        if items.is_array or valid or (head and tail):
            raise CallError("segments take one value a thread: reduce(value, head=flag) or reduce(value, tail=flag).")
        (flag,) = calls.counts(head=head, tail=tail)
        method = f"Segments<{FLAG[tail is not None]}, {FLAG[self.broadcast]}>"
        body = f"result = Collective(temp.cub).{method}(items[0], {flag.name}[0] != 0, Op{{}});"
        return replace(whole, parameters=(*whole.parameters, flag), body=body)

    def simulate(
        self,
        knobs: Knobs,
        items: Array,
        valid: Array | None = None,
        head: Array | None = None,
        tail: Array | None = None,
    ) -> Array:
        starts = head[1:] if head is not None else tail[:-1] if tail is not None else np.zeros(0)
        segments = np.split(items, np.flatnonzero(starts) + 1)
        return np.concatenate(
            [BlockReduce.simulate(self, knobs, segment, valid) for segment in segments], dtype=items.dtype
        )


@dataclass(frozen=True)
class ButterflyReduce(Reduce):
    is_converged: bool = False

    def _needs_broadcast(self, knobs: Knobs) -> bool:
        return False

    def _collective(self, knobs: Knobs) -> str:
        return f"coopbench::WarpButterfly<E, B, {FLAG[self.is_converged]}>"

    def call(self, knobs: Knobs, items: Argument, valid: Argument | None = None) -> CppCall:  # type: ignore[override]
        return super().call(knobs, items, valid)


def reduce(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    *,
    threads_per_warp: int = 32,
    op: Any = "+",
    commutative: bool = False,
    broadcast: bool = True,
    algorithm: str | None = None,
    converged: bool = False,
    **options: Unpack[Options],
) -> Wrapper:
    """`block.reduce` for each logical warp.

    ``reduce(value, head=flag)`` or ``reduce(value, tail=flag)`` folds each segment of lanes by itself. The
    flag marks a segment's first or last lane. With ``broadcast=False`` only its first lane gets the result.

    ``algorithm="butterfly"`` gives every lane the result in fewer instructions, and takes no segments. With it,
    ``converged=True`` promises that all the lanes of a physical warp that have not returned make each call together,
    which spares narrower logical warps a test of that.
    """
    item, lanes = parse_dtype(dtype), parse_lanes(threads_per_warp)
    meaning = item, parse_operator(op, item, commutative), parse_flag("broadcast", broadcast)
    primitive = Reduce(*meaning, lanes=lanes)
    if algorithm is not None and parse_choice("algorithm", algorithm, ("shuffle_down", BUTTERFLY)) == BUTTERFLY:
        primitive = ButterflyReduce(*meaning, parse_flag("converged", converged), lanes=lanes)
    return wrap(primitive, threads_per_block, items_per_thread, options)


sum = summing(reduce)
