"""A kernel with debug=True is waited for, and the exception that one of its threads met is raised."""

import ctypes

import pytest
from fake_driver import DeviceArray, FakeDriver
from numba import cuda

from coopbench.kernels.jit import JitKernel
from coopbench.primitives.runtime.user_kernel import declaration_of


class WithErrorCode(FakeDriver):
    """Each global of a kernel's module holds `code`."""

    code = 0

    def get_global(self, module, name):
        return 1

    def copy(self, target, source, size, stream):
        ctypes.c_int32.from_address(target).value = self.code


def check(x):
    if x[cuda.threadIdx.x] < 0:
        raise ValueError("a negative item")


@pytest.mark.parametrize("contexts", [[], [0]], ids=["no context", "its context"])
def test_each_call_launches_once_and_then_reads_the_error_code(contexts):
    driver = WithErrorCode()
    driver.stack.extend(contexts)
    kernel = JitKernel(declaration_of(check, debug=True, opt=False), driver.runtime())
    kernel[1, 1](DeviceArray((1,)))
    driver.code = 1
    with pytest.raises(ValueError, match="a negative item"):
        kernel[1, 1](DeviceArray((1,)))
    assert len(driver.launches) == 2
