"""Kernels under `cb.jit`, on a GPU or the simulator."""

import collections
import enum

import cloudpickle
import numpy as np
import pytest
from support import copy_kernel, cuda, python, random_items, types

import coopbench as cb

pytestmark = pytest.mark.kernel

Affine = collections.namedtuple("Affine", "scale shift")


class Sign(enum.Enum):
    PLUS = 1
    MINUS = -1


def copier(threads=32):
    load = cb.block.load("int32", threads, 4, "transpose")
    return copy_kernel(load, cb.block.store("int32", policy=load.policy), "int32")


def test_the_block_is_that_of_the_wrappers():
    kernel = cb.jit(copier())
    for count in (300, 1, 0, 129):
        src, dst = random_items("int32", count), cuda.device_array(count, np.int32)
        kernel[-(-count // 128)](cuda.to_device(src), dst=dst)
        np.testing.assert_array_equal(dst.copy_to_host(), src)
    with pytest.raises(ValueError, match=r"launched with 64 threads.*built for 32"):
        kernel[1, 64](src, dst)
    with pytest.raises(TypeError, match=r"needs a grid: copy\[blocks\]"):
        kernel(src, dst)


def test_numbers_keep_their_types():
    @cb.jit
    def kernel(out, flag, small, large, half, single, double, turn, nothing=None, count=3):
        out[0], out[1], out[2], out[3], out[4] = flag, small, large // np.uint64(2**60), half, single
        out[5], out[6], out[7], out[8] = double, turn.real, turn.imag, count if nothing is None else 0

    out = np.zeros(9)
    kernel[1, 1](out, True, np.int8(-3), 2**63, np.float16(1.5), np.float32(0.1), 0.1, np.complex64(1 - 2j))
    assert out.tolist() == [1, -3, 8, 1.5, float(np.float32(0.1)), 0.1, 1, -2, 3]


def test_tuples_enums_records_and_dates():
    @cb.jit
    def kernel(arrays, affine, sign, record, dates, step):
        src, dst = arrays
        dst[0] = (affine.scale * src[0] + affine.shift) * (1 if sign == Sign.PLUS else -1) + record.b
        record.a = 9
        dates[0] = dates[0] + step

    records = np.array([(1, 100)], np.dtype([("a", "i2"), ("b", "f8")], align=True))
    dates = np.array(["2026-01-31"], "M8[D]")
    dst = np.zeros(1)
    kernel[1, 1]((np.ones(1), dst), Affine(2.0, 3), Sign.MINUS, records[0], dates, np.timedelta64(1, "D"))
    assert (dst[0], records[0]["a"], str(dates[0])) == (95, 9, "2026-02-01")


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a.T, lambda a: a[::-1, 1::2]], ids=["C", "F", "strided"])
def test_arrays_of_any_strides_with_a_grid_of_three_dimensions(view):
    @cb.jit(fastmath=True, cache=True)
    def mark(x):
        row, column, layer = cuda.grid(3)
        if row < x.shape[0] and column < x.shape[1]:
            cuda.atomic.add(x, (row, column), (10 * row + column) * layer)

    x, expected = np.zeros((4, 6), np.int32), np.zeros((4, 6), np.int32)
    mark[(3, 3, 3), (2, 2)](view(x))
    rows, columns = np.indices(view(x).shape)
    view(expected)[...] = 3 * (10 * rows + columns)
    np.testing.assert_array_equal(x, expected)


