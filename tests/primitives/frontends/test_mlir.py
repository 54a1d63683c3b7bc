"""What is particular to numba-cuda-mlir. All that the front ends share is tested in the wrappers' own tests."""

import re
from types import ModuleType

import numpy as np
import pytest
from fake_driver import DeviceArray, FakeDriver
from support import ON_MLIR, copy_kernel, cuda, fold_kernel, from_dtype, scalar_kernel, types

import coopbench as cb
from coopbench.kernels.jit import JitKernel
from coopbench.primitives.machine.targets import Arch
from coopbench.primitives.runtime.user_kernel import declaration_of

if not ON_MLIR:
    pytest.skip("needs COOPBENCH_TEST_FRONT_END=numba-cuda-mlir", allow_module_level=True)

from coopbench.primitives.frontends.numba_mlir import building
from coopbench.primitives.frontends.numba_mlir.modules import pretend_device
from coopbench.primitives.frontends.numba_mlir.plain_kernels import GuardedLaunch

INTS = "void(int32[::1], int32[::1])"
PAIR = np.dtype([("key", "f4"), ("index", "i8")], align=True)
# A helper below reads this.
NUMBER = 0


def holds(kernel, number):
    return number.to_bytes(4, "little") in cb.compile(kernel, INTS, arch="sm_80").cubin


def is_all_in_registers(built):
    return not built.local_bytes and not re.search(r"\bcall\b|\.local", built.ptx)


@pytest.fixture
def native_launches(monkeypatch):
    """The block and the shared bytes of each launch that reaches the compiler's own launcher, on a made-up sm_90."""
    launches = []

    def configure(kernel, grid, block, stream, shared_bytes, cluster):
        return lambda *args, **kwargs: launches.append((block, shared_bytes))

    monkeypatch.setattr(GuardedLaunch, "native", staticmethod(configure))
    with pretend_device(Arch(90)):
        yield launches


class Ints:
    __cuda_array_interface__ = {"shape": (8,), "typestr": "<i4", "data": (1 << 40, False), "version": 3}  # noqa: RUF012


@pytest.mark.filterwarnings("ignore:Grid size")
def test_a_plain_launch_is_guarded_and_given_its_scratch(native_launches):
    load = cb.block.load("int32", 128, 101, "transpose")
    large = copy_kernel(load, cb.block.store("int32", policy=load.policy), "int32")
    with pytest.raises(ValueError, match=r"launched with 64 threads.*built for 128"):
        large[1, 64](Ints(), Ints())
    large[1, 128](Ints(), Ints())
    ((block, shared_bytes),) = native_launches
    assert block == (128, 1, 1)
    assert shared_bytes >= 128 * 101 * 4
    (ptx,) = large.inspect_lto_ptx().values()
    assert ".maxntid 128" in ptx
    assert "call" not in ptx

    @cuda.jit
    def without_wrappers(out):
        out[0] = 1

    without_wrappers[1, 7, 0, 40](Ints())
    assert native_launches[-1] == ((7, 1, 1), 40)


def test_a_device_function_with_a_signature_may_call_a_wrapper(native_launches):
    add = cb.block.sum("int32", 32)

    @cuda.jit("int32(int32)", device=True)
    def total(value):
        return add(value)

    @cuda.jit(INTS)
    def kernel(src, dst):
        dst[0] = total(src[0])

    assert ".maxntid 32" in next(iter(kernel.inspect_lto_ptx().values()))


@pytest.mark.parametrize("arch", ["sm_90", "sm_100"])
def test_a_clusters_size_is_compiled_in(arch):
    kernel = scalar_kernel(cb.block.sum("int32", 32, 1, blocks_per_cluster=4, arch=arch))
    assert ".reqnctapercluster 4, 1, 1" in cb.compile(kernel, INTS, arch=arch).ptx


