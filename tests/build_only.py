"""A pytest plugin that builds the GPU tests' kernels under numba-cuda-mlir, on a machine with no GPU.

    COOPBENCH_TEST_FRONT_END=numba-cuda-mlir pytest -p build_only -m "kernel or gpu"

Kernels are compiled, linked and guarded as for a launch, but nothing runs, so no result is compared. A test fails if
it raises, or if a call of a shim or an operator is left. The summary lists the kernels that keep arrays on the stack.
"""

import ast
import ctypes
import os
import re
from types import SimpleNamespace

import numpy as np
import pytest
from _pytest.assertion import rewrite
from fake_driver import FakeDriver
from numba_cuda_mlir import cuda, tools
from numba_cuda_mlir.numba_cuda.cudadrv.devicearray import DeviceNDArray
from numba_cuda_mlir.numba_cuda.cudadrv.error import CudaSupportError

from coopbench.primitives.build.linking import KernelLink
from coopbench.primitives.frontends.numba_mlir.plain_kernels import GuardedLaunch
from coopbench.primitives.machine import targets
from coopbench.primitives.runtime import runtime

ARCH = int(os.environ.get("COOPBENCH_TEST_BUILD_FOR", "sm_90").removeprefix("sm_"))
kernels_with_stack = {}


class HostBackedArray(DeviceNDArray):
    def __init__(self, host):
        self.host = host
        memory = SimpleNamespace(device_ctypes_pointer=ctypes.c_void_p(host.ctypes.data))
        super().__init__([max(length, 1) for length in host.shape], host.strides, host.dtype, gpu_data=memory)
        self.shape = host.shape

    def __getitem__(self, index):
        part = self.host[index]
        return HostBackedArray(part) if isinstance(part, np.ndarray) else part

    def view(self, dtype):
        return HostBackedArray(self.host.view(dtype))

    def copy_to_host(self, into=None, stream=0):
        return self.host.copy()

    def copy_to_device(self, source, stream=0):
        pass


def checking(link_cubin):
    def cubin(link, arch):
        cubin, key = link_cubin(link, arch)
        if link._options.is_lto:
            if re.search(rb"coopbench_(function_)?[0-9a-f]{16}\0", cubin.image):
                pytest.fail(f"a call is left in {link.entry}")
            if cubin.local_bytes and not cubin.spill_bytes:
                kernels_with_stack[os.environ["PYTEST_CURRENT_TEST"]] = cubin.local_bytes
        return cubin, key

    return cubin


def ignore(*args, **kwargs):
    pass


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    if item.name == "test_a_grid_of_broken_clusters_is_refused[jit]":
        pytest.skip("the driver makes this check")
    try:
        return (yield)
    except CudaSupportError:
        pytest.skip("it asks the driver for more than a launch")
    except IndexError:
        pytest.skip("it uses a kernel's result as an index")


def pytest_terminal_summary(terminalreporter):
    for test, size in kernels_with_stack.items():
        terminalreporter.write_line(f"{size} bytes of stack in {test}")


driver = FakeDriver([ARCH])
fake_runtime = driver.runtime()
patch = pytest.MonkeyPatch()
patch.setattr(runtime, "default_runtime", lambda: fake_runtime)
patch.setattr(targets, "current_gpu", lambda: driver.targets[0])
patch.setattr(tools, "get_gpu_compute_capability", lambda kind=str: divmod(ARCH, 10) if kind is tuple else f"sm_{ARCH}")
patch.setattr(KernelLink, "cubin", checking(KernelLink.cubin))
patch.setattr(GuardedLaunch, "native", staticmethod(lambda *configuration: ignore))
patch.setattr(cuda, "to_device", lambda array, stream=0: HostBackedArray(np.array(array)))
patch.setattr(cuda, "device_array", lambda shape, dtype: HostBackedArray(np.zeros(shape, dtype)))
patch.setattr(cuda, "device_array_like", lambda array: HostBackedArray(np.zeros(array.shape, array.dtype)))
patch.setattr(cuda, "stream", lambda: 0)
patch.setattr(cuda, "synchronize", ignore)
patch.setattr(np.testing, "assert_array_equal", ignore)
patch.setattr(np.testing, "assert_allclose", ignore)
# An assertion in a test is still evaluated, since it may launch a kernel. Its bytecode is kept apart from the real.
patch.setattr(rewrite, "PYC_TAIL", ".build-only" + rewrite.PYC_TAIL)
patch.setattr(rewrite.AssertionRewriter, "visit_Assert", lambda _, node: [ast.copy_location(ast.Expr(node.test), node)])
