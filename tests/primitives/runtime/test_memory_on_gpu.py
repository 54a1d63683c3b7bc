"""Workspace beside the real caches of PyTorch and CuPy, in real graphs, and under real green contexts."""

import contextlib
import gc
import os

import numpy as np
import pytest
from cuda.bindings import driver
from fake_driver import becomes_true
from numba import cuda

import coopbench as cb
from coopbench.primitives.machine.targets import checked

pytestmark = pytest.mark.gpu
fills_the_gpu = pytest.mark.skipif("PYTEST_XDIST_WORKER" in os.environ, reason="other workers would run out of memory")

MIB = 1 << 20
KEYS = np.random.default_rng(0).permutation(MIB).astype(np.int32)


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    yield torch
    torch.cuda.empty_cache()


@pytest.fixture
def cupy():
    cupy = pytest.importorskip("cupy")
    yield cupy
    cupy.get_default_memory_pool().free_all_blocks()


def cache_free_memory(allocate):
    """Leaves next to none to the driver."""
    blocks = []
    for size in (1024 * MIB, 32 * MIB):
        with contextlib.suppress(MemoryError, RuntimeError):
            while checked(driver.cuMemGetInfo())[0] > size + 32 * MIB:
                blocks.append(allocate(size))


@fills_the_gpu
@pytest.mark.parametrize("hoarder", ["torch", "cupy"])
def test_argsort_works_while_a_library_caches_the_free_memory(torch, cupy, hoarder):
    count = 32 * MIB
    x = torch.arange(count, 0, -1, dtype=torch.int32, device="cuda")
    allocate = (
        cupy.cuda.alloc if hoarder == "cupy" else lambda size: torch.empty(size, dtype=torch.uint8, device="cuda")
    )
    calls = [(x, None), (x, torch.cuda.Stream()), (cupy.asarray(x), None), (cuda.as_cuda_array(x), None)]
    for array, stream in calls:
        cache_free_memory(allocate)
        order = cb.ops.argsort(array, stream=stream)
        torch.cuda.synchronize()
        assert (int(order[0]), int(order[count - 1])) == (count - 1, 0)


@fills_the_gpu
def test_tuning_works_while_pytorch_caches_the_free_memory(torch, home):
    @cb.autotune(grid=lambda: 8, pin={"threads_per_block": 128}, knobs={"unused": [0, 1]})
    def copy(policy):
        @cb.jit
        def kernel(x, out):
            out[cuda.grid(1)] = x[cuda.grid(1)]

        return kernel

    x, out = torch.ones(1024, device="cuda"), torch.zeros(1024, device="cuda")
    cache_free_memory(lambda size: torch.empty(size, dtype=torch.uint8, device="cuda"))
    assert copy.tune_on(x, out, trials=2, jobs=2).knobs["threads_per_block"] == 128


def test_a_real_shortage_is_the_librarys_own_error(torch, cupy):
    x, out = torch.zeros(64 * MIB, dtype=torch.int32, device="cuda"), cupy.zeros(64 * MIB, "i8")
    as_tensor, as_cupys = torch.as_tensor(out, device="cuda"), cupy.asarray(x)
    pool, total = cupy.get_default_memory_pool(), torch.cuda.mem_get_info()[1]
    # Other tests' garbage would count towards the limits, and make room once it is collected.
    gc.collect()
    torch.cuda.empty_cache(), pool.free_all_blocks()
    try:
        torch.cuda.set_per_process_memory_fraction(torch.cuda.memory_reserved() / total)
        pool.set_limit(pool.total_bytes())
        with pytest.raises(torch.cuda.OutOfMemoryError):
            cb.ops.argsort(x, out=as_tensor)
        with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
            cb.ops.argsort(as_cupys, out=out)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
        pool.set_limit(0)


