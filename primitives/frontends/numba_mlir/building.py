"""Lowers a kernel for a named architecture, with no GPU."""

from collections.abc import Mapping, Sequence
from typing import Any

from numba_cuda_mlir import cuda, mlir_compiler, tools
from numba_cuda_mlir.descriptor import mlir_target
from numba_cuda_mlir.numba_cuda import types, utils
from numba_cuda_mlir.numba_cuda.core.compiler_lock import global_compiler_lock

from coopbench.primitives.build import toolchain
from coopbench.primitives.build.identity import identify
from coopbench.primitives.frontends.evidence import LoweredKernel
from coopbench.primitives.machine.targets import Arch

from . import freshness, modules, signatures
from .linking import ModuleLink


def as_kernel(function: Any, **options: Any) -> Any:
    """A `@cuda.jit` kernel that compiles nothing until it is launched, even if all its parameters are annotated."""
    return cuda.jit(function, **{**options, "annotations_as_signatures": False, "cache": False})


def lower(kernel: Any, argument_types: tuple[Any, ...], arch: Arch, *, takes_words: bool = False) -> LoweredKernel:
    """With `takes_words`, the kernel gets the parameters that our launcher passes."""
    toolchain.check(arch)
    options = dict(kernel.targetoptions)
    # The compiler's own symbol has the arguments' types, and a struct's differs between processes.
    options["abi_info"] = {"abi_name": tools.generate_mangled_name(kernel.py_func.__qualname__, [])}
    if not options["_lto_explicit"]:
        options["lto"] = not options["debug"]
    with global_compiler_lock:
        # The compiler would keep the first text that it read from a linked file.
        utils.cached_file_read.cache_clear()
        result = lower_to_mlir(kernel.py_func, argument_types, types.void, options, arch)
        if takes_words:
            with modules.editing():
                signatures.take_words(modules.members(result.metadata["mlir_module"], "gpu.func")[0], argument_types)
        link = ModuleLink(result.metadata, kernel.py_func.__name__)
    has_callbacks = bool(result.metadata.get("setup_callbacks") or result.metadata.get("teardown_callbacks"))
    fields = {
        "carveout": options["shared_memory_carveout"],
        "array_fields": signatures.ARRAY_FIELDS,
        "stride_units": signatures.stride_units(argument_types),
        "is_cooperative": result.metadata.get("use_cooperative", False),
        "captured": tuple(result.library.referenced_objects.values()),
    }
    return LoweredKernel(link, has_callbacks, fields, result.fndesc.typemap, takes_words)


def lower_to_mlir(
    function: Any, argument_types: Sequence[Any], result_type: Any, options: Mapping[str, Any], arch: Arch
) -> Any:
    """The compiler's result, whose module no pass has run on yet. With None as `result_type`, that is inferred."""
    with modules.pretend_device(arch), freshness.compiling_afresh(identify(function).jitted, arch):
        mlir_target.ensure_initialized()
        return mlir_compiler.compile_mlir(function, result_type, tuple(argument_types), {**options, "chip": str(arch)})
