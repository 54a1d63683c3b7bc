"""Replaces the parts of Numba's simulator that differ from a GPU, or are slow."""

import sys
import threading
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda.simulator import kernel as launching
from numba.cuda.simulator.cudadrv.devicearray import FakeWithinKernelCUDAArray
from numba.cuda.simulator.kernel import FakeCUDAKernel, _get_kernel_context
from numba.cuda.simulator.kernelapi import FakeCUDALocal, FakeCUDAModule, FakeCUDAShared

from coopbench.primitives.frontends.analysis.plain_launches import PlainLaunchCheck

from .blocks import SimulatedBlock
from .repairs import RepairedCalls
from .values import guarding_fp8, item_type, with_attributes

IR_PACKAGE = "numba.cuda"

_plain_local_array = FakeCUDALocal.array
_plain_shared_array = FakeCUDAShared.array
_plain_jit = cuda.jit
_plain_call = FakeCUDAKernel.__call__
_plain_attribute = FakeWithinKernelCUDAArray.__getattr__


def apply() -> None:
    FakeCUDALocal.array = _local_array
    FakeCUDAShared.array = _shared_array
    launching.BlockManager = SimulatedBlock
    FakeCUDAKernel.__call__ = _call
    FakeCUDAModule.__getattr__ = _refuse_by_name
    FakeWithinKernelCUDAArray.__getattr__ = _field_or_attribute
    cuda.jit = _jit


def _call(kernel: Any, *args: Any) -> Any:
    """A launch is checked as on a GPU. It leaves the kernel's repairs where its threads will look for them."""
    if not kernel._device and not _get_kernel_context() and kernel.grid_dim:
        check = PlainLaunchCheck(kernel.fn, IR_PACKAGE)
        check(kernel.grid_dim, kernel.block_dim, args)
        SimulatedBlock.repaired_calls = RepairedCalls(kernel.fn, check.analysis.findings)
        args = tuple(map(_in_place_if_fp8, args))
    return _plain_call(kernel, *args)


class InPlace(cuda.In):
    """An array that the simulator is to use as it is. It would otherwise work on a copy."""

    def to_device(self, *_: Any, **__: Any) -> Any:
        return self.value


def _in_place_if_fp8(argument: Any) -> Any:
    guarded = guarding_fp8(argument)
    return argument if guarded is argument else InPlace(guarded)


def _refuse_by_name(module: Any, name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    raise NotImplementedError(
        f"Numba's simulator has no cuda.{name}. Run this kernel on a GPU, or use a wrapper of cb.warp or cb.block."
    )


def _field_or_attribute(fake: Any, name: str) -> Any:
    """The simulator's own takes a field such as `mean` for NumPy's attribute of that name."""
    held = fake._item._ary
    is_field = isinstance(held, np.void) and name in (held.dtype.names or ())
    return fake[name] if is_field else _plain_attribute(fake, name)


def _local_array(self: Any, shape: Any, dtype: Any, alignment: int | None = None) -> Any:
    """The simulator's own knows no bfloat16, and its records have no attributes."""
    if (item := item_type(dtype)) is None:
        return _plain_local_array(self, shape, dtype, alignment)
    return with_attributes(np.zeros(shape, item.numpy))


def _shared_array(self: Any, shape: Any, dtype: Any, alignment: int | None = None) -> Any:
    """The simulator's own can give two racing threads an array each, and gives one to all the calls on a line."""
    item = item_type(dtype)
    thread: Any = threading.current_thread()
    memory = thread._manager.own_shared_memory or self
    if shape == 0:
        return _plain_shared_array(memory, shape, item.numpy if item else dtype, alignment)
    caller = sys._getframe(1)
    fresh = with_attributes(np.empty(shape, item.numpy)) if item else _plain_local_array(self, shape, dtype, alignment)
    return memory._allocations.setdefault((caller.f_code, caller.f_lasti), fresh)


def _jit(*args: Any, link: Any = None, forceinline: bool = False, **kwargs: Any) -> Any:
    """The simulator's own refuses `forceinline`, and even an empty list of files, as `link=wrapper.files` gives."""
    return _plain_jit(*args, link=link or None, **kwargs)
