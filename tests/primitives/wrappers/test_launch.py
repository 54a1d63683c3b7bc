"""What happens around a real launch: guards, bounds, scratch and Numba's options."""

import runpy
import shutil
import threading
import time

import numpy as np
import pytest
from support import (
    ON_MLIR,
    ON_SIMULATOR,
    ROOT,
    config,
    copy_kernel,
    cuda,
    for_this_compiler,
    launch,
    random_items,
    read_blocked,
    sort_kernel,
    types,
    write_blocked,
)

import coopbench as cb

pytestmark = pytest.mark.kernel


def copier(threads=128, **options):
    load = cb.block.load("int32", threads, 4, "transpose")
    return copy_kernel(load, cb.block.store("int32", policy=load.policy), "int32", **options)


def assert_copies(kernel, threads=128):
    src, dst = random_items("int32", 1000), np.zeros(1000, "i4")
    launch(kernel, 2 if ON_SIMULATOR else 8, threads, src, dst)
    np.testing.assert_array_equal(dst, src)


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example(path, tmp_path, capsys):
    if ON_MLIR and "cb.ops" in path.read_text():
        pytest.skip("the operations are numba-cuda's kernels")
    if "import torch" in path.read_text():
        pytest.skip("tests/pytorch runs it")
    shutil.copytree(path.parent, tmp_path, dirs_exist_ok=True)
    (tmp_path / path.name).write_text(for_this_compiler(path.read_text()))
    runpy.run_path(str(tmp_path / path.name), run_name="__main__")
    assert "Matches NumPy" in capsys.readouterr().out


def test_a_wrong_block_is_refused_at_any_launch():
    kernel = copier()
    for _ in range(2):
        with pytest.raises(ValueError, match=r"launched with 64 threads.*built for 128"):
            assert_copies(kernel, 64)
        assert_copies(kernel)
    with pytest.raises(ValueError, match=r"launched with \(64, 2\) threads.*built for 128"):
        assert_copies(kernel, (64, 2))


def test_an_eager_signature_is_guarded_too():
    kernel = copier(func_or_sig="void(int32[::1], int32[::1])")
    assert_copies(kernel)
    with pytest.raises(ValueError, match="built for 128"):
        assert_copies(kernel, 256)


def test_kernels_that_share_a_device_function_each_get_scratch_bounds_and_guard():
    add, wide = cb.block.sum("int32", 64), cb.block.inclusive_sum("float64", 64, 1, "raking")

    @cuda.jit(device=True)
    def total(value):
        return add(value)

    @cuda.jit
    def first(out):
        out[cuda.threadIdx.x] = total(1)

    @cuda.jit
    def second(out):
        out[cuda.threadIdx.x] = total(2) + wide(0.0)

    for kernel, expected in ((first, 64), (second, 128)):
        out = np.zeros(64)
        launch(kernel, 1, 64, out)
        assert set(out) == {expected}
        assert ON_SIMULATOR or list(kernel.get_max_threads_per_block().values()) == [64]
        with pytest.raises(ValueError, match="built for 64"):
            launch(kernel, 1, 32, out)


def test_a_wrong_local_array_is_refused_before_anything_runs():
    load = cb.block.load("int32", 32, 4)

    @cuda.jit
    def kernel(src):
        load(src, cuda.local.array(2, types.int32))

    with pytest.raises(ValueError, match=r"4 items per thread.*array of 2"):
        launch(kernel, 1, 32, np.zeros(128, "i4"))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("factory", "dtype", "shape"),
    [
        (cb.block.radix_sort, "int32", (1024, 8)),  # Cannot launch without bounds.
        (cb.block.radix_sort, "float64", (512, 15)),  # Over 48 KiB.
        (cb.block.merge_sort, "float64", (512, 15)),
    ],
)
def test_large_tiles(factory, dtype, shape):
    keys = random_items(dtype, shape[0] * shape[1])
    expected = np.sort(keys)
    launch(sort_kernel(factory(dtype, *shape), dtype), 1, shape[0], keys, keys[:1].copy(), keys.size)
    np.testing.assert_array_equal(keys, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{"debug": True, "opt": False}, {"lineinfo": True}, {"launch_bounds": (256, 2)}])
def test_numbas_options(options):
    assert_copies(copier(**options))


@pytest.mark.gpu
def test_numbas_cache_is_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path))
    add = cb.block.sum("int32", 32)

    @cuda.jit(cache=True)
    def kernel(out):
        out[0] = add(1)

    with pytest.raises(ValueError, match="cache=True"):
        launch(kernel, 1, 32, np.zeros(1, "i4"))


