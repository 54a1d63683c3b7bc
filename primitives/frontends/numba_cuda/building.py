"""Lowers a kernel for a named architecture, with no GPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from numba.cuda import compiler, config, dispatcher, types
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.cudadrv import nvvm

from coopbench.primitives.build import toolchain
from coopbench.primitives.build.identity import identify
from coopbench.primitives.build.kernels import ArrayField, DebugError
from coopbench.primitives.frontends.evidence import LoweredKernel
from coopbench.primitives.machine.targets import Arch

from . import freshness
from .linking import LibraryLink

#: How an array is passed. The first two are its owner and its Python object, which no kernel reads.
ARRAY_FIELDS = (
    ArrayField.ZERO,
    ArrayField.ZERO,
    ArrayField.SIZE,
    ArrayField.ITEM_BYTES,
    ArrayField.ADDRESS,
    ArrayField.SHAPE,
    ArrayField.STRIDES,
)
# Numba's float16 arithmetic has a setup callback, which only warns if there is no nvJitLink.
_FLOAT16_MODULE = "numba.cuda._internal.cuda_fp16"


def lower(kernel: Any, argument_types: tuple[Any, ...], arch: Arch) -> LoweredKernel:
    """As Numba's dispatcher does, but with no GPU and nothing linked yet."""
    function = getattr(kernel, "py_func", kernel)
    options = getattr(kernel, "targetoptions", {})
    is_debug = bool(options.get("debug", config.CUDA_DEBUGINFO_DEFAULT))
    fastmath = options.get("fastmath", False)
    nvvm_options = {"fastmath": fastmath, "opt": 3 if options.get("opt", config.OPT != 0) else 0}
    if is_debug:
        nvvm_options["g"] = None
    toolchain.check(arch)
    with global_compiler_lock, pretend_device(arch):
        freshness.refresh_device_functions(identify(kernel))
        result = compiler.compile_cuda(
            function,
            types.void,
            argument_types,
            debug=is_debug,
            lineinfo=options.get("lineinfo", False),
            fastmath=fastmath,
            nvvm_options=nvvm_options,
            cc=divmod(arch.number, 10),
        )
        library = result.library
        library._entry_name = result.fndesc.llvm_func_name
        compiler.kernel_fixup(library.get_function(library._entry_name), is_debug)
        if options.get("launch_bounds") is not None:
            nvvm.set_launch_bounds(library.get_function(library._entry_name), options["launch_bounds"])
        library._lto = options.get("lto", not is_debug)
        library._max_registers = options.get("max_registers")
        library.needs_cudadevrt = library.use_cooperative
        for file in options.get("link") or ():
            library.add_linking_file(file)
        if any(name in module.globals for module in library.modules for name in dispatcher.reshape_funcs):
            library.add_linking_file(str(Path(dispatcher.__file__).with_name("reshape_funcs.cu")))
        link = LibraryLink(library, options.get("launch_bounds"), function.__name__)
    callbacks = *library._setup_functions, *library._teardown_functions
    fields = {
        "carveout": options.get("shared_memory_carveout"),
        "array_fields": ARRAY_FIELDS,
        "is_cooperative": library.use_cooperative,
        "debug_errors": _debug_errors(result.call_helper) if is_debug else None,
        "captured": tuple(library.referenced_objects.values()),
    }
    has_callbacks = any(callback.__module__ != _FLOAT16_MODULE for callback in callbacks)
    return LoweredKernel(link, has_callbacks, fields, result.fndesc.typemap)


def _debug_errors(call_helper: Any) -> dict[int, DebugError]:
    errors = {}
    for code, (kind, args, location) in call_helper.exceptions.items():
        place = "in function {!r}, file {}, line {}".format(*location) if location else "in the kernel"
        errors[code] = DebugError(kind, tuple(args or ()), place)
    return errors


@contextmanager
def pretend_device(arch: Arch) -> Iterator[None]:
    """Numba asks the driver for the architecture whenever it compiles a device function."""
    real = dispatcher.get_current_device
    dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=divmod(arch.number, 10))
    try:
        yield
    finally:
        dispatcher.get_current_device = real
