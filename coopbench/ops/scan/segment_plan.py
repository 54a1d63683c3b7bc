"""The launches that come first in any call with offsets. common/segments.py has the terms."""

from typing import NamedTuple

from coopbench.ops.common import segments
from coopbench.ops.common.folds import Initial, InitialKind
from coopbench.ops.common.planner import Kernel, Planner
from coopbench.primitives.block.segmented_scan import tail_bytes
from coopbench.primitives.dtypes import INT64, ItemType
from coopbench.primitives.operators import parse_operator
from coopbench.primitives.runtime.symbols import Size, ceil_div
from coopbench.primitives.runtime.views import View
from coopbench.primitives.stamps import state_words

from .row_plan import plan_rows


class Tiles(NamedTuple):
    """`items` are for each thread."""

    bounds: View
    firsts: View
    count: Size
    items: int

    def state(self, planner: Planner, op: object, work: ItemType) -> View:
        return planner.plan.state((self.count * state_words(tail_bytes(parse_operator(op, work))),))


def plan_bounds(planner: Planner, offsets: View) -> View:
    """Whatever the offsets hold, the bounds never fall, and are not negative."""
    bounds = planner.temporary(INT64, (1, *offsets.shape))
    zero = Initial(InitialKind.VALUE, 0)
    plan_rows(planner, planner.input_rows(offsets, 0), bounds, "max", INT64, zero, as_long=True)
    return bounds.flattened()


def plan_tiles(planner: Planner, length: Size, offsets: View, items: int) -> Tiles:
    bounds = plan_bounds(planner, offsets)
    tile = segments.THREADS * items
    count = ceil_div(length + bounds.size + 1, tile)
    firsts = planner.temporary(INT64, (count + 1,))
    kernel = Kernel(segments.cut_tiles, segments.THREADS, {"tile": tile})
    planner.launch(kernel, ceil_div(count + 1, segments.THREADS), bounds, firsts, length)
    return Tiles(bounds, firsts, count, items)
