"""Knows the sum in a softmax or a log-sum-exp, which one pass can find together with the maximum that it needs."""

from .nodes import Apply, Node, Reduce


def maximum_within(node: Node) -> Reduce | None:
    """The `t.max()` of `np.exp(t - t.max()).sum()`, or None for any other node."""
    match node:
        case Reduce(
            op="+",
            value=Apply(function="exp", operands=(Apply(function="subtract", operands=(items, Reduce() as top)),)),
        ) if top.op == "max" and top.value is items:
            return top
    return None
