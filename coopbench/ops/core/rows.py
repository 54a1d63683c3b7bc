"""An array as rows, whatever its strides. The last axis runs along each row, and the others are its batch axes.

All the arrays of a launch have the same batch axes, so one index picks a row out of each.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import cuda

from coopbench.primitives.runtime.symbols import Size, maximum, product, where
from coopbench.primitives.runtime.views import VECTOR_BYTES, View
from coopbench.results.entries import CallSize

#: The kernels take up to this many.
MOST_BATCH_AXES = 4
_FURTHER_THAN_ANY = 1 << 63


def row_count(x: View) -> Size:
    """For a plan. A kernel has `rows_in`."""
    return product(x.shape[:-1])


def is_columnar(x: View) -> Size:
    """Whether neighbouring rows are closer in memory than a row's own items, as the columns of a matrix are."""
    stride = maximum(x.strides[-1], -x.strides[-1])
    is_closer: Size = False
    for length, pitch in zip(x.shape[:-1], x.strides, strict=False):
        is_closer |= (length > 1) & (_distance(pitch) < stride)
    return is_closer & (x.shape[-1] > 1)


def address_bits(view: View) -> Size:
    """A number that has the low zero bits which the addresses of all the rows have."""
    bits = view.misalignment
    for count, pitch in zip(view.shape[:-1], view.strides, strict=False):
        bits |= where(count > 1, pitch, 0)
    return bits


def is_dense(view: View) -> Size:
    return view.strides[-1] == view.item.size


def widest_vector(item_bytes: int) -> int:
    return max(VECTOR_BYTES // item_bytes, 1) if item_bytes.bit_count() == 1 else 1


def aligned_items(rows: Sequence[View], most: int) -> int:
    """The most items at a multiple of which all the rows start and end."""

    def are_aligned(items: int) -> Size:
        aligned = rows[0].shape[-1] % items == 0
        for view in rows:
            aligned &= is_dense(view) & (address_bits(view) % math.gcd(items * view.item.size, VECTOR_BYTES) == 0)
        return aligned

    while most > 1 and not are_aligned(most):
        most //= 2
    return most


def call_size_of(x: View) -> CallSize:
    """The rows, width and alignment under which a call on `x` looks up its knobs."""
    return CallSize.of(x.shape)._replace(alignment=aligned_items([x], widest_vector(x.item.size)) if x.shape else 1)


def backwards(view: View) -> View:
    """With its last axis reversed."""
    *pitches, stride = view.strides
    reach = stride * (view.shape[-1] - 1)
    misalignment = (view.misalignment + reach) % VECTOR_BYTES
    return view._replace(strides=(*pitches, -stride), offset=view.offset + reach, misalignment=misalignment)


def memory_order(view: View, axes: Sequence[int]) -> list[int]:
    """These axes, from the one that takes the longest steps."""
    return sorted(axes, key=lambda axis: -_distance(view.strides[axis]))


def with_fewest_axes(views: Sequence[View], start: int, end: int, *, may_reorder: bool = True) -> list[View]:
    """The views with their axes from `start` to `end` merged wherever all allow that. At least one is left.

    With `may_reorder`, those axes follow the first view's order in memory.
    """
    first = views[0]
    axes = [axis for axis in range(start, end) if first.shape[axis] != 1]
    # Each of these has its length, and the axis whose strides it takes.
    merged: list[tuple[Size, int]] = []
    for axis in memory_order(first, axes) if may_reorder else axes:
        length = first.shape[axis]
        if merged and all(view.strides[merged[-1][1]] == length * view.strides[axis] for view in views):
            length *= merged.pop()[0]
        merged.append((length, axis))

    def reshaped(view: View) -> View:
        lengths = [length for length, _ in merged] or [1]
        strides = [view.strides[axis] for _, axis in merged] or [view.item.size]
        return view._replace(
            shape=(*view.shape[:start], *lengths, *view.shape[end:]),
            strides=(*view.strides[:start], *strides, *view.strides[end:]),
        )

    return [*map(reshaped, views)]


def with_fewest_batch_axes(views: Sequence[View]) -> list[View] | None:
    """None if too many are left."""
    batch_axes = len(views[0].shape) - 1
    # This asks less about the strides, so more shapes share the plan.
    matrices = [matrix for view in views if (matrix := view.as_matrix(batch_axes))]
    if len(matrices) == len(views):
        return matrices
    merged = with_fewest_axes(views, 0, batch_axes)
    return merged if len(merged[0].shape) - 1 <= MOST_BATCH_AXES else None


def _distance(stride: Size) -> Size:
    """An axis that repeats its items is the outermost."""
    return where(stride == 0, _FURTHER_THAN_ANY, maximum(stride, -stride))


@cuda.jit(device=True)
def rows_in(x: Any) -> int:
    count = x.shape[0]
    for axis in range(1, x.ndim - 1):
        count *= x.shape[axis]
    return count  # type: ignore[no-any-return]


@cuda.jit(device=True)
def row_index(x: Any, row: int) -> tuple[Any, ...]:
    """The index of a row, from its number."""
    if x.ndim == 2:
        return (row,)
    if x.ndim == 3:
        return _divide(row, x.shape[1])  # type: ignore[no-any-return]
    if x.ndim == 4:
        outer, third = _divide(row, x.shape[2])
        first, second = _divide(outer, x.shape[1])
        return first, second, third
    outer, fourth = _divide(row, x.shape[3])
    outer, third = _divide(outer, x.shape[2])
    first, second = _divide(outer, x.shape[1])
    return first, second, third, fourth


@cuda.jit(device=True)
def _divide(number: int, divisor: int) -> tuple[Any, Any]:
    """A signed division would take extra steps to round down."""
    quotient = np.int64(np.uint64(number) // np.uint64(divisor))
    return quotient, number - quotient * divisor
