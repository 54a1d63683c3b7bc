"""Offsets and lengths that lie on the GPU, where only a kernel can check them."""

import numpy as np
import pytest
from fake_driver import DeviceArray, FakeDriver
from numba import cuda
from op_functions import function_on
from support import ON_SIMULATOR, ROOT, python

import coopbench as cb
from coopbench.ops.algorithms.segments import BOUNDS_PER_BLOCK

FALLS, OUTSIDE, WRONG_LENGTH = "offsets falls", "offsets runs outside x", "not from 0 to the rows' width"


def with_offsets(name, offsets, *arguments, dtype="int64"):
    x, offsets = cuda.to_device(np.ones(9, np.float32)), cuda.to_device(np.array(offsets, dtype))
    return getattr(cb.ops, name)(x, *arguments, offsets=offsets)


def with_lengths(width, lengths):
    x = cuda.to_device(np.ones((len(lengths), width), np.float32))
    return cb.ops.topk(x, 2, lengths=cuda.to_device(np.array(lengths)))


MISTAKES = {
    "lengths as offsets": (lambda: with_offsets("reduce", [4, 2, 3]), FALLS),
    "past the end": (lambda: with_offsets("argsort", [0, 4, 10]), OUTSIDE),
    "over the width": (lambda: with_lengths(300, [300, 301]), WRONG_LENGTH),
    "negative length": (lambda: with_lengths(5, [-1]), WRONG_LENGTH),
    "between two blocks": (lambda: with_offsets("scan", [5] * BOUNDS_PER_BLOCK + [4]), FALLS),
    "negative offset": (lambda: with_offsets("softmax", [-1, 9]), OUTSIDE),
    "huge offset": (lambda: with_offsets("topk", [0, 2**63 + 5], 1, dtype="uint64"), OUTSIDE),
    "the same in 32 bits": (lambda: with_offsets("sort", [0, 2**32 + 5]), OUTSIDE),
}


def make_mistake(name):
    MISTAKES[name][0]()
    cuda.synchronize()


@pytest.mark.kernel
@pytest.mark.parametrize("name", MISTAKES if ON_SIMULATOR else list(MISTAKES)[:3])
def test_a_mistake_ends_the_call_with_its_cause(name):
    _, cause = MISTAKES[name]
    if ON_SIMULATOR:
        with pytest.raises(ValueError, match=cause):
            make_mistake(name)
        return
    # The failure ends the CUDA context.
    program = (
        f"import sys; sys.path += ['.', 'ops/core']; import test_ops_checks; test_ops_checks.make_mistake({name!r})"
    )
    ended = python("-c", program, cwd=ROOT / "tests")
    assert ended.returncode
    assert cause in ended.stdout + ended.stderr


@pytest.mark.kernel
def test_offsets_and_lengths_at_their_limits_pass():
    assert with_offsets("reduce", [0, 0, 9, 9], dtype="uint8").copy_to_host().tolist() == [0, 9, 0]
    assert with_lengths(5, [0, 5])[1].copy_to_host().tolist() == [[-1, -1], [0, 1]]


@pytest.mark.parametrize(("shape", "axis", "k"), [((9000, 100), 1, 8), ((1000, 9000), 0, 8)], ids=str)
def test_the_first_kernel_that_reads_lengths_checks_them_and_the_call_does_not_wait(shape, axis, k):
    driver, waited = FakeDriver(), []
    driver.synchronize = waited.append
    lengths = DeviceArray((shape[1 - axis],), "int32")
    result_shape = (shape[0], k) if axis else (k, shape[1])
    out = DeviceArray(result_shape), DeviceArray(result_shape, "int64")
    function_on(driver.runtime(), "topk")(DeviceArray(shape), k, axis=axis, lengths=lengths, out=out)
    first = next(launch for launch in driver.launches if lengths.address in launch.words)
    assert WRONG_LENGTH.encode() in driver.modules[first.function]
    assert not waited
