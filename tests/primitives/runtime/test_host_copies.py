"""NumPy arguments behave as the same views of GPU memory would, whatever memory they share."""

import contextlib
import ctypes
from types import SimpleNamespace

import numpy as np
import pytest
from fake_driver import DeviceArray, FakeDriver
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import cuda
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided
from op_functions import function_on

import coopbench as cb
from coopbench.primitives.runtime.arrays.library import view_of
from coopbench.primitives.runtime.borrowing import Borrowing

BYTES = 192


class HostBacked(FakeDriver):
    """Its memory is real, and starts as junk."""

    def __init__(self):
        super().__init__()
        self.memory = []

    def allocate(self, size):
        self.memory.append(block := np.full(size + 256, 0xA5, np.uint8))
        address = block.ctypes.data + -block.ctypes.data % 256
        self.allocations[address] = size
        return address

    def copy(self, target, source, size, stream):
        on_gpu = [
            any(0 <= at - start <= room - size for start, room in self.allocations.items()) for at in (target, source)
        ]
        assert sum(on_gpu) == 1
        ctypes.memmove(target, source, size)


class InPython:
    """A binding whose launch is a Python function of the arrays' copies."""

    written = ()

    def __init__(self, function, layouts):
        self.function, self.views = function, [view_of(layout) for layout in layouts]

    def launch(self, values, words, stream):
        assert [view.misalignment for view in self.views] == [word % 16 for word in words]
        self.function([view.on_host(word) for view, word in zip(self.views, words, strict=True)])


def run_on_copies(function, arrays, driver=None):
    """Gives the bytes that the call allocated."""
    driver = driver or HostBacked()
    runtime = driver.runtime()
    with Borrowing(runtime, [runtime.arguments.lend(array) for array in arrays], None) as borrowing:
        borrowing.launch(InPython(function, borrowing.layouts), (), unread=(), unwritten=())
        allocated = sum(driver.allocations.values())
    assert driver.allocations == {}
    return allocated


@st.composite
def views(draw):
    """A function that gives some view of a block of bytes."""
    dtype = np.dtype(draw(st.sampled_from(["u1", "u2", "u4", "u8"])))
    shape = draw(st.lists(st.integers(0, 3), max_size=2))
    strides = [dtype.itemsize * draw(st.integers(-2, 2)) for _ in shape]
    offset = BYTES // 2 + dtype.itemsize * draw(st.integers(-3, 3))
    is_writable = draw(st.integers(0, 3)) > 0
    return lambda memory: as_strided(memory[offset:][:8].view(dtype), shape, strides, writeable=is_writable)


def mix(arrays):
    total = 1
    for array in arrays * 2:
        for index in np.ndindex(array.shape):
            total = (total * 31 + int(array[index])) % 251
            if array.flags.writeable:
                array[index] = total


@settings(max_examples=300)
@given(st.lists(views(), min_size=1, max_size=4), st.booleans())
def test_any_views_of_one_array_see_each_others_writes_and_all_land(makers, repeats_first):
    makers = makers + makers[:1] * repeats_first
    found, expected = np.arange(BYTES, dtype=np.uint8), np.arange(BYTES, dtype=np.uint8)
    mix([make(expected) for make in makers])
    run_on_copies(mix, [make(found) for make in makers])
    np.testing.assert_array_equal(found, expected)


class Mapping(HostBacked):
    """The GPU reaches the bytes of `mapped`, at addresses that are `shift` higher than the host's."""

    def __init__(self, mapped, shift=0):
        super().__init__()
        self.bounds, self.shift, self.waits = byte_bounds(mapped), shift, 0

    def address_on_gpu(self, host_address):
        return host_address + self.shift if self.bounds[0] <= host_address < self.bounds[1] else None

    def synchronize(self, stream):
        self.waits += 1

    def as_gpu_array(self, array):
        return DeviceArray(array.shape, array.dtype, address=array.ctypes.data + self.shift, strides=array.strides)


@settings(max_examples=150)
@given(st.lists(st.tuples(views(), st.booleans()), min_size=2, max_size=4))
def test_views_of_managed_memory_see_each_others_writes_whether_they_are_numpys_or_the_gpus(makers):
    found, expected = np.arange(BYTES, dtype=np.uint8), np.arange(BYTES, dtype=np.uint8)
    driver = Mapping(found)
    arrays = [(make(found), is_gpus) for make, is_gpus in makers]
    mix([make(expected) for make, _ in makers])
    values = [driver.as_gpu_array(x) if is_gpus and x.flags.writeable else x for x, is_gpus in arrays]
    run_on_copies(mix, values, driver)
    np.testing.assert_array_equal(found, expected)


def test_a_view_of_mapped_memory_is_passed_at_the_gpus_address_for_it_and_the_call_waits():
    memory = np.zeros(64, np.int32)
    driver = Mapping(memory, shift=1 << 20)
    runtime = driver.runtime()
    owner = driver.as_gpu_array(memory[:32])
    with Borrowing(runtime, list(map(runtime.arguments.lend, [owner, memory[4::2]])), None) as borrowing:
        launched = []
        binding = SimpleNamespace(written=(), launch=lambda values, words, stream: launched.extend(words))
        borrowing.launch(binding, (), unread=(), unwritten=())
        assert driver.allocations == {}
    assert launched == [owner.address, owner.address + 16]
    assert driver.waits == 1


