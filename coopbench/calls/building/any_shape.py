"""The calls of an operation on a contiguous array of any shape, along any one axis, with its default options.

To a planner, such an array has three lengths: the axis's own, and the products of those before it and after it.
"""

import functools
import inspect
import itertools
import random
from collections.abc import Mapping, Sequence
from typing import Any

from coopbench.ops.core.operation import Call, Operation
from coopbench.ops.core.planner import TooManyBlocksError
from coopbench.primitives.items.dtypes import BOOL, ItemType
from coopbench.primitives.machine.targets import Target
from coopbench.primitives.runtime.symbols import Size
from coopbench.primitives.runtime.views import VECTOR_BYTES, View

from .cards import multiprocessor_counts
from .survey import Family, KernelPlace, WholeCall, find_kernels

#: The largest array that is covered has 2 to this power of bytes.
MOST_BYTES_BITS = 38
#: The bands of widths that are surveyed apart, so that processes can share the work.
WIDTH_BANDS = [
    range(low + 1, high + 1)
    for low, high in itertools.pairwise([-1, *(1 << bits for bits in (5, 8, 10, 12, 13, 17, 21, MOST_BYTES_BITS))])
]

_RANDOM_STARTS = 6000


def _telling_lengths() -> list[int]:
    """Planners round lengths up to four steps in an octave, and ask whether they are multiples of small powers of two.

    So these are the steps, the first lengths past them, and nearly all small lengths.
    """
    steps = {quarters << bits >> 2 for bits in range(MOST_BYTES_BITS) for quarters in (4, 5, 6, 7)}
    return sorted({step + change for step in steps for change in (0, 1, 2, VECTOR_BYTES)} | {0})


_LENGTHS = _telling_lengths()


class _NoSuchCallError(Exception):
    """No program could make the call, on any GPU."""


def any_shape(operation: Operation, item: ItemType, options: Mapping[str, Any]) -> Family:
    """Its coordinates are the three lengths, the `k` or `bins` if there is one, and the address modulo 16."""
    parameters = inspect.signature(operation.method).parameters
    needed = [name for name, parameter in parameters.items() if parameter.default is parameter.empty]
    arguments = dict.fromkeys(needed, 1) | {role: object() for role in operation.input_roles(dict.fromkeys(needed, 1))}
    parsed = operation.parse(**arguments, **options, **({"axis": 1} if "axis" in parameters else {}))
    roles = operation.input_roles(arguments)

    def call_at(outer: Size, width: Size, inner: Size, count: Size, misalignment: Size) -> WholeCall:
        if outer * width * inner * item.size > 1 << MOST_BYTES_BITS:
            raise _NoSuchCallError("no GPU holds such an array")
        shape = (outer, width) if inner == 1 else (outer, width, inner)
        x = View.dense(item, shape)._replace(misalignment=misalignment)
        # Any other array that an operation needs has a flag for each item.
        flags = View.dense(BOOL, shape, slot=1)._replace(misalignment=misalignment // item.size)
        inputs = [x if role == "x" else flags if role in needed else None for role in roles]
        call = Call(inputs, [count] * len(parsed.counts), parsed.options)
        try:
            operation.outputs(call)
        except ValueError as error:
            raise _NoSuchCallError from error
        return WholeCall(call)

    return Family(operation, call_at, (_NoSuchCallError, TooManyBlocksError))


def takes(operation: Operation, item: ItemType) -> bool:
    try:
        any_shape(operation, item, {}).call_at(1, 2, 1, 1, 0)
    except _NoSuchCallError:
        return False
    return True


def kernels_of_any_shape(
    family: Family, item: ItemType, widths: range, card: Target, *, is_last_axis: bool
) -> dict[str, KernelPlace]:
    """The calls along the last axis, which include those on the whole array, or else the calls along any other."""
    has_count = bool(family.call_at(1, 2, 1, 1, 0).call.counts)
    coordinates: list[Sequence[int]] = [
        _LENGTHS,
        [width for width in _LENGTHS if width in widths],
        [1] if is_last_axis else [length for length in _LENGTHS if length != 1],
        _LENGTHS if has_count else [0],
        range(0, VECTOR_BYTES, min(item.size, VECTOR_BYTES // 2)),
        multiprocessor_counts(card),
    ]
    draw = functools.partial(_draw, random.Random(0))
    starts = (tuple(map(draw, coordinates)) for _ in range(_RANDOM_STARTS))
    return find_kernels(family, card, coordinates, starts)


def _draw(generator: random.Random, values: Sequence[int]) -> int:
    """Mostly one of the first values, since the product of several large ones is too large for any GPU."""
    return values[int(len(values) * generator.random() ** 3)]
