"""Long rows, whose parts pass their totals on to each other within one launch."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from coopbench.ops.core.planner import Planner
from coopbench.ops.core.rows import row_count
from coopbench.primitives import block
from coopbench.primitives.block.stamps import state_words
from coopbench.primitives.runtime.plan import NEW_STAMP
from coopbench.primitives.runtime.symbols import ceil_div
from coopbench.primitives.runtime.views import View
from coopbench.primitives.tile import language as tile
from coopbench.primitives.wrappers.operators import parse_operator
from coopbench.results.policy import Policy

from .shares import Combiner, Parts
from .tile_rows import Split, capacity


class Links(NamedTuple):
    """`state` has the words of each program in turn."""

    state: Any
    stamp: Any


@dataclass(frozen=True, kw_only=True)
class ChainedParts(Parts):
    """A scan or a reduction takes in the whole row."""

    def scan(self, place: Any, tiles: Any, combiner: Combiner, initial: Any, write: Any) -> None:
        first = None if initial is None else as_scalar(initial, combiner)
        write([_look_back(tiles[0], *place.links, tile.program_id(), place.number, first, combiner=combiner)])


def chain_parts(planner: Planner, policy: Policy, x: View, combiner: Combiner) -> Split:
    rows, length = row_count(x), capacity(policy.knobs)
    parts = ceil_div(x.shape[-1], length)
    state = planner.plan.state((rows * parts * _words_per_part(combiner),))
    return Split(ChainedParts(length=length, is_one_row=bool(rows == 1)), parts, Links(state, NEW_STAMP))


def as_scalar(value: Any, combiner: Combiner) -> Any:
    """In a tile kernel, where a struct may be the tuple of its fields."""
    return np.full(1, value, combiner.work.numpy)[0]


def _words_per_part(combiner: Combiner) -> int:
    return state_words(parse_operator(combiner.op, combiner.work).most_bytes)


@tile.per_thread(None)
def _look_back(policy: Policy, dtype: Any, *, combiner: Combiner) -> Any:
    is_named, words = combiner.ufunc is not None, _words_per_part(combiner)
    # Only these operators give the same bits however a fold is bracketed.
    is_exact = is_named and combiner.work.kind in "biu"
    options = {"op": combiner.op, "exclusive": combiner.is_exclusive, "repeatable": not is_exact}
    scan = block.look_back_scan(dtype, policy=policy, **options)

    @cuda.jit(device=True, forceinline=True)
    def look_back(items: Any, valid: int, state: Any, stamp: int, program: int, part: int, initial: Any) -> None:
        of_row = state[(program - part) * words :]
        # The user's own operator must never see padding. A named one may, which saves a flag for each item.
        if is_named:
            scan(items, items, of_row, part, stamp=stamp, initial=initial)
        else:
            scan(items, items, of_row, part, valid=valid, stamp=stamp, initial=initial)

    return look_back