def test_pinned_memory_that_no_gpu_array_overlaps_is_still_copied():
    memory = np.zeros(64, np.uint8)
    driver = Mapping(memory)
    assert run_on_copies(len, [driver.as_gpu_array(memory[:32]), memory[32:]], driver) == 32


@pytest.mark.parametrize("mapped", [slice(0, 16), slice(16, 32), slice(48, 64)])
def test_an_array_that_is_only_partly_mapped_is_refused_beside_that_part(mapped):
    memory = np.zeros(64, np.uint8)
    driver = Mapping(memory[mapped])
    with pytest.raises(ValueError, match="Map all of it"):
        run_on_copies(len, [driver.as_gpu_array(memory[mapped]), memory], driver)


@pytest.mark.parametrize("kind", ["ManagedNDArray", "MappedNDArray"])
def test_a_slice_or_a_copy_of_numbas_own_class_is_taken_as_numpys(kind):
    owner = np.zeros(4, np.int32).view(getattr(cuda.cudadrv.devicearray, kind))
    owner.device_setup(SimpleNamespace(device_ctypes_pointer=ctypes.c_void_p(owner.ctypes.data)))
    copy = owner.copy()

    def count_up(arrays):
        for array in arrays:
            array += 1

    assert run_on_copies(count_up, [owner, owner[2:], copy], Mapping(owner)) == copy.nbytes
    assert (owner.tolist(), copy.tolist()) == ([1, 1, 2, 2], [1, 1, 1, 1])


def test_views_that_need_no_common_span_are_copied_without_their_gaps():
    matrix = np.zeros((10, 1000), np.uint8)
    repeated = np.broadcast_to(matrix[:, 2], (2, 10))
    assert run_on_copies(len, [matrix[:, 0], matrix[:, 1], matrix[:, 0], repeated, repeated[:1]]) == 50


def test_what_an_operation_leaves_of_out_stays_as_it_was():
    out = np.arange(100, dtype=np.int32)
    select = function_on(HostBacked().runtime(), "select")
    # The stand-in driver runs no kernel, so nothing is written.
    select(np.ones(50, np.int32), np.zeros(50, bool), out=out[::2], count=np.zeros(1, np.int64))
    np.testing.assert_array_equal(out, np.arange(100))


@cb.jit
def relay(first, others):
    first[0] = 7
    others[0][1] = others[0][0] + 1
    first[2] = first[1] + 1


@pytest.mark.kernel
@pytest.mark.parametrize(
    "split",
    [
        lambda x: (x, x[:2]),
        lambda x: (x[:3], x),
        lambda x: (x[::2], x[1::2]),
        lambda x: (x[::-1], x[:-3:-1]),
        lambda x: (x[1:], x.view(np.int16)[2::2]),
        lambda x: (as_strided(x, (3,), (0,)), x[4:]),
    ],
    ids=["prefix", "whole", "interleaved", "reversed", "other dtype", "repeated item"],
)
def test_a_kernel_writes_numpy_arrays_that_share_memory(split):
    found, expected = np.arange(8, dtype=np.int32), np.arange(8, dtype=np.int32)
    for kernel, x in ((relay.py_func, expected), (relay[1, 1], found)):
        first, second = split(x)
        kernel(first, (second,))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("memory", ["managed", "mapped", "registered"])
@pytest.mark.parametrize("part", [slice(None), slice(2), slice(None, None, 2), slice(1, None)], ids=str)
def test_a_kernel_writes_a_numpy_view_beside_the_gpu_array_that_owns_its_memory(memory, part):
    expected = np.arange(8, dtype=np.int32)
    relay.py_func(expected, (expected[part],))
    with contextlib.ExitStack() as stack:
        if memory == "registered":
            on_host = np.empty(8, np.int32)
            owner = stack.enter_context(cuda.mapped(on_host))
        else:
            on_host = owner = getattr(cuda, f"{memory}_array")(8, np.int32)
        for view in (np.asarray(on_host)[part], on_host[part]):
            on_host[:] = range(8)
            relay[1, 1](owner, (view,))
            np.testing.assert_array_equal(np.asarray(on_host), expected)


@pytest.mark.kernel
def test_an_operation_writes_to_numpy_arrays_that_overlap_its_input():
    x = np.arange(40, dtype=np.int32)
    cb.ops.scan(x[:30], out=x[::-1][:30], dtype=np.int32)
    np.testing.assert_array_equal(x, [*range(10), *np.arange(30).cumsum()[::-1]])
    out, on_gpu = np.full(40, -1, np.int32), cuda.to_device(np.full(40, -1, np.int32))
    cb.ops.select(x, x < 5, out=out)
    cb.ops.select(cuda.to_device(x), cuda.to_device(x < 5), out=on_gpu)
    np.testing.assert_array_equal(out, on_gpu.copy_to_host())
