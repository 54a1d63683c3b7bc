"""The argument `offsets`, and other arrays of counts that may be on the host."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coopbench.primitives.runtime.arrays.host_arrays import Upload
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.views import View


def on_host(counts: Any) -> NDArray[Any] | None:
    """None if they are on a GPU, where reading them would mean waiting for it, or are only described."""
    if isinstance(counts, View):
        return None
    is_on_host = isinstance(counts, np.ndarray | list | tuple | range | Integral) or getattr(counts, "is_cpu", False)
    return np.asarray(counts) if is_on_host else None


def beside(x: Any, counts: NDArray[Any]) -> NDArray[Any]:
    """Counts on the host, as an input of a call on `x`."""
    return counts if isinstance(x, np.ndarray) else counts.view(Upload)


def offsets_input(x: Any, offsets: Any) -> Any:
    """`offsets` as a call's input. Those on the host are checked here, and the others by a kernel."""
    bounds = on_host(offsets)
    if bounds is None:
        return offsets
    shape: Sequence[int] = getattr(x, "shape", ())
    if bounds.ndim == len(shape) == 1 and bounds.dtype.kind in "iu" and bounds.size:
        if (falls := np.flatnonzero(bounds[1:] < bounds[:-1])).size:
            place = falls[0]
            raise ValueError(
                f"offsets falls from {bounds[place]} to {bounds[place + 1]} after place {place}. "
                "Pass the segments' bounds in rising order. For their lengths, that is 0 and then the running sums."
            )
        if bounds[0] < 0 or int(bounds[-1]) > shape[0]:
            raise ValueError(
                f"offsets runs from {bounds[0]} to {bounds[-1]}. Keep it from 0 to the length of x, {shape[0]}."
            )
    return beside(x, bounds)


def check_offsets(call: Call) -> None:
    """Refuse a call's offsets, if it has some that cannot work."""
    x, offsets, axis = call["x"], call["offsets"], call["axis"]
    if offsets is None:
        return
    if len(x.shape) != 1:
        raise ValueError(f"offsets= bounds segments of a 1-D array, and x has shape {x.shape}. Flatten it.")
    if axis not in (None, 0, -1):
        raise ValueError(f"axis={axis} does not go with offsets=, whose x is 1-D. Leave it out.")
    if len(offsets.shape) != 1 or offsets.shape[0] == 0 or not offsets.item.is_integer:
        raise ValueError(
            f"offsets has dtype {offsets.item} and shape {offsets.shape}. Use n + 1 integers to bound n segments."
        )
