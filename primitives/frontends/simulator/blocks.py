"""Runs the threads of a block side by side, and lets them meet for their calls.

Numba's simulator runs one block after another. So when the first block of a cluster makes a call that needs the others,
it starts them.
"""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba.cuda.simulator.kernel import BlockManager, BlockThread, _get_kernel_context
from numba.cuda.simulator.kernelapi import FakeCUDAShared

from coopbench.primitives.build.calls import InterleavedShim, Shim
from coopbench.primitives.build.needs import cluster_grid_error

from .repairs import RepairedCalls

_POLL_S = 0.2


class _Barrier(threading.Event):
    """What one thread waits on in `syncthreads`. It reports that the thread has arrived."""

    def __init__(self, progress: threading.Event) -> None:
        super().__init__()
        self._progress = progress

    def wait(self, timeout: float | None = None) -> bool:
        self._progress.set()
        return super().wait(timeout)


class SimulatedThread(BlockThread):
    """A thread that sets `progress` when it reaches a barrier, and when it ends."""

    def __init__(self, progress: threading.Event, *args: Any) -> None:
        super().__init__(*args)
        self.syncthreads_event = _Barrier(progress)
        self.has_ended = False
        #: For each local array, the count that its latest load gave.
        self.counts: dict[object, Any] = {}
        self._progress = progress

    def run(self) -> None:
        try:
            super().run()
        finally:
            self.has_ended = True
            self._progress.set()

    def is_deserted_by(self, other: "SimulatedThread") -> bool:
        """Whether the other will never come to the call that this one waits in. One that failed has its own error."""
        waits_at_barrier = other.syncthreads_blocked and other._manager is self._manager
        return waits_at_barrier or (other.has_ended and not other.exception)


class Meeting:
    """Where the threads of a group, or the blocks of a cluster, make their calls. `member` names one in messages."""

    def __init__(self, member: str, size: int, threads: Sequence[SimulatedThread]) -> None:
        self._member = member
        self._size = size
        self._threads = threads
        self._changed = threading.Condition()
        self._shim: Shim | None = None
        self._arguments: dict[int, Any] = {}
        self._results: dict[int, Any] = {}

    def meet(self, rank: int, wrapper: object, shim: Shim, arguments: Any, simulate: Callable[[list[Any]], Any]) -> Any:
        """Give this member's result. The last to arrive turns the arguments of all into their results."""
        thread: Any = threading.current_thread()
        with self._changed:
            if self._arguments and shim != self._shim:
                raise RuntimeError(f"not every {self._member} calls {wrapper}: some make another call.")
            self._shim = shim
            self._arguments[rank] = arguments
            if len(self._arguments) == self._size:
                in_order = [self._arguments.pop(each) for each in range(self._size)]
                self._results = dict(enumerate(simulate(in_order)))
                self._changed.notify_all()
            while not self._changed.wait_for(lambda: rank in self._results, _POLL_S):
                if thread.abort or any(map(thread.is_deserted_by, self._threads)):
                    raise _absence_error(self._member, wrapper)
            return self._results.pop(rank)


class SimulatedBlock(BlockManager):
    """Stands in for the simulator's own, whose busy loop takes most of the time from its threads."""

    #: Those of the kernel that is running.
    repaired_calls: RepairedCalls
    _arrays: Sequence[Any] = ()
    #: Set in the later blocks of a cluster, which cannot take turns with the launch's shared memory.
    own_shared_memory: Any = None
    _cluster: Meeting | None = None

    def run(self, index: Sequence[int], *args: Any) -> None:
        if index in _started_blocks():
            return
        self._kernel = functools.partial(self._f, *args)
        arrays = (getattr(each, "_ary", each) for each in args)
        SimulatedBlock._arrays = [each for each in arrays if isinstance(each, np.ndarray) and not each.dtype.names]
        self._progress = threading.Event()
        self._make_threads(index, self)
        # These grow if it turns out to be the first block of a cluster.
        self._blocks = [self]
        self._all_threads = list(self._threads)
        self._start()
        self._watch()

    def is_global(self, array: Any) -> bool:
        """Whether it is a part of an argument. A struct's field does not count, since its length is a constant."""
        return any(np.may_share_memory(array, each) for each in self._arrays)

    def group(self, shim: Shim, rank: int) -> tuple[Meeting, int]:
        """The logical warp or the block that a thread makes a call with, and its rank there."""
        count = len(self._threads)
        size = shim.lanes or count
        if isinstance(shim, InterleavedShim):
            ranks = range(rank % (count // size), count, count // size)
        else:
            ranks = range(rank - rank % size, rank - rank % size + size)
        key = shim.lanes, ranks
        if key not in self._groups:
            members = [thread for thread in self._threads if thread.thread_id in ranks]
            self._groups.setdefault(key, Meeting("thread of the group", size, members))
        return self._groups[key], ranks.index(rank)

    def cluster(self, size: int, wrapper: object) -> tuple[Meeting, int]:
        """Its cluster, and its rank there. The first block starts the others, if it has not yet."""
        x, *others = self._index
        if self._cluster:
            return self._cluster, x % size
        if self._grid_dim[0] % size:
            raise cluster_grid_error(size)
        if x % size:
            raise _absence_error("block of the cluster", wrapper)
        self._cluster = Meeting("block of the cluster", size, self._all_threads)
        for rank in range(1, size):
            self._start_another((x + rank, *others))
        return self._cluster, 0

    def _start_another(self, index: Sequence[int]) -> None:
        block = SimulatedBlock(self._f, self._grid_dim, self._block_dim, self._debug)
        block.own_shared_memory = FakeCUDAShared(_get_kernel_context().shared._dynshared_size)
        block._cluster = self._cluster
        block._make_threads(index, self)
        self._blocks.append(block)
        self._all_threads += block._threads
        _started_blocks().add(index)
        block._start()

    def _make_threads(self, index: Sequence[int], first: "SimulatedBlock") -> None:
        self._index = index
        self._groups: dict[object, Meeting] = {}
        self._threads = [
            SimulatedThread(first._progress, first._kernel, self, index, thread_index, self._debug)
            for thread_index in np.ndindex(*self._block_dim)
        ]

    def _start(self) -> None:
        for thread in self._threads:
            thread.start()

    def _watch(self) -> None:
        """Open each barrier once all its threads are there, until every thread has ended or one has failed."""
        threads = self._all_threads
        has_ended = False
        while not has_ended:
            self._progress.wait()
            self._progress.clear()
            has_ended = all(thread.has_ended for thread in threads)
            if failed := next((thread for thread in threads if thread.exception), None):
                for thread in threads:
                    thread.abort = True
                _release(threads)
                error, traceback = failed.exception
                raise error.with_traceback(traceback)
            for block in self._blocks:
                if all(thread.has_ended or thread.syncthreads_blocked for thread in block._threads):
                    _release(block._threads)


def _release(threads: Sequence[SimulatedThread]) -> None:
    # No thread may go on while another still seems to be at the barrier.
    for thread in threads:
        thread.syncthreads_blocked = False
    for thread in threads:
        thread.syncthreads_event.set()


def _started_blocks() -> set[Sequence[int]]:
    """The blocks of this launch that have run as part of a cluster."""
    started: set[Sequence[int]] = vars(_get_kernel_context()).setdefault("coopbench_started_blocks", set())
    return started


def _absence_error(member: str, wrapper: object) -> RuntimeError:
    return RuntimeError(f"not every {member} calls {wrapper}. On a GPU this hangs or goes wrong.")
