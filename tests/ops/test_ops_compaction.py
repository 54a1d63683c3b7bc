"""`cb.ops.select` and `runs` against NumPy, and how their counts reach the caller."""

import re

import numpy as np
import pytest
from fake_driver import GPU_BYTES, DeviceArray, FakeDriver, WithInterface
from numba import cuda
from op_functions import function_on
from op_support import AFFINE, fresh, keys, run_workload, with_knobs
from support import ON_SIMULATOR, assert_same

import coopbench as cb
from coopbench.ops.algorithms import compaction
from coopbench.ops.core.planner import Planner

#: Both have several tiles and a partial one. The first is for the kernels of large arrays.
LARGE, SMALL = (2503, 601) if ON_SIMULATOR else (3_000_003, 70_001)


@pytest.fixture(scope="module")
def ops():
    """On the simulator, blocks are one warp, and an array of `LARGE` items counts as large."""
    if not ON_SIMULATOR:
        yield cb.ops
        return
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Planner, "is_small", lambda planner, x: bool(x.size < 1000))

        class OneWarp:
            select, runs = (staticmethod(fresh(name, with_knobs(threads_per_block=32))) for name in ("select", "runs"))

        yield OneWarp


def random_bytes(dtype, length):
    return np.random.default_rng(0).integers(0, 256, length * np.dtype(dtype).itemsize, np.uint8).view(dtype)


def chance(probability, *shape):
    return np.random.default_rng(1).random(shape) < probability


def in_runs(dtype, length, mean_length):
    return keys(dtype, length + 1)[chance(1 / mean_length, length).cumsum()]


def reference_runs(x):
    x = x.ravel()
    wide = x.astype(np.float64) if x.dtype.kind in "fV" else x
    is_head = np.ones(len(x), bool)
    is_head[1:] = (wide[1:] != wide[:-1]) & ((wide[1:] == wide[1:]) | (wide[:-1] == wide[:-1]))
    return x[is_head], np.append(np.flatnonzero(is_head), len(x))


def assert_same_bits(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.tobytes() == expected.tobytes()


def assert_runs(found, x):
    values, offsets = reference_runs(x)
    assert_same_bits(found[0], values)
    assert_same(found[1], offsets)


@pytest.mark.kernel
@pytest.mark.parametrize("density", [0, 0.02, 0.5, 1])
@pytest.mark.parametrize("length", [LARGE, SMALL])
def test_select_at_any_density(ops, density, length):
    x, flags = random_bytes("float32", length), chance(density, length)
    assert_same_bits(ops.select(x, flags), x[flags])


@pytest.mark.kernel
@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "complex64", "complex128", AFFINE, "u1,u1,u1"], ids=str)
def test_select_moves_items_of_any_dtype(ops, dtype):
    x = chance(0.3, LARGE) if dtype == "bool" else random_bytes(dtype, LARGE)
    flags = chance(0.6, LARGE)
    assert_same_bits(ops.select(x, flags), x[flags])


@pytest.mark.kernel
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64"])
def test_a_flag_is_set_by_any_one_of_its_bits(ops, dtype):
    bits = np.random.default_rng(0).integers(0, 8 * np.dtype(dtype).itemsize, LARGE).astype(np.uint64)
    flags = (chance(0.5, LARGE).astype(np.uint64) << bits).astype(dtype)
    x = np.arange(LARGE, dtype=np.int32)
    assert_same(ops.select(x, flags), x[flags != 0])


@pytest.mark.kernel
@pytest.mark.parametrize("length", [0, 1, 3, 4, 9, 255, 256, 257, 2048])
def test_select_reaches_the_last_flag(ops, length):
    x = np.arange(length, dtype=np.int32)
    flags = (length - x) % 3 != 0
    assert_same(ops.select(x, flags), x[flags])


@pytest.mark.kernel
@pytest.mark.parametrize("mean_length", [1, 3, 200, 10**9])
@pytest.mark.parametrize("length", [LARGE, SMALL])
def test_runs_of_any_length(ops, mean_length, length):
    x = in_runs("int32", length, mean_length)
    assert_runs(ops.runs(x), x)


