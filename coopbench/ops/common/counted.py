"""Operations whose results' lengths depend on the data.

Their `outputs` are the results at full capacity, and their last input says where the count goes. That is the user's
`count=`, or else the address of a cell that the call waits for.
"""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from coopbench.primitives.dtypes import INT32, INT64, UINT64
from coopbench.primitives.runtime.plan import Scalar
from coopbench.primitives.runtime.readback import CapturedWaitError, count_cell
from coopbench.primitives.runtime.scalars import Untyped, converted
from coopbench.primitives.runtime.views import View

from .operation import Call, Operation
from .planner import Planner

MOST_INT32 = np.iinfo(np.int32).max


class CountedOperation(Operation):
    @staticmethod
    @abstractmethod
    def trimmed(results: Any, count: int) -> Any:
        """The part of the full-capacity results that a count leaves."""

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
                return self.trimmed(results, cell.read())
        except CapturedWaitError:
            raise ValueError(
                f"{self.name} waits for the length of its result, so it cannot be captured in a CUDA graph. "
                "Pass count=, an int64 array of one item on the GPU."
            ) from None


def first_items(array: Any, count: int) -> Any:
    return array if array.shape[0] == count else array[:count]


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