def test_device_functions_that_are_not_inlined_early_leave_no_call():
    """They take a wrapper, return a struct, and have a local array in a loop."""
    fold = cb.block.reduce(PAIR, 32, 2, op=lambda a, b: a if a.key > b.key else b)

    @cuda.jit(device=True, inline="never")
    def fold_items(wrapper, items):
        return wrapper(items)

    @cuda.jit(device=True, inline="never")
    def fold_row(row):
        items = cuda.local.array(2, PAIR)
        items[0], items[1] = row[cuda.threadIdx.x], row[32 + cuda.threadIdx.x]
        return fold_items(fold, items)

    def kernel(src, dst):
        for row in range(len(src)):
            dst[row] = fold_row(src[row])

    pair = from_dtype(PAIR)
    assert is_all_in_registers(cb.compile(kernel, (pair[:, ::1], pair[::1]), arch="sm_80"))


@pytest.mark.parametrize("arch", ["sm_80", "sm_100"])
def test_an_operator_that_chooses_among_its_arguments_keeps_them_in_registers(arch):
    def best(a, b):
        if a.key > b.key:
            return a
        winner = b
        if a.key == b.key and a.index < b.index:
            winner = a
        return winner

    kernel = fold_kernel(cb.block.reduce(PAIR, 32, 2, op=best), cb.block.inclusive_scan(PAIR, 32, 2, op=best), PAIR)
    array = from_dtype(PAIR)[::1]
    assert is_all_in_registers(cb.compile(kernel, (array, types.int64, array, array, array), arch=arch))


@pytest.mark.parametrize("route", ["global", "closure", "module"])
def test_a_kernel_is_built_again_when_a_value_that_it_reaches_changes(monkeypatch, route):
    settings = ModuleType("settings")
    read = {"global": lambda: NUMBER, "closure": lambda: number, "module": lambda: settings.number}[route]
    helper = cuda.jit(device=True, inline="never")(read)

    @cuda.jit
    def kernel(src, dst):
        dst[0] = helper()

    for number in (0x1234567, 0x7654321):
        monkeypatch.setitem(globals(), "NUMBER", number)
        settings.number = number
        assert holds(kernel, number)
    monkeypatch.setattr(building, "lower", None)
    assert holds(kernel, number), "the last one is in the cache"


def test_new_knobs_give_a_new_kernel():
    for threads in (32, 64):
        kernel = scalar_kernel(cb.block.sum("int32", threads))
        assert f"maxntid {threads}" in cb.compile(kernel, INTS, arch="sm_80").ptx
        driver = FakeDriver()
        JitKernel(declaration_of(kernel), driver.runtime())[1](DeviceArray((64,), "i4"), DeviceArray((64,), "i4"))
        assert driver.launches[-1].block == (threads, 1, 1)


def test_a_linked_file_may_be_edited(tmp_path):
    path = tmp_path / "mine.cu"
    number_of = cuda.declare_device("number_of", "int32()", link=[str(path)])

    def kernel(src, dst):
        dst[0] = number_of()

    for number in (0x1234567, 0x7654321):
        path.write_text(f'extern "C" __device__ int number_of(int* out) {{ *out = {number}; return 0; }}')
        assert holds(kernel, number)


def test_what_the_compiler_cannot_do_is_refused_by_name(native_launches):
    add = cb.block.sum("int32", 32)
    source = cuda.CUSource('extern "C" __device__ int twice(int x) { return 2 * x; }')
    twice = cuda.declare_device("twice", "int32(int32)", link=[source], abi="c")

    def kernel(src, dst):
        dst[0] = add(src[0])

    with pytest.raises(ValueError, match=r"kernel has cache=True.*@cb.jit"):
        cuda.jit(INTS, cache=True)(kernel)
    with pytest.raises(ValueError, match=r"cuda.compile would leave out. Use cb.compile"):
        cuda.compile_ptx(kernel, INTS)
    with pytest.raises(ValueError, match="ptxas_options="):
        cb.compile(cuda.jit(ptxas_options="-O1")(kernel), INTS, arch="sm_80")
    with pytest.raises(ValueError, match=r"op=<lambda> calls linked C\+\+.*RawOp"):
        cb.block.reduce("int32", 32, op=lambda a, b: twice(a) + b)
    with pytest.raises(TypeError, match="kernel has extensions="):
        cb.jit(extensions=[object()])(kernel)
    with_debug = JitKernel(declaration_of(kernel, debug=True, opt=False), FakeDriver().runtime())
    with pytest.raises(TypeError, match=r"kernel has debug=True.*@cuda.jit"):
        with_debug[1](DeviceArray((1,), "i4"), DeviceArray((1,), "i4"))
