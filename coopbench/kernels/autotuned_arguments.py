"""Hands the arguments of an autotuned kernel's call to the user's `grid`, `key` and `shared_bytes`."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from coopbench.primitives import frontends
from coopbench.primitives.runtime.arrays.library import DTYPE, LIBRARY, SHAPE, Layout, item_of, view_of
from coopbench.primitives.runtime.arrays.numba_arrays import NumbaArrays
from coopbench.primitives.runtime.exchange import Exchange
from coopbench.primitives.runtime.kernel_calls import argument_positions
from coopbench.primitives.runtime.runtime import Runtime
from coopbench.tuning.workload.callbacks import Callback

#: A user's function, as one of a call's arguments, their layouts and its size.
BoundCallback = Callable[[Sequence[Any], Sequence[Any], int | None], Any]


class ArrayArgument:
    """Another library's array, as the user's `grid` and `key` see it: with NumPy's attributes and a NumPy dtype."""

    __slots__ = ("_array", "_layout", "shape")

    def __init__(self, layout: Layout, array: Any) -> None:
        self._layout = layout
        self._array = array
        self.shape = tuple(layout[SHAPE])

    @property
    def dtype(self) -> np.dtype[Any]:
        return item_of(self._layout[DTYPE]).numpy

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return int(math.prod(self.shape))

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def strides(self) -> tuple[Any, ...]:
        return view_of(self._layout).strides

    def __len__(self) -> int:
        return len(self._array) if not self.shape else int(self.shape[0])

    def __getitem__(self, index: Any) -> Any:
        return self._as_numbas()[index]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._as_numbas(), name)

    def _as_numbas(self) -> Any:
        """For all else. It takes tens of microseconds."""
        return frontends.active().cuda.as_cuda_array(self._array)


def bind_callback(
    callback: Callback, names: Mapping[str, Any], parameters: Sequence[str], example: Sequence[Any]
) -> BoundCallback:
    """For calls whose arguments are of the same kinds as those with the layouts in `example`.

    The function may ask for `names`, of which only the size differs between calls, and for the kernel's `parameters`.
    """
    taken = callback.pick({**names, **dict.fromkeys(parameters)})
    function = callback.by_position(list(taken))
    constants = list(taken.values())
    size_index = list(taken).index("size") if "size" in taken and "size" not in parameters else None
    layout_positions = argument_positions(example)
    from_arguments = []
    for index, name in enumerate(taken):
        if name in parameters:
            position = parameters.index(name)
            layout_position = layout_positions[position]
            from_arguments.append((index, position, layout_position if _is_foreign(example[layout_position]) else None))

    def call(arguments: Sequence[Any], layouts: Sequence[Any], size: int | None) -> Any:
        values = constants.copy()
        if size_index is not None:
            values[size_index] = size
        for index, position, layout_position in from_arguments:
            argument = arguments[position]
            values[index] = argument if layout_position is None else ArrayArgument(layouts[layout_position], argument)
        return function(*values)

    return call


def array_layouts(runtime: Runtime, arguments: Sequence[Any]) -> Iterator[Layout]:
    """Those of the arguments that are arrays with an axis or more. One that no kernel could take is passed over."""
    for argument in arguments:
        try:
            loan = runtime.arguments.lend(argument)
        except (TypeError, ValueError):
            continue
        if loan.layout is None:
            # An array that comes through DLPack tells its layout only when it is exported.
            with Exchange(runtime, [loan], None):
                pass
        if type(loan.layout) is tuple and loan.layout[SHAPE]:
            yield loan.layout


def _is_foreign(layout: Any) -> bool:
    """Whether it is that of an array, and neither NumPy's nor Numba's."""
    return type(layout) is tuple and not layout[LIBRARY].is_on_host and not isinstance(layout[LIBRARY], NumbaArrays)
