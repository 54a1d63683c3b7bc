"""`cb.ops.bincount` against NumPy, in both of its kernels."""

import re

import numpy as np
import pytest
from fake_driver import DeviceArray, FakeDriver
from numba import cuda
from op_functions import function_on
from op_support import fresh, run_workload, with_knobs
from support import INTEGERS, ON_SIMULATOR, assert_same

import coopbench as cb
from coopbench.ops.bincount import hash_table, histogram
from coopbench.ops.core.planner import Planner
from coopbench.primitives.machine.targets import Arch

#: Each block of either kernel takes several tiles, and the last is partial.
LENGTH = 9001 if ON_SIMULATOR else 9_000_001
MANY_BINS = 300 if ON_SIMULATOR else 3_000_000


@pytest.fixture
def bincount(monkeypatch):
    """On the simulator, there are two small blocks, and `MANY_BINS` do not fit in shared memory."""
    if not ON_SIMULATOR:
        return cb.ops.bincount
    needed = histogram.shared_bytes
    monkeypatch.setattr(histogram, "shared_bytes", lambda bins: 1 << 20 if bins >= MANY_BINS else needed(bins))
    monkeypatch.setattr(hash_table, "BLOCKS_PER_MULTIPROCESSOR", 1)
    monkeypatch.setattr(Planner, "multiprocessors", 2)
    return fresh("bincount", with_knobs(threads_per_block=32))


def reference(x, bins):
    x = x.ravel()
    return np.bincount(x[(x >= 0) & (x < np.int64(bins))].astype(np.int64), minlength=bins)


def patterned(pattern, bins):
    rng = np.random.default_rng(0)
    makers = {
        "uniform": lambda: rng.integers(-2, bins + 2, LENGTH),
        "equal": lambda: np.full(LENGTH, bins - 1),
        "zipf": lambda: rng.zipf(1.3, LENGTH) % 2**31,
        "rising": lambda: np.arange(LENGTH) * bins // LENGTH,
    }
    return makers[pattern]().astype(np.int32)


@pytest.mark.kernel
@pytest.mark.parametrize("pattern", ["uniform", "equal", "zipf", "rising"])
@pytest.mark.parametrize("bins", [5, 257, MANY_BINS])
def test_any_skew(bincount, pattern, bins):
    x = patterned(pattern, bins)
    assert_same(bincount(x, bins), reference(x, bins))


@pytest.mark.kernel
@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_an_odd_one_out_is_counted_wherever_it_lies_among_equals(bincount, dtype):
    x = np.full(LENGTH, 5, dtype)
    x[::67] = 4
    assert_same(bincount(x, 7), np.bincount(x, minlength=7))


