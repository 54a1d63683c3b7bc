"""What `cb.jit` and autotuned kernels ask of a stand-in driver: streams, lifetimes, devices and refusals."""

import collections
import enum
import gc
import struct
import weakref
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from fake_driver import DeviceArray, FakeDriver, WithInterface, becomes_true, new_address
from numba import cuda
from scripted import doubling

import coopbench as cb
from coopbench.kernels.autotune import Autotuned
from coopbench.kernels.jit import JitKernel
from coopbench.primitives.items.dtypes import INT32
from coopbench.primitives.runtime.user_kernel import declaration_of
from coopbench.results.entries import Entry
from coopbench.results.tables import store_entries


def copy_first(src, dst):
    dst[0] = src[0]


def on(driver, function=copy_first, signatures=None, **options):
    return JitKernel(declaration_of(function, signatures, **options), driver.runtime())


@pytest.fixture
def driver():
    return FakeDriver()


def test_numbers_and_shapes_are_arguments_and_compile_nothing_new(driver):
    def fill(x, count, scale):
        x[0, count] = scale

    kernel = on(driver, fill)
    for rows, width in ((3, 5), (1, 7), (9000, 1), (0, 4)):
        x = DeviceArray((rows, width))
        kernel[(rows + 1, 2, 3), (4, 8)](x, scale=width / 2, count=-rows)
        launch = driver.launches[-1]
        scale = struct.unpack("q", struct.pack("d", width / 2))[0]
        assert launch.words == [0, 0, rows * width, 4, x.address, rows, width, 4 * width, 4, -rows, scale]
        assert (launch.grid, launch.block) == ((rows + 1, 2, 3), (4, 8, 1))
    assert len(driver.modules) == 1
    kernel[0, 32](x, 0, 0.0)
    assert len(driver.launches) == 4


def test_every_kind_of_argument_has_as_many_words_as_the_kernel_has_parameters(driver):
    pair, color = collections.namedtuple("Pair", "array number"), enum.IntEnum("Color", "RED GREEN")

    def kernel(out, flag, small, turn, nothing, nested, member, record, last):
        out[0] = flag + small + turn.imag + nested[1].number + nested[1].array[0] + (member == color.GREEN) + record.a
        last[0] = 1

    x, last = DeviceArray((4,)), np.zeros(4, np.float32)
    last.flags.writeable = False
    arguments = x, True, np.int8(-3), np.complex64(2j), None, (2**63, pair(x, 7)), color.GREEN, np.ones(1, "i4,i4")
    record = np.ones(1, [("a", "i4")])[0]
    # This finds the parameter of `last` by its number in the PTX.
    with pytest.raises(ValueError, match="argument 'last' is read-only, and kernel writes to it"):
        on(driver, kernel)[1, 1](*arguments[:-1], record, last)
    on(driver, kernel)[1, 1](*arguments[:-1], record, x)
    (launch,) = driver.launches
    assert launch.words[7:13] == [1, 253, 0, 0x40000000, 0, -(2**63)]
    assert launch.words[20:22] == [7, 2]
    assert driver.allocations == {}


@pytest.mark.parametrize(
    ("of_src", "of_dst", "asked", "used", "before", "after"),
    [
        (5, 5, None, 5, [], []),
        (5, 5, 0, 5, [], []),
        (5, 6, None, 5, [6], [6]),
        (0, 6, None, 6, [0], [0]),
        (5, 6, 7, 7, [5, 6], []),
        (5, 6, 6, 6, [5], []),
    ],
)
def test_a_launch_is_ordered_with_the_streams_of_its_arrays(driver, of_src, of_dst, asked, used, before, after):
    on(driver)[1, 1, asked](DeviceArray((3,), stream=of_src), DeviceArray((3,), stream=of_dst))
    (launch,) = driver.launches
    assert launch.stream == used
    assert driver.calls == [*(("wait", used, s) for s in before), launch, *(("wait", s, used) for s in after)]


@pytest.mark.parametrize("is_also_captured", [False, True])
def test_a_captured_launch_waits_only_for_streams_within_the_capture(driver, is_also_captured):
    driver.capturing |= {7, 5} if is_also_captured else {7}
    on(driver)[1, 1, 7](DeviceArray((3,), stream=5), DeviceArray((3,)))
    assert driver.calls[:-1] == ([("wait", 7, 5)] if is_also_captured else [])
    with pytest.raises(ValueError, match="cannot be captured"):
        on(driver)[1, 1, 7](np.ones(3, "f4"), DeviceArray((3,)))


