"""Python's rules for indices and slices, as arithmetic that is no longer than the call's arguments need."""

from collections import Counter
from typing import Any

from coopbench.primitives.tile.graph import nodes
from coopbench.primitives.tile.graph.nodes import INT64, Apply, Node

from .builder import Builder
from .scalars import as_index
from .values import Span, UnsupportedError

#: A sum of products: the coefficient of each tuple of factors.
_Polynomial = Counter[tuple[Node, ...]]
_MOST_TERMS = 16


def checked_index(builder: Builder, index: Node, length: Node, what: str) -> Node:
    """An index, or a tile of them, counted from the start. `what` names the thing that is indexed."""
    from_start = _from_start(builder, index, length)
    message = f"an index is out of bounds for {what}."
    used = nodes.sources(index, through=lambda node: isinstance(node, Apply))
    if any(isinstance(each, nodes.ProgramId) for each in used):
        message += " Launch no more programs than there is work for, or test the index first."
    is_inside = builder.is_between(from_start, 0, length, includes_high=False)
    builder.require(is_inside, IndexError, message, index=index, length=length)
    return from_start


def _from_start(builder: Builder, index: Node, length: Node) -> Node:
    is_negative = builder.apply("less", index, 0)
    if builder.ranges.is_impossible(is_negative):
        return index
    from_end = builder.apply("add", index, length)
    return from_end if builder.ranges.is_sure(is_negative) else builder.apply("where", is_negative, from_end, index)


def is_rising(builder: Builder, step: Node) -> bool:
    """For a step that is not zero."""
    steps = builder.ranges.of(step)
    if steps.low < 0 < steps.high:
        raise UnsupportedError("the sign of a step depends on data. Use abs(step), or multiply tile.arange(n) by it.")
    return bool(steps.low >= 0)


def span_of(builder: Builder, cut: slice, length: Node) -> Span:
    """What `range(length)[cut]` has."""
    step = builder.constant(1) if cut.step is None else as_index(builder, cut.step, "a slice's step")
    builder.require(builder.apply("not_equal", step, 0), ValueError, "a slice's step cannot be zero.")
    is_forwards = is_rising(builder, step)
    lowest, highest = (0, length) if is_forwards else (-1, builder.apply("subtract", length, 1))

    def bound(given: Any, default: Node) -> Node:
        if given is None:
            return default
        index = _from_start(builder, as_index(builder, given, "a slice's bound"), length)
        return builder.least(builder.most(index, lowest), highest)

    if not is_forwards:
        start, stop = bound(cut.start, highest), bound(cut.stop, builder.constant(lowest))
        distance = builder.most(builder.apply("subtract", start, stop), 0)
        return Span(start, step, count_of_steps(builder, distance, builder.apply("negative", step)))
    start, stop = bound(cut.start, builder.constant(lowest)), bound(cut.stop, highest)
    distance = distance_between(builder, start, stop)
    if cut.start is not None and cut.stop is not None:
        distance = _bounded(builder, distance, as_index(builder, cut.start), as_index(builder, cut.stop))
    return Span(start, step, count_of_steps(builder, distance, step))


def distance_between(builder: Builder, start: Node, stop: Node) -> Node:
    """It is zero if the stop comes first."""
    return builder.most(known_difference(builder, stop, start) or builder.apply("subtract", stop, start), 0)


def count_of_steps(builder: Builder, distance: Node, step: Node) -> Node:
    """How many steps start within a distance. Neither is negative."""
    rounded_up = builder.apply("add", distance, builder.apply("subtract", step, 1))
    return builder.apply("floor_divide", rounded_up, step)


def _bounded(builder: Builder, distance: Node, start: Node, stop: Node) -> Node:
    """``x[i : i + 128]`` has at most 128 items, whatever `i` is. The tile's size follows from such a bound."""
    ranges = builder.ranges
    stops = [stop]
    if isinstance(stop, Apply) and stop.function == "minimum" and ranges.of(stop).low >= 0:
        stops = list(stop.operands)
    for each in stops:
        limit = known_difference(builder, each, start)
        # A negative stop counts from the end, and so may lie any distance beyond a start that is not negative.
        if limit and ranges.of(limit).low >= 0:
            distance = builder.least(distance, limit)
    return distance


def known_difference(builder: Builder, larger: Node, smaller: Node) -> Node | None:
    """Their difference, if all that varies from program to program cancels out."""
    terms = _expanded(larger)
    terms.subtract(_expanded(smaller))
    difference = builder.constant(0)
    for factors, coefficient in terms.items():
        if not coefficient:
            continue
        if not all(each is builder.chunk or builder.ranges.exact(each) is not None for each in factors):
            return None
        term = builder.constant(coefficient)
        for factor in factors:
            term = builder.apply("multiply", term, builder.cast(factor, INT64))
        difference = builder.apply("add", difference, term)
    return difference


def _expanded(node: Node) -> _Polynomial:
    if isinstance(node, nodes.Constant):
        return Counter({(): int(node.value)})
    # Arithmetic in narrower integers may well wrap around.
    if not isinstance(node, Apply) or not all(_is_wide_integer(each) for each in (node, *node.operands)):
        return Counter({(node,): 1})
    if node.function == "cast":
        return _expanded(node.operands[0])
    if node.function not in ("add", "subtract", "multiply"):
        return Counter({(node,): 1})
    first, second = map(_expanded, node.operands)
    if node.function == "add":
        first.update(second)
        return first
    if node.function == "subtract":
        first.subtract(second)
        return first
    if len(first) * len(second) > _MOST_TERMS:
        return Counter({(node,): 1})
    product: _Polynomial = Counter()
    for factors, coefficient in first.items():
        for others, other_coefficient in second.items():
            product[tuple(sorted(factors + others, key=lambda each: each.number))] += coefficient * other_coefficient
    return product


def _is_wide_integer(node: Node) -> bool:
    return node.dtype.kind in "iu" and node.dtype.itemsize >= 4


def index_in(builder: Builder, span: Span, index: Node) -> Node:
    """Where an index within a span lies in the span's axis."""
    return builder.apply("add", span.start, builder.apply("multiply", index, span.step))


def span_in(builder: Builder, outer: Span, inner: Span) -> Span:
    return Span(index_in(builder, outer, inner.start), builder.apply("multiply", inner.step, outer.step), inner.length)