@pytest.mark.gpu
def test_more_than_two_to_the_31_items():
    count = 2**31 + 1000
    load = cb.block.load("uint8", 256, 16, "vectorize")
    src, dst = cuda.device_array(count, "u1"), cuda.device_array(count + 16, "u1")
    tail = random_items("uint8", 5000)
    src[-5000:].copy_to_device(tail)
    dst[-5016:].copy_to_device(np.full(5016, 7, "u1"))
    launch(
        copy_kernel(load, cb.block.store("uint8", policy=load.policy), "uint8"),
        -(-count // 4096),
        256,
        src,
        dst[:count],
    )
    np.testing.assert_array_equal(dst[-5016:].copy_to_host(), [*tail, *[7] * 16])


def test_the_users_own_storage_and_barriers():
    scan, sort = cb.block.inclusive_sum("int32", 64, 2, "raking"), cb.warp.merge_sort("int32", 64, 2)
    size = max(scan.storage_bytes, sort.storage_bytes) + 1

    @cuda.jit
    def kernel(data):
        storage = cuda.shared.array(size, types.uint8)
        items = cuda.local.array(2, types.int32)
        read_blocked(data, items)
        sort(items, storage=storage[1:])
        cuda.syncthreads()
        scan(items, items, storage=storage)
        write_blocked(data, items)

    data = random_items("int8", 128).astype("i4")
    expected = np.cumsum(np.sort(data.reshape(2, 64)))
    launch(kernel, 1, 64, data)
    np.testing.assert_array_equal(data, expected)


def test_too_little_storage_is_refused():
    add = cb.block.sum("int32", 64, 1, "raking")

    @cuda.jit
    def kernel(out):
        out[0] = add(1, storage=cuda.shared.array(8, types.uint8))

    with pytest.raises(ValueError, match=f"needs {add.storage_bytes} bytes of storage, but got an array of 8"):
        launch(kernel, 1, 64, np.zeros(1, "i4"))


@pytest.mark.skipif(not ON_SIMULATOR, reason="only the simulator can tell")
def test_the_simulator_reports_a_call_that_some_threads_skip():
    add = cb.block.sum("int32", 32)

    @cuda.jit
    def kernel(out):
        if cuda.threadIdx.x < 31:
            out[0] = add(1)

    with pytest.raises(RuntimeError, match="not every thread"):
        launch(kernel, 1, 32, np.zeros(1, "i4"))


@pytest.mark.skipif(not ON_SIMULATOR, reason="only the simulator can tell")
@pytest.mark.parametrize(
    ("way", "error", "message"),
    [
        (0, RuntimeError, "not every thread of the group calls block.reduce.*hangs"),
        (1, RuntimeError, "some make another call"),
        (2, IndexError, "out of bounds"),
    ],
    ids=["at a barrier", "in another call", "failed"],
)
def test_the_simulator_says_why_a_thread_does_not_come_to_a_call(way, error, message):
    add, largest = cb.block.sum("int32", 4), cb.block.reduce("int32", 4, op="max")

    @cuda.jit
    def kernel(x):
        if x[cuda.threadIdx.x] < 0:
            add(1)
        elif way == 0:
            cuda.syncthreads()
        elif way == 1:
            largest(1)
        else:
            x[4] = 0

    with pytest.raises(error, match=message):
        launch(kernel, 1, 4, np.array([-1, -1, -1, 0]))


@pytest.mark.skipif(not ON_SIMULATOR, reason="only the simulator starts threads")
def test_the_simulator_waits_for_warps_that_are_slow_to_start(monkeypatch):
    of_warp, of_block, start = cb.warp.sum("int32", 64), cb.block.sum("int32", 64), threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda thread: (time.sleep(0.02), start(thread)))

    @cuda.jit
    def kernel(out):
        of_warp(1)
        out[0] = of_block(1)

    launch(kernel, 1, 64, out := np.zeros(1, "i4"))
    assert out[0] == 64


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_input_from_a_side_stream_is_waited_for(library):
    xp, kernel, count = pytest.importorskip(library), copier(), 1 << 24
    zeros = (
        (lambda: xp.zeros(count, dtype=xp.int32, device="cuda"))
        if library == "torch"
        else lambda: xp.zeros(count, "i4")
    )
    src, dst = zeros(), zeros()
    launch(kernel, count // 512, 128, src, dst)
    stream = xp.cuda.Stream() if library == "torch" else xp.cuda.Stream(non_blocking=True)
    with xp.cuda.stream(stream) if library == "torch" else stream:
        for _ in range(20):
            src += 1
        launch(kernel, count // 512, 128, src, dst)
    assert (int(dst.min()), int(dst.max())) == (20, 20)


@pytest.mark.gpu
def test_a_bfloat16_tensor_is_never_read_as_float16():
    torch = pytest.importorskip("torch")
    src = torch.arange(128, device="cuda").bfloat16()
    dst = torch.zeros(128, device="cuda")
    store = cb.block.store("float32", 32, 4)
    launch(copy_kernel(cb.block.load("float32", 32, 4, memory_dtype="bfloat16"), store, "float32"), 1, 32, src, dst)
    assert dst.tolist() == list(range(128))
    with pytest.raises(Exception, match="array of bfloat16, but the wrapper was built for float16"):
        launch(copy_kernel(cb.block.load("float32", 32, 4, memory_dtype="float16"), store, "float32"), 1, 32, src, dst)


@pytest.mark.kernel
def test_each_shared_array_is_one_for_the_block():
    add = cb.block.sum("int32", 8, 1)

    @cuda.jit
    def kernel(out):
        add(1)
        first, second = cuda.shared.array(4096, np.int32), cuda.shared.array(4096, np.int32)
        first[cuda.threadIdx.x], second[cuda.threadIdx.x] = cuda.blockIdx.x, -1
        cuda.syncthreads()
        out[cuda.blockIdx.x, cuda.threadIdx.x] = first[7 - cuda.threadIdx.x]

    out = cuda.device_array((20, 8), np.int32)
    kernel[20, 8](out)
    assert (out.copy_to_host() == np.arange(20)[:, None]).all()
