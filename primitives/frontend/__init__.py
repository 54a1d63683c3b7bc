"""The numba-cuda front end: the only code that touches Numba's extension and private API."""

from . import kernels, lowering
from .kernels import allow_dynamic_shared
from .offline import CompiledKernel, array_arguments, compile_kernel, load_registries
from .typing import wrapper_type

lowering.install()
kernels.install()

__all__ = [
    "CompiledKernel",
    "allow_dynamic_shared",
    "array_arguments",
    "compile_kernel",
    "load_registries",
    "wrapper_type",
]
