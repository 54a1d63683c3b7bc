"""Where a call's temporary memory comes from, and how long it lives. CuPy and the driver are stand-ins."""

import sys
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from fake_driver import DeviceArray, FakeDriver, becomes_true, new_address

import coopbench as cb
from coopbench.kernels.autotune import Autotuned
from coopbench.primitives.runtime.device import RESERVED_BYTES
from coopbench.primitives.runtime.library_pools import TorchPool

LARGE = 4 * RESERVED_BYTES


class CupyOutOfMemoryError(MemoryError):
    pass


class Pointer:
    def __init__(self, address):
        self.ptr, self.mem, self.device_id = address, None, 0


class FakeCupy:
    """Its pool caches blocks, whatever their stream. It cannot release those in `partly_used`."""

    class ndarray:
        def __init__(self, size):
            self.data, self.dtype, self.shape, self.strides = Pointer(new_address()), np.dtype("u1"), (size,), (1,)

    def __init__(self, driver):
        self.driver, self.stream, self.cached, self.partly_used, self.handed_out = driver, 0, [], set(), []
        self.cuda = SimpleNamespace(
            alloc=self.malloc,
            get_allocator=lambda: self.malloc,
            get_current_stream=lambda device: SimpleNamespace(ptr=self.stream),
            memory=SimpleNamespace(OutOfMemoryError=CupyOutOfMemoryError),
            MemoryAsync=type("MemoryAsync", (), {}),
            runtime=SimpleNamespace(getDeviceCount=lambda: 1),
        )

    def get_default_memory_pool(self):
        return self

    def malloc(self, size):
        if address := next((at for at in self.cached if self.driver.allocations[at] >= size), None):
            self.cached.remove(address)
        else:
            try:
                address = self.driver.allocate(size)
            except MemoryError:
                raise CupyOutOfMemoryError from None
        self.handed_out.append(address)
        weakref.finalize(pointer := Pointer(address), self.cached.append, address)
        return pointer

    def free_all_blocks(self):
        for address in set(self.cached) - self.partly_used:
            self.cached.remove(address)
            self.driver.free(address)

    def cache_all_memory(self):
        self.driver.room = sum(self.driver.allocations.values()) + 4 * LARGE
        return self.malloc(4 * LARGE).ptr


@pytest.fixture
def driver():
    driver = FakeDriver()
    driver.push_context(0)
    return driver


@pytest.fixture
def cupy(driver, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy := FakeCupy(driver))
    # A PyTorch that earlier tests have imported is not to be asked for its cache.
    monkeypatch.setitem(sys.modules, "torch", None)
    return cupy


@cb.jit
def touch(scratch):
    scratch[0] = 1


@pytest.fixture
def call(driver):
    """A call that needs a byte of workspace for each item of its array. It gives the workspace's address."""

    @cb.autotune(knobs={"unused": [0]})
    def with_scratch(policy):
        return lambda x: touch[1, 1](cb.temporary(x.shape, "uint8"))

    kernel = Autotuned(with_scratch._workload, None, driver.runtime())

    def call(x, stream=None):
        kernel(x, stream=stream)
        return driver.launches[-1].words[4]

    return call


@pytest.mark.parametrize("stream", [0, 7])
def test_workspace_is_from_the_librarys_cache_and_goes_back_there(driver, cupy, call, stream):
    x, cupy.stream = cupy.ndarray(LARGE), stream
    call(x)
    cupy.free_all_blocks()
    cached = cupy.cache_all_memory()
    driver.on_launch = lambda launch: cached_meanwhile.extend(cupy.cached)
    cached_meanwhile = []
    assert [call(x), call(x)] == [cached, cached]
    assert (cached_meanwhile, cupy.cached) == ([], [cached])


@pytest.mark.parametrize("is_first_call", [False, True])
@pytest.mark.parametrize("kind", ["numba", "numpy", "other stream"])
def test_a_cache_that_a_call_cannot_allocate_from_is_released_when_memory_is_short(
    driver, cupy, call, kind, is_first_call
):
    arrays = {"numba": DeviceArray((LARGE,), "u1"), "numpy": np.ones(LARGE, "u1"), "other stream": cupy.ndarray(LARGE)}
    if not is_first_call:
        cupy.malloc(LARGE)
        call(arrays[kind], stream=7)
        assert cupy.cached
    cupy.cache_all_memory()
    assert call(arrays[kind], stream=7) not in cupy.handed_out
    assert cupy.cached == []