@pytest.mark.kernel
@pytest.mark.parametrize("dtype", ["bool", "float16", "bfloat16", "float32", "float64", "int64"])
def test_runs_of_any_dtype(ops, dtype):
    x = in_runs(dtype, LARGE, 2)
    assert_runs(ops.runs(x), x)


@pytest.mark.kernel
def test_the_zeros_are_one_run_and_so_are_nans(ops):
    x = np.array([-0.0, 0.0, np.nan, -np.nan, np.nan, np.inf, -np.inf, 1e-45, 0.0], np.float32)
    values, offsets = ops.runs(x)
    assert offsets.tolist() == [0, 2, 5, 6, 7, 8, 9]
    assert_same_bits(values, x[offsets[:-1]])


@pytest.mark.kernel
@pytest.mark.parametrize("length", [0, 1, 223, 224, 225, 1792])
@pytest.mark.parametrize("step", [0, 1])
def test_runs_end_with_the_array(ops, length, step):
    """A tile's padding is zeros, as is the item that stands before the first."""
    x = np.arange(length, dtype=np.int32) * step
    assert_runs(ops.runs(x), x)


@pytest.mark.kernel
def test_an_array_with_no_axes_has_one_item(ops):
    x = np.array(7, np.int32)
    assert ops.select(x, np.array(True)).tolist() == [7]
    assert ops.select(x, np.array(False)).tolist() == []
    assert [each.tolist() for each in ops.runs(x)] == [[7], [0, 1]]


@pytest.mark.kernel
@pytest.mark.parametrize("index", [np.s_[1], np.s_[:, 2], np.s_[::2, 1:]], ids=["misaligned", "column", "matrix"])
def test_views_are_taken_in_c_order(ops, index):
    x, flags = in_runs("int32", 5 * 67, 2).reshape(5, 67), chance(0.5, 5, 67)
    on_gpu = cuda.to_device(x)[index]
    assert_same(ops.select(on_gpu, cuda.to_device(flags)[index]).copy_to_host(), x[index][flags[index]])
    assert_runs([each.copy_to_host() for each in ops.runs(on_gpu)], x[index])


@pytest.mark.kernel
def test_out_may_be_strided_or_be_the_input(ops):
    x, flags = in_runs("int32", SMALL, 2), chance(0.5, SMALL)
    on_gpu, wide = cuda.to_device(x), cuda.to_device(np.zeros((SMALL, 2), np.int32))
    kept = ops.select(on_gpu, cuda.to_device(flags), out=wide[:, 1])
    expected = np.zeros((SMALL, 2), np.int32)
    expected[: flags.sum(), 1] = x[flags]
    assert kept.shape == (flags.sum(),)
    assert_same(wide.copy_to_host(), expected)
    found = ops.runs(on_gpu, out=(on_gpu, cuda.device_array(SMALL + 1, np.int64)))
    assert_runs([each.copy_to_host() for each in found], x)


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("length", "count"), [(LARGE, np.array([-1])), (SMALL, np.array(-1, np.int32)), (0, np.array([-1]))]
)
def test_a_given_count_is_written_and_the_results_keep_their_capacity(ops, length, count):
    x, flags = in_runs("int32", length, 5), chance(0.5, length)
    kept = ops.select(x, flags, count=count)
    assert (len(kept), count.item()) == (length, flags.sum())
    assert_same(kept[: count.item()], x[flags])

    values, offsets = ops.runs(x, count=count)
    assert (len(values), len(offsets)) == (length, length + 1)
    assert_runs((values[: count.item()], offsets[: count.item() + 1]), x)
    assert (offsets[count.item() :] == length).all()


