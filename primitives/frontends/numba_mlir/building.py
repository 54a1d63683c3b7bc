"""Builds a kernel for a named architecture, with no GPU."""

from typing import Any

from numba_cuda_mlir import cuda, tools
from numba_cuda_mlir.numba_cuda import types, utils
from numba_cuda_mlir.numba_cuda.core.compiler_lock import global_compiler_lock

from coopbench.primitives.build import toolchain
from coopbench.primitives.build.identity import identify
from coopbench.primitives.build.kernels import BuiltKernel, cached_kernel
from coopbench.primitives.frontends.analysis import analyse
from coopbench.primitives.machine.targets import Arch

from . import IR_PACKAGE, freshness, modules, signatures
from .linking import ModuleLink
from .offline import lower_to_mlir


def as_kernel(function: Any, **options: Any) -> Any:
    """A `@cuda.jit` kernel that compiles nothing until it is launched, even if all its parameters are annotated."""
    return cuda.jit(function, **{**options, "annotations_as_signatures": False, "cache": False})


def build(kernel: Any, argument_types: tuple[Any, ...], arch: Arch, *, for_launch: bool = True) -> BuiltKernel:
    """`for_launch` makes a kernel for our launcher, and refuses one that only the compiler's own can launch."""
    function = kernel.py_func
    name = function.__name__
    if for_launch and kernel.targetoptions["debug"]:
        raise TypeError(
            f"{name} has debug=True, and only numba-cuda-mlir's own launcher raises its exceptions. "
            "Use @cuda.jit for it, or lineinfo=True."
        )
    takes_words = for_launch and not signatures.has_only_words(argument_types)

    def lower_and_link() -> BuiltKernel:
        result, link = lower(kernel, argument_types, arch, takes_words=takes_words)
        if for_launch and (result.metadata.get("setup_callbacks") or result.metadata.get("teardown_callbacks")):
            raise TypeError(
                f"{name} links code with a setup or teardown callback, which only numba-cuda-mlir's own launcher "
                "calls. Use @cuda.jit for it."
            )
        return link.built(
            arch,
            kernel.targetoptions["shared_memory_carveout"],
            array_fields=signatures.ARRAY_FIELDS,
            stride_units=signatures.stride_units(argument_types),
            is_cooperative=result.metadata.get("use_cooperative", False),
            look_back_states=analyse(function, IR_PACKAGE).look_back_states,
            captured=tuple(result.library.referenced_objects.values()),
        )

    # Under the lock, no other thread's build changes the compiler's state between the identity and the lowering.
    with global_compiler_lock:
        key = freshness.disk_key(identify(kernel, argument_types), kernel)
        if key is None:
            return lower_and_link()
        return cached_kernel(("kernel", key, function.__qualname__, str(arch), takes_words), lower_and_link)


def lower(
    kernel: Any, argument_types: tuple[Any, ...], arch: Arch, *, takes_words: bool = False
) -> tuple[Any, ModuleLink]:
    """The compiler's result, and the link that has taken it over."""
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
        return result, ModuleLink(result.metadata)