def test_a_kernel_has_its_own_dynamic_shared_memory_beside_a_wrappers_scratch():
    add = cb.block.sum("int32", 32)

    @cb.jit
    def kernel(out):
        staged = cuda.shared.array(0, types.int32)
        staged[staged.size - 1 - cuda.threadIdx.x] = cuda.threadIdx.x
        out[0], out[1] = add(1), staged.size
        out[2] = staged[staged.size - 32]

    for size in (128, 60_000):
        kernel[1, None, cuda.stream(), size](out := np.zeros(3, np.int32))
        assert out.tolist() == [32, size // 4, 31]


def test_one_numpy_array_may_be_passed_twice_and_a_read_only_one_is_read():
    @cb.jit
    def add(dst, src, frozen):
        dst[cuda.threadIdx.x] = src[cuda.threadIdx.x] + frozen[0]

    x = np.arange(4)
    add[1, 4](x, x, np.broadcast_to(5, 1))
    assert x.tolist() == [5, 6, 7, 8]


def test_a_declared_signature_and_a_device_function():
    @cb.jit(device=True)
    def twice(value):
        return 2 * value

    @cb.jit("void(float32[:], float32)")
    def fill(out, value):
        out[0] = twice(value)

    fill[1, 1](out := np.zeros(1, np.float32), 4)
    assert out[0] == 8


@pytest.mark.not_on_mlir("the operations are numba-cuda's kernels")
def test_an_operator_may_have_defaults():
    def capped(a, b, cap=4, *, floor=1):
        return max(min(a + b, cap), floor)

    total = cb.block.reduce("int32", 32, op=capped)

    @cb.jit
    def kernel(out):
        out[0] = total(1)

    kernel[1](out := np.zeros(1, np.int32))
    assert out[0] == cb.ops.reduce(np.ones(9, np.int32), capped) == 4


def test_an_autotuned_kernel_takes_keywords_a_key_and_shared_memory():
    @cb.autotune(
        inputs=lambda: {},
        reference=lambda: {},
        grid=lambda x, rows_per_block: -(-len(x) // rows_per_block),
        key=lambda out, width: (out.dtype, width),
        shared_bytes=lambda rows_per_block, dtype: rows_per_block * dtype.itemsize,
        dtypes=["int32"],
        sizes=[8],
        knobs={"rows_per_block": [2, 1]},
        pin={"threads_per_block": [8, 16]},
        constraints=lambda threads_per_block, size: size <= threads_per_block < size + 8,
    )
    def report(policy, dtype):
        item = dtype.type

        @cb.jit
        def kernel(x, out, width, extra=100):
            out[cuda.blockIdx.x] = cuda.blockDim.x + extra * cuda.shared.array(0, item).size

        return kernel

    x, out = np.zeros(3), np.zeros(2, np.int32)
    for width, threads in ((5, 8), (12, 16), (8, 8)):
        report(x, width=width, out=out)
        assert out.tolist() == [200 + threads] * 2
    with pytest.raises(ValueError, match="no configuration of report for int32 and size 17"):
        report(x, out, 17)


@pytest.mark.gpu
def test_a_kernel_can_be_pickled():
    kernel = cloudpickle.loads(cloudpickle.dumps(cb.jit(copier())))
    kernel[1](np.arange(5, dtype="i4"), dst := np.zeros(5, "i4"))
    assert dst.tolist() == list(range(5))


@pytest.mark.gpu
@pytest.mark.not_on_mlir("cb.jit refuses debug=True there")
def test_a_debug_kernel_raises_its_exception():
    @cb.jit(debug=True, opt=False)
    def check(x):
        if x[cuda.threadIdx.x] < 0:
            raise ValueError("a negative item")

    with pytest.raises(ValueError, match=r"thread \(2, 0, 0\) of block \(0, 0, 0\), .*test_jit.py.*a negative item"):
        check[1, 3](np.array([1, 1, -1]))
    check[1, 3](np.ones(3, int))


@pytest.mark.gpu
def test_a_barrier_for_the_whole_grid_and_an_array_in_a_closure():
    table = cuda.to_device(np.arange(8))

    @cb.jit
    def rotate(x):
        x[cuda.blockIdx.x] = table[cuda.blockIdx.x]
        cuda.cg.this_grid().sync()
        x[8 + cuda.blockIdx.x] = x[7 - cuda.blockIdx.x]

    rotate[8, 1](x := np.zeros(16, int))
    assert x[8:].tolist() == list(range(7, -1, -1))


@pytest.mark.gpu
def test_numbas_hints_mapped_memory_and_declared_kernels():
    @cuda.jit("void(int64[::1], int64[::1])")
    def swap(a, b):
        a[0], b[0] = b[0], a[0]

    kept, mapped = np.array([1]), cuda.mapped_array(1, np.int64)
    mapped[0] = 2
    cb.jit(swap)[1, 1](cuda.In(kept), mapped)
    cuda.synchronize()
    assert (kept[0], mapped[0]) == (1, 1)


SCRIPT = """
import multiprocessing, sys
import numpy as np
from numba import cuda
import coopbench as cb

add = cb.block.reduce("int32", 32, op=lambda a, b: a + b)
tuned = cb.block.sum("int32")

@cb.jit
def kernel(out):
    out[0] = add(1)

def check():
    kernel[1](out := np.zeros(1, np.int32))
    assert out[0] == 32
    assert cb.ops.scan(np.ones(10**5, np.int32))[-1] == 10**5
    assert cb.ops.reduce(cuda.to_device(np.ones(10**5, np.int32)), stream=cuda.stream()).copy_to_host() == 10**5

def in_a_fork():
    child = multiprocessing.get_context("fork").Process(target=check)
    child.start(), child.join()
    return child.exitcode
"""


@pytest.mark.gpu
@pytest.mark.not_on_mlir("its script is for numba-cuda")
def test_a_process_may_fork_after_building_wrappers_and_is_told_why_not_after_a_launch():
    run = python("-c", SCRIPT + "print(in_a_fork(), tuned.policy.source); check(); print(in_a_fork())")
    assert run.stdout.split() == ["0", "measured", "1"], run.stderr
    assert "forked from one that had started CUDA" in run.stderr


@pytest.mark.gpu
@pytest.mark.not_on_mlir("its script is for numba-cuda")
def test_calls_go_on_after_the_context_is_closed():
    run = python("-c", SCRIPT + "check(); cuda.close(); check(); cuda.close(); check()")
    assert run.returncode == 0, run.stderr


@pytest.mark.gpu
@pytest.mark.not_on_mlir("its script is for numba-cuda")
def test_a_second_process_lowers_nothing():
    forbid = "from numba.cuda import compiler; compiler.compile_cuda = None\n"
    for prefix in ("", forbid):
        run = python("-c", prefix + SCRIPT + "check()")
        assert run.returncode == 0, run.stderr