@pytest.mark.parametrize(("kind", "stream"), [(DeviceArray, 7), (WithInterface, 7), (WithInterface, None)])
def test_memory_outlives_the_work_and_is_then_let_go(driver, kind, stream):
    src = kind((3,))
    alive = weakref.ref(src)
    driver.busy.add(stream or 0)
    on(driver)[1, 1, stream](src, DeviceArray((3,)))
    del src
    gc.collect()
    assert alive() is not None
    driver.busy.clear()
    assert becomes_true(lambda: alive() is None)


@pytest.mark.parametrize(
    ("more", "awaited"),
    [({"version": 2}, [0]), ({"stream": None}, []), ({"stream": 1}, [0]), ({"stream": 9, "strides": None}, [9])],
)
def test_the_array_interface_of_any_version_in_a_new_thread(driver, more, awaited):
    src = WithInterface((3,), **more)
    with ThreadPoolExecutor(1) as threads:
        threads.submit(on(driver)[1, 1, 7], src, DeviceArray((3,), stream=7)).result()
    assert driver.calls[:-1] == [("wait", 7, stream) for stream in awaited]
    assert driver.launches[0].words[2:7] == [3, 4, src.address, 3, 4]


def test_the_array_interface_describes_a_struct_with_gaps(driver):
    dtype = np.dtype([("a", "i1"), ("b", "f8")], align=True)
    on(driver)[1, 1](
        WithInterface((3,), dtype.str, descr=dtype.descr), WithInterface((3,), dtype.str, descr=dtype.descr)
    )
    assert driver.launches[0].words[3] == 16


def test_a_launch_runs_on_the_gpu_of_its_arrays_with_a_kernel_for_that_gpu():
    driver = FakeDriver(archs=(90, 80))
    kernel = on(driver)
    driver.push_context(0)
    for device in (1, 0):
        kernel[1, 1](DeviceArray((3,), device=device), DeviceArray((3,), device=device))
    assert ([launch.device for launch in driver.launches], driver.stack) == ([1, 0], [0])
    assert len(set(driver.modules.values())) == 2
    with pytest.raises(ValueError, match=r"different GPUs: \[0, 1\]"):
        kernel[1, 1](DeviceArray((3,), device=1), DeviceArray((3,)))


def test_numpy_arrays_are_copied_there_and_back(driver):
    src = np.ones(6, "f4")[::2]
    src.flags.writeable = False
    on(driver)[1, 1](src, np.ones(5, "f4"))
    copies = [call[:2] for call in driver.calls if call not in driver.launches]
    assert (copies, driver.allocations) == ([("upload", 12), ("upload", 20), ("download", 20)], {})


def test_the_block_is_the_wrappers_and_large_scratch_is_dynamic(driver):
    load = cb.block.load("float64", (128, 4), 16, "transpose")

    def kernel(x):
        items = cuda.local.array(16, numba.float64)
        load(x, items)
        x[0] = items[1]

    x = DeviceArray((3,), "f8")
    on(driver, kernel)[5](x)
    (launch,) = driver.launches
    assert launch.block == (128, 4, 1)
    assert 65536 <= launch.shared_bytes == driver.shared_limits[launch.function]
    with pytest.raises(ValueError, match=r"launched with 512 threads.*built for \(128, 4\)"):
        on(driver, kernel)[5, 512](x)


def test_a_kernel_has_its_own_dynamic_shared_memory_barrier_and_carveout(driver):
    def kernel(x):
        x[0] = cuda.shared.array(0, numba.float32)[1]
        cuda.cg.this_grid().sync()

    launcher = on(driver, kernel, shared_memory_carveout="MaxShared")
    for size in (0, 100, 200_000):
        launcher[1, 32, None, size](DeviceArray((3,)))
        assert driver.launches[-1].shared_bytes == size
    assert driver.launches[0].is_cooperative
    assert ("carveout", 100) in driver.calls
    with pytest.raises(ValueError, match="300,000 bytes of dynamic shared memory"):
        launcher[1, 32, None, 300_000](DeviceArray((3,)))