@pytest.mark.kernel
@pytest.mark.parametrize("count", [0, 10])
def test_a_short_result_has_memory_of_its_own(ops, count):
    x = np.minimum(np.arange(LARGE), count)
    results = [ops.select(x, x < count), *ops.runs(x)]
    assert [each.tolist() for each in results] == [[*range(count)], [*range(count + 1)], [*range(count + 1), LARGE]]
    assert all(each.base is None for each in results)
    assert ops.select(cuda.to_device(x), cuda.to_device(x < count)).copy_to_host().tolist() == [*range(count)]


@pytest.mark.gpu
@pytest.mark.parametrize("has_stream", [False, True])
def test_short_results_of_large_arrays_leave_little_allocated(has_stream):
    torch = pytest.importorskip("torch")
    x = torch.arange(1 << 24, device="cuda")
    flags, stream = x < 10, torch.cuda.Stream() if has_stream else None
    before = torch.cuda.memory_allocated()
    kept = [cb.ops.select(x, flags, stream=stream) for _ in range(8)]
    assert torch.cuda.memory_allocated() - before < 1 << 20
    assert [each.tolist() for each in kept] == [[*range(10)]] * 8


@pytest.mark.kernel
def test_places_of_64_bits(monkeypatch):
    monkeypatch.setattr(compaction, "MOST_INT32", 0)
    x, flags = in_runs("int32", SMALL, 2), chance(0.5, SMALL)
    assert_same(fresh("select", with_knobs(threads_per_block=32))(x, flags), x[flags])
    assert_runs(fresh("runs", with_knobs(threads_per_block=32))(x), x)


@pytest.mark.kernel
@pytest.mark.parametrize("name", ["ops.select", "ops.runs"])
def test_a_workloads_kernel_gives_what_its_reference_does(name):
    for found, expected in run_workload(name, "float32", 9001 if ON_SIMULATOR else LARGE):
        assert_same(found, expected)


