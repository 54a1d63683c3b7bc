"""A stand-in for the CUDA driver that notes what it is asked, and arrays of a few libraries to go with it.

Kernels are really compiled, and the real launcher lays their parameters out, but nothing runs.
"""

import contextlib
import ctypes
import itertools
import math
import threading
import time
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from coopbench.primitives.machine.targets import Arch, Target
from coopbench.primitives.runtime.driver import PER_THREAD_STREAM, Driver
from coopbench.primitives.runtime.runtime import Runtime

WORD = ctypes.c_uint64
STEP = ctypes.CFUNCTYPE(ctypes.c_int, WORD, WORD, WORD, WORD)
#: Each GPU has its own range of addresses.
GPU_BYTES = 1 << 40


class Launch(NamedTuple):
    device: int
    function: int
    grid: tuple
    block: tuple
    shared_bytes: int
    stream: int
    words: list
    is_cooperative: bool


class _Thread(threading.local):
    def __init__(self):
        self.stack = []
        #: Stands for this thread's per-thread default stream.
        self.own_stream = object()


class OtherContext(int):
    """A context of the GPU with this number that is not its primary one, as a green context is not."""


class FakeDriver(Driver):
    """`calls` has each `Launch`, and tuples for the other calls that queue work.

    A stream in `busy` never finishes its work, and one in `capturing` is being captured. Allocations fail
    beyond `room` bytes in all.
    """

    def __init__(self, archs=(90,), has_pools=True):
        self.targets = [
            Target(Arch(arch), "NVIDIA H100 80GB HBM3" if arch == 90 else "Another", ordinal, memory_bytes=1 << 34)
            for ordinal, arch in enumerate(archs)
        ]
        self.has_pools = has_pools
        self.calls, self.allocations, self.busy, self.capturing = [], {}, set(), set()
        self.modules, self.shared_limits, self.status = {}, {}, 0
        self.room, self.graph, self.destroyed_graphs = math.inf, 1, set()
        self.on_launch = lambda launch: None
        self._numbers = itertools.count(1000)
        self._context_ids = [next(self._numbers) for _ in archs]
        self._thread, self._event_streams = _Thread(), {}
        self._entry_points = {
            "cuCtxGetId": ctypes.CFUNCTYPE(ctypes.c_int, WORD, ctypes.POINTER(WORD))(self._get_id),
            "cuLaunchKernelEx": STEP(self._launch),
        }

    @property
    def launches(self):
        return [call for call in self.calls if isinstance(call, Launch)]

    @property
    def stack(self):
        """This thread's contexts, as their GPUs."""
        return self._thread.stack

    @property
    def own_stream(self):
        """What to put in `busy` for this thread's per-thread default stream."""
        return self._thread.own_stream

    def runtime(self):
        return Runtime(self)

    def reset(self, ordinal=0):
        """As `cuda.close()` does."""
        self._context_ids[ordinal] = next(self._numbers)
        self.modules.clear()
        self.allocations.clear()

    def _get_id(self, context, cell):
        if not self.stack:
            return 201
        cell[0] = self.context_id()
        return 0

    def _launch(self, config, function, parameters, extra):
        if function not in self.modules:
            return 400
        sizes = tuple((ctypes.c_uint32 * 7).from_address(config))
        stream, attributes, attribute_count = (WORD * 3).from_address(config + 32)
        # The parameters' words lie just before the table of their addresses.
        first = WORD.from_address(parameters).value
        count = (parameters - first) // 8 if 0 < parameters - first < 1 << 16 else 0
        words = [ctypes.c_int64.from_address(at).value for at in (WORD * count).from_address(parameters)]
        if b"clear_state" in self.modules[function]:
            assert sizes[0] * sizes[3] * 16 >= words[1]
            self.calls.append(("clear", *words, stream))
            return 0
        is_cooperative = attribute_count == 1 and list((WORD * 2).from_address(attributes)) == [2, 1]
        launch = Launch(self.stack[-1], function, sizes[:3], sizes[3:6], sizes[6], stream, words, is_cooperative)
        self.on_launch(launch)
        self.calls.append(launch)
        return self.status

    def start(self):
        pass

    def entry_point(self, name):
        return ctypes.cast(self._entry_points[name], ctypes.c_void_p).value

    def device_count(self):
        return len(self.targets)

    def describe(self, ordinal):
        return self.targets[ordinal]

    def current_device(self):
        return self.stack[-1] if self.stack else 0

    def device_of(self, address):
        return address // GPU_BYTES - 1

    def address_on_gpu(self, host_address):
        return None

    def retain_context(self, ordinal):
        return ordinal

    def release_context(self, ordinal):
        pass

    def push_context(self, context):
        self.stack.append(context)

    def pop_context(self):
        self.stack.pop()

    def context_id(self):
        if self.stack and isinstance(self.stack[-1], OtherContext):
            return 7
        return self._context_ids[self.stack[-1]] if self.stack else None

    def load_module(self, image):
        assert self.stack
        self._check_room(1)
        self.modules[module := next(self._numbers)] = image
        return module

    def unload_module(self, module):
        del self.modules[module]

    def get_function(self, module, name):
        assert name.encode() in self.modules[module]
        return module

    def allow_shared_bytes(self, function, size):
        self.shared_limits[function] = size

    def prefer_carveout(self, function, percent):
        self.calls.append(("carveout", percent))

    def create_pool(self, ordinal, kept_bytes):
        return 1 if self.has_pools else None

    def trim_pool(self, pool):
        self.calls.append(("trim",))

    def _check_room(self, size):
        if sum(self.allocations.copy().values()) + size > self.room:
            raise MemoryError("the GPU has no room")

    def allocate(self, size):
        self._check_room(size)
        address = (self.stack[-1] + 1) * GPU_BYTES + (next(self._numbers) << 24) % GPU_BYTES
        self.allocations[address] = size
        return address

    def free(self, address):
        del self.allocations[address]

    def allocate_from_pool(self, size, pool, stream):
        assert stream not in self.capturing, "this would add an allocation node to the graph"
        return self.allocate(size)

    def free_to_pool(self, address, stream):
        self.free(address)

    def fill(self, address, byte, size, stream):
        assert self.stack
        self.calls.append(("fill", address, byte, size, stream))

    def copy(self, target, source, size, stream):
        self.calls.append(("upload" if target in self.allocations else "download", size, stream))

    def synchronize(self, stream):
        pass

    def is_capturing(self, stream):
        return stream in self.capturing

    def capture_of(self, stream):
        return self.graph, self.graph

    def watch_graph(self, graph):
        return lambda: graph in self.destroyed_graphs

    def despite_captures(self):
        return contextlib.nullcontext()

    def create_event(self):
        return next(self._numbers)

    def record_event(self, event, stream):
        self._event_streams[event] = self.own_stream if stream == PER_THREAD_STREAM else stream

    def wait_for_event(self, stream, event):
        self.calls.append(("wait", stream, self._event_streams[event]))

    def is_pending(self, event):
        return self._event_streams[event] in self.busy


