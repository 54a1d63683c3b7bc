"""Operations whose results' lengths depend on the data.

Their `outputs` are the results at full capacity, and their last input says where the count goes. That is the user's
`count=`, or else the address of a cell that the call waits for.
"""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from coopbench.primitives.items.dtypes import INT32, INT64, UINT64, parse_dtype
from coopbench.primitives.runtime.arrays.library import DEVICE, Layout
from coopbench.primitives.runtime.plan import Scalar
from coopbench.primitives.runtime.readback import CapturedWaitError, count_cell
from coopbench.primitives.runtime.scalars import Untyped, converted
from coopbench.primitives.runtime.views import View

from .operation import Call, Operation
from .planner import Planner

MOST_INT32 = np.iinfo(np.int32).max
# A slice keeps its whole array alive. A result is copied instead if that array is over this many times its size,
# unless the copy would free only this many bytes.
_MOST_ROOM_PER_ITEM = 4
_FEW_SPARE_BYTES = 4096


class CountedOperation(Operation):
    def input_roles(self, arguments: Mapping[str, Any]) -> list[str]:
        """A call that waits has a `count` too: the cell's address."""
        return list(self.input_names)

    def _call_counted(self, inputs: tuple[Any, ...], count: Any, out: Any, stream: Any) -> Any:
        if count is None:
            return self._call_and_wait(inputs, out, stream)
        library = self._arrays.libraries[type(count)]
        if library and library.is_immutable:
            raise ValueError("count is read-only. Pass a writable array, or leave count= out to wait for the count.")
        return self._call(None, (), (*inputs, count), out, stream)

    def _call_and_wait(self, inputs: tuple[Any, ...], out: Any, stream: Any) -> Any:
        given = [] if out is None else [*out] if isinstance(out, tuple | list) else [out]
        if fixed := [array for array in given if not hasattr(array, "__getitem__")]:
            raise TypeError(
                f"{self.name} returns a slice of out, and a {type(fixed[0]).__name__} cannot be sliced. "
                "Pass another kind of array, or count=."
            )
        try:
            with count_cell(self._runtime, [*inputs, *given], stream) as cell:
                results = self._call(None, (), (*inputs, Untyped(cell.address)), out, stream)
                arrays = results if isinstance(results, tuple) else (results,)
                # The first result has room for an item each. Another may have more, as offsets have one more.
                spare = arrays[0].shape[0] - cell.read()
                kept = [self._without_last(array, spare, stream, is_given=bool(given)) for array in arrays]
                return tuple(kept) if isinstance(results, tuple) else kept[0]
        except CapturedWaitError:
            raise ValueError(
                f"{self.name} waits for the length of its result, so it cannot be captured in a CUDA graph. "
                "Pass count=, an int64 array of one item on the GPU."
            ) from None

    def _without_last(self, array: Any, spare: int, stream: Any, *, is_given: bool) -> Any:
        """A result, less its `spare` last items. The call's launches have ended."""
        if not spare:
            return array
        length = array.shape[0] - spare
        is_mostly_spare = array.shape[0] > _MOST_ROOM_PER_ITEM * length
        if is_given or not is_mostly_spare or spare * array.dtype.itemsize <= _FEW_SPARE_BYTES:
            return array[:length]
        item = parse_dtype(array.dtype)
        library = self._arrays.libraries[type(array)]
        assert library
        if library.is_on_host:
            short, _ = library.allocator(item, (length,), 0)(array, None)
            short[:] = array[:length]
            return short
        source, layout, own_stream = library.read(array)
        device = cast(Layout, layout)[DEVICE]
        assert device is not None and own_stream is not None
        short, target = library.allocator(item, (length,), device)(array, None)
        if length:
            # On the library's own stream, the copy comes before any other use of either array's memory.
            self._runtime.driver.copy(target, source, length * item.size, own_stream)
            if stream is not None:
                self._runtime.driver.synchronize(own_stream)
        return short


def waits(call: Call) -> bool:
    return not isinstance(call.inputs[-1], View)


def check_count(call: Call) -> None:
    """The count can be as large as the first input's size."""
    if waits(call):
        return
    x, count = call.inputs[0], call.inputs[-1]
    if count.item not in (INT32, INT64) or count.size != 1:
        raise ValueError(f"count has dtype {count.item} and shape {count.shape}. Use one item of int64 or int32.")
    if count.item == INT32 and x.size > MOST_INT32:
        raise ValueError(f"count is an int32, which cannot count {x.size:,} items. Use int64.")
    if not count.is_writable or not count.is_aligned:
        raise ValueError("count is read-only, or is not aligned to its size. Pass a new array.")


def plan_count(planner: Planner, call: Call) -> View:
    """The 1-D array of one item that the kernel writes the count to."""
    position = len(call.inputs) - 1
    if waits(call):
        address = converted(planner.plan, position, UINT64, "count")
        assert isinstance(address, Scalar)
        return View.dense(INT64, (1,), address.slot)
    planner.plan.written.append(position)
    count = call.inputs[position]
    return View.dense(count.item, (1,), count.slot, count.offset)
