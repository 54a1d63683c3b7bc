"""numba-cuda behind the `FrontEnd` protocol."""

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from numba import cuda
from numba.cuda.compiler import CUDATranslateBytecode
from numba.cuda.core import sigutils

from coopbench.primitives.build.kernels import BuiltKernel, CompiledKernel, shown_to_user
from coopbench.primitives.build.signatures import Signature
from coopbench.primitives.frontends.analysis import install_repairs
from coopbench.primitives.frontends.protocol import Collective, Declaration
from coopbench.primitives.machine.targets import Arch

from . import IR_PACKAGE, building, lowering, plain_kernels
from .functions import lower_function
from .typing import WrapperType
from .values import TYPES


class NumbaCuda:
    is_simulator = False
    cuda = cuda
    ir_package = IR_PACKAGE
    lower_function = staticmethod(lower_function)

    def __init__(self) -> None:
        lowering.install()
        plain_kernels.install()
        install_repairs(CUDATranslateBytecode, self.ir_package)

    def wrapper_type(self, wrapper: Collective) -> WrapperType:
        return WrapperType(wrapper)

    def declare(self, function: Callable[..., Any], given: Any, options: Mapping[str, Any], /) -> Declaration:
        if hasattr(function, "targetoptions"):
            kernel: Any = function
            declared = [] if kernel._can_compile else kernel.signatures
        else:
            # Numba would compile for a signature at once, and its own cache cannot hold a kernel that links C++.
            kernel = cuda.jit(function, **{**options, "cache": False})
            listed = [] if given is None else given if isinstance(given, list) else [given]
            declared = [sigutils.normalize_signature(each)[0] for each in listed]
        if kernel.targetoptions.get("extensions"):
            raise TypeError(
                f"{kernel.__name__} has extensions=, which only Numba's own launcher applies. Use @cuda.jit for it."
            )
        return Declaration(kernel, tuple(tuple(map(TYPES.from_numba, each)) for each in declared))

    def build(self, kernel: Any, signature: Signature, arch: Arch) -> BuiltKernel:
        return building.build(kernel, tuple(map(TYPES.to_numba, signature)), arch)

    def compile(self, kernel: Any, signature: Any, arch: Arch) -> CompiledKernel:
        types, _ = sigutils.normalize_signature(tuple(signature) if isinstance(signature, list) else signature)
        built = building.build(kernel, tuple(types), arch, for_launch=False)
        return shown_to_user(built, lambda: building.lower(kernel, tuple(types), arch).link.ptx(arch))

    def warm_up(self, arch: Arch) -> None:
        def kernel(array: Any) -> None:
            array[1:][0] = 1

        types, _ = sigutils.normalize_signature("void(int32[::1])")
        building.lower(kernel, types, arch).link.cubin(arch)

    def simulate(self, *_: Any) -> NoReturn:
        raise RuntimeError("a kernel runs on the CPU only under NUMBA_ENABLE_CUDASIM=1.")

    call_in_python = simulate
