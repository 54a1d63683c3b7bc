"""The two variables of an online softmax or log-sum-exp, which each turn updates as:

higher = max(top, t.max())
top, total = higher, total * np.exp(top - higher) + np.exp(t - higher).sum()
"""

import itertools

import numpy as np

from coopbench.primitives.items.dtypes import kind_of
from coopbench.primitives.tile.graph import nodes
from coopbench.primitives.tile.graph.nodes import Apply, Node, Variable

from .values import ChunkLoop, operands_of, terms_of

_KEEP_NAN = "add", "subtract", "multiply", "divide", "negative", "log", "log2", "exp", "exp2", "cast"


def top_of(loop: ChunkLoop, total: Variable) -> Variable | None:
    """If it is such a `total`. Its shares may have further factors that are parts."""
    for kept, added in itertools.permutations(operands_of(loop.update_of(total), "add"), 2):
        for factor, rescaling in itertools.permutations(operands_of(kept, "multiply"), 2):
            match rescaling, loop.unconverted(added, "+"):
                case (
                    Apply("exp" | "exp2" as power, (Apply("subtract", (Variable() as top, higher)),)),
                    nodes.Reduce(shares, "+"),
                ) if factor is total and higher is loop.update_of(top) and _starts_finite(top):
                    match [each for each in terms_of(shares, "multiply") if not loop.is_part_or_fixed(each)]:
                        case [Apply(function, (Apply("subtract", shifted),))] if function == power:
                            return top if shifted == (_part_within(loop, higher, top), higher) else None
    return None


def _starts_finite(top: Variable) -> bool:
    """From minus infinity, a first chunk whose items are all minus infinity would give NaN."""
    first = top.assigned[0]
    return isinstance(first, nodes.Constant) and bool(np.isfinite(first.value))


def _part_within(loop: ChunkLoop, higher: Node, top: Variable) -> Node | None:
    """The `t` of ``max(top, t.max())``, by NumPy's function or by Python's."""
    match higher:
        case Apply("where", (Apply("greater", compared), *chosen)) if list(compared) == chosen:
            operands = compared
        case _:
            operands = operands_of(higher, "maximum")
    match [each for each in operands if each is not top]:
        case [other] if fold := loop.fold_of(other, "max"):
            return fold.part
    return None


def is_hidden_top(loop: ChunkLoop, top: Variable) -> bool:
    """Whether it is such a `top`, and is used after the loop only in arithmetic with its total.

    Python's `max` passes over a chunk that has a NaN, so the top depends on the chunks. But the total is then NaN.
    """
    totals = {each for each in loop.carried if top_of(loop, each) is top}
    are_nan: set[Node] = set(totals)
    show_top: set[Node] = {top}
    for node in nodes.sources(*loop.outside):
        keeps_nan = isinstance(node, Apply) and node.function in _KEEP_NAN and kind_of(node.dtype) == "f"
        if keeps_nan and not are_nan.isdisjoint(node.inputs):
            are_nan.add(node)
        elif not show_top.isdisjoint([node.value] if isinstance(node, nodes.Assign) else node.inputs):
            show_top.add(node)
    return bool(totals) and show_top.isdisjoint(loop.outside)
