"""The launches that come first in any call with offsets. segments.py has the terms."""

from collections.abc import Callable
from typing import Any, NamedTuple

from coopbench.ops.core.planner import Kernel, Planner
from coopbench.primitives.block.segmented_scan import tail_bytes
from coopbench.primitives.block.stamps import state_words
from coopbench.primitives.items.dtypes import INT32, INT64, ItemType
from coopbench.primitives.runtime.symbols import Size, ceil_div
from coopbench.primitives.runtime.views import View
from coopbench.primitives.wrappers.operators import parse_operator

from . import segments


class Tiles(NamedTuple):
    """There is a block for each tile of `x`, and each of its threads has `items`."""

    x: View
    bounds: View
    firsts: View
    blocks: Size
    items: int

    def state(self, planner: Planner, op: Any, work: ItemType) -> View:
        return planner.plan.state((self.blocks * state_words(tail_bytes(parse_operator(op, work))),))

    def launch(self, planner: Planner, make: Callable[..., Any], *arguments: Any, **options: Any) -> None:
        """The kernel's first parameters are `x`, `bounds` and `firsts`."""
        kernel = planner.kernel(make, segments.THREADS, dtype=self.x.item, count=self.items, **options)
        planner.launch(kernel, self.blocks, self.x, self.bounds, self.firsts, *arguments)


def plan_bounds(planner: Planner, length: Size, offsets: View) -> View:
    bounds = planner.temporary(INT32 if length < 2**31 else INT64, offsets.shape)
    blocks = ceil_div(bounds.size, segments.BOUNDS_PER_BLOCK)
    kernel = planner.kernel(segments.bounds_of_offsets, segments.THREADS, dtype=offsets.item, place=bounds.item)
    planner.launch(kernel, blocks, planner.input_vector(offsets), length, bounds)
    return bounds


def plan_firsts(planner: Planner, length: Size, bounds: View, tile: int) -> View:
    """The result has one more item than there are tiles."""
    firsts = planner.temporary(INT64, (ceil_div(length + bounds.size + 1, tile) + 1,))
    kernel = Kernel(segments.cut_tiles, segments.THREADS, {"tile": tile})
    planner.launch(kernel, ceil_div(firsts.size, segments.THREADS), bounds, firsts, length)
    return firsts


def plan_tiles(planner: Planner, x: View, offsets: View, work: ItemType) -> Tiles:
    items = segments.items_per_thread(x.item, work)
    bounds = plan_bounds(planner, x.size, offsets)
    firsts = plan_firsts(planner, x.size, bounds, segments.THREADS * items)
    return Tiles(x, bounds, firsts, firsts.size - 1, items)