_addresses = itertools.count(1 << 36, 1 << 28)


def new_address(device=0):
    return (device + 1) * GPU_BYTES + next(_addresses) % GPU_BYTES


class DeviceArray:
    """What the runtime reads of a Numba array. `stream` is a handle."""

    device_ctypes_pointer = None

    def __init__(self, shape, dtype="float32", *, stream=0, device=0, address=None, strides=None):
        self.shape, self.dtype, self.stream = shape, np.dtype(dtype), stream
        self.strides = strides or tuple(
            int(np.prod(shape[axis + 1 :])) * self.dtype.itemsize for axis in range(len(shape))
        )
        self.address = new_address(device) if address is None else address
        self.device_ctypes_pointer = SimpleNamespace(value=self.address)


class WithInterface:
    """Its `__cuda_array_interface__` is set on the instance."""

    def __init__(self, shape, typestr="<f4", *, read_only=False, **more):
        self.address = new_address()
        interface = {"shape": shape, "typestr": typestr, "data": (self.address, read_only), "version": 3}
        self.__cuda_array_interface__ = interface | more


class WithDlpack:
    """An array on GPU 0 that exports itself through DLPack alone. NumPy makes the export, of memory on the host."""

    def __init__(self, shape, dtype="float32", *, read_only=False):
        self._host = np.zeros(shape, dtype)
        self._host.flags.writeable = not read_only
        self.address = self._host.ctypes.data

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream=None, **options):
        return self._host.__dlpack__(**options)


class JaxArray(WithDlpack):
    """As JAX's arrays do, it exports itself as writable."""

    __module__ = "jaxlib._jax"


def becomes_true(condition):
    """Whether the condition holds within a few seconds, as memory is let go of in the background."""
    deadline = time.monotonic() + 10
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.002)
    return bool(condition())