def test_a_graph_of_pytorchs_can_be_cloned_and_its_workspace_is_in_its_private_pool(torch):
    x, graph = torch.tensor(KEYS, device="cuda"), torch.cuda.CUDAGraph(keep_graph=True)
    out = torch.empty_like(x)
    with torch.cuda.graph(graph):
        before = torch.cuda.memory_allocated()
        cb.ops.sort(x, out=out), cb.ops.sort(x, out=out)
        assert torch.cuda.memory_allocated() <= before
    checked(driver.cuGraphDestroy(checked(driver.cuGraphClone(graph.raw_cuda_graph()))))
    graph.replay()
    np.testing.assert_array_equal(out.cpu(), np.arange(MIB))


@pytest.mark.parametrize("library", ["torch", "cupy", "numba"])
def test_any_other_graph_holds_its_workspace_until_its_last_clone_is_gone(torch, cupy, library):
    stream, pool = torch.cuda.Stream(), cupy.get_default_memory_pool()
    handle = stream.cuda_stream
    own_stream = cupy.cuda.Stream(non_blocking=True)
    if library == "cupy":
        handle = own_stream.ptr
    upload, current, in_use = {
        "torch": (
            lambda keys: torch.tensor(keys, device="cuda"),
            torch.cuda.stream(stream),
            torch.cuda.memory_allocated,
        ),
        "cupy": (cupy.asarray, own_stream, pool.used_bytes),
        "numba": (cuda.to_device, contextlib.nullcontext(), None),
    }[library]
    with current:
        x, out = upload(KEYS), upload(KEYS)
        cuda.synchronize()
        gc.collect()
        before = in_use and in_use()
        checked(driver.cuStreamBeginCapture(handle, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL))
        try:
            cb.ops.sort(x, out=out, stream=handle)
        finally:
            graph = checked(driver.cuStreamEndCapture(handle))
        clone = checked(driver.cuGraphClone(graph))
        executable = checked(driver.cuGraphInstantiate(clone, 0))
        checked(driver.cuGraphDestroy(graph)), checked(driver.cuGraphDestroy(clone))
        bystanders = [upload(KEYS) for _ in range(4)]
        cuda.synchronize()
        for _ in range(2):
            checked(driver.cuGraphLaunch(executable, handle))
        cuda.synchronize()
        found = [cuda.as_cuda_array(array).copy_to_host() for array in (out, *bystanders)]
        np.testing.assert_array_equal(found, [np.arange(MIB), *[KEYS] * 4])
    del bystanders
    gc.collect()
    held = in_use and in_use()
    checked(driver.cuGraphExecDestroy(executable))
    if in_use:
        assert held > before
        assert becomes_true(lambda: in_use() <= before)


@pytest.fixture
def green():
    """A green context of GPU 0 with a few multiprocessors."""
    cuda.current_context()
    whole = checked(driver.cuDeviceGetDevResource(0, driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM))
    parts, _, _ = checked(driver.cuDevSmResourceSplitByCount(1, whole, 0, 16))
    description = checked(driver.cuDevResourceGenerateDesc(parts, 1))
    context = checked(driver.cuGreenCtxCreate(description, 0, 1))
    yield context
    checked(driver.cuGreenCtxDestroy(context))


def test_a_call_is_refused_while_a_green_context_is_current(green):
    x = cuda.to_device(KEYS)
    out = cb.ops.sort(x, out=cuda.device_array_like(x))
    cuda.synchronize()
    checked(driver.cuCtxPushCurrent(checked(driver.cuCtxFromGreenCtx(green))))
    try:
        for call in (lambda: cb.ops.sort(x, out=out), lambda: cb.ops.sort(KEYS)):
            with pytest.raises(RuntimeError, match="a green context"):
                call()
    finally:
        checked(driver.cuCtxPopCurrent())
    np.testing.assert_array_equal(cb.ops.sort(KEYS), np.arange(MIB))


def test_a_call_on_a_green_contexts_stream_is_right(green):
    stream = checked(driver.cuGreenCtxStreamCreate(green, 1, 0))
    np.testing.assert_array_equal(cb.ops.sort(KEYS, stream=int(stream)), np.arange(MIB))
    np.testing.assert_array_equal(cb.ops.scan(KEYS % 2, stream=int(stream)), np.cumsum(KEYS % 2))
    checked(driver.cuStreamSynchronize(stream)), checked(driver.cuStreamDestroy(stream))
