"""Arrays for a recorded call, which has their layouts and none of their data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from coopbench.primitives.items.dtypes import INT64, kind_of
from coopbench.primitives.runtime.kernel_calls import make_tuple, tuple_class
from coopbench.primitives.runtime.overlaps import Overlap
from coopbench.primitives.runtime.snapshots import aligned_bytes, array_in
from coopbench.primitives.runtime.views import View
from coopbench.tuning.measure.expected import real_leaves

from .loading import AutotunedCall, OperationCall

#: Stands for an `initial` that was a number or a struct, whose value is not recorded. Every dtype can hold it.
PLACEHOLDER_INITIAL = 1
# Values repeat after this many, a prime, since drawing them all would take much of a short study's time.
_DISTINCT_ITEMS = 1_000_003


def kernel_arguments(call: AutotunedCall) -> dict[str, Any]:
    """Floats are normal. Integers may be indices or lengths, so they are below the length of every long axis."""
    rng = np.random.default_rng(0)
    lengths = [int(length) for view in _views_in(tuple(call.arguments.values())) for length in view.shape if length > 1]
    integers = range(min(lengths, default=1))

    def filled(value: Any) -> Any:
        if isinstance(value, View):
            return _random_array(value, rng, integers)
        if isinstance(value, tuple):
            return make_tuple(tuple_class(value), map(filled, value))
        return value

    return {name: filled(value) for name, value in call.arguments.items()}


def operation_arguments(call: OperationCall) -> dict[str, Any]:
    """The inputs by their names, and then the outputs."""
    rng = np.random.default_rng(0)
    arguments = {role: _operation_input(role, call.inputs, call.options, rng) for role in call.inputs}
    if call.waits:
        arguments["count"] = np.zeros((), INT64.numpy)
    outputs = call.out or [View.dense(*output) for output in call.operation.outputs(call.parsed())]
    for number, view in enumerate(outputs):
        is_in_place = call.overlaps and call.overlaps[number] is Overlap.IN_PLACE
        arguments[f"out{number}"] = arguments["x"] if is_in_place else _zeros(view)[0]
    return arguments


def _operation_input(role: str, inputs: Mapping[str, View | None], options: Mapping[str, Any], rng: Generator) -> Any:
    view = inputs[role]
    if view is None:
        return PLACEHOLDER_INITIAL
    if role == "flags":
        return _random_array(view, rng, range(2))
    if role == "lengths" and (x := inputs["x"]):
        width = int(x.shape[options.get("axis", -1)])
        return _random_array(view, rng, range(width, width + 1))
    return _random_array(view, rng, range(options["bins"]) if "bins" in options else None)


def _views_in(values: tuple[Any, ...]) -> list[View]:
    nested = (_views_in(each) for each in values if isinstance(each, tuple) and not isinstance(each, View))
    return [each for each in values if isinstance(each, View)] + [view for views in nested for view in views]


def _zeros(view: View) -> tuple[NDArray[Any], NDArray[np.uint8]]:
    """An array of that layout and alignment, and the memory that it spans."""
    low, high = view.extent()
    memory = aligned_bytes(high - low, int(view.misalignment) + low)
    return array_in(memory, view, -low), memory


def _random_array(view: View, rng: Generator, integers: range | None) -> NDArray[Any]:
    """`integers` are the values that an integer may have. By default it may have any."""
    array, memory = _zeros(view)
    count = memory.size // view.item.size
    for offset, dtype in real_leaves(view.item.numpy) if count else ():
        values = _random_numbers(dtype, min(count, _DISTINCT_ITEMS), rng, integers)
        field = np.ndarray((count,), dtype, memory, offset, (view.item.size,))
        for start in range(0, count, len(values)):
            field[start : start + len(values)] = values[: count - start]
    return array


def _random_numbers(dtype: np.dtype[Any], count: int, rng: Generator, integers: range | None) -> NDArray[Any]:
    if kind_of(dtype) == "f":
        return rng.standard_normal(count, np.float32).astype(dtype)
    if dtype.kind == "b":
        return rng.integers(0, 2, count).astype(dtype)
    limits = np.iinfo(dtype)
    least, most = (integers[0], integers[-1]) if integers else (limits.min, limits.max)
    return rng.integers(min(least, limits.max), min(most, limits.max), count, dtype, endpoint=True)
