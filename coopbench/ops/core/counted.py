"""Operations whose results' lengths depend on the data.

Their `outputs` are the results at full capacity, and their input `count` says where the count goes. That is the user's
`count=`, or else the address of a cell that the call waits for.
"""

from typing import Any

import numpy as np

from coopbench.primitives.items.dtypes import INT32, INT64, UINT64, parse_dtype
from coopbench.primitives.runtime.arrays.library import device_of
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.plan import Scalar
from coopbench.primitives.runtime.readback import CapturedWaitError, count_cell
from coopbench.primitives.runtime.scalars import Untyped, converted
from coopbench.primitives.runtime.views import View

from .caller import OperationCaller
from .operation import Parsed
from .planner import Planner

MOST_INT32 = np.iinfo(np.int32).max
# A slice keeps its whole array alive. A result is copied instead if that array is over this many times its size,
# unless the copy would free only this many bytes.
_MOST_ROOM_PER_ITEM = 4
_FEW_SPARE_BYTES = 4096


class CountingCaller(OperationCaller):
    def run(self, parsed: Parsed) -> Any:
        inputs, _, _, out, stream = parsed
        if inputs["count"] is None:
            return self._run_and_wait(inputs, out, stream)
        return super().run(parsed)

    def _run_and_wait(self, inputs: dict[str, Any], out: Any, stream: Any) -> Any:
        del inputs["count"]
        given = [] if out is None else [*out] if isinstance(out, tuple | list) else [out]
        if fixed := [array for array in given if not hasattr(array, "__getitem__")]:
            raise TypeError(
                f"{self.operation.name} returns a slice of out, and a {type(fixed[0]).__name__} cannot be sliced. "
                "Pass another kind of array, or count=."
            )
        try:
            with count_cell(self._runtime, [*inputs.values(), *given], stream) as cell:
                results = super().run(({**inputs, "count": Untyped(cell.address)}, (), (), out, stream))
                arrays = results if isinstance(results, tuple) else (results,)
                # The first result has room for an item each. Another may have more, as offsets have one more.
                spare = arrays[0].shape[0] - cell.read()
                kept = [self._without_last(array, spare, stream, is_given=bool(given)) for array in arrays]
                return self._pair(*kept) if isinstance(results, tuple) else kept[0]
        except CapturedWaitError:
            raise ValueError(
                f"{self.operation.name} waits for the length of its result, so it cannot be captured in a CUDA graph. "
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
        device = device_of(layout)
        assert device is not None and own_stream is not None
        short, target = library.allocator(item, (length,), device)(array, None)
        if length:
            # On the library's own stream, the copy comes before any other use of either array's memory.
            self._runtime.driver.copy(target, source, length * item.size, own_stream)
            if stream is not None:
                self._runtime.driver.synchronize(own_stream)
        return short


def waits(call: Call) -> bool:
    return not isinstance(call["count"], View)


def check_count(call: Call) -> None:
    """The count can be as large as the first input's size."""
    if waits(call):
        return
    x, count = call["x"], call["count"]
    if count.item not in (INT32, INT64) or count.size != 1:
        raise ValueError(f"count has dtype {count.item} and shape {count.shape}. Use one item of int64 or int32.")
    if count.item == INT32 and x.size > MOST_INT32:
        raise ValueError(f"count is an int32, which cannot count {x.size:,} items. Use int64.")
    if not count.is_writable:
        raise ValueError("count is read-only. Pass a writable array, or leave count= out to wait for the count.")
    if not count.is_aligned:
        raise ValueError("count is not aligned to its size. Pass a new array.")


def plan_count(planner: Planner, call: Call) -> View:
    """The 1-D array of one item that the kernel writes the count to."""
    count = call["count"]
    if waits(call):
        address = converted(planner.plan, count.slot, UINT64, "count")
        assert isinstance(address, Scalar)
        return View.dense(INT64, (1,), address.slot)
    planner.plan.written.append(count.slot)
    return View.dense(count.item, (1,), count.slot, count.offset)