def test_a_declared_signature_converts_numbers_and_refuses_other_arrays(driver):
    def fill(x, value):
        x[0] = value

    kernel = on(driver, fill, ["void(int8[::1], int8)", "void(float32[:], float32)"])
    kernel[1, 1](DeviceArray((3,)), 2)
    kernel[1, 1](DeviceArray((3,), "i1"), -1)
    assert [launch.words[-1] for launch in driver.launches] == [0x40000000, 255]
    with pytest.raises(ValueError, match="value=300 is not a value of int8"):
        kernel[1, 1](DeviceArray((3,), "i1"), 300)
    with pytest.raises(TypeError, match=r"given \(a contiguous 1-D array of float64, int64\), but was declared for"):
        kernel[1, 1](DeviceArray((3,), "f8"), 1)


X = DeviceArray((3,))


@pytest.mark.parametrize(
    ("configuration", "arguments", "message"),
    [
        ((1, 1), ([1.0], X), "argument 'src' of copy_first: a list cannot be passed"),
        ((1, 1), (X, "text"), "argument 'dst' of copy_first: a str cannot be passed"),
        ((1, 1), ((X, {}), X), "argument 'src' of copy_first: a dict cannot be passed"),
        ((1, 1), (X, 2**64), "argument 'dst' of copy_first: .* does not fit in 64 bits"),
        ((1, 1), (np.ma.ones(3), X), "argument 'src' of copy_first: a masked array"),
        ((1, 1), (WithInterface((3,), mask=X), X), "argument 'src' of copy_first: the mask"),
        ((1, 1), (np.ones(3, object), X), "dtype object is not supported"),
        ((1, 1), (X, WithInterface((3,), read_only=True)), "argument 'dst' is read-only"),
        ((1, 1), (DeviceArray((3,), address=new_address() + 2), X), "argument 'src' of copy_first is not aligned"),
        ((1, 1), (X,), r"copy_first takes \(src, dst\): missing .* 'dst'"),
        (1, (X, X), "calls no wrapper to take a block from"),
        ((1.5, 1), (X, X), "the grid of copy_first is 1.5"),
        ((2**31, 1), (X, X), "the grid of copy_first"),
        (((1, 70_000), 1), (X, X), "the grid of copy_first"),
        ((1, (64, 32)), (X, X), "the block of copy_first"),
        ((1, 1, "main"), (X, X), "not a stream"),
        ((1, 1, -1), (X, X), "not a stream"),
        ((1, 1, 2**64), (X, X), "not a stream"),
        ((1, 1, True), (X, X), "not a stream"),
        ((1, 1, 0, -4), (X, X), "dynamic shared memory of copy_first is -4"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(driver, configuration, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        on(driver)[configuration](*arguments)
    assert driver.calls == []


def test_what_only_numbas_launcher_can_do_is_refused(driver):
    with pytest.raises(TypeError, match="extensions="):
        on(driver, extensions=[object()])
    source = cuda.CUSource("__device__ int unused;", setup_callback=lambda module: None)
    with pytest.raises(TypeError, match="setup or teardown callback"):
        on(driver, link=[source])[1, 1](X, X)


def test_float16_arithmetic_is_taken_though_numba_links_code_with_a_callback_for_it(driver):
    def square(x):
        x[0] *= x[0]

    on(driver, square)[1, 1](DeviceArray((1,), "float16"))
    assert len(driver.launches) == 1


def test_an_autotuned_call_follows_a_table_that_this_process_stores(shipped, driver):
    tunable = doubling(shared_bytes=lambda x, a: x.nbytes * a)
    kernel = Autotuned(tunable._workload, runtime=driver.runtime())
    x = WithInterface((32,), "<i4")
    kernel(x, out=x)
    knobs = tunable.policy().knobs | {"a": 4, "b": 3}
    facts = {"source": "measured", "arch": "sm_90", "gpu": "Card", "items": 1, "time_ms": 1, "versions": {}}
    entry = Entry(problem=tunable._workload.problem(INT32, 32), knobs=knobs, winner=True, **facts)
    store_entries([entry], shipped / "card.json")
    kernel(x, x, stream=9)
    seen = [(launch.grid, launch.shared_bytes, launch.stream) for launch in driver.launches]
    assert seen == [((1, 1, 1), 128, 0), ((4, 3, 1), 512, 9)]
