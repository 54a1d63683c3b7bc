"""Runs a plan on the GPU, or on Numba's simulator."""

import contextlib
import ctypes
import functools
import itertools
import threading
from collections.abc import Iterator
from typing import Any

from cuda.bindings import driver
from numba import cuda

from coopbench.primitives.targets import checked, describe_gpu
from coopbench.tuning.measure.instruments import Module

from .binaries import build
from .launching import ELSEWHERE, DriverCalls, Mutex, context_getter
from .plans import Launch, PerCall, Plan
from .views import View, on_host

#: The pool keeps up to this share of the GPU's memory between calls. Mapping it again can take as long as a sort.
_KEPT_SHARE = 1 / 16
_STANDING_BYTES = 1 << 20
#: The standing state is cleared after this many calls, long before a stamp's 30 bits come round again.
_STAMPS_PER_CLEARING = 1 << 20


class Gpu:
    """One device's primary context, which every array library shares."""

    def __init__(self, ordinal: int) -> None:
        checked(driver.cuInit(0))
        self.context = checked(driver.cuDevicePrimaryCtxRetain(ordinal))
        self.context_handle = int(self.context)
        self.arch = describe_gpu(ordinal).arch
        self._ordinal = ordinal
        self._modules: dict[bytes, Module] = {}
        #: Held through a program's launches, since they share their parameters and the standing workspace.
        self.mutex = Mutex()
        self._preparing = threading.Lock()
        #: For the default stream, whose calls run in order and are never captured. It saves two driver calls.
        self.standing_workspace = 0
        #: Likewise. Each call has its own stamp, so this needs no clearing between them, which saves a third.
        self.standing_state = 0
        self._stamps = itertools.count(1)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        checked(driver.cuCtxPushCurrent(self.context))
        try:
            yield
        finally:
            checked(driver.cuCtxPopCurrent())

    def function(self, launch: Launch) -> tuple[Any, int]:
        cubin, name, shared_bytes = build(launch, self.arch)
        if cubin not in self._modules:
            self._modules[cubin] = Module(cubin)
        return self._modules[cubin].function(name, shared_bytes), shared_bytes

    def prepare_workspace(self) -> None:
        """Comes before `allocate`. It cannot wait for a call that needs it, since that one may be captured."""
        with self._preparing:
            if self.standing_workspace:
                return
            properties = driver.CUmemPoolProps()
            properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
            properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
            properties.location.id = self._ordinal
            self._pool = checked(driver.cuMemPoolCreate(properties))
            threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
            kept = int(checked(driver.cuDeviceTotalMem(self._ordinal)) * _KEPT_SHARE)
            checked(driver.cuMemPoolSetAttribute(self._pool, threshold, driver.cuuint64_t(kept)))
            self.standing_state = int(checked(driver.cuMemAlloc(2 * _STANDING_BYTES)))
            self._clear_state()
            self.standing_workspace = self.standing_state + _STANDING_BYTES

    def new_stamp(self) -> int:
        if not (stamp := next(self._stamps)) % _STAMPS_PER_CLEARING:
            with self.current():
                self._clear_state()
        return stamp

    def _clear_state(self) -> None:
        checked(driver.cuMemsetD8Async(self.standing_state, 0, _STANDING_BYTES, driver.CU_STREAM_LEGACY))

    def allocate(self, size: int, stream: int) -> int:
        status, address = driver.cuMemAllocFromPoolAsync(size, self._pool, stream)
        if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise MemoryError(f"the GPU has no room for {size:,} bytes of workspace. Free some, or split the array.")
        return int(checked((status, address)))

    def order(self, stream: int, after: int) -> None:
        """Make `stream` wait for the work that `after` has now. A capture must not reach outside itself."""
        with self.current():
            if not checked(driver.cuStreamIsCapturing(stream)):
                event = checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
                checked(driver.cuEventRecord(event, after))
                checked(driver.cuStreamWaitEvent(stream, event, 0))
                checked(driver.cuEventDestroy(event))


gpu = functools.cache(Gpu)


class Program:
    """A plan, built and loaded."""

    def __init__(self, plan: Plan, ordinal: int) -> None:
        self.outputs, self._workspace_bytes, self._state_bytes = plan.outputs, plan.workspace_bytes, plan.state_bytes
        self._larger_bytes = max(plan.workspace_bytes, plan.state_bytes)
        self._gpu, self._current_context = gpu(ordinal), context_getter()
        with self._gpu.current():
            if self._larger_bytes:
                self._gpu.prepare_workspace()
            self._calls = DriverCalls(plan, self._gpu.function, self._gpu.context_handle, self._gpu.mutex)
        self._run = self._calls.run
        self._state, self._workspace = self._gpu.standing_state, self._gpu.standing_workspace

    def run(self, addresses: list[int], stream: int) -> None:
        if (needed := self._larger_bytes) and (stream or needed > _STANDING_BYTES):
            status = self._run_pooled(addresses, stream)
        else:
            stamp = self._state_bytes and self._gpu.new_stamp()
            status = self._run(stream, stamp, self._state, self._workspace, *addresses)
        if status == ELSEWHERE:
            with self._gpu.current():
                self.run(addresses, stream)
        elif status:
            raise RuntimeError(driver.CUresult(status).name)

    def _run_pooled(self, addresses: list[int], stream: int) -> int:
        if self._current_context() != self._gpu.context_handle:
            return ELSEWHERE
        workspace = self._gpu.allocate(self._workspace_bytes + self._state_bytes, stream)
        try:
            return self._calls.clear_and_run(stream, 0, workspace + self._workspace_bytes, workspace, *addresses)
        finally:
            driver.cuMemFreeAsync(workspace, stream)


class Simulation:
    """A plan whose addresses are on the host. It keeps its state between calls, as the default stream does."""

    def __init__(self, plan: Plan, ordinal: int) -> None:
        self.outputs, self._plan = plan.outputs, plan
        self._state, self._stamps = ctypes.create_string_buffer(plan.state_bytes + 8), itertools.count(1)

    def run(self, addresses: list[int], stream: int) -> None:
        workspace = ctypes.create_string_buffer(b"\xa5" * (self._plan.workspace_bytes + 8))
        addresses, stamp = [*addresses, *map(ctypes.addressof, (self._state, workspace))], next(self._stamps)
        for step in self._plan.steps:
            arguments = [
                on_host(a, addresses[a.slot]) if isinstance(a, View) else stamp if a is PerCall.STAMP else a
                for a in step.arguments
            ]
            kernel = step.kernel.make(**step.kernel.options)
            kernel[step.blocks, step.kernel.threads](*map(_AsItIs, arguments))


class _AsItIs(cuda.In):
    """The simulator would work on a copy, and its own arrays cannot move a struct."""

    def to_device(self, *_: Any, **__: Any) -> Any:
        return self.value
