"""A call's temporary memory. It is from its arrays' library if that can be, and otherwise from a pool of our own."""

import functools
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from coopbench.primitives.machine.targets import Target

from .driver import LEGACY_STREAM, PER_THREAD_STREAM, Driver
from .events import Events, queue_key
from .library_pools import LibraryPool, empty_library_caches
from .lifetimes import Enter

T = TypeVar("T")

#: The address of some memory, and the function that gives it back once the work that uses it has been queued.
Lease = tuple[int, Callable[[], None]]

# Our pool keeps up to this share of the GPU's memory between calls. Mapping it again can take as long as a sort.
_KEPT_SHARE = 1 / 16


class _GraphMemory:
    """The workspace of one graph, which lives until the graph and all its copies are destroyed.

    Attributes:
        largest: For each stream, the address and size of its largest block. Its calls run in order, and share that.
    """

    def __init__(self) -> None:
        self.owners: list[object] = []
        self.largest: dict[Hashable, tuple[int, int]] = {}


class _Allocation:
    """Stands for memory that is freed when this is dropped."""


class Workspaces:
    """The memory of one context, which has to be current."""

    def __init__(self, driver: Driver, gpu: Target, events: Events, enter: Enter) -> None:
        self._driver = driver
        self._ordinal = gpu.ordinal
        self._kept_bytes = int(gpu.memory_bytes * _KEPT_SHARE)
        self._events = events
        self._enter = enter
        self._lock = threading.Lock()
        self._own_pool: int | None = None
        self._has_asked_for_pool = False
        self._graphs = weakref.WeakValueDictionary[int, _GraphMemory]()
        # The latest capture whose memory a library was found to look after. Finding that out is slow.
        self._capture_of_library: tuple[int, LibraryPool] | None = None

    def lease(self, size: int, stream: int, pool: LibraryPool | None) -> Lease:
        """Memory for the work that is about to be queued on `stream`. `pool` is that of the call's arrays."""
        # A library reuses memory in the order of its current stream. It may take all threads' own streams for one.
        pool_in_order = pool if pool and pool.stream(self._ordinal) == stream != PER_THREAD_STREAM else None
        if stream > LEGACY_STREAM and self._driver.is_capturing(stream):
            with self._driver.despite_captures():
                return self._lease_for_graph(size, stream, pool_in_order)
        shortage = pool_in_order.shortage if pool_in_order else MemoryError
        try:
            return self._lease_from(pool_in_order, size, stream)
        except shortage:
            self.release_cached()
        try:
            return self._lease_from(pool_in_order, size, stream)
        except MemoryError:
            if pool_in_order or pool is None:
                raise
        # A library cannot release the free part of a block that is partly in use, but it can hand that part out.
        address, owner = pool.allocate(size, self._ordinal)
        self._events.order(stream, after=pool.stream(self._ordinal))
        return address, functools.partial(self._events.keep, owner, stream)

    def with_room(self, allocate: Callable[[], T], shortage: type[Exception] = MemoryError) -> T:
        """What `allocate` gives. If it finds no room, it is tried again with all cached memory released."""
        try:
            return allocate()
        except shortage:
            self.release_cached()
        return allocate()

    def release_cached(self) -> None:
        """Give the driver the memory that the array libraries and our own pool keep for later."""
        with self._driver.despite_captures():
            self._events.keeper.release_destroyed_graphs()
            empty_library_caches()
            if self._own_pool is not None:
                self._driver.trim_pool(self._own_pool)

    def _lease_from(self, pool: LibraryPool | None, size: int, stream: int) -> Lease:
        """With no library's pool, it is from ours."""
        if pool:
            address, owner = pool.allocate(size, self._ordinal)
            # The list holds the only reference, so clearing it gives the memory back.
            return address, [owner].clear
        if not self._has_asked_for_pool:
            self._create_pool()
        if self._own_pool is None:
            address, owner = self._from_driver(size)
            return address, functools.partial(self._events.keep, owner, stream)
        address = self._driver.allocate_from_pool(size, self._own_pool, stream)
        return address, functools.partial(self._driver.free_to_pool, address, stream)

    def _lease_for_graph(self, size: int, stream: int, pool: LibraryPool | None) -> Lease:
        """Our stream-ordered pool would add allocation nodes, and a graph with those cannot be cloned or nested."""
        capture, graph = self._driver.capture_of(stream)
        memory = self._graphs.get(capture)
        address, room = memory.largest.get(queue_key(stream), (0, 0)) if memory else (0, 0)
        if room >= size:
            return address, _leave_to_graph
        if pool:
            address, owner = self.with_room(lambda: pool.allocate(size, self._ordinal), pool.shortage)
        else:
            address, owner = self.with_room(lambda: self._from_driver(size))
        if pool and (self._capture_of_library == (capture, pool) or pool.reserves_for_graph(owner)):
            self._capture_of_library = capture, pool
            return address, [owner].clear
        if memory is None:
            memory = self._graphs[capture] = _GraphMemory()
            self._events.keeper.keep_for_graph(memory, graph)
        memory.owners.append(owner)
        memory.largest[queue_key(stream)] = address, size
        return address, _leave_to_graph

    def _from_driver(self, size: int) -> tuple[int, Any]:
        address = self._driver.allocate(size)
        owner = _Allocation()
        weakref.finalize(owner, self._free_if_alive, address).atexit = False
        return address, owner

    def _free_if_alive(self, address: int) -> None:
        with self._enter() as is_alive:
            if is_alive:
                self._driver.free(address)

    def _create_pool(self) -> None:
        with self._lock, self._driver.despite_captures():
            if not self._has_asked_for_pool:
                self._own_pool = self._driver.create_pool(self._ordinal, self._kept_bytes)
                self._has_asked_for_pool = True


def _leave_to_graph() -> None:
    """A graph's memory is not given back by the call that it was leased for."""