def test_a_cache_that_cannot_be_released_serves_another_stream_until_its_work_is_done(driver, cupy, call):
    x, cupy.stream = cupy.ndarray(LARGE), 5
    call(x, stream=7)
    cupy.partly_used.add(cached := cupy.cache_all_memory())
    driver.busy.add(7)
    assert call(x, stream=7) == cached
    assert (driver.calls[-2], cupy.cached) == (("wait", 7, 5), [])
    driver.busy.clear()
    assert becomes_true(lambda: cupy.cached == [cached])


def test_a_small_call_does_without_the_reserved_memory_if_there_is_no_room_for_it(driver, cupy, call):
    call(cupy.ndarray(100), stream=7)
    cached = cupy.cache_all_memory()
    assert call(cupy.ndarray(100)) == cached


@pytest.mark.parametrize("stream", [None, 7])
def test_a_real_shortage_is_the_librarys_own_error(driver, cupy, call, stream):
    cupy.cache_all_memory()
    with pytest.raises(CupyOutOfMemoryError):
        call(cupy.ndarray(5 * LARGE), stream)
    with pytest.raises(MemoryError, match="no room"):
        call(DeviceArray((5 * LARGE,), "u1"), stream)
    assert driver.launches == []
    assert call(cupy.ndarray(LARGE), stream)


def test_the_per_thread_stream_does_not_use_a_pool_that_may_take_all_threads_for_one(cupy, call):
    cupy.stream = 2
    call(cupy.ndarray(LARGE))
    assert cupy.handed_out == []


def test_another_process_can_be_given_all_cached_memory(driver, cupy):
    runtime = driver.runtime()
    cupy.malloc(LARGE)
    runtime.release_cached_memory(0)
    assert (driver.allocations, driver.calls) == ({}, [])
    with runtime.device(0).current() as context:
        context.workspaces.lease(100, 7, None)[1]()
    cupy.cache_all_memory()
    runtime.release_cached_memory(0)
    assert (driver.allocations, driver.calls) == ({}, [("trim",)])


@pytest.mark.parametrize("has_pools", [False, True])
@pytest.mark.parametrize("library", ["cupy", "numba"])
def test_a_graph_holds_its_workspace_and_its_calls_on_one_stream_share_it(driver, cupy, call, library, has_pools):
    def captured(size, stream=7):
        cupy.stream = stream
        return call(cupy.ndarray(size) if library == "cupy" else DeviceArray((size,), "u1", stream=stream))

    def in_use():
        return set(driver.allocations.copy()) - set(cupy.cached)

    driver.has_pools = has_pools
    driver.capturing |= {7, 8}
    first, smaller, larger, beside = captured(1000), captured(100), captured(5000), captured(100, stream=8)
    driver.graph = 2
    of_other_graph = captured(100)
    driver.capturing.clear()
    assert first == smaller
    assert len(in_use()) == 4
    assert in_use() == {first, larger, beside, of_other_graph}
    assert set(cupy.handed_out) == (in_use() if library == "cupy" else set())
    driver.destroyed_graphs.add(1)
    assert becomes_true(lambda: in_use() == {of_other_graph})
    driver.destroyed_graphs.add(2)
    assert becomes_true(lambda: not in_use())


def test_memory_that_its_library_reserves_for_the_graph_is_given_back_at_once(driver, cupy, call, monkeypatch):
    asked = []
    monkeypatch.setattr(
        "coopbench.primitives.runtime.library_pools.CupyPool.reserves_for_graph", lambda *_: asked.append(1) or True
    )
    driver.capturing.add(7)
    cupy.stream = 7
    addresses = {call(cupy.ndarray(1000)) for _ in range(3)}
    assert (cupy.cached, len(asked)) == ([*addresses], 1)


@pytest.mark.parametrize(
    ("backend", "address", "is_reserved"),
    [("native", 150, False), ("native", 200, True), ("native", 300, False), ("cudaMallocAsync", 0, True)],
)
def test_pytorch_reserves_only_what_is_in_a_private_pool(backend, address, is_reserved):
    segments = [
        {"address": 100, "total_size": 100, "segment_pool_id": (0, 0)},
        {"address": 200, "total_size": 100, "segment_pool_id": (0, 3)},
    ]
    cuda = SimpleNamespace(
        OutOfMemoryError=MemoryError, get_allocator_backend=lambda: backend, memory_snapshot=lambda: segments
    )
    torch = SimpleNamespace(cuda=cuda, _C=SimpleNamespace(_dynamo=SimpleNamespace(guards=None)))
    assert TorchPool(torch).reserves_for_graph(SimpleNamespace(data_ptr=lambda: address)) == is_reserved
