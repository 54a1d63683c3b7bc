"""Runs wrapper calls on the simulator.

A group's threads hand in their arguments and wait. The last to arrive runs the primitive's `simulate` for all.
"""

import functools
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from coopbench.primitives.build.calls import Argument, Parameter, Shim
from coopbench.primitives.build.lengths import check_length, not_a_local_array
from coopbench.primitives.frontends.protocol import Collective

from .blocks import SimulatedBlock, SimulatedThread
from .values import converted, item_type, unwrapped, with_attributes


def call_in_python(wrapper: Collective, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    thread = threading.current_thread()
    if not isinstance(thread, SimulatedThread):
        raise TypeError(f"{wrapper} runs on the GPU. Call it inside a @cb.jit or @cuda.jit kernel.")
    bound = wrapper._signature.bind(*args, **kwargs).arguments
    arguments = {name: unwrapped(value) for name, value in bound.items() if value is not None}
    # The frames above this one are the wrapper's `__call__`, and then the kernel or a device function.
    call = SimulatedBlock.repaired_calls.find(wrapper, arguments, sys._getframe(2))
    if call and call.repair.adds_valid:
        arguments["valid"] = max(thread.counts[tile] for tile in call.padding.loaded_into)
    result = _call_together(call.repaired_wrapper if call else wrapper, arguments, thread)
    if call and call.loaded_tile:
        thread.counts[call.loaded_tile] = result
    return result


def _call_together(wrapper: Collective, arguments: Mapping[str, Any], thread: SimulatedThread) -> Any:
    block = thread._manager
    shim = wrapper._shim({name: _describe(value) for name, value in arguments.items()})
    wrapper._block().check_launch(block._block_dim, "the kernel")
    for parameter in shim.call.parameters:
        if parameter.kind == "items" and block.is_global(arguments[parameter.name]):
            raise not_a_local_array(wrapper, parameter)
        if parameter.kind in ("items", "storage"):
            check_length(wrapper, parameter, len(arguments[parameter.name]))
    group, rank = block.group(shim, thread.thread_id)
    return group.meet(rank, wrapper, shim, arguments, functools.partial(_run, wrapper, shim, block))


def _run(wrapper: Collective, shim: Shim, block: SimulatedBlock, threads: Sequence[Mapping[str, Any]]) -> list[Any]:
    """From the arguments of each thread of a group to its result."""
    call = shim.call
    with np.errstate(all="ignore"):
        # `storage=` only replaces the scratch, which the simulator does not need. A top-k's state is passed on.
        gathered = {p.name: _gather(p, threads) for p in call.parameters if p.name != "storage"}
        if call.blocks_per_cluster > 1:
            cluster, rank = block.cluster(call.blocks_per_cluster, wrapper)
            result = cluster.meet(rank, wrapper, shim, gathered, wrapper._simulate)
        else:
            (result,) = wrapper._simulate([gathered])
    for parameter in call.parameters:
        if parameter.kind == "items" and parameter.writes:
            for arguments, row in zip(threads, gathered[parameter.name], strict=True):
                arguments[parameter.name][:] = row
    if not call.result:
        return [None] * len(threads)
    results = np.empty(len(threads), call.result.numpy)
    results[:] = result
    return [with_attributes(each) for each in results]


def _gather(parameter: Parameter, threads: Sequence[Mapping[str, Any]]) -> Any:
    if parameter.kind in ("span", "strided", "storage"):
        return threads[0][parameter.name]
    rows = np.zeros((len(threads), parameter.length), parameter.dtype.numpy)
    for row, arguments in zip(rows, threads, strict=True):
        value = arguments[parameter.name]
        row[:] = value if parameter.kind == "items" else converted(value, parameter.dtype.numpy)
    return rows


def _describe(value: Any) -> Argument:
    value = unwrapped(value)
    if isinstance(value, tuple):
        return Argument("a tuple", members=tuple(map(_describe, value)))
    array = np.asarray(value)
    dtype = item_type(array.dtype)
    if array.ndim == 0:
        return Argument(str(dtype or array.dtype), dtype)
    # Whether a slice is contiguous can vary by thread here, though in a compiled kernel it is part of the type.
    return Argument(f"a {array.ndim}-D array of {dtype or array.dtype}", dtype, array.ndim, True, array.flags.writeable)
