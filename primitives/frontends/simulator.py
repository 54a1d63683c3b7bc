"""Runs wrapper calls under NUMBA_ENABLE_CUDASIM=1, where each GPU thread is a Python thread.

A group's threads hand in their arguments and wait. The last to arrive runs the primitive's `simulate` for all.
"""

import functools
import math
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
from numba import cuda
from numba.cuda.simulator.cudadrv.devicearray import FakeWithinKernelCUDAArray
from numba.cuda.simulator.kernel import BlockThread
from numba.cuda.simulator.kernelapi import FakeCUDALocal, FakeCUDAShared

from coopbench.primitives.build.calls import Argument, Parameter, Shim, parts_of
from coopbench.primitives.build.externs import ArrayOf, ExternFunction
from coopbench.primitives.build.needs import Block, Dim, check_length
from coopbench.primitives.dtypes import ItemType, supported_dtype
from coopbench.primitives.frontends.protocol import Collective, Declaration
from coopbench.primitives.layout import DType

_POLL_S = 0.2
_lock = threading.Lock()
# Every thread asks at every call.
_item_type = functools.cache(supported_dtype)

# The simulator's main thread spins, and would hold the GIL for 5 ms each time a waiting thread wakes.
sys.setswitchinterval(min(sys.getswitchinterval(), 1e-4))


class _Records(np.recarray[Any, Any]):
    """A local array of structs that takes a record of a global array, as it does in a compiled kernel."""

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, _unwrapped(value))


def _local_array(self: Any, shape: Any, dtype: Any, alignment: int | None = None) -> Any:
    """The simulator's own knows no bfloat16, and its records have no attributes."""
    if (item := _item_type(dtype)) is None:
        return _plain_local_array(self, shape, dtype, alignment)
    array = np.zeros(shape, item.numpy)
    return array.view(np.recarray).view(_Records) if item.is_struct else array


def _shared_array(self: Any, shape: Any, dtype: Any, alignment: int | None = None) -> Any:
    """The simulator's own can give two racing threads an array each, and gives one to all the calls on a line."""
    item = _item_type(dtype)
    if shape == 0:
        return _plain_shared_array(self, shape, item.numpy if item else dtype, alignment)
    caller = sys._getframe(1)
    fresh = np.empty(shape, item.numpy) if item else _plain_local_array(self, shape, dtype, alignment)
    return self._allocations.setdefault((caller.f_code, caller.f_lasti), fresh)


def _jit(*args: Any, link: Any = None, **kwargs: Any) -> Any:
    """The simulator's own refuses even an empty list of files, which is what `link=wrapper.files` gives."""
    return _plain_jit(*args, link=link or None, **kwargs)


_plain_local_array, FakeCUDALocal.array = FakeCUDALocal.array, _local_array
_plain_shared_array, FakeCUDAShared.array = FakeCUDAShared.array, _shared_array
_plain_jit, cuda.jit = cuda.jit, _jit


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
    arguments = {name: _unwrapped(value) for name, value in bound.items() if value is not None}
    shim = wrapper._shim({name: _describe(value) for name, value in arguments.items()})
    Block(shim.block_dim, str(wrapper)).check_launch(thread._manager._block_dim, "the kernel")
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
        _run(wrapper, meeting)
    else:
        _wait(wrapper, meeting, thread, range(group * size, (group + 1) * size))
    return None if meeting.results is None else _shown(meeting.results[rank : rank + 1].copy()[0])


def _run(wrapper: Collective, meeting: _Meeting) -> None:
    call, threads = meeting.shim.call, [meeting.arguments[rank] for rank in sorted(meeting.arguments)]
    try:
        with np.errstate(all="ignore"):
            gathered = {p.name: _gather(p, threads) for p in call.parameters if p.kind != "storage"}
            result = wrapper._simulate(**gathered)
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
        strikes, before = 0 if free >= set(group) or now != before else strikes + 1, now
        if strikes == 5:
            raise RuntimeError(f"not every thread of the group calls {wrapper}. On a GPU this hangs or goes wrong.")
    if meeting.error or thread.abort:
        # The simulator reports whichever thread it sees first, so all of them give the cause.
        raise meeting.error or RuntimeError("another thread of the block failed")


