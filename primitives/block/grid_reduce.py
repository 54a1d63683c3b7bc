"""A reduction of the totals of many blocks, within one launch.

The totals travel in the words of a look-back. A word is whole or plainly missing, so its writer needs no fence, which
would cost up to a tenth of a reduction's time.
"""

from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from coopbench.primitives.build import calls
from coopbench.primitives.build.calls import Argument, CppCall
from coopbench.primitives.frontends.traits import Traits
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.policy.knobs import ITEMS, thread_count
from coopbench.primitives.wrappers.operators import OperatorPrimitive, parse_operator
from coopbench.primitives.wrappers.simulation import Array
from coopbench.primitives.wrappers.wrapper import Options, Threads, wrap_as
from coopbench.results.policy import Knobs

from . import stamps
from .look_back import MACROS, LookBackWrapper, SimulatedStates, state_parameters, states_alias, with_states
from .scan import raking_bytes


@dataclass(frozen=True)
class GridReduce(OperatorPrimitive):
    name = "block.grid_reduce"

    @property
    def words_per_tile(self) -> int:
        return stamps.state_words(self.dtype.size)

    def traits(self, knobs: Knobs) -> Traits:
        return replace(super().traits(knobs), takes_look_back_state=True)

    def scratch_bytes(self, knobs: Knobs) -> int:
        return raking_bytes(thread_count(knobs), self.dtype.size, raking=False)

    def call(
        self,
        knobs: Knobs,
        total: Argument,
        state: Argument,
        tile: Argument,
        tiles: Argument,
        *,
        stamp: Argument | None = None,
    ) -> CppCall:
        parameters = (
            calls.scalar("total", total, self.dtype, seen_as=self.op.works_as),
            *state_parameters(state, tile, stamp),
            *calls.counts(tiles=tiles),
        )
        aliases = f"""{self.op.declarations(has_gaps=False)}
            using Collective = cub::BlockReduce<T, X, cub::BLOCK_REDUCE_WARP_REDUCTIONS, Y, Z>;
            {states_alias("T")}
        """
        body = f"""
            T folded = total[0];
            if (tile[0] + 1 < tiles[0]) {{
              if (tid == 0) states.SetPartial(int(tile[0]), folded);
            }} else {{
              const T share = states.fold_share<{knobs[ITEMS.name]}>(int(tile[0]), tid, B, nothing(), Op{{}});
              folded = Op{{}}(Collective(temp).Reduce(share, Op{{}}), folded);
            }}
            result = folded;
        """
        # The check of a stamp would keep each block waiting for one more load.
        body = with_states(body, stamp, checks_freshness=stamp is None)
        return CppCall(parameters, aliases, body, self.dtype, macros=MACROS)

    def simulate(
        self, knobs: Knobs, total: Array, state: Array, tile: Array, tiles: Array, stamp: Array | None = None
    ) -> Array:
        states = SimulatedStates(state, self.words_per_tile, tile, stamp)
        states.publish(running := self.op.accumulate([*states.before(self.dtype), total[0, 0]], self.dtype))
        results = np.zeros(len(total), self.dtype.numpy)
        results[0] = running[-1] if tile[0, 0] + 1 >= tiles[0, 0] else total[0, 0]
        return results


def grid_reduce(
    dtype: Any,
    threads_per_block: Threads = None,
    items_per_thread: int | None = None,
    *,
    op: Any = "+",
    **options: Unpack[Options],
) -> LookBackWrapper:
    """Fold one total from each of many blocks: ``result = reduce(total, state, cuda.blockIdx.x, cuda.gridDim.x)``.

    Thread 0 has its block's ``total``, and thread 0 of the last tile gets the result. Only that block waits.
    Each of its threads reads ``items_per_thread`` totals at a time. ``op`` is a named operator, and floats round alike
    in every run. ``state`` and ``stamp=`` are as for `look_back_scan`, but a stamp that is used again goes unnoticed.
    """
    item = parse_dtype(dtype)
    operator = parse_operator(op, item)
    if operator.identity is None:
        raise ValueError(
            "grid_reduce takes the totals in any order, so it needs a named operator such as '+'. For your own, use "
            "look_back_scan, whose last result is the fold."
        )
    return wrap_as(LookBackWrapper, GridReduce(item, operator), threads_per_block, items_per_thread, options)
