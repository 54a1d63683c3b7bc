"""The CUDA driver's calls that the runtime makes, on plain integers. Tests give the runtime a stand-in for this.

Each call is in every driver from 525 on, which is that of CUDA 12.0.
"""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator
from typing import Any

from cuda.bindings import driver as cuda

from coopbench.primitives.machine import targets
from coopbench.primitives.machine.targets import Target, checked

#: Two handles of the default stream, which is never captured.
DEFAULT_STREAM, LEGACY_STREAM = 0, 1
#: The handle by which each thread names a default stream of its own.
PER_THREAD_STREAM = 2
# Enough for a sem_t of any C library.
_SEMAPHORE_BYTES = 128


class Driver:
    def start(self) -> None:
        """Raises `NoGpuError` if there is no GPU to use."""
        targets.start_driver()

    def entry_point(self, name: str) -> int:
        """The address of one of the driver's C functions."""
        return ctypes.cast(_c_function(name), ctypes.c_void_p).value or 0

    def error_name(self, status: int) -> str:
        return str(cuda.CUresult(status).name)

    # Devices and contexts

    def device_count(self) -> int:
        return targets.gpu_count()

    def describe(self, ordinal: int) -> Target:
        return targets.describe_gpu(ordinal)

    def current_device(self) -> int:
        return targets.current_gpu().ordinal

    def device_of(self, address: int) -> int | None:
        """The GPU that has this memory. None if every GPU can use it, as with managed memory."""
        names = cuda.CUpointer_attribute
        asked = [
            names.CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            names.CU_POINTER_ATTRIBUTE_IS_MANAGED,
            names.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        ]
        memory_type, is_managed, ordinal = checked(cuda.cuPointerGetAttributes(len(asked), asked, address))
        if not memory_type:
            raise ValueError(f"the address {address:#x} is not memory that a GPU can use. Has it been freed?")
        return None if is_managed or memory_type == cuda.CUmemorytype.CU_MEMORYTYPE_HOST else int(ordinal)

    def address_on_gpu(self, host_address: int) -> int | None:
        """Where this context's kernels find managed or pinned memory. None for any other memory of the host."""
        names = cuda.CUpointer_attribute
        asked = [names.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, names.CU_POINTER_ATTRIBUTE_DEVICE_POINTER]
        memory_type, address = checked(cuda.cuPointerGetAttributes(len(asked), asked, host_address))
        return int(address) if memory_type and int(address) else None

    def retain_context(self, ordinal: int) -> int:
        """The device's primary context, which every array library shares."""
        return int(checked(cuda.cuDevicePrimaryCtxRetain(ordinal)))

    def release_context(self, ordinal: int) -> None:
        checked(cuda.cuDevicePrimaryCtxRelease(ordinal))

    def push_context(self, context: int) -> None:
        checked(cuda.cuCtxPushCurrent(context))

    def pop_context(self) -> None:
        checked(cuda.cuCtxPopCurrent())

    def context_id(self) -> int | None:
        """Of this thread's context, if it has one. Unlike its handle, it changes when the context is reset."""
        status, number = cuda.cuCtxGetId(0)
        return None if status else int(number)

    # Modules

    def load_module(self, image: bytes) -> int:
        return _allocated(cuda.cuModuleLoadData(image))

    def unload_module(self, module: int) -> None:
        checked(cuda.cuModuleUnload(module))

    def get_function(self, module: int, name: str) -> int:
        return _allocated(cuda.cuModuleGetFunction(module, name.encode()))

    def get_global(self, module: int, name: str) -> int:
        address, _ = checked(cuda.cuModuleGetGlobal(module, name.encode()))
        return int(address)

    def allow_shared_bytes(self, function: int, size: int) -> None:
        limit = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        checked(cuda.cuFuncSetAttribute(function, limit, size))

    def prefer_carveout(self, function: int, percent: int) -> None:
        carveout = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT
        checked(cuda.cuFuncSetAttribute(function, carveout, percent))

    # Memory

    def create_pool(self, ordinal: int, kept_bytes: int) -> int | None:
        """A stream-ordered pool, or None on a GPU that has none."""
        supported = cuda.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED
        if not checked(cuda.cuDeviceGetAttribute(supported, ordinal)):
            return None
        properties = cuda.CUmemPoolProps()
        properties.allocType = cuda.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = ordinal
        pool = checked(cuda.cuMemPoolCreate(properties))
        names = cuda.CUmemPool_attribute
        checked(cuda.cuMemPoolSetAttribute(pool, names.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, cuda.cuuint64_t(kept_bytes)))
        # Otherwise the pool may make an idle stream wait for a busy one, so as to reuse the memory that it frees.
        checked(cuda.cuMemPoolSetAttribute(pool, names.CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, 0))
        return int(pool)

    def trim_pool(self, pool: int) -> None:
        """Release the memory that the pool is not using."""
        checked(cuda.cuMemPoolTrimTo(pool, 0))

    def allocate(self, size: int) -> int:
        return _allocated(cuda.cuMemAlloc(size), size)

    def free(self, address: int) -> None:
        checked(cuda.cuMemFree(address))

    def allocate_from_pool(self, size: int, pool: int, stream: int) -> int:
        return _allocated(cuda.cuMemAllocFromPoolAsync(size, pool, stream), size)

    def free_to_pool(self, address: int, stream: int) -> None:
        # This also runs after a launch has failed, and must not hide that error with its own.
        cuda.cuMemFreeAsync(address, stream)

    def fill(self, address: int, byte: int, size: int, stream: int) -> None:
        checked(cuda.cuMemsetD8Async(address, byte, size, stream))

    def copy(self, target: int, source: int, size: int, stream: int) -> None:
        """Between any two of host and GPU memory."""
        checked(cuda.cuMemcpyAsync(target, source, size, stream))

    # Streams and events

    def synchronize(self, stream: int) -> None:
        checked(cuda.cuStreamSynchronize(stream))

    def is_capturing(self, stream: int) -> bool:
        # Each call that needs workspace asks this, and `checked` would take longer than the driver does.
        status, state = cuda.cuStreamIsCapturing(stream)
        if status:
            raise RuntimeError(status.name)
        return bool(state)

    def capture_of(self, stream: int) -> tuple[int, int]:
        """For a stream that is being captured, the capture's unique id and its graph."""
        # From CUDA 13 on, cuda.bindings calls a later version of this, which drivers before 545 lack.
        get_info = _c_function("cuStreamGetCaptureInfo_v2")
        state, capture, graph = ctypes.c_int(), ctypes.c_uint64(), ctypes.c_uint64()
        if status := get_info(ctypes.c_void_p(stream), *map(ctypes.byref, (state, capture, graph)), None, None):
            raise RuntimeError(self.error_name(status))
        if state.value != cuda.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_ACTIVE:
            raise RuntimeError("an earlier error has spoiled this stream's capture. End it, and begin a new one.")
        return capture.value, graph.value

    def watch_graph(self, graph: int) -> Callable[[], bool]:
        """Gives a function that is true once nothing can run the graph's work. After that it is not to be called.

        The driver says so from a thread of its own, possibly after Python has ended. So it is given no Python to
        call, but a semaphore to post, in memory that Python does not free.
        """
        libc = _libc()
        semaphore = ctypes.c_void_p(libc.malloc(ctypes.c_size_t(_SEMAPHORE_BYTES)))
        libc.sem_init(semaphore, 0, 0)
        post = ctypes.cast(libc.sem_post, ctypes.c_void_p).value
        unsynchronized = int(cuda.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
        watcher = checked(cuda.cuUserObjectCreate(semaphore.value, cuda.CUhostFn(post), 1, unsynchronized))
        move = int(cuda.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE)
        checked(cuda.cuGraphRetainUserObject(graph, watcher, 1, move))

        def is_destroyed() -> bool:
            if libc.sem_trywait(semaphore) != 0:
                return False
            libc.free(semaphore)
            return True

        return is_destroyed

    @contextlib.contextmanager
    def despite_captures(self) -> Iterator[None]:
        """Lets this thread allocate and load, which while any stream is being captured would spoil that capture."""
        before = checked(
            cuda.cuThreadExchangeStreamCaptureMode(cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        )
        try:
            yield
        finally:
            cuda.cuThreadExchangeStreamCaptureMode(before)

    def create_event(self) -> int:
        return int(checked(cuda.cuEventCreate(cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING)))

    def record_event(self, event: int, stream: int) -> None:
        checked(cuda.cuEventRecord(event, stream))

    def wait_for_event(self, stream: int, event: int) -> None:
        checked(cuda.cuStreamWaitEvent(stream, event, 0))

    def is_pending(self, event: int) -> bool:
        """False once the work before the event has ended, or has failed."""
        (status,) = cuda.cuEventQuery(event)
        return bool(status == cuda.CUresult.CUDA_ERROR_NOT_READY)


@functools.cache
def _c_function(name: str) -> Any:
    try:
        return getattr(ctypes.CDLL("libcuda.so.1"), name)
    except AttributeError:
        raise RuntimeError(f"the NVIDIA driver is too old: it has no {name}. Install driver 525 or later.") from None


@functools.cache
def _libc() -> ctypes.PyDLL:
    """Its calls keep the GIL, since none of those that we make waits."""
    libc = ctypes.PyDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    return libc


def _allocated(result: tuple[Any, Any], size: int | None = None) -> int:
    """The address of `size` bytes of workspace, or with no size, the handle from loading a kernel."""
    status, handle = result
    if not status:
        return int(handle)
    if status != cuda.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise RuntimeError(status.name)
    wanted = "a kernel's code" if size is None else f"{size:,} bytes of workspace"
    raise MemoryError(f"the GPU has no room for {wanted}. Free some memory, or use smaller arrays.")
