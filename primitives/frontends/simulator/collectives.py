"""Runs wrapper calls on the simulator.

A group's threads hand in their arguments and wait. The last to arrive runs the primitive's `simulate` for all.
"""

import math
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numba.cuda.simulator.kernel import BlockThread

from coopbench.primitives.build.calls import Argument, Parameter, Shim
from coopbench.primitives.build.lengths import check_length
from coopbench.primitives.frontends.protocol import Collective

from .patches import join_cluster
from .values import converted, item_type, unwrapped, with_attributes

_POLL_S = 0.2
_lock = threading.Lock()


@dataclass
class _Meeting:
    shim: Shim
    arguments: dict[int, Mapping[str, Any]] = field(default_factory=dict)
    done: threading.Event = field(default_factory=threading.Event)
    results: Any = None
    error: Exception | None = None


def call_in_python(wrapper: Collective, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    thread = threading.current_thread()
    if not isinstance(thread, BlockThread):
        raise TypeError(f"{wrapper} runs on the GPU. Call it inside a @cb.jit or @cuda.jit kernel.")
    bound = wrapper._signature.bind(*args, **kwargs).arguments
    arguments = {name: unwrapped(value) for name, value in bound.items() if value is not None}
    repaired_calls = thread._manager.repaired_calls
    # The frames above this one are the wrapper's `__call__`, and then the kernel or a device function.
    call, wrapper = repaired_calls.find(wrapper, arguments, sys._getframe(2))
    counts = vars(thread).setdefault("coopbench_counts", {})
    if call in repaired_calls.adds_valid:
        arguments["valid"] = max(counts[tile] for tile in call.padding.loaded_into)
    result = _call_together(wrapper, arguments, thread)
    if call and call.loaded_tile:
        counts[call.loaded_tile] = result
    return result


def _call_together(wrapper: Collective, arguments: Mapping[str, Any], thread: Any) -> Any:
    shim = wrapper._shim({name: _describe(value) for name, value in arguments.items()})
    wrapper._block().check_launch(thread._manager._block_dim, "the kernel")
    for parameter in shim.call.parameters:
        if parameter.kind in ("items", "storage"):
            check_length(wrapper, parameter, len(arguments[parameter.name]))

    size = shim.lanes or math.prod(shim.block_dim)
    group, rank = divmod(thread.thread_id, size)
    with _lock:
        meetings = vars(thread._manager).setdefault("coopbench_meetings", {})
        meeting = meetings.setdefault((shim.lanes, group), _Meeting(shim))
        if meeting.shim != shim:
            raise RuntimeError(f"some threads call {wrapper} while others of their group make another call.")
        meeting.arguments[rank] = arguments
        if is_last := len(meeting.arguments) == size:
            del meetings[shim.lanes, group]
    if is_last:
        _run(wrapper, meeting, thread)
    else:
        _wait(wrapper, meeting, thread, range(group * size, (group + 1) * size))
    return None if meeting.results is None else with_attributes(meeting.results[rank : rank + 1].copy()[0])


def _run(wrapper: Collective, meeting: _Meeting, thread: Any) -> None:
    call, threads = meeting.shim.call, [meeting.arguments[rank] for rank in sorted(meeting.arguments)]
    try:
        with np.errstate(all="ignore"):
            # `storage=` only replaces the scratch, which the simulator does not need. A top-k's state is passed on.
            gathered = {p.name: _gather(p, threads) for p in call.parameters if p.name != "storage"}
            if (blocks := call.blocks_per_cluster) > 1:
                cluster = join_cluster(thread, blocks)
                result = cluster.meet(thread.blockIdx.x % blocks, meeting.shim, gathered, wrapper._simulate)
            else:
                (result,) = wrapper._simulate([gathered])
        for parameter in call.parameters:
            if parameter.kind == "items" and parameter.writes:
                for arguments, row in zip(threads, gathered[parameter.name], strict=True):
                    arguments[parameter.name][:] = row
        if call.result:
            meeting.results = np.empty(len(threads), call.result.numpy)
            meeting.results[:] = result
    except Exception as error:
        meeting.error = error
        raise
    finally:
        meeting.done.set()


def _wait(wrapper: Collective, meeting: _Meeting, thread: Any, group: range) -> None:
    """A thread of the group that has ended, or sits at a barrier, will never arrive."""
    strikes, before = 0, None
    while not meeting.done.wait(_POLL_S) and not thread.abort:
        peers = [peer for peer in threading.enumerate() if getattr(peer, "_manager", None) is thread._manager]
        free = {peer.thread_id for peer in peers if isinstance(peer, BlockThread) and not peer.syncthreads_blocked}
        # Threads that have not started yet, or are just leaving a barrier, look the same for a moment.
        now = len(meeting.arguments), free
        is_stuck = now == before and not free >= set(group)
        strikes = strikes + 1 if is_stuck else 0
        before = now
        if strikes == 5:
            raise RuntimeError(f"not every thread of the group calls {wrapper}. On a GPU this hangs or goes wrong.")
    if meeting.error or thread.abort:
        # The simulator reports whichever thread it sees first, so all of them give the cause.
        raise meeting.error or RuntimeError("another thread of the block failed")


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
