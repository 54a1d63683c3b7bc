"""A launch passes each argument as the kernel's PTX declares it."""

import re
import struct

import ml_dtypes
import numpy as np
import pytest
from fake_driver import DeviceArray, FakeDriver
from support import ON_MLIR, cuda

from coopbench.kernels.jit import JitKernel
from coopbench.primitives.build.linking import KernelLink
from coopbench.primitives.runtime.user_kernel import declaration_of

PACKED = np.dtype([("tag", "u1"), ("key", "i4")])
ALIGNED = np.dtype([("key", "i4"), ("x", "f4"), ("y", "f4")], align=True)


@pytest.fixture
def launched(monkeypatch, empty_cache):
    """Launches a function, and gives the words that the driver got and the bits of each parameter in the PTX."""
    texts, link_cubin = [], KernelLink.cubin
    monkeypatch.setattr(
        KernelLink, "cubin", lambda link, arch: texts.append(link._own_ptx(arch)) or link_cubin(link, arch)
    )

    def launch(function, *arguments):
        driver = FakeDriver()
        JitKernel(declaration_of(cuda.jit(function)), driver.runtime())[1, 1](*arguments)
        (parameters,) = re.findall(r"\.entry [^(]*\(([^)]*)\)", texts[-1])
        assert "[" not in parameters, "a parameter is wider than a word"
        return driver.launches[-1].words, [int(bits) for bits in re.findall(r"\.param \.[a-z](\d+)", parameters)]

    return launch


def words_of(array, stride_unit):
    if ON_MLIR:
        return [array.address, array.address, 0, *array.shape, *(stride // stride_unit for stride in array.strides)]
    return [0, 0, int(np.prod(array.shape)), array.dtype.itemsize, array.address, *array.shape, *array.strides]


@pytest.mark.parametrize(
    ("dtype", "shape", "strides", "stride_unit"),
    [
        ("int32", (), (), 4),
        ("bool", (5,), (3,), 1),
        ("float16", (2, 3), (2, 4), 2),
        (ml_dtypes.bfloat16, (2, 3, 4), (96, -16, 2), 2),
        ("float64", (7, 2), (0, 8), 8),
        ("complex64", (4,), (8,), 8),
        ("complex64", (4,), (12,), 1),
        (PACKED, (2, 3), (15, 5), 1),
        (ALIGNED, (2, 3), (36, 12), 12),
        (ALIGNED, (3,), (16,), 1),
    ],
    ids=str,
)
def test_arrays(launched, dtype, shape, strides, stride_unit):
    """numba-cuda-mlir counts strides in items, or in bytes where an array may step by part of an item."""

    def kernel(x, out):
        out[0] = x.size

    x, out = DeviceArray(shape, dtype, strides=strides), DeviceArray((1,), "int16")
    words, bits = launched(kernel, x, out)
    assert words == words_of(x, stride_unit) + words_of(out, 2)
    assert bits == [64] * len(words)


def test_numbers_none_and_tuples(launched):
    def kernel(flag, nothing, small, pair, turn, half, brain, single):
        out, (inner, _, wide_turn) = pair
        out[0] = flag + small + inner + turn.imag + wide_turn.real + np.float32(half) + np.float32(brain) + single

    out = DeviceArray((1,), "float64")
    pair = out, (np.uint32(7), None, 3 + 4j)
    halves = np.float16(1.5), ml_dtypes.bfloat16(1.5)
    words, bits = launched(kernel, True, None, np.int8(5), pair, np.complex64(1 - 2j), *halves, np.float32(0.5))

    def doubles(*values):
        return [struct.unpack("q", struct.pack("d", value))[0] for value in values]

    array = words_of(out, 8)
    assert words == [1, 0, 5, *array, 7, 0, *doubles(3, 4), 0x3F800000, 0xC0000000, 0x3E00, 0x3FC0, 0x3F000000]
    assert bits == [8, 64, 8, *[64] * len(array), 32, 64, 64, 64, 32, 32, 16, 16, 32]