X = np.ones((2, 4), np.float32)
FLAGS = X > 0


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: cb.ops.select(X, X), "flags has dtype float32"),
        (lambda: cb.ops.select(X, FLAGS[0]), r"flags has shape \(4,\), and x has \(2, 4\)"),
        (lambda: cb.ops.select(X, [True]), "a list is not an array"),
        (lambda: cb.ops.select(X, FLAGS, out=X.copy()), r"the result has \(8,\)"),
        (lambda: cb.ops.select(X, FLAGS, count=3), "not an array"),
        (lambda: cb.ops.select(X, FLAGS, count=np.zeros(2, np.int64)), "Use one item of int64 or int32"),
        (lambda: cb.ops.runs(X, count=np.zeros(1, np.int16)), "count has dtype int16"),
        (lambda: cb.ops.runs(X, count=np.broadcast_to(0, 1)), "count is read-only"),
        (lambda: cb.ops.runs(X.astype(complex)), "needs bools, integers or floats"),
        (lambda: cb.ops.runs(X, out=(X.ravel().copy(), np.zeros(8, np.int64))), r"the result has \(9,\)"),
    ],
)
def test_a_mistake_is_refused(mistake, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mistake()


def on_fake_gpu(name, length=1000, arch=90):
    """A driver, and a call on it whose other arguments are keywords."""
    driver = FakeDriver([arch])
    function = function_on(driver.runtime(), name)

    def array(number, length, dtype):
        return Sliceable((length,), dtype, address=GPU_BYTES + (number << 36), stream=7)

    inputs = [array(1, length, "float32"), array(2, length, "bool")]
    outputs = [array(3, length, "float32"), array(4, length + 1, "int64")]
    if name == "select":
        return driver, lambda **options: function(*inputs, **{"out": outputs[0], **options})
    return driver, lambda **options: function(inputs[0], **{"out": outputs, **options})


class Sliceable(DeviceArray):
    def __getitem__(self, index):
        return index


@pytest.mark.parametrize("name", ["select", "runs"])
def test_a_call_waits_for_its_own_stream_unless_it_has_a_count(name):
    driver, call = on_fake_gpu(name)
    waited = []
    driver.synchronize = waited.append
    call(count=DeviceArray((1,), "int64", stream=7))
    assert (len(driver.launches), waited) == (1, [])
    call()
    assert (driver.calls[-1], waited) == (("download", 8, 7), [7])
    call(stream=9)
    assert (driver.launches[-1].stream, waited) == (9, [7, 9])
    assert not driver.allocations


@pytest.mark.parametrize("name", ["select", "runs"])
def test_only_a_call_with_a_count_can_be_captured(name):
    driver, call = on_fake_gpu(name)
    driver.capturing.add(7)
    with pytest.raises(ValueError, match=f"{name} waits .* cannot be captured .* Pass count="):
        call()
    assert not driver.calls
    call(count=DeviceArray((1,), "int64", stream=7))
    assert len(driver.launches) == 1


def test_a_numpy_count_is_copied_back():
    driver = FakeDriver()
    function_on(driver.runtime(), "select")(X, FLAGS, count=np.zeros(1, np.int32))
    assert sorted(call[1] for call in driver.calls if call[0] == "download") == [4, X.nbytes]


def test_what_cannot_hold_or_show_the_count_is_refused():
    _, call = on_fake_gpu("select", 2**31)
    with pytest.raises(ValueError, match="int32, which cannot count 2,147,483,648 items"):
        call(count=DeviceArray((1,), "int32"))
    with pytest.raises(TypeError, match="a WithInterface cannot be sliced"):
        call(out=WithInterface((2**31,)))


@pytest.mark.parametrize(("arch", "length"), [(75, 2**26), (90, 2**26), (90, 2**32)])
@pytest.mark.parametrize("name", ["select", "runs"])
@pytest.mark.slow
def test_a_large_array_takes_one_kernel_that_does_not_spill_or_divide(compiled_kernels, name, arch, length):
    driver, call = on_fake_gpu(name, length, arch)
    workspace = []
    driver.on_launch = lambda launch: workspace.extend(driver.allocations.values())
    call(count=DeviceArray((1,), "int64", stream=7))
    (kernel,) = compiled_kernels()
    assert kernel.local_bytes == 0
    assert not re.search(r"\b(call|div|rem)\b", kernel.ptx)
    assert sum(workspace) < length / 100


@pytest.mark.gpu
def test_a_graph_finds_the_runs_of_what_it_selects_in_each_replay():
    torch = pytest.importorskip("torch")
    x = torch.zeros(LARGE, dtype=torch.int32, device="cuda")
    counts, graph = torch.zeros(2, dtype=torch.int64, device="cuda"), torch.cuda.CUDAGraph()

    def steps():
        return cb.ops.select(x, x, count=counts[0]), *cb.ops.runs(x, count=counts[1:])

    steps()
    with torch.cuda.graph(graph):
        kept, values, offsets = steps()
        with pytest.raises(ValueError, match="cannot be captured"):
            cb.ops.runs(x)
    for distinct in (2, 50, 1):
        x.random_(distinct)
        graph.replay()
        expected, lengths = torch.unique_consecutive(x, return_counts=True)
        assert counts.tolist() == [x.count_nonzero().item(), len(expected)]
        assert torch.equal(kept[: counts[0]], x[x != 0])
        assert torch.equal(values[: len(expected)], expected)
        assert torch.equal(offsets.diff(), torch.nn.functional.pad(lengths, (0, LARGE - len(lengths))))


@pytest.mark.gpu
def test_more_than_two_to_the_31_items():
    torch = pytest.importorskip("torch")
    if torch.cuda.mem_get_info()[0] < 24 << 30:
        pytest.skip("needs 24 GiB of free GPU memory")
    x = torch.ones(2**31 + 50_000, dtype=torch.uint8, device="cuda")
    x[5], x[-2] = 0, 9
    kept = cb.ops.select(x, x)
    assert (len(kept), kept[-3:].tolist()) == (len(x) - 1, [1, 9, 1])
    del kept
    values, offsets = cb.ops.runs(x)
    assert (values.tolist(), offsets.tolist()) == ([1, 0, 1, 9, 1], [0, 5, 6, len(x) - 2, len(x) - 1, len(x)])
    del values, offsets
    torch.cuda.empty_cache()
