"""Makes a real call of a user's kernel on a GPU that is not there, which builds just what that call needs."""

import contextlib
import ctypes
import itertools
from typing import Any

import numpy as np

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Target
from coopbench.primitives.runtime.arrays.library import Allocator, Layout, Library, Reading
from coopbench.primitives.runtime.device import DEFAULT_STREAM
from coopbench.primitives.runtime.driver import Driver
from coopbench.primitives.runtime.launch_config import make_tuple, tuple_class
from coopbench.primitives.runtime.runtime import Runtime
from coopbench.primitives.runtime.views import View
from coopbench.results.calls import MAX_EXTENT

# Stands for every context, module, function, pool, event and allocation.
_HANDLE = 256
_WORD = ctypes.c_uint64

_addresses = itertools.count(MAX_EXTENT, MAX_EXTENT >> 8)


def dry_runtime(card: Target) -> Runtime:
    """It builds kernels for the card, and launches nothing. Its arrays are those that `stand_in` gives."""
    runtime = Runtime(_AbsentDriver(card))
    runtime.arguments.libraries[_AbsentArray] = _AbsentArrays()
    return runtime


def stand_in(argument: Any) -> Any:
    """A kernel's argument, with an array that has no memory in place of each `View` or NumPy array."""
    if isinstance(argument, np.ndarray):
        argument = View.of_numpy(argument)
    if isinstance(argument, View):
        return _AbsentArray(argument)
    if isinstance(argument, tuple):
        members = map(stand_in, argument)
        return make_tuple(tuple_class(argument), members)
    return argument


class _AbsentArray:
    def __init__(self, view: View) -> None:
        self.view = view
        self.address = next(_addresses) + int(view.misalignment)


class _AbsentArrays(Library):
    def read(self, array: _AbsentArray) -> Reading:
        view = array.view
        layout: Layout = self, view.item.numpy, 0, view.is_writable, view.shape, view.strides, view.misalignment
        return array.address, layout, DEFAULT_STREAM

    def allocator(self, item: ItemType, shape: tuple[int, ...], device: int) -> Allocator:
        array = _AbsentArray(View.dense(item, shape))
        return lambda like, stream: (array, array.address)


def _get_context_id(context: int, cell: Any) -> int:
    cell[0] = _HANDLE
    return 0


# What the launcher calls. A status of 0 is success.
_ENTRY_POINTS = {
    "cuCtxGetId": ctypes.CFUNCTYPE(ctypes.c_int, _WORD, ctypes.POINTER(_WORD))(_get_context_id),
    "cuLaunchKernelEx": ctypes.CFUNCTYPE(ctypes.c_int, _WORD, _WORD, _WORD, _WORD)(lambda *_: 0),
}


class _AbsentDriver(Driver):
    def __init__(self, card: Target) -> None:
        self._card = card

    def describe(self, ordinal: int) -> Target:
        return self._card

    def entry_point(self, name: str) -> int:
        return ctypes.cast(_ENTRY_POINTS[name], ctypes.c_void_p).value or 0

    def despite_captures(self) -> Any:
        return contextlib.nullcontext()

    def _give_handle(self, *_: Any, **__: Any) -> Any:
        return _HANDLE

    def _do_nothing(self, *_: Any, **__: Any) -> Any:
        return 0

    retain_context = context_id = load_module = get_function = get_global = _give_handle
    create_pool = allocate = allocate_from_pool = create_event = _give_handle
    start = current_device = release_context = push_context = pop_context = _do_nothing
    allow_shared_bytes = prefer_carveout = free = free_to_pool = fill = copy = _do_nothing
    synchronize = is_capturing = record_event = wait_for_event = is_pending = _do_nothing
