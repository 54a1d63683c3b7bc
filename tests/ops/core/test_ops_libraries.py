"""`cb.ops` with other libraries' arrays, streams and graphs, and at sizes that only a GPU can run."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba import cuda

import coopbench as cb
from coopbench.primitives.runtime import program

pytestmark = pytest.mark.gpu


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def test_tensors_in_and_out(torch):
    x = torch.randn(3, 5, 1000, device="cuda").bfloat16()
    for found, expected in zip(cb.ops.sort(x, return_indices=True), x.sort(stable=True), strict=True):
        assert torch.equal(found, expected)
    assert torch.equal(cb.ops.reduce(x.permute(2, 0, 1), "max", axis=-1), x.amax(1).T)
    assert cb.ops.reduce(x, "max").shape == ()
    assert cb.ops.topk(x[:0], 2)[1].shape == (0, 5, 2)
    assert torch.equal(cb.ops.sort(torch.nn.Parameter(x, requires_grad=False)), x.sort()[0])
    for bad in (x.cpu(), x.cpu().requires_grad_()):
        with pytest.raises(TypeError, match="not on a GPU"):
            cb.ops.softmax(bad)


def test_a_tensor_from_a_side_stream_is_waited_for(torch):
    x, side, other = torch.zeros(1000, dtype=torch.int32, device="cuda"), torch.cuda.Stream(), torch.cuda.Stream()
    # The first round loads the kernels, which may wait for the GPU.
    for cycles in (1, 1_000_000_000):
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(cycles)
            x += 1
            totals = [cb.ops.reduce(x), cb.ops.reduce(x, stream=other)]
    assert not side.query(), "a call must not wait"
    torch.cuda.synchronize()
    assert [total.item() for total in totals] == [2000, 2000]


@pytest.mark.parametrize("length", [100_000, 2**24])
def test_a_tensor_operation_is_captured_in_a_graph(torch, length):
    x, graph = torch.ones(length, dtype=torch.int32, device="cuda"), torch.cuda.CUDAGraph()
    cb.ops.scan(x), cb.ops.reduce(x)
    with torch.cuda.graph(graph):
        result, total = cb.ops.scan(x), cb.ops.reduce(x)
    for value in (2, 3):
        x.fill_(value)
        graph.replay()
        assert torch.equal(result, x.cumsum(0))
        assert total.item() == value * len(x)


@pytest.mark.parametrize("shape", [(1, 2**22), (50, 70_001), (512, 100_000), (1, 2**26)], ids=str)
def test_the_sums_of_a_tensor_miss_no_block(torch, shape):
    x = torch.zeros(shape, dtype=torch.int32, device="cuda")
    for _ in range(50):
        x.random_(100)
        assert torch.equal(cb.ops.reduce(x, axis=-1, dtype=x.dtype), x.sum(1, dtype=torch.int32))
        assert torch.equal(cb.ops.scan(x, axis=-1, dtype=x.dtype), x.cumsum(1, dtype=torch.int32))


def test_a_tensor_of_more_than_two_to_the_31_items(torch):
    x = torch.ones(2**31 + 1000, dtype=torch.uint8, device="cuda")
    x[-3] = 9
    assert cb.ops.reduce(x).item() == len(x) + 8
    assert cb.ops.scan(x, dtype=x.dtype)[-1].item() == (len(x) + 8) % 256
    assert cb.ops.topk(x, 2)[1].tolist() == [len(x) - 3, 0]
    assert cb.ops.argmax(x).item() == len(x) - 3


def test_a_tensor_of_more_than_two_to_the_31_items_is_sorted(torch):
    x = torch.ones(2**31 + 1024, dtype=torch.uint8, device="cuda")
    x[5], x[-3] = 9, 0
    keys, indices = cb.ops.sort(x, return_indices=True)
    assert (keys[:2].tolist(), keys[-2:].tolist()) == ([0, 1], [1, 9])
    assert (indices[:2].tolist(), indices[-2:].tolist()) == ([len(x) - 3, 0], [len(x) - 1, 5])
    assert cb.ops.sort(x.view(-1, 512))[-1, :2].tolist() == [0, 1]


def test_softmax_of_a_tensor_of_more_than_two_to_the_31_items(torch):
    x = torch.zeros(2**31 + 1024, dtype=torch.float16, device="cuda")
    x[-3] = 50
    for found in (cb.ops.softmax(x), cb.ops.softmax(x.view(-1, 512))[-1]):
        assert found[-4:].tolist() == [0, 1, 0, 0]


def test_columns_and_segments_of_more_than_two_to_the_31_items(torch):
    x = torch.ones(2**31 + 1024, dtype=torch.uint8, device="cuda")
    x[-3] = 9
    assert cb.ops.reduce(x.view(-1, 4), axis=0, dtype="int64").tolist() == [
        len(x) // 4 + extra for extra in (0, 8, 0, 0)
    ]
    assert cb.ops.scan(x.view(2, -1), axis=0, dtype=x.dtype)[:, -4:].tolist() == [[1] * 4, [2, 10, 2, 2]]
    offsets = torch.tensor([0, 5, len(x) - 4, len(x)], device="cuda")
    assert cb.ops.reduce(x, offsets=offsets, dtype="int64").tolist() == [5, len(x) - 9, 12]
    assert cb.ops.sort(x, offsets=offsets)[-5:].tolist() == [1, 1, 1, 1, 9]
    assert [each.item() for each in cb.ops.kth(x, len(x) - 1)] == [9, len(x) - 3]


@pytest.mark.parametrize("name", ["reduce", "scan", "softmax", "sort", "argsort", "topk"])
def test_each_replay_of_a_ragged_call_sees_the_present_offsets(torch, name):
    x = torch.randn(30_000, device="cuda")
    offsets = torch.tensor([0, 10, 20, 30_000], device="cuda")

    def call(bounds):
        return cb.ops.topk(x, 3, offsets=bounds)[1] if name == "topk" else getattr(cb.ops, name)(x, offsets=bounds)

    graph = torch.cuda.CUDAGraph()
    # The capture lasts as long as the kernels compile. JAX would spoil a global one from a thread of its own.
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        found = call(offsets)
    for bounds in ([0, 9000, 9000, 30_000], [0, 1, 29_700, 30_000]):
        offsets.copy_(torch.tensor(bounds))
        graph.replay()
        assert torch.equal(found, call(bounds))


def test_cupy_columns_that_run_backwards(cupy):
    x = (cupy.arange(700 * 40, dtype=cupy.int32) % 97).reshape(700, 40)[::-1, ::-1]
    assert (cb.ops.reduce(x, axis=0) == x.sum(0)).all()
    assert (cb.ops.scan(x, axis=0) == x.cumsum(0)).all()
    assert (cb.ops.scan(x.T) == x.T.cumsum()).all()


def test_cupy_tensors_reversed_and_misaligned(cupy):
    x = cupy.arange(3000, dtype=cupy.int32)
    assert isinstance(found := cb.ops.sort(x[::-1]), cupy.ndarray)
    assert (found == x).all()
    memory = cupy.concatenate([cupy.zeros(1, cupy.uint8), x.view(cupy.uint8)])
    crooked = cupy.ndarray(x.shape, x.dtype, memory.data + 1)
    cb.ops.scan(crooked, out=crooked)
    assert (memory[1:].copy().view(cupy.int32) == x.cumsum()).all()


@pytest.mark.parametrize(
    "protocol", [["__dlpack__", "__dlpack_device__"], ["__cuda_array_interface__"]], ids=["dl", "cai"]
)
def test_any_tensor_with_a_protocol(cupy, protocol):
    x = cupy.arange(12, dtype=cupy.int32).reshape(3, 4).T
    foreign = type("Foreign", (), {name: getattr(x, name) for name in protocol})()
    assert cb.ops.reduce(foreign, axis=1).copy_to_host().tolist() == x.sum(axis=1).tolist()


def test_numba_arrays_streams_threads_and_a_raw_operator():
    larger = cb.RawOp('extern "C" __device__ void op(int* a, int* b, int* c) { *c = max(*a, *b); }', "op")
    stream = cuda.stream()
    arrays = [cuda.to_device(np.arange(50_000, dtype=np.int32) % n, stream=stream) for n in range(1, 9)]
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda x: cb.ops.reduce(x, larger), arrays))
    stream.synchronize()
    assert [int(total.copy_to_host()) for total in found] == list(range(8))


def test_threads_share_the_state_of_tensor_scans_while_it_is_cleared(torch, monkeypatch):
    def is_right(n):
        x = torch.full((100_000 * (n % 7 + 1),), n, dtype=(torch.int32, torch.int64)[n % 2], device="cuda")
        sums = cb.ops.scan(x, dtype=x.dtype)
        return torch.equal(sums, x.cumsum(0, dtype=x.dtype)) and cb.ops.reduce(x).item() == n * len(x)

    monkeypatch.setattr(program, "STAMPS_PER_CLEARING", 50)
    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(is_right, range(1000)))


@pytest.mark.parametrize("seed", range(12))
def test_tensors_of_any_width_and_dtype_with_the_shipped_tables(torch, seed):
    rng = np.random.default_rng(seed)
    dtypes = ["uint8", "int16", "float16", "bfloat16", "int32", "float32", "int64", "float64"]
    for turn in range(2):
        dtype, width = getattr(torch, dtypes[(2 * seed + turn) % len(dtypes)]), int(2 ** rng.uniform(0, 15.5))
        x = torch.tensor(rng.integers(0, 100, (37, width + turn)), device="cuda").to(dtype)[:, turn:]
        keys, order = x.sort(stable=True, descending=True)
        assert all(map(torch.equal, cb.ops.sort(x, descending=True, return_indices=True), (keys, order))), (
            dtype,
            width,
        )
        assert torch.equal(cb.ops.topk(x, k := min(width, 50))[1], order[:, :k]), (dtype, width)
        assert torch.equal(cb.ops.reduce(x, "max", axis=-1), keys[:, 0]), (dtype, width)
        sums = x.long().cumsum(1)
        assert torch.equal(cb.ops.scan(x, axis=-1), sums.float().to(dtype) if x.is_floating_point() else sums)
        if x.is_floating_point():
            torch.testing.assert_close(cb.ops.softmax(x), x.double().softmax(-1).to(dtype))
