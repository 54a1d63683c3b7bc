"""Arrays for a recorded call, which has their layouts and none of their data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from coopbench.ops.core.operation import Operation
from coopbench.primitives.items.dtypes import INT64, kind_of
from coopbench.primitives.runtime.arguments import leaves, map_leaves
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.overlaps import Overlap
from coopbench.primitives.runtime.plan import Constant
from coopbench.primitives.runtime.scalars import decode
from coopbench.primitives.runtime.snapshots import aligned_bytes, array_in, shared_regions
from coopbench.primitives.runtime.views import VECTOR_BYTES, View
from coopbench.tile.calls import TileCall
from coopbench.tuning.measure.expected import real_leaves

from .loading import PLACEHOLDER_INITIAL

# Values repeat after this many, a prime, since drawing them all would take much of a short study's time.
_DISTINCT_ITEMS = 1_000_003


def views_of(call: Call) -> list[View]:
    return [each for each in leaves(call.arguments.values()) if isinstance(each, View)]


def without_data(value: Any) -> Any:
    """A NumPy array as a view with its alignment. Anything else stays as it is."""
    if not isinstance(value, np.ndarray):
        return value
    return View.of_numpy(value)._replace(misalignment=value.ctypes.data % VECTOR_BYTES)


def kernel_arguments(call: Call) -> dict[str, Any]:
    """Floats are normal. Integers may be indices or lengths, so they are below the length of every long axis."""
    rng = np.random.default_rng(0)
    lengths = [int(length) for view in views_of(call) for length in view.shape if length > 1]
    integers = range(min(lengths, default=1))

    memories = _shared_memories(call) if isinstance(call, TileCall) else {}

    def filled(value: Any) -> Any:
        if isinstance(value, View):
            return _random_array(value, rng, integers, memories.get(value.slot))
        return decode(*value) if isinstance(value, Constant) else value

    return {name: map_leaves(filled, value) for name, value in call.arguments.items()}


def _shared_memories(call: TileCall) -> dict[int, NDArray[np.uint8]]:
    """The bytes that each array spans, by its slot. Those of arrays that overlapped in the real call do so again."""
    extents = [view.extent(address) for view, address in zip(call.views, call.addresses, strict=True)]
    memories: dict[int, NDArray[np.uint8]] = {}
    for start, end, members in shared_regions(extents):
        memory = aligned_bytes(end - start, start)
        memories |= {slot: memory[extents[slot][0] - start : extents[slot][1] - start] for slot in members}
    return memories


def operation_arguments(operation: Operation, call: Call, real: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The inputs by their names, and then the outputs. Those inputs that are `real` are not made up."""
    rng = np.random.default_rng(0)
    roles = [role for role in operation.input_names if call[role]]
    arguments = {role: real[role] if real and role in real else _operation_input(call, role, rng) for role in roles}
    outputs = call.out or [View.dense(*output) for output in operation.outputs(call)]
    for number, view in enumerate(outputs):
        is_in_place = call.overlaps and call.overlaps[number] is Overlap.IN_PLACE
        arguments[f"out{number}"] = arguments["x"] if is_in_place else _zeros(view)[0]
    return arguments


def _operation_input(call: Call, role: str, rng: Generator) -> Any:
    view = call[role]
    if not isinstance(view, View):
        return np.zeros((), INT64.numpy) if role == "count" else PLACEHOLDER_INITIAL
    if role == "flags":
        return _random_array(view, rng, range(2))
    if role == "lengths":
        width = int(call["x"].shape[call["axis"]])
        return _random_array(view, rng, range(width, width + 1))
    return _random_array(view, rng, range(call["bins"]) if "bins" in call.arguments else None)


def _zeros(view: View, memory: NDArray[np.uint8] | None = None) -> tuple[NDArray[Any], NDArray[np.uint8]]:
    """An array of that layout and alignment, and the memory that it spans, which is new unless it is given."""
    low, high = view.extent()
    if memory is None:
        memory = aligned_bytes(high - low, int(view.misalignment) + low)
    return array_in(memory, view, -low), memory


def _random_array(
    view: View, rng: Generator, integers: range | None, memory: NDArray[np.uint8] | None = None
) -> NDArray[Any]:
    """`integers` are the values that an integer may have. By default it may have any."""
    array, memory = _zeros(view, memory)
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
