"""Long rows, whose parts pass their totals on to each other within one launch."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from coopbench.ops.core.planner import Planner
from coopbench.ops.core.rows import row_count
from coopbench.primitives import block
from coopbench.primitives.block.stamps import state_words
from coopbench.primitives.policy.knobs import ITEMS
from coopbench.primitives.runtime.plan import NEW_STAMP
from coopbench.primitives.runtime.symbols import ceil_div
from coopbench.primitives.runtime.views import View
from coopbench.primitives.tile import language as tile
from coopbench.primitives.wrappers.operators import parse_operator
from coopbench.results.policy import Policy

from .shares import Combiner, Parts, as_scalar, total_of
from .tile_rows import Split, capacity, is_skewed

_MOST_WORDS_OF_BATCH = 24


class Links(NamedTuple):
    """`state` has the words of each program in turn."""

    state: Any
    stamp: Any


@dataclass(frozen=True, kw_only=True)
class ChainedParts(Parts):
    """A scan or a reduction takes in the whole row. In a reduction, a thread reads a `batch` of totals at a time."""

    batch: int

    def scan(self, place: Any, tiles: Any, combiner: Combiner, initial: Any, write: Any) -> None:
        first = as_scalar(initial, combiner)
        write([_look_back(tiles[0], *place.links, tile.program_id(), place.number, first, combiner=combiner)])

    def reduce(self, place: Any, tiles: Any, combiner: Combiner, initial: Any, write: Any) -> None:
        """For a named operator. The program with a row's last part folds all the parts' totals."""
        own = np.full(1, total_of(tiles[0], combiner))
        where = tile.program_id(), place.number, place.parts
        total = _across_parts(own, *place.links, *where, combiner=combiner, batch=self.batch)
        if place.number == place.parts - 1:
            write(0, slice(1), total if initial is None else combiner.ufunc(initial, total))


def chain_parts(planner: Planner, policy: Policy, x: View, combiner: Combiner) -> Split:
    rows, length, words = row_count(x), capacity(policy.knobs), _words_per_part(combiner)
    parts = ceil_div(x.shape[-1], length)
    state = planner.plan.state((rows * parts * words,))
    # A larger batch would need more registers than the tile does, and so leave room for fewer blocks.
    batch = max(min(policy.knobs[ITEMS.name] // 2, _MOST_WORDS_OF_BATCH // words), 1)
    # The lowering skews only rows that it cannot tell to be aligned.
    is_one_row = not is_skewed(policy.knobs) and bool(rows == 1)
    return Split(ChainedParts(length=length, is_one_row=is_one_row, batch=batch), parts, Links(state, NEW_STAMP))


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


@tile.per_thread(None)
def _across_parts(policy: Policy, dtype: Any, *, combiner: Combiner, batch: int) -> Any:
    reduce, words = block.grid_reduce(dtype, None, batch, op=combiner.op, policy=policy), _words_per_part(combiner)

    @cuda.jit(device=True, forceinline=True)
    def across_parts(total: Any, valid: int, state: Any, stamp: int, program: int, part: int, parts: int) -> None:
        total[0] = reduce(total[0], state[(program - part) * words :], part, parts, stamp=stamp)

    return across_parts
