"""numba-cuda-mlir behind the `FrontEnd` protocol."""

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from numba_cuda_mlir import cuda, decorators
from numba_cuda_mlir.lowering_utilities import context
from numba_cuda_mlir.numba_cuda.core import sigutils
from numba_cuda_mlir.numba_cuda.core.untyped_passes import TranslateByteCode

from coopbench.primitives.build.kernels import BuiltKernel, CompiledKernel, shown_to_user
from coopbench.primitives.build.signatures import Signature
from coopbench.primitives.frontends.analysis import install_repairs
from coopbench.primitives.frontends.protocol import Declaration
from coopbench.primitives.machine.targets import Arch

from . import IR_PACKAGE, building, patches, plain_kernels, typing
from .functions import lower_function
from .signatures import TYPES


class NumbaMlir:
    is_simulator = False
    cuda = cuda
    ir_package = IR_PACKAGE
    lower_function = staticmethod(lower_function)
    wrapper_type = staticmethod(typing.WrapperType)

    def __init__(self) -> None:
        # A forked process, such as one of the tuner's builders, would wait forever for MLIR's pool of threads.
        context.get_context().enable_multithreading(False)
        typing.install()
        plain_kernels.install()
        patches.install()
        install_repairs(TranslateByteCode, self.ir_package)

    def declare(self, function: Callable[..., Any], given: Any, options: Mapping[str, Any], /) -> Declaration:
        if hasattr(function, "targetoptions"):
            kernel: Any = function
            declared = [] if kernel._can_compile else kernel.signatures
        else:
            kernel = building.as_kernel(function, **options)
            if given is None and options.get("annotations_as_signatures", True):
                given = decorators._extract_signature_from_annotations(function)
            listed = [] if given is None else given if isinstance(given, list) else [given]
            declared = [sigutils.normalize_signature(each)[0] for each in listed]
        if kernel.targetoptions.get("extensions"):
            raise TypeError(
                f"{kernel.__name__} has extensions=, which only numba-cuda-mlir's own launcher applies. "
                "Use @cuda.jit for it."
            )
        return Declaration(kernel, tuple(tuple(map(TYPES.from_numba, each)) for each in declared))

    def build(self, kernel: Any, signature: Signature, arch: Arch) -> BuiltKernel:
        return building.build(_kernel_for(kernel), tuple(map(TYPES.to_numba, signature)), arch)

    def compile(self, kernel: Any, signature: Any, arch: Arch) -> CompiledKernel:
        kernel = _kernel_for(kernel)
        types, _ = sigutils.normalize_signature(tuple(signature) if isinstance(signature, list) else signature)
        built = building.build(kernel, tuple(types), arch, for_launch=False)
        return shown_to_user(built, lambda: building.lower(kernel, tuple(types), arch)[1].ptx(arch))

    def warm_up(self, arch: Arch) -> None:
        def kernel(array: Any) -> None:
            array[1:][0] = 1

        types, _ = sigutils.normalize_signature("void(int32[::1])")
        _, link = building.lower(building.as_kernel(kernel), types, arch)
        link.cubin(arch)

    def simulate(self, *_: Any) -> NoReturn:
        raise RuntimeError("numba-cuda-mlir has no simulator. Import cuda from numba, or unset NUMBA_ENABLE_CUDASIM.")

    call_in_python = simulate


def _kernel_for(given: Any) -> Any:
    if hasattr(given, "__code__") and not hasattr(given, "py_func"):
        return building.as_kernel(given)
    if not hasattr(given, "py_func") or given.targetoptions.get("device"):
        raise TypeError(f"compile needs a @cuda.jit kernel or a plain function; got {given!r}.")
    return given
