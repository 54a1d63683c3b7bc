"""What happens around a real launch: guards, bounds, scratch and Numba's options."""

import runpy

import numba
import numpy as np
import pytest
from numba import cuda
from support import ROOT, copy_kernel, launch, random_items, sort_kernel

import coopbench as cb

pytestmark = pytest.mark.gpu


def copier(threads=128, **options):
    load = cb.block.load("int32", threads, 4, "transpose")
    return copy_kernel(load, cb.block.store("int32", policy=load.policy), "int32", **options)


def assert_copies(kernel, threads=128):
    src, dst = random_items("int32", 1000), np.zeros(1000, "i4")
    launch(kernel, 8, threads, src, dst)
    np.testing.assert_array_equal(dst, src)


def test_the_readme_example(capsys):
    runpy.run_path(str(ROOT / "examples/scan_tiles.py"), run_name="__main__")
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
        assert list(kernel.get_max_threads_per_block().values()) == [64]
        with pytest.raises(ValueError, match="built for 64"):
            launch(kernel, 1, 32, out)


def test_a_wrong_local_array_is_refused_before_anything_runs():
    load = cb.block.load("int32", 32, 4)

    @cuda.jit
    def kernel(src):
        load(src, cuda.local.array(2, numba.int32))

    with pytest.raises(ValueError, match=r"4 items per thread.*array of 2"):
        launch(kernel, 1, 32, np.zeros(128, "i4"))


@pytest.mark.parametrize(
    ("factory", "dtype", "shape"),
    [
        (cb.block.radix_sort, "int32", (1024, 8)),  # Cannot launch without bounds.
        (cb.block.radix_sort, "float64", (512, 16)),  # Over 48 KiB.
        (cb.block.merge_sort, "float64", (512, 16)),
    ],
)
def test_large_tiles(factory, dtype, shape):
    keys = random_items(dtype, 8192)
    expected = np.sort(keys)
    launch(sort_kernel(factory(dtype, *shape), dtype), 1, shape[0], keys, keys[:1].copy(), 8192)
    np.testing.assert_array_equal(keys, expected)


@pytest.mark.parametrize("options", [{"debug": True, "opt": False}, {"lineinfo": True}, {"launch_bounds": (256, 2)}])
def test_numbas_options(options):
    assert_copies(copier(**options))


def test_numbas_cache_is_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr(cuda.config, "CACHE_DIR", str(tmp_path))
    add = cb.block.sum("int32", 32)

    @cuda.jit(cache=True)
    def kernel(out):
        out[0] = add(1)

    with pytest.raises(ValueError, match="cache=True"):
        launch(kernel, 1, 32, np.zeros(1, "i4"))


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
