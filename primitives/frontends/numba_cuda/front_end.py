"""numba-cuda as a front end."""

from collections.abc import Callable
from typing import Any

from numba import cuda
from numba.cuda.compiler import CUDATranslateBytecode
from numba.cuda.core.compiler_lock import global_compiler_lock

from coopbench.primitives.frontends import same_toolkit
from coopbench.primitives.frontends.analysis import install_repairs
from coopbench.primitives.frontends.compiling import CompilerFrontEnd, LoweredKernel
from coopbench.primitives.machine.targets import Arch

from . import IR_PACKAGE, building, freshness, lowering, patches, plain_kernels
from .functions import lower_function
from .values import TYPES


def _jit(function: Callable[..., Any], **options: Any) -> Any:
    """Numba's own cache cannot hold a kernel that links C++."""
    return cuda.jit(function, **{**options, "cache": False})


class NumbaCuda(CompilerFrontEnd):
    name = "numba-cuda"
    cuda = cuda
    ir_package = IR_PACKAGE
    wrapper_type = lowering.WrapperType
    lower_function = staticmethod(lower_function)
    _types = TYPES
    _compiler_lock = global_compiler_lock
    _jit = staticmethod(_jit)
    _disk_key = staticmethod(freshness.disk_key)

    def __init__(self) -> None:
        if same_toolkit.is_needed():
            same_toolkit.impose_on(IR_PACKAGE)
        lowering.install()
        patches.install()
        plain_kernels.install()
        install_repairs(CUDATranslateBytecode, self.ir_package)

    def _lower(self, kernel: Any, argument_types: tuple[Any, ...], arch: Arch, **options: Any) -> LoweredKernel:
        return building.lower(kernel, argument_types, arch)
