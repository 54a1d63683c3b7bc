"""One GPU, and what the runtime keeps in its primary context: kernels, workspace and events."""

import contextlib
import itertools
import threading
import weakref
from collections import deque
from collections.abc import Iterator

from coopbench.primitives.build.kernels import BuiltKernel
from coopbench.primitives.build.ptx import quickest_to_load

from .driver import Driver
from .lifetimes import Keeper

#: The handles of the default stream. It is never captured.
DEFAULT_STREAM, LEGACY_STREAM = 0, 1
#: The default stream has this much workspace set aside, and as much state.
RESERVED_BYTES = 1 << 20
# The pool keeps up to this share of the GPU's memory between calls. Mapping it again can take as long as a sort.
_KEPT_SHARE = 1 / 16


class Device:
    def __init__(self, driver: Driver, ordinal: int) -> None:
        self.driver = driver
        self.ordinal = ordinal
        self.target = driver.describe(ordinal)
        self._context: Context | None = None
        self._lock = threading.Lock()

    def current(self) -> contextlib.AbstractContextManager["Context"]:
        """Make its context current. If that has been reset, as by `cuda.close()`, all that we kept there is new."""
        context = self._context
        if context and self.driver.context_id() == context.id:
            return context.already_current
        return self._pushed()

    @contextlib.contextmanager
    def _pushed(self) -> Iterator["Context"]:
        self.driver.start()
        self.driver.push_context(self.driver.retain_context(self.ordinal))
        try:
            with self._lock:
                context_id = self.driver.context_id()
                assert context_id is not None
                if self._context and self._context.id == context_id:
                    self.driver.release_context(self.ordinal)
                else:
                    self._context = Context(self, context_id)
                context = self._context
            yield context
        finally:
            self.driver.pop_context()


class Context:
    """One life of a device's primary context. Its methods need it to be current.

    Attributes:
        reserved_state: Look-back state for the default stream, whose calls run in order. Each call tags its words
            with a new stamp, so no memset is needed.
        stamps: Gives each call that uses `reserved_state` its stamp.
        reserved_workspace: Temporaries for the default stream, which save it two driver calls.
        workspace_lock: Is held while a call that uses `reserved_workspace` is being queued.
    """

    def __init__(self, device: Device, context_id: int) -> None:
        self.id = context_id
        self.already_current = contextlib.nullcontext(self)
        self.driver = device.driver
        self.reserved_state = 0
        self.stamps = itertools.count(1)
        self.reserved_workspace = 0
        self.workspace_lock = threading.Lock()
        self._device = device
        self._modules: dict[tuple[bytes, int | None], int] = {}
        self._shared_limits: dict[int, int] = {}
        self._spare_events: deque[int] = deque()
        self._keeper = Keeper(self.driver, self._entered_if_alive, self._spare_events)
        self._lock = threading.Lock()
        self._pool: int | None = None
        self._has_asked_for_pool = False

    def module(self, kernel: BuiltKernel) -> int:
        key = kernel.cubin.image, kernel.carveout
        with self._lock:
            if key not in self._modules:
                image = quickest_to_load(kernel.cubin.image, self._device.target.arch)
                self._modules[key] = self.driver.load_module(image)
            return self._modules[key]

    def function(self, kernel: BuiltKernel, shared_bytes: int) -> int:
        """The loaded kernel, which may then be launched with up to that much dynamic shared memory."""
        with self.driver.despite_captures():
            function = self.driver.get_function(self.module(kernel), kernel.name)
            if shared_bytes > self._shared_limits.get(function, 0):
                self.driver.allow_shared_bytes(function, shared_bytes)
                self._shared_limits[function] = shared_bytes
            if kernel.carveout is not None:
                self.driver.prefer_carveout(function, kernel.carveout)
        return function

    def unload(self, kernel: BuiltKernel) -> None:
        """For a kernel that no program will run again."""
        if module := self._modules.pop((kernel.cubin.image, kernel.carveout), None):
            self._shared_limits.clear()
            self.driver.unload_module(module)

    def reserve(self) -> None:
        """Set aside the default stream's state and workspace, unless that is done."""
        with self._lock, self.driver.despite_captures():
            if not self.reserved_workspace:
                self.reserved_state = self.driver.allocate(2 * RESERVED_BYTES)
                self.clear_reserved_state()
                self.reserved_workspace = self.reserved_state + RESERVED_BYTES

    def clear_reserved_state(self) -> None:
        """After the work that the default stream has now. The context need not be current."""
        with self._entered_if_alive() as is_alive:
            if is_alive:
                self.driver.fill(self.reserved_state, 0, RESERVED_BYTES, DEFAULT_STREAM)

    def allocate(self, size: int, stream: int) -> int:
        """Memory for the work that is about to be queued on `stream`."""
        if not self._has_asked_for_pool:
            self._create_pool()
        if self._pool is not None:
            return self.driver.allocate_from_pool(size, self._pool, stream)
        if self.is_capturing(stream):
            raise RuntimeError(
                f"this call needs workspace, and {self._device.target.gpu} has no memory pools, without which a graph "
                "cannot allocate it. Make the call outside the graph."
            )
        return self.driver.allocate(size)

    def free(self, address: int, stream: int) -> None:
        """Free what `allocate` gave, after the work that `stream` has now."""
        if self._pool is not None:
            self.driver.free_to_pool(address, stream)
        else:
            owner = _Allocation()
            weakref.finalize(owner, self._free_if_alive, address).atexit = False
            self.keep(owner, stream)

    def is_capturing(self, stream: int) -> bool:
        return stream not in (DEFAULT_STREAM, LEGACY_STREAM) and self.driver.is_capturing(stream)

    def order(self, stream: int, after: int) -> None:
        """Make `stream` wait for the work that `after` has now."""
        event = self._record(after)
        self.driver.wait_for_event(stream, event)
        self._spare_events.append(event)

    def keep(self, owners: object, stream: int) -> None:
        """Hold a reference until the work that `stream` has now is done."""
        self._keeper.keep(owners, self._record(stream), stream)

    def _record(self, stream: int) -> int:
        try:
            event = self._spare_events.pop()
        except IndexError:
            event = self.driver.create_event()
        self.driver.record_event(event, stream)
        return event

    def _create_pool(self) -> None:
        with self._lock, self.driver.despite_captures():
            if not self._has_asked_for_pool:
                kept_bytes = int(self._device.target.memory_bytes * _KEPT_SHARE)
                self._pool = self.driver.create_pool(self._device.ordinal, kept_bytes)
                self._has_asked_for_pool = True

    def _free_if_alive(self, address: int) -> None:
        with self._entered_if_alive() as is_alive:
            if is_alive:
                self.driver.free(address)

    @contextlib.contextmanager
    def _entered_if_alive(self) -> Iterator[bool]:
        with self._device.current() as context:
            yield context is self


class _Allocation:
    """Stands for memory that is freed when this is dropped."""
