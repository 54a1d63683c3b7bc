"""The launches that come first in any call with offsets. segments.py has the terms."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from coopbench.ops.core.planner import Kernel, Planner
from coopbench.ops.core.rows import backwards
from coopbench.primitives.block.segmented_scan import tail_bytes
from coopbench.primitives.block.stamps import state_words
from coopbench.primitives.items.dtypes import INT32, INT64, ItemType
from coopbench.primitives.policy.knobs import thread_count, tile_size
from coopbench.primitives.runtime.symbols import Size, ceil_div
from coopbench.primitives.runtime.views import View
from coopbench.primitives.wrappers.operators import parse_operator
from coopbench.results.policy import Policy

from . import segments
from .item_maps import passed, source_argument


class Tiles(NamedTuple):
    """There is a block for each tile of the `arrays`."""

    arrays: Sequence[View]
    bounds: View
    firsts: View
    blocks: Size
    policy: Policy

    def state(self, planner: Planner, op: Any, work: ItemType) -> View:
        return planner.plan.state((self.blocks * state_words(tail_bytes(parse_operator(op, work))),))

    def launch(self, planner: Planner, make: Callable[..., Any], *arguments: Any, **options: Any) -> None:
        """The kernel's first parameters are `x`, `bounds` and `firsts`."""
        kernel = Kernel(
            make, thread_count(self.policy.knobs), {"policy": self.policy, "dtype": self.arrays[0].item, **options}
        )
        x = passed(source_argument(options.get("item_map"), self.arrays))
        planner.launch(kernel, self.blocks, x, self.bounds, self.firsts, *arguments)


def plan_bounds(planner: Planner, length: Size, offsets: View, *, is_mirrored: bool = False) -> View:
    """With `is_mirrored`, they are those of the array backwards."""
    bounds = planner.temporary(INT32 if length < 2**31 else INT64, offsets.shape)
    blocks = ceil_div(bounds.size, segments.BOUNDS_PER_BLOCK)
    options = {"dtype": offsets.item, "place": bounds.item, "is_mirrored": is_mirrored}
    kernel = planner.kernel(segments.bounds_of_offsets, segments.THREADS, **options)
    planner.launch(kernel, blocks, planner.input_vector(offsets), length, backwards(bounds) if is_mirrored else bounds)
    return bounds


def plan_firsts(planner: Planner, length: Size, bounds: View, tile: int) -> View:
    """The result has one more item than there are tiles."""
    firsts = planner.temporary(INT64, (ceil_div(length + bounds.size + 1, tile) + 1,))
    kernel = Kernel(segments.cut_tiles, segments.THREADS, {"tile": tile})
    planner.launch(kernel, ceil_div(firsts.size, segments.THREADS), bounds, firsts, length)
    return firsts


def plan_tiles(
    planner: Planner, policy: Policy, arrays: Sequence[View], offsets: View, *, is_mirrored: bool = False
) -> Tiles:
    length = arrays[0].size
    bounds = plan_bounds(planner, length, offsets, is_mirrored=is_mirrored)
    firsts = plan_firsts(planner, length, bounds, tile_size(policy.knobs))
    return Tiles(arrays, bounds, firsts, firsts.size - 1, policy)