@pytest.mark.kernel
def test_a_hash_table_that_is_full_of_common_keys_takes_tiles_of_distinct_ones(bincount, monkeypatch):
    """On the simulator, the table is also emptied on the way."""
    if ON_SIMULATOR:
        monkeypatch.setattr(hash_table, "_TILES_PER_EMPTYING", 4)
    bins, half = max(MANY_BINS, 5000), LENGTH * 4 // 3
    x = np.concatenate([np.arange(half) // 3 * 7, np.arange(half) * 13]).astype(np.int32) % bins
    assert_same(bincount(x, bins), reference(x, bins))


@pytest.mark.gpu
@pytest.mark.parametrize("bins", [8192, 8193, 16_383, 16_384, 41_727, 41_728, 58_111, 58_112])
def test_bins_on_both_sides_of_each_limit_on_shared_memory(bins):
    x = patterned("uniform", bins)
    assert_same(cb.ops.bincount(x, bins), reference(x, bins))


@pytest.mark.kernel
@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("bins", [200, MANY_BINS])
def test_items_outside_the_bins_are_not_counted(bincount, dtype, bins):
    """Some of them would be in range if they lost their sign or their high bits."""
    edges = [0, 1, 127, 128, 199, 200, 255, 256, 65_535, bins - 1, bins, 2**31, 2**32 + 1, -1, -100, -(2**63)]
    x = np.random.default_rng(0).choice(edges, LENGTH // 3).astype(dtype)
    assert_same(bincount(x, bins), reference(x, bins))


@pytest.mark.kernel
@pytest.mark.parametrize("bins", [0, 1, 2, 3])
def test_bools(bincount, bins):
    x = np.arange(100) % 3 == 0
    assert bincount(x, bins).tolist() == [66, 34, 0][:bins]


@pytest.mark.kernel
@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (2, 3, 4)], ids=str)
def test_any_shape_overwrites_out(bincount, shape):
    x, out = np.full(shape, 2, np.int32), cuda.to_device(np.full(4, 99))
    on_gpu = cuda.to_device(x)
    assert bincount(on_gpu, np.int8(4), out=out) is out
    assert out.copy_to_host().tolist() == [0, 0, x.size, 0]


@pytest.mark.kernel
@pytest.mark.parametrize("index", [np.s_[1], np.s_[:, 1], np.s_[:2, 1:]], ids=["misaligned", "column", "matrix"])
def test_views_in_and_out(bincount, index):
    x = patterned("uniform", 7)[: 3 * 2999].reshape(3, -1)
    out = cuda.to_device(np.full((7, 2), 99))
    bincount(cuda.to_device(x)[index], 7, out=out[:, 0])
    assert_same(out.copy_to_host(), np.stack([reference(x[index], 7), np.full(7, 99)], axis=1))


@pytest.mark.kernel
def test_out_may_be_the_input(bincount):
    x = np.arange(50) ** 2 % 50
    on_gpu = cuda.to_device(x)
    bincount(on_gpu, 50, out=on_gpu)
    assert_same(on_gpu.copy_to_host(), reference(x, 50))


@pytest.mark.kernel
def test_the_workloads_kernel_gives_what_its_reference_does():
    for found, expected in run_workload("ops.bincount", "int32", LENGTH):
        assert_same(found, expected)


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("dtype", "bins", "message"),
    [
        ("float32", 4, "needs bools or integers; got float32"),
        ("int32", -1, "bins=-1 is out of range"),
        ("int32", 2**31 + 1, "from 0 to 2,147,483,648"),
        ("int32", 4.0, "not a count"),
        ("int32", True, "not a count"),
    ],
)
def test_a_mistake_is_refused(dtype, bins, message):
    with pytest.raises((ValueError, TypeError), match=message):
        cb.ops.bincount(np.zeros(3, dtype), bins)


@pytest.mark.parametrize("arch", [75, 90])
@pytest.mark.slow
def test_two_counting_kernels_serve_any_bins_with_no_workspace(compiled_kernels, arch):
    driver = FakeDriver([arch])
    driver.on_launch = lambda launch: driver.allocations and pytest.fail("it took workspace")
    bincount = function_on(driver.runtime(), "bincount")
    bincount(DeviceArray((4096,), "int32"), 64, out=DeviceArray((64,), "int64"))
    assert len(driver.launches) == 1
    for bins in (1, 256, 16_383, 16_384, 58_111, 58_112, 10**7):
        bincount(DeviceArray((2**26,), "int32"), bins, out=DeviceArray((bins,), "int64"))
    assert max(launch.shared_bytes for launch in driver.launches) == Arch(arch).shared_bytes_per_block
    kernels = [each for each in compiled_kernels() if ".shared" in each.ptx]
    assert len(kernels) == 2
    assert not any(each.local_bytes or re.search(r"\b(call|div|rem)\b", each.ptx) for each in kernels)


@pytest.mark.gpu
@pytest.mark.parametrize("bins", [3, MANY_BINS])
def test_a_count_of_more_than_two_to_the_32(bins):
    torch = pytest.importorskip("torch")
    x = torch.full((1,), 2, dtype=torch.int32, device="cuda").expand(2**32 + 5)
    counts = cb.ops.bincount(x, bins)
    assert counts[2].item() == counts.sum().item() == len(x)
