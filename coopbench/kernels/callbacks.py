"""Hands the arguments of an autotuned kernel's call to the user's `grid`, `key` and `shared_bytes`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from coopbench.primitives import frontends
from coopbench.primitives.runtime.traced_values import ArrayAttributes
from coopbench.primitives.runtime.views import View
from coopbench.tuning.workload.callbacks import Callback

#: A user's function, as one of a call's arguments, their views and its size. An argument has a view if the function
#: is not to see the argument itself, and otherwise None.
BoundCallback = Callable[[Sequence[Any], Sequence[View | None], int | None], Any]


class ArrayArgument(ArrayAttributes):
    """An array that is not like NumPy's, or the `View` of one that has no data."""

    def __init__(self, view: View, array: Any) -> None:
        self.view = view
        self.shape = view.shape
        self._array = array

    def __getitem__(self, index: Any) -> Any:
        return self._with_data()[index]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._with_data(), name)

    def _with_data(self) -> Any:
        """For all that a view cannot tell. It takes tens of microseconds."""
        if isinstance(self._array, View):
            return np.broadcast_to(np.zeros((), self.dtype), tuple(map(int, self.shape)))
        return frontends.active().cuda.as_cuda_array(self._array)


def bind_callback(callback: Callback, names: Mapping[str, Any], parameters: Sequence[str]) -> BoundCallback:
    """The function may ask for `names`, of which only the size differs between calls, and for the `parameters`."""
    taken = callback.pick({**names, **dict.fromkeys(parameters)})
    function = callback.by_position(list(taken))
    constants = list(taken.values())
    size_index = list(taken).index("size") if "size" in taken and "size" not in parameters else None
    from_arguments = [(index, parameters.index(name)) for index, name in enumerate(taken) if name in parameters]

    def call(arguments: Sequence[Any], views: Sequence[View | None], size: int | None) -> Any:
        values = constants.copy()
        if size_index is not None:
            values[size_index] = size
        for index, position in from_arguments:
            view = views[position]
            values[index] = arguments[position] if view is None else ArrayArgument(view, arguments[position])
        return function(*values)

    return call


def own_views(arguments: Iterable[Any]) -> list[View | None]:
    """The views of a call without data, whose arrays are views themselves."""
    return [each if isinstance(each, View) else None for each in arguments]
