"""Several reductions by one warp at once, with cub::WarpReduceBatched where that gains."""

import math
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from coopbench.primitives.build import calls, toolchain
from coopbench.primitives.build.calls import BATCHED_REDUCE_MACRO, Argument, CppCall
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.policy.knobs import ITEMS, Knob
from coopbench.primitives.wrappers.operators import OperatorPrimitive, parse_operator
from coopbench.primitives.wrappers.simulation import Array
from coopbench.primitives.wrappers.wrapper import Options, Threads, Wrapper, wrap
from coopbench.results.policy import Knobs

from .lanes import parse_lanes

_FIRST_CUB = (3, 4)

ALGORITHM = Knob(
    "batch_algorithm",
    "algorithm",
    dict.fromkeys(("batched", "separate"), ""),
    default="batched",
    searched=("batched", "separate"),
    doc="`batched` takes about one shuffle for each reduction, and `separate` one for each halving of the lanes. "
    "Before CUB 3.4, or with an operator that is not known to commute, both are `separate`.",
)


@dataclass(frozen=True)
class BatchedReduce(OperatorPrimitive):
    sync_physical_warp: bool = False

    name = "warp.batched_reduce"
    workload = "batched_reduce"
    knobs = (ALGORITHM,)

    def scratch_bytes(self, knobs: Knobs) -> int:
        return 0

    def is_duplicate(self, knobs: Knobs) -> bool:
        return knobs[ALGORITHM.name] == "separate" and not self._can_batch

    @property
    def _can_batch(self) -> bool:
        return self.op.kind != "general" and toolchain.cub_version() >= _FIRST_CUB

    def call(self, knobs: Knobs, items: Argument, totals: Argument) -> CppCall:
        count = knobs[ITEMS.name]
        totals_per_lane = math.ceil(count / self.threads(knobs))
        parameters = (
            calls.items("items", items, self.dtype, count, writes=False, seen_as=self.op.works_as),
            calls.items("totals", totals, self.dtype, totals_per_lane, writes=True, seen_as=self.op.works_as),
        )
        aliases = f"""{self.op.declarations(has_gaps=False)}
            constexpr int N = {count};
        """
        macros: tuple[str, ...] = ()
        if knobs[ALGORITHM.name] == "batched" and self._can_batch:
            macros = (BATCHED_REDUCE_MACRO,)
            aliases += f"using Collective = cub::WarpReduceBatched<T, N, B, {str(self.sync_physical_warp).lower()}>;"
            body = f"""
                T found[{totals_per_lane}];
                Collective(temp).ReduceToStriped(items, found, Op{{}});
                #pragma unroll
                for (int i = 0; i < {totals_per_lane}; ++i) {{
                  if (i * B + tid < N) totals[i] = found[i];
                }}
            """
        else:
            aliases += "using Collective = cub::WarpReduce<T, B>;"
            body = """
                #pragma unroll
                for (int i = 0; i < N; ++i) {
                  const T in_first_lane = Collective(temp).Reduce(items[i], Op{});
                  const T total = cub::ShuffleIndex<B>(in_first_lane, 0, coopbench::warp_mask<B>());
                  if (tid == i % B) totals[i / B] = total;
                }
            """
        return CppCall(parameters, aliases, body, macros=macros, functions=self.op.functions)

    def simulate(self, knobs: Knobs, items: Array, totals: Array) -> None:
        for slot, column in enumerate(np.transpose(items)):
            place, lane = divmod(slot, len(items))
            totals[lane, place] = self.op.accumulate(column, self.dtype)[-1]


def batched_reduce(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    algorithm: str | None = None,
    *,
    threads_per_warp: int = 32,
    op: Any = "+",
    commutative: bool = False,
    sync_physical_warp: bool = False,
    **options: Unpack[Options],
) -> Wrapper:
    """Fold each slot of ``items`` over a logical warp's lanes: ``reduce(items, totals)``.

    The totals are striped: that of slot ``i`` goes to ``totals[i // lanes]`` in lane ``i % lanes``. So ``totals`` is a
    local array of ``items_per_thread / threads_per_warp`` items, rounded up. Its spare slots stay as they were.

    With ``sync_physical_warp``, you promise that all 32 threads of a warp make each call together, unless they have
    exited. The logical warps then share one mask for their shuffles, which takes fewer instructions.
    """
    item = parse_dtype(dtype)
    operator = parse_operator(op, item, commutative)
    primitive = BatchedReduce(item, operator, bool(sync_physical_warp), lanes=parse_lanes(threads_per_warp))
    return wrap(primitive, threads_per_block, items_per_thread, options, algorithm=algorithm)
