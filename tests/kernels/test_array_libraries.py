"""`cb.jit`, autotuned kernels and `cb.ops` with other libraries' arrays, streams and graphs, on a real GPU."""

import gc
import runpy
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fake_driver import becomes_true
from numba import cuda
from support import ROOT

import coopbench as cb

pytestmark = pytest.mark.gpu

# About a third of a second.
LONG_CYCLES = 600_000_000


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def jnp(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return pytest.importorskip("jax.numpy")


@pytest.fixture(scope="module")
def rms_norm():
    return runpy.run_path(str(ROOT / "examples/rms_norm.py"))["rms_norm"]


@cb.jit
def double(src, dst):
    i = cuda.grid(1)
    if i < src.size:
        dst[i] = np.float32(src[i]) * np.float32(2)


def keep_busy(torch, handle):
    with torch.cuda.stream(torch.cuda.ExternalStream(handle) if handle else torch.cuda.default_stream()):
        torch.cuda._sleep(LONG_CYCLES)


def normalised(torch, x, weight):
    return (x.float() * (x.float().square().mean(1, keepdim=True) + 1e-6).rsqrt() * weight.float()).to(x.dtype)


def test_an_autotuned_kernel_on_bfloat16_a_side_stream_and_a_graph_with_new_batch_sizes(torch, rms_norm):
    weight = torch.nn.Parameter(torch.rand(1000, device="cuda").bfloat16())
    side, graph, pairs = torch.cuda.Stream(), torch.cuda.CUDAGraph(), []
    for rows in range(1, 40):
        x = torch.zeros(rows, 1000, dtype=torch.bfloat16, device="cuda")
        pairs.append((x, torch.empty_like(x)))
    with pytest.raises(ValueError, match=r"argument 'weight' of rms_norm: .*gradient"):
        rms_norm(pairs[0][0], weight, pairs[0][1], 1e-6)
    torch.cuda.synchronize()
    with torch.no_grad():
        rms_norm(pairs[0][0], weight, pairs[0][1], 1e-6, stream=side)
        keep_busy(torch, side.cuda_stream)
        with torch.cuda.stream(side):
            for x, out in pairs[:20]:
                x.normal_()
                rms_norm(x, out=out, weight=weight, epsilon=1e-6)
        torch.cuda.synchronize()
        with torch.cuda.graph(graph):
            for x, out in pairs[20:]:
                rms_norm(x, weight, out, 1e-6)
        for x, _ in pairs[20:]:
            x.normal_()
        graph.replay()
        for x, out in pairs:
            torch.testing.assert_close(out, normalised(torch, x, weight))


def test_a_first_call_may_be_captured(torch):
    @cb.jit
    def increment(x):
        x[cuda.threadIdx.x] += 1

    x, graph = torch.zeros(70_001, dtype=torch.int16, device="cuda"), torch.cuda.CUDAGraph()
    # In the global mode, a thread that JAX has left running could spoil so long a capture.
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        increment[1, 32](x)
        keys = cb.ops.sort(x, descending=True)
    graph.replay(), graph.replay()
    assert keys[31:33].tolist() == [2, 0]


def test_cupy_on_its_current_stream_and_in_a_graph(torch, cupy):
    x, out, side = cupy.zeros(100, "f4"), cupy.zeros(100, "f4"), cupy.cuda.Stream(non_blocking=True)
    double[1, 128](x, out), x.fill(0), cuda.synchronize()
    keep_busy(torch, side.ptr)
    with side:
        x.fill(2)
        double[1, 128](x, out)
        side.begin_capture()
        double[1, 128](out, x)
        side.end_capture().launch(side)
    side.synchronize()
    assert (float(out[99]), float(x[99])) == (4, 8)


def test_arrays_of_two_libraries_on_two_streams(torch, cupy):
    x, out = torch.zeros(100, device="cuda"), cupy.zeros(100, "f4")
    of_torch, of_cupy = torch.cuda.Stream(), cupy.cuda.Stream(non_blocking=True)
    double[1, 128](x, out), x.fill_(0), cuda.synchronize()
    keep_busy(torch, of_torch.cuda_stream)
    with torch.cuda.stream(of_torch), of_cupy:
        x.fill_(3)
        double[1, 128](x, out)
        assert out.get()[99] == 6


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("is_captured", [False, True])
def test_jax_arrays_are_read_where_they_are(torch, jnp, dtype, is_captured):
    x, out = jnp.arange(100, dtype=dtype), torch.zeros(100, device="cuda")
    if is_captured:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            double[1, 128](x, out)
        graph.replay()
    else:
        double[1, 128](x, out)
    assert out.tolist() == list(range(0, 200, 2))
    with pytest.raises(ValueError, match="out is read-only"):
        cb.ops.scan(x, out=x + 1)
    with pytest.raises(ValueError, match="argument 'dst' is read-only, and double writes to it"):
        double[1, 128](out, x)


@pytest.mark.parametrize("call", ["operation", "kernel"])
def test_a_jax_array_may_be_deleted_after_the_call(torch, jnp, call):
    count, out = 1 << 20, torch.zeros(1 << 20, device="cuda")
    for is_busy in (False, True):
        x = jnp.ones(count, "float32").block_until_ready()
        if is_busy:
            keep_busy(torch, 0)
        result = cb.ops.reduce(x) if call == "operation" else double[count // 128, 128](x, out)
        x.delete()
        others = [jnp.full(count, 7, "float32").block_until_ready() for _ in range(4)]
    torch.cuda.synchronize()
    assert (result.copy_to_host() == count if call == "operation" else out.max() == 2) and others


@pytest.mark.parametrize("library", ["torch", "cupy"])
@pytest.mark.parametrize("kind", ["torch", "cupy", "handle"])
@pytest.mark.parametrize("call", ["operation", "kernel"])
def test_an_input_may_be_dropped_after_a_call_on_a_busy_stream(torch, cupy, library, kind, call):
    def full(value):
        return torch.full((count,), value, device="cuda") if library == "torch" else cupy.full(count, value, "f4")

    count, owner = 1 << 18, torch.cuda.Stream() if kind == "torch" else cupy.cuda.Stream(non_blocking=True)
    handle = owner.cuda_stream if kind == "torch" else owner.ptr
    busy = handle if kind == "handle" else owner
    for is_busy in (False, True):
        x, y = full(1.0), full(0.0)
        if is_busy:
            keep_busy(torch, handle)
        if call == "operation":
            y = cb.ops.scan(x, stream=busy)
        else:
            double[count // 128, 128, busy](x, y)
        del x
        others = [full(7.0) for _ in range(4)]
        torch.cuda.synchronize()
    assert float(y[-1]) == (count if call == "operation" else 2)
    assert [float(other.min()) for other in others] == [7] * 4


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_a_result_that_is_dropped_does_not_overwrite_a_new_array(torch, cupy, library):
    busy = torch.cuda.Stream()
    x = torch.randn(4096, 512, device="cuda")
    x = x if library == "torch" else cupy.asarray(x)
    for is_busy in (False, True):
        if is_busy:
            keep_busy(torch, busy.cuda_stream)
        keys = cb.ops.topk(x, 32, stream=busy)[0]
        zeros = [torch.zeros(4096, 32, dtype=torch.int64, device="cuda"), cupy.zeros((4096, 32), "i8")]
        torch.cuda.synchronize()
    assert [int(each.max()) for each in zeros] == [0, 0]
    assert keys.shape == (4096, 32)


def test_an_input_outlives_its_work_on_one_of_two_per_thread_streams(torch, cupy):
    per_thread, inputs = 2, [cupy.ones(100, "f4") for _ in range(3)]
    out = cupy.zeros(100, "f4")

    def work(is_busy):
        x = inputs.pop()
        if is_busy:
            keep_busy(torch, per_thread)
        # Waiting for the default stream would make the two threads' streams wait for each other.
        with side:
            double[1, 128, per_thread](x, out)
        return weakref.ref(x)

    side = cupy.cuda.Stream(non_blocking=True)
    cuda.synchronize(), work(False), keep_busy(torch, 0), cuda.synchronize()
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        busy, idle = first.submit(work, True).result(), second.submit(work, False).result()
        assert becomes_true(lambda: idle() is None)
        assert busy() is not None
        cuda.synchronize()
    assert becomes_true(lambda: busy() is None)
    assert float(out.min()) == 2


def test_a_held_array_is_let_go_when_its_work_is_done(torch, cupy):
    x, busy = cupy.ones(100, "f4"), cupy.cuda.Stream(non_blocking=True)
    cb.ops.scan(x, stream=busy)
    alive = weakref.ref(x)
    del x
    busy.synchronize()
    assert becomes_true(lambda: alive() is None)


def test_a_write_to_a_tensor_that_autograd_saved_is_an_error_and_a_read_is_not(torch):
    weight, spare = torch.ones(100, device="cuda", requires_grad=True), torch.zeros(100, device="cuda")
    writes = [
        lambda x: cb.ops.scan(x, out=x),
        lambda x: cb.ops.softmax(spare[:50], out=x[::2], stream=torch.cuda.Stream()),
        lambda x: double[1, 128](spare, x),
    ]
    for write in writes:
        x = torch.ones(100, device="cuda")
        loss = (weight * x).sum()
        cb.ops.scan(x, out=spare), double[1, 128](x, spare)
        loss.backward(retain_graph=True)
        write(x)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    with torch.inference_mode():
        x = torch.ones(100, device="cuda")
        assert cb.ops.scan(x, out=x)[-1] == 100


@pytest.mark.parametrize("dtype", ["int64", "bfloat16"])
@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_the_present_value_of_a_tensor_as_initial_counts(torch, dtype, device):
    x, initial = torch.ones(10, dtype=getattr(torch, dtype), device="cuda"), torch.tensor(5, device=device)
    assert cb.ops.reduce(x, initial=initial) == 15
    initial += 100
    assert cb.ops.reduce(x, initial=initial) == 115
    assert cb.ops.scan(x, initial=initial.float(), dtype=torch.int64 if dtype == "int64" else None)[-1] == 115


def test_a_tensor_as_initial_is_read_at_each_replay_and_may_be_a_part_of_out(torch):
    x, graph = torch.ones(70_001, dtype=torch.int32, device="cuda"), torch.cuda.CUDAGraph()
    out = torch.zeros_like(x)
    # The capture lasts as long as the kernels compile. JAX would spoil a global one from a thread of its own.
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        cb.ops.scan(x, initial=out[-1], out=out)
    graph.replay(), graph.replay()
    assert out[[0, -1]].tolist() == [70_002, 140_002]


def test_tensors_that_do_not_hold_their_data_are_refused(torch):
    from torch.distributed._functional_collectives import AsyncCollectiveTensor

    x = torch.ones(100, device="cuda")
    freed = torch.ones(200, device="cuda")[100:]
    freed.untyped_storage().resize_(0)
    with torch._subclasses.FakeTensorMode():
        fake = torch.ones(100, device="cuda")
    zero = torch._efficientzerotensor(100, device="cuda")
    for bad in (AsyncCollectiveTensor(x), freed, zero, x.to_sparse()):
        for call in (cb.ops.reduce, lambda bad: cb.ops.scan(x, out=bad), lambda bad: double[1, 128](bad, x)):
            with pytest.raises((TypeError, ValueError), match=r"tensor subclass|no memory|no strided memory"):
                call(bad)
    with pytest.raises(TypeError, match="tensor subclass"):
        double[1, 128](fake, x)
    with pytest.raises(TypeError, match="no strided memory"):
        torch.vmap(lambda row: double[1, 128](row, x))(x.view(10, 10))
    assert cb.ops.reduce(x.as_subclass(type("Tagged", (torch.Tensor,), {}))) == 100


def test_the_array_interface_on_an_instance_with_a_struct_and_a_stream_in_a_new_thread(torch):
    class Foreign:
        pass

    stream, pair = cuda.stream(), np.dtype([("a", "i1"), ("b", "f8")], align=True)
    x, foreign = cuda.to_device(np.ones(100, pair), stream=stream), Foreign()
    foreign.__cuda_array_interface__ = x.__cuda_array_interface__ | {"descr": pair.descr}
    with ThreadPoolExecutor(1) as threads:
        total = threads.submit(cb.ops.reduce, foreign, lambda p, q: (p.a + q.a, p.b + q.b)).result()
    assert total.copy_to_host().tolist() == (100, 100)
    foreign.__cuda_array_interface__["data"] = np.ones(100, pair).ctypes.data, False
    with pytest.raises(ValueError, match="not memory that a GPU can use"):
        cb.ops.reduce(foreign, lambda p, q: p)


def test_a_result_keeps_the_stream_of_its_numba_input_alive():
    stream = cuda.stream()
    alive = weakref.ref(stream)
    results = [cb.ops.scan(cuda.to_device(np.ones(100, np.int32), stream=stream))]
    results.append(cb.ops.scan(cuda.to_device(np.ones(100, np.int32)), stream=stream))
    del stream
    gc.collect()
    assert [result.stream for result in results] == [alive()] * 2
    assert [result.copy_to_host()[-1] for result in results] == [100, 100]


@pytest.mark.parametrize("width", [100, 100_000])
def test_a_thread_does_not_wait_for_one_whose_stream_is_full(torch, width):
    x, busy, idle = torch.ones(width, device="cuda"), torch.cuda.Stream(), torch.cuda.Stream()
    outs, has_queued_all = [torch.empty_like(x) for _ in range(2)], threading.Event()
    with torch.cuda.stream(idle):
        cb.ops.scan(x, out=outs[1])

    def flood():
        with torch.cuda.stream(busy):
            torch.cuda._sleep(8 * LONG_CYCLES)
            for _ in range(3000):
                cb.ops.scan(x, out=outs[0])
        has_queued_all.set()

    (thread := threading.Thread(target=flood)).start()
    time.sleep(0.5)
    with torch.cuda.stream(idle):
        cb.ops.scan(x, out=outs[1])
    was_still_full = not has_queued_all.is_set()
    thread.join()
    assert was_still_full
