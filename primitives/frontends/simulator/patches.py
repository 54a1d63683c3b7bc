"""Replaces the parts of Numba's simulator that differ from a GPU, or are slow."""

import contextlib
import functools
import sys
import threading
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numba import cuda
from numba.cuda.simulator.cudadrv.devicearray import FakeWithinKernelCUDAArray
from numba.cuda.simulator.kernel import BlockManager, BlockThread, FakeCUDAKernel, _get_kernel_context
from numba.cuda.simulator.kernelapi import FakeCUDALocal, FakeCUDAModule, FakeCUDAShared

from coopbench.primitives.build.needs import cluster_grid_error
from coopbench.primitives.frontends.analysis.plain_launches import PlainLaunchCheck

from .clusters import BlockIndex, SimulatedCluster, missing_block_error
from .repairs import RepairedCalls
from .values import item_type, with_attributes

IR_PACKAGE = "numba.cuda"

_plain_local_array = FakeCUDALocal.array
_plain_shared_array = FakeCUDAShared.array
_plain_jit = cuda.jit
_plain_call = FakeCUDAKernel.__call__
_plain_attribute = FakeWithinKernelCUDAArray.__getattr__


def apply() -> None:
    FakeCUDALocal.array = _local_array
    FakeCUDAShared.array = _shared_array
    BlockManager.run = _run_block
    FakeCUDAKernel.__call__ = _call
    FakeCUDAModule.__getattr__ = _refuse_by_name
    FakeWithinKernelCUDAArray.__getattr__ = _field_or_attribute
    cuda.jit = _jit


def _call(kernel: Any, *args: Any) -> Any:
    """A launch is checked as on a GPU. It leaves the kernel's repairs where its threads will look for them."""
    if not kernel._device and not _get_kernel_context() and kernel.grid_dim:
        check = PlainLaunchCheck(kernel.fn, IR_PACKAGE)
        check(kernel.grid_dim, kernel.block_dim, args)
        BlockManager.repaired_calls = RepairedCalls(kernel.fn, check.analysis)
    return _plain_call(kernel, *args)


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
    # The blocks of a cluster run at once, so they cannot take turns with the launch's memory.
    memory = getattr(thread._manager, "own_shared_memory", self)
    if shape == 0:
        return _plain_shared_array(memory, shape, item.numpy if item else dtype, alignment)
    caller = sys._getframe(1)
    fresh = with_attributes(np.empty(shape, item.numpy)) if item else _plain_local_array(self, shape, dtype, alignment)
    return memory._allocations.setdefault((caller.f_code, caller.f_lasti), fresh)


def _jit(*args: Any, link: Any = None, forceinline: bool = False, **kwargs: Any) -> Any:
    """The simulator's own refuses `forceinline`, and even an empty list of files, as `link=wrapper.files` gives."""
    return _plain_jit(*args, link=link or None, **kwargs)


class _Barrier(threading.Event):
    """What one thread waits on in `syncthreads`. It tells the block's manager that the thread has arrived."""

    def __init__(self, progress: threading.Event) -> None:
        super().__init__()
        self._progress = progress

    def wait(self, timeout: float | None = None) -> bool:
        self._progress.set()
        return super().wait(timeout)


class _ReportingThread(BlockThread):
    """A thread that sets `progress` when it reaches a barrier, and when it ends."""

    def __init__(self, progress: threading.Event, *args: Any) -> None:
        super().__init__(*args)
        self.syncthreads_event = _Barrier(progress)
        self.has_ended = False
        self._progress = progress

    def run(self) -> None:
        try:
            super().run()
        finally:
            self.has_ended = True
            self._progress.set()


def join_cluster(thread: Any, size: int) -> SimulatedCluster:
    """The cluster of a thread's block. The first block starts the others, if it has not yet."""
    first = thread._manager
    if first.cluster:
        return cast("SimulatedCluster", first.cluster)
    if first._grid_dim[0] % size:
        raise cluster_grid_error(size)
    if thread.blockIdx.x % size:
        raise missing_block_error()
    cluster = first.cluster = SimulatedCluster(tuple(thread.blockIdx), size)
    launch = _get_kernel_context()
    _started_blocks(launch).update(cluster.indices)

    def run_block(rank: int) -> None:
        manager = BlockManager(first._f, first._grid_dim, first._block_dim, first._debug)
        manager.kernel = first.kernel
        manager.cluster = cluster
        manager.own_shared_memory = FakeCUDAShared(launch.shared._dynshared_size)
        _run_threads(manager, cluster.indices[rank])

    cluster.start_others(run_block)
    return cluster


def _started_blocks(launch: Any) -> set[BlockIndex]:
    """The blocks that have run as part of a cluster."""
    return cast("set[BlockIndex]", vars(launch).setdefault("coopbench_started_blocks", set()))


def _run_block(manager: Any, block_index: BlockIndex, *args: Any) -> None:
    if block_index in _started_blocks(_get_kernel_context()):
        return
    manager.kernel = functools.partial(manager._f, *args)
    manager.cluster = None
    try:
        _run_threads(manager, block_index)
    except Exception:
        if manager.cluster:
            with contextlib.suppress(Exception):
                manager.cluster.finish()
        raise
    if manager.cluster:
        manager.cluster.finish()


def _run_threads(manager: Any, block_index: BlockIndex) -> None:
    """The simulator's own polls its threads in a busy loop, which takes most of the time from them."""
    progress = threading.Event()
    threads = [
        _ReportingThread(progress, manager.kernel, manager, block_index, thread_index, manager._debug)
        for thread_index in np.ndindex(*manager._block_dim)
    ]
    for thread in threads:
        thread.start()

    running = threads
    while running:
        progress.wait()
        progress.clear()
        running = [thread for thread in running if not thread.has_ended]
        if failed := next((thread for thread in threads if thread.exception), None):
            for thread in threads:
                thread.abort = True
            _release(threads)
            error, traceback = failed.exception
            raise error.with_traceback(traceback)
        if all(thread.syncthreads_blocked for thread in running):
            _release(running)


def _release(threads: Sequence[_ReportingThread]) -> None:
    for thread in threads:
        thread.syncthreads_blocked = False
        thread.syncthreads_event.set()