def _gather(parameter: Parameter, threads: Sequence[Mapping[str, Any]]) -> Any:
    if parameter.kind in ("span", "strided"):
        return threads[0][parameter.name]
    rows = np.zeros((len(threads), parameter.length), parameter.dtype.numpy)
    for row, arguments in zip(rows, threads, strict=True):
        value = arguments[parameter.name]
        row[:] = value if parameter.kind == "items" else _converted(value, parameter.dtype.numpy)
    return rows


def _converted(value: Any, dtype: DType) -> Any:
    """As the GPU converts: integers wrap, and a tuple fills a struct."""
    value = _unwrapped(value)
    if not isinstance(value, tuple):
        return np.asarray(value).astype(dtype.base)[()]
    members = [_converted(member, part) for member, (part, _) in zip(value, parts_of(dtype), strict=True)]
    return np.array(members if dtype.subdtype else tuple(members), dtype.base)[()]


def _unwrapped(value: Any) -> Any:
    return value._item._ary if isinstance(value, FakeWithinKernelCUDAArray) else value


def _shown(value: Any) -> Any:
    """A record's fields are attributes too, as in a compiled kernel."""
    if isinstance(value, np.ndarray | np.void) and value.dtype.names:
        return np.asarray(value).view(np.recarray)[()]
    return value


def _describe(value: Any) -> Argument:
    value = _unwrapped(value)
    if isinstance(value, tuple):
        return Argument("a tuple", members=tuple(map(_describe, value)))
    array = np.asarray(value)
    dtype = _item_type(array.dtype)
    if array.ndim == 0:
        return Argument(str(dtype or array.dtype), dtype)
    # Whether a slice is contiguous can vary by thread here, though in a compiled kernel it is part of the type.
    return Argument(f"a {array.ndim}-D array of {dtype or array.dtype}", dtype, array.ndim, True, array.flags.writeable)


def lower_function(
    keyword: str, given: Any, arguments: Sequence[ItemType | ArrayOf], result: ItemType
) -> ExternFunction:
    def call(*values: Any) -> Any:
        return _converted(given(*(_shown(_widened(value)) for value in values)), result.numpy)

    return ExternFunction(f"python_{id(call)}", "", len(arguments), _refuse_to_compile, call)


def _widened(value: Any) -> Any:
    """Numba widens small integers before it computes, and so must an operator here."""
    if isinstance(value, np.signedinteger):
        return np.int64(value)
    return np.uint64(value) if isinstance(value, np.unsignedinteger) else value


def _refuse_to_compile(*_: Any, **__: Any) -> NoReturn:
    raise RuntimeError("nothing can be compiled under Numba's simulator. Unset NUMBA_ENABLE_CUDASIM.")


class _InPlace(cuda.In):
    """An array that the simulator is to use as it is. It would otherwise work on a copy."""

    def to_device(self, *_: Any, **__: Any) -> Any:
        return self.value


def _as_argument(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.names:
        return value.view(np.recarray).view(_Records)
    if isinstance(value, tuple):
        members = map(_as_argument, value)
        return tuple(members) if type(value) is tuple else type(value)(*members)
    return _shown(value)


class Simulator:
    """Numba's simulator behind the `FrontEnd` protocol."""

    is_simulator = True
    call_in_python = staticmethod(call_in_python)
    lower_function = staticmethod(lower_function)
    build = compile = warm_up = staticmethod(_refuse_to_compile)

    def wrapper_type(self, wrapper: Collective) -> None:
        return None

    def declare(self, function: Callable[..., Any], signatures: Any, options: Mapping[str, Any], /) -> Declaration:
        """As the simulator's own `cuda.jit`, it overlooks signatures, and the options that are for a compiler."""
        if hasattr(function, "py_func"):
            return Declaration(function)
        return Declaration(cuda.jit(function, debug=bool(options.get("debug"))))

    def simulate(self, kernel: Any, grid: Dim, block: Dim, shared_bytes: int, arguments: Sequence[Any], /) -> None:
        kernel[grid, block, 0, shared_bytes](*(_InPlace(_as_argument(value)) for value in arguments))
