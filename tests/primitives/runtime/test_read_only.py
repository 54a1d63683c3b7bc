"""An array that is meant never to change may be read, and a write to it is refused."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from fake_driver import DeviceArray, FakeDriver, JaxArray, WithDlpack, WithInterface
from numba import cuda
from op_functions import function_on

import coopbench as cb
from coopbench.kernels.autotune import Autotuned
from coopbench.kernels.jit import JitKernel
from coopbench.primitives.runtime.user_kernel import declaration_of


@pytest.fixture(autouse=True)
def _jax_settings(request, monkeypatch):
    """A stand-in for JAX's arrays needs one for its settings, which decide how a sum widens."""
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setitem(sys.modules, "jax", SimpleNamespace(config=SimpleNamespace(jax_enable_x64=False)))


def with_both_protocols(shape, *, read_only=True):
    """Only its CUDA array interface says whether it is read-only."""
    array = WithDlpack(shape)
    array.__cuda_array_interface__ = WithInterface(shape, read_only=read_only).__cuda_array_interface__
    return array


READ_ONLY = {
    "jax": JaxArray,
    "dlpack": lambda shape: WithDlpack(shape, read_only=True),
    "interface": lambda shape: WithInterface(shape, read_only=True),
    "both": with_both_protocols,
}


@cb.jit
def copy_first(src, dst):
    dst[0] = src[0]


def copy_to_member(src, dst):
    dst[1][0] = src[0]


@cb.autotune(knobs={"unused": [0]}, pin={"threads_per_block": 32}, grid=lambda: 1)
def one_launch(policy):
    cb.block.sum("float32", policy=policy)
    return copy_first


@cb.autotune(knobs={"unused": [0]})
def two_launches(policy):
    def run(src, dst):
        between = cb.temporary(1, src.dtype)
        copy_first[1, 1](src, between)
        copy_first[1, 1](between, dst[1:])

    return run


def in_tuple(runtime):
    kernel = JitKernel(declaration_of(copy_to_member), runtime)
    return lambda src, dst: kernel[1, 1](src, (src, dst))


def as_out(runtime):
    scan = function_on(runtime, "scan")
    return lambda src, dst: scan(src, out=dst)


CALLS = {
    "jit": lambda runtime: JitKernel(declaration_of(copy_first), runtime)[1, 1],
    "tuple": in_tuple,
    "autotuned": lambda runtime: Autotuned(one_launch._workload, None, runtime),
    "launches": lambda runtime: Autotuned(two_launches._workload, None, runtime),
    "operation": as_out,
}


@pytest.mark.parametrize("call", CALLS)
def test_a_write_is_refused_before_any_launch_and_a_read_is_not(call):
    driver = FakeDriver()
    copy = CALLS[call](driver.runtime())
    for make in READ_ONLY.values():
        with pytest.raises(ValueError, match=r"('dst'|out) is read-only.* Pass a writable array"):
            copy(DeviceArray((4,)), make((4,)))
    assert driver.launches == []
    for make in READ_ONLY.values():
        for writable in (WithDlpack((4,)), with_both_protocols((4,), read_only=False)):
            copy(source := make((4,)), writable)
            assert any(source.address in launch.words for launch in driver.launches)
            assert writable.address in driver.launches[-1].words or call == "launches"


def test_a_kernel_that_is_built_for_debugging_is_refused_too():
    kernel = JitKernel(declaration_of(copy_first.py_func, debug=True, opt=False), FakeDriver().runtime())
    with pytest.raises(ValueError, match=r"'dst' is read-only.*JAX's never are"):
        kernel[1, 1](JaxArray((4,)), JaxArray((4,)))


def test_an_operation_allocates_a_writable_result_for_a_jax_array(monkeypatch):
    monkeypatch.setattr(cuda, "device_array", lambda shape, dtype, stream: DeviceArray(shape, dtype))
    driver = FakeDriver()
    result = function_on(driver.runtime(), "scan")(x := JaxArray((4,)))
    assert {x.address, result.address} <= set(driver.launches[0].words)


@pytest.mark.kernel
def test_the_simulator_and_a_gpu_both_name_the_argument():
    with pytest.raises(ValueError, match="argument 'dst' is read-only, and copy_first writes to it"):
        copy_first[1, 1](np.ones(4), np.broadcast_to(0.0, 4))
