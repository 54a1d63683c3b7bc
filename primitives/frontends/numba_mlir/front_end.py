"""numba-cuda-mlir as a front end."""

from collections.abc import Callable, Mapping
from typing import Any

from numba_cuda_mlir import cuda, decorators, tools
from numba_cuda_mlir.lowering_utilities import context
from numba_cuda_mlir.numba_cuda.core.compiler_lock import global_compiler_lock
from numba_cuda_mlir.numba_cuda.core.untyped_passes import TranslateByteCode

from coopbench.primitives.build import toolchain
from coopbench.primitives.frontends import same_toolkit
from coopbench.primitives.frontends.analysis import install_repairs
from coopbench.primitives.frontends.compiling import CompilerFrontEnd, LoweredKernel
from coopbench.primitives.frontends.protocol import Declaration
from coopbench.primitives.machine.targets import Arch

from . import IR_PACKAGE, building, freshness, lowering, patches, plain_kernels, signatures
from .functions import lower_function


class NumbaMlir(CompilerFrontEnd):
    name = "numba-cuda-mlir"
    cuda = cuda
    ir_package = IR_PACKAGE
    wrapper_type = lowering.WrapperType
    lower_function = staticmethod(lower_function)
    _types = signatures.TYPES
    _compiler_lock = global_compiler_lock
    _jit = staticmethod(building.as_kernel)
    _disk_key = staticmethod(freshness.disk_key)

    def __init__(self) -> None:
        if same_toolkit.is_needed():
            same_toolkit.impose_on(IR_PACKAGE)
            # The compiler shapes its IR for the NVVM of this version.
            tools.get_cuda_runtime_version = toolchain.nvvm_version
        # A forked process, such as one of the tuner's builders, would wait forever for MLIR's pool of threads.
        context.get_context().enable_multithreading(False)
        patches.install()
        lowering.install()
        plain_kernels.install()
        install_repairs(TranslateByteCode, self.ir_package)

    def declare(self, function: Callable[..., Any], given: Any, options: Mapping[str, Any], /) -> Declaration:
        if given is None and not hasattr(function, "targetoptions") and options.get("annotations_as_signatures", True):
            given = decorators._extract_signature_from_annotations(function)
        return super().declare(function, given, options)

    def _kernel_for(self, given: Any) -> Any:
        kernel = super()._kernel_for(given)
        return kernel if hasattr(kernel, "py_func") else building.as_kernel(kernel)

    def _launch_options(self, kernel: Any, argument_types: tuple[Any, ...]) -> dict[str, Any]:
        if kernel.targetoptions["debug"]:
            raise TypeError(
                f"{kernel.__name__} has debug=True, and only {self.name}'s own launcher raises its exceptions. "
                "Use @cuda.jit for it, or lineinfo=True."
            )
        return {} if signatures.has_only_words(argument_types) else {"takes_words": True}

    def _lower(self, kernel: Any, argument_types: tuple[Any, ...], arch: Arch, **options: Any) -> LoweredKernel:
        return building.lower(kernel, argument_types, arch, **options)
