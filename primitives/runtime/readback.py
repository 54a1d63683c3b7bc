"""A count that a call's kernels write, and that the host waits for."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from .arrays.library import pool_of
from .borrowing import Borrowing
from .runtime import Runtime


class CapturedWaitError(ValueError):
    """A stream that is being captured cannot be waited for."""


class CountCell(NamedTuple):
    """An int64 at `address`. `read` waits for the work on the call's stream, and for no other."""

    address: int
    read: Callable[[], int]


@contextlib.contextmanager
def count_cell(runtime: Runtime, arrays: Sequence[Any], stream: Any) -> Iterator[CountCell]:
    """A cell for a call on these arrays, with this `stream=`. The context of the call's GPU is current within it."""
    on_host = ctypes.c_int64()
    if runtime.is_simulated:
        yield CountCell(ctypes.addressof(on_host), lambda: on_host.value)
        return
    # The borrowing only says where the call will run. The call itself borrows the arrays.
    borrowing = Borrowing(runtime, [runtime.arrays.lend(array) for array in arrays], stream)
    handle = borrowing.stream_handle
    with runtime.device(borrowing.device).current() as context:
        if context.events.is_capturing(handle):
            raise CapturedWaitError
        size = ctypes.sizeof(on_host)
        address, give_back = context.workspaces.lease(size, handle, pool_of(borrowing.layouts))

        def read() -> int:
            context.driver.copy(ctypes.addressof(on_host), address, size, handle)
            context.driver.synchronize(handle)
            return on_host.value

        try:
            yield CountCell(address, read)
        finally:
            give_back()
