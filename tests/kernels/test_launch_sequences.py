"""Autotuned functions of several launches: their results, their plans, and what they refuse."""

import collections
import math

import numpy as np
import pytest
from fake_driver import DeviceArray, FakeDriver
from numba import cuda

import coopbench as cb
from coopbench.kernels import variant
from coopbench.kernels.autotune import Autotuned

Bounds = collections.namedtuple("Bounds", "low high")


@cb.jit
def add_scaled(source, target, scale):
    i = cuda.grid(1)
    if i < source.size:
        target[i] += source[i] * scale


def tunable(run, driver=None):
    """A kernel whose function of launches is `run`."""

    @cb.autotune(knobs={"unused": [0]})
    def launches(policy):
        return run

    return Autotuned(launches._workload, None, driver.runtime()) if driver else launches


def through_a_temporary(x, out, scale):
    blocks = (x.size + 31) // 32
    doubled = cb.temporary(x.shape, x.dtype, zeros=True)
    add_scaled[blocks, 32](x, doubled, np.float32(2))
    add_scaled[blocks, 32](doubled, target=out, scale=scale)


@pytest.mark.kernel
def test_temporaries_constants_and_floats_reach_the_kernels():
    kernel = tunable(through_a_temporary)
    for count, scale in ((70, 0.5), (0, 1.0), (33, -3.0), (70, 4.0)):
        x = np.arange(count, dtype=np.float32)
        out = cuda.to_device(np.ones(count, np.float32))
        kernel(cuda.to_device(x), scale=scale, out=out)
        np.testing.assert_array_equal(out.copy_to_host(), 1 + 2 * x * scale)


@pytest.mark.kernel
def test_the_function_may_slice_loop_and_branch_on_integers_and_bools():
    def run(x, out, bounds, is_doubled, nothing):
        assert nothing is None
        for row in range(bounds.low, bounds.high):
            add_scaled[math.ceil(x.shape[1] / 32), 32](x[row, ::-1], out[1:], 2 if is_doubled else bounds.low)

    kernel = tunable(run)
    x = np.arange(200).reshape(5, 40)
    for bounds, is_doubled in (
        (Bounds(1, 3), True),
        (Bounds(3, 5), False),
        (Bounds(2, 2), True),
        (Bounds(1, 3), False),
    ):
        out = cuda.to_device(np.zeros(41, np.int64))
        kernel(cuda.to_device(x), out, bounds, is_doubled, None)
        sums = x[bounds.low : bounds.high, ::-1].sum(0) * (2 if is_doubled else bounds.low)
        assert out.copy_to_host().tolist() == [0, *sums]


@pytest.mark.kernel
def test_numbers_convert_to_a_declared_signature():
    @cb.jit("void(float32[::1], float32, int8)")
    def fill(out, first, second):
        out[0] = first
        out[1] = second

    out = cuda.to_device(np.zeros(2, np.float32))
    tunable(lambda out, count: fill[1, 1](out, count + 1, -7))(out, 4)
    assert out.copy_to_host().tolist() == [5, -7]


def test_new_lengths_and_numbers_need_no_new_plan_and_all_is_on_the_calls_stream():
    traced = []

    def run(x, out, scale):
        traced.append(x)
        through_a_temporary(x, out, scale)

    driver = FakeDriver()
    kernel = tunable(run, driver)
    for count in (64, 1000, 77, 1 << 20):
        x, out = (DeviceArray((count,), stream=7) for _ in range(2))
        kernel(x, out, count / 3)
        clearing, first, second = driver.calls[-3:]
        assert clearing[0] == "clear"
        assert clearing[2] >= 4 * count
        assert first.grid == second.grid == (math.ceil(count / 32), 1, 1)
        assert first.stream == second.stream == clearing[-1] == 7
        assert x.address in first.words
        assert out.address in second.words
        assert clearing[1] in set(first.words) & set(second.words)
    assert len(traced) == 1
    assert driver.allocations == {}


def test_a_function_that_needs_a_plan_for_each_length_keeps_only_so_many(monkeypatch):
    monkeypatch.setattr(variant, "_KEPT_PLANS", 3)

    traced = []
    kernel = tunable(lambda x, count: traced.append(int(count)), FakeDriver())
    x = DeviceArray((8,))
    for count in (1, 2, 1, 3, 4, 1):
        kernel(x, count)
    assert traced == [1, 2, 3, 4, 1]


def endless(x, scale):
    while True:
        add_scaled[1, 32](x, x, scale)


@pytest.mark.parametrize(
    ("run", "error", "message"),
    [
        (lambda x, scale: add_scaled[1, 32](x, x, scale * 2), TypeError, "pass a Python int or bool"),
        (lambda x, scale: add_scaled[1, 32](x, x, x[0]), IndexError, "Read its items in a kernel"),
        (lambda x, scale: np.asarray(x), TypeError, "can only pass an array to a cb.jit kernel"),
        (lambda x, scale: add_scaled[1, 32](x, np.ones(8), scale), TypeError, "make it with cb.temporary"),
        (lambda x, scale: add_scaled[1, 32, 5](x, x, scale), ValueError, "names a stream"),
        (lambda x, scale: add_scaled[-x.size, 32](x, x, scale), ValueError, "the grid of add_scaled is -8"),
        (lambda x, scale: add_scaled[1](x, x, scale), ValueError, "calls no wrapper to take a block from"),
        (lambda x, scale: cb.temporary(-1, "int32"), ValueError, "not the shape of an array"),
        (lambda x, scale: cb.temporary(1, "int32"), TypeError, "Pass outputs as arrays"),
        (endless, ValueError, "may make 1,024 launches"),
        (add_scaled, ValueError, "Give autotune a grid="),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(run, error, message):
    driver = FakeDriver()
    with pytest.raises(error, match=message):
        tunable(run, driver)(DeviceArray((8,)), 0.5)
    assert driver.calls == []


def test_a_temporary_needs_a_call_to_last_for():
    with pytest.raises(RuntimeError, match="function of several launches"):
        cb.temporary(4, "int32")
