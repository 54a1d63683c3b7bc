"""The argument `axis`, and counts such as `k`. As in PyTorch, an array with no axes counts as one item along axis 0."""

from numbers import Integral
from typing import Any

from coopbench.primitives.runtime.symbols import Symbol
from coopbench.primitives.runtime.views import View

Axes = int | tuple[int, ...] | None


def parse_axis(axis: Any) -> int:
    if isinstance(axis, bool) or not isinstance(axis, Integral):
        raise ValueError(f"axis={axis!r} is not one axis. Use an integer, such as -1 for the last.")
    return int(axis)


def parse_count(keyword: str, count: Any) -> Any:
    """An int, or a symbol if the call is only described."""
    if isinstance(count, bool) or not isinstance(count, Integral | Symbol):
        raise TypeError(f"{keyword}={count!r} is not a count. Use an integer.")
    return count if isinstance(count, Symbol) else int(count)


def parse_axes(axis: Any) -> Axes:
    """For an operation that takes several."""
    if isinstance(axis, tuple | list):
        return tuple(map(parse_axis, axis))
    return None if axis is None else parse_axis(axis)


def axis_number(x: View, axis: int) -> int:
    """Counted from the first."""
    count = max(len(x.shape), 1)
    if not -count <= axis < count:
        raise ValueError(f"axis={axis} is not an axis of shape {x.shape}. Use one from {-count} to {count - 1}.")
    return axis % count


def axis_numbers(x: View, axis: Axes) -> list[int]:
    """In rising order. None stands for all."""
    if axis is None:
        return list(range(len(x.shape)))
    numbers = sorted(axis_number(x, each) for each in (axis if isinstance(axis, tuple) else [axis]))
    if len(set(numbers)) < len(numbers):
        raise ValueError(f"axis={axis} has the same axis twice. Name each once.")
    return numbers if x.shape else []


def with_axis_last(view: View, axis: int) -> View:
    number = axis_number(view, axis)
    if not view.shape:
        return view.with_axis()
    return view.permuted([*(other for other in range(len(view.shape)) if other != number), number])
