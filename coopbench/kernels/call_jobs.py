"""Makes a study of one real call of an autotuned kernel."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.runtime.views import View
from coopbench.results.entries import CallSize
from coopbench.tuning.workload.call_arguments import describe_arguments
from coopbench.tuning.workload.callbacks import Callback
from coopbench.tuning.workload.workload import RealCall, Workload

from .call_keys import no_array_error, usual_key


def call_problem(
    workload: Workload, key: Callback | None, arguments: Mapping[str, Any]
) -> tuple[ItemType, int | None, CallSize | None]:
    """The dtype, size and `CallSize` that a call looks up. The arguments are in the kernel's order.

    Its arrays are NumPy's, or `View`s.
    """
    described = describe_arguments(arguments.values())
    arguments = {name: _without_data(each) if isinstance(each, View) else each for name, each in arguments.items()}
    first = next((each for each in arguments.values() if isinstance(each, np.ndarray) and each.ndim), None)
    call_size = None if first is None else CallSize.of(first.shape, described)
    if key:
        return *workload.parse_problem(*key(arguments)), call_size
    if first is None:
        raise no_array_error(workload)
    return *workload.parse_problem(*usual_key(workload, first.dtype, first.shape)), call_size


def on_real_call(workload: Workload, call: RealCall, make_arguments: Callable[[], Mapping[str, Any]]) -> Workload:
    """The workload, with a call's arguments in place of its own inputs."""
    return replace(workload, inputs=Callback("inputs", make_arguments), call=call)


def describe_call(name: str, arguments: Mapping[str, Any]) -> str:
    """Such as ``rms_norm(x=float16[4096, 1024], ...)``. The first array says most, and a summary has little room."""
    for keyword, value in arguments.items():
        if isinstance(value, np.ndarray | View) and value.shape:
            dtype = value.item.numpy if isinstance(value, View) else value.dtype
            others = ", ..." if len(arguments) > 1 else ""
            return f"{name}({keyword}={dtype.name}{list(value.shape)}{others})"
    return f"{name}(...)"


def _without_data(view: View) -> np.ndarray[Any, Any]:
    return np.broadcast_to(np.zeros((), view.item.numpy), tuple(map(int, view.shape)))
