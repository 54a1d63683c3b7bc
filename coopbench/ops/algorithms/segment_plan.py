"""The launches that come first in any call with offsets. segments.py has the terms."""

from coopbench.ops.core.planner import Kernel, Planner
from coopbench.ops.core.rows import backwards
from coopbench.primitives.items.dtypes import INT32, INT64
from coopbench.primitives.runtime.symbols import Size, ceil_div
from coopbench.primitives.runtime.views import View

from . import segments


def plan_edges(planner: Planner, length: Size, offsets: View, *, is_mirrored: bool = False) -> View:
    """With `is_mirrored`, they are those of the array backwards."""
    edges = planner.temporary(INT32 if length < 2**31 else INT64, (offsets.size + 2,))
    blocks = ceil_div(offsets.size, segments.BOUNDS_PER_BLOCK)
    options = {"dtype": offsets.item, "place": edges.item, "is_mirrored": is_mirrored}
    kernel = planner.kernel(segments.edges_of_offsets, segments.THREADS, **options)
    planner.launch(kernel, blocks, planner.input_vector(offsets), length, backwards(edges) if is_mirrored else edges)
    return edges


def inner_edges(edges: View) -> View:
    return edges._replace(shape=(edges.size - 2,), offset=edges.offset + edges.item.size, misalignment=edges.item.size)


def plan_bounds(planner: Planner, length: Size, offsets: View) -> View:
    return inner_edges(plan_edges(planner, length, offsets))


def plan_firsts(planner: Planner, length: Size, bounds: View, tile: int) -> View:
    """The result has one more item than there are tiles."""
    firsts = planner.temporary(INT64, (ceil_div(length + bounds.size + 1, tile) + 1,))
    kernel = Kernel(segments.cut_tiles, segments.THREADS, {"tile": tile})
    planner.launch(kernel, ceil_div(firsts.size, segments.THREADS), bounds, firsts, length)
    return firsts
