"""Finds `np.exp(t - t.max()).sum()` of a long tile in the same pass as `t.max()`.

Each thread shifts its items by its own maximum so far, and scales its sum down whenever that grows.
"""

import numpy as np

from coopbench.primitives.tile.graph import nodes
from coopbench.primitives.tile.graph.nodes import Node

from . import own_items
from .collectives import Phases, across_team
from .steps import OwnValue
from .writer import Writer


def sum_of_powers(writer: Writer, node: nodes.Reduce, top: nodes.Reduce) -> Phases:
    """`top` has its turn before this in each phase of the pass."""
    dtype, length, source = node.dtype, node.value.length, writer.source

    def applied(function: str, *operands: Node) -> Node:
        return nodes.Apply(function, operands, dtype=dtype, length=length)

    def new_own(wanted_name: str, first_value: Node) -> OwnValue:
        array = source.local_array(wanted_name, dtype, 1)
        source.add(f"{array}[0] = {writer.value(first_value)}")
        return OwnValue(array, dtype=dtype, length=length)

    def rescale(new_shift: Node) -> None:
        factor = applied("exp", applied("subtract", shift, new_shift))
        own_items.compute_own(writer, applied("multiply", total, factor), total)

    # A shift of minus infinity would turn a thread's items into NaNs, where other threads have finite ones.
    lowest = nodes.Constant(np.finfo(dtype).min, dtype=dtype)
    total, shift = new_own("own_total", own_items.identity_of("+", dtype)), new_own("own_shift", lowest)
    yield
    higher = applied("maximum", OwnValue(writer.names[top, "own"], dtype=dtype, length=length), lowest)
    rescale(higher)
    own_items.compute_own(writer, higher, shift)
    own_items.fold(writer, applied("exp", applied("subtract", top.value, shift)), "+", total.array, goes_on=True)
    yield
    rescale(top)
    writer.names[node] = across_team(writer, "+", dtype, total.array)
