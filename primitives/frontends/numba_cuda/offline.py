"""Builds a kernel for a named architecture, with no GPU."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba.cuda import compiler, dispatcher, types
from numba.cuda.core import sigutils
from numba.cuda.core.compiler_lock import global_compiler_lock

from coopbench.primitives.build import toolchain
from coopbench.primitives.dtypes import ItemType
from coopbench.primitives.targets import Arch

from .linking import KernelLink
from .values import numba_type


@dataclass(frozen=True)
class CompiledKernel:
    """A linked kernel and what it needs.

    Attributes:
        name: The entry point's symbol in the cubin.
        registers: For each thread.
        shared_bytes: For each block, including `dynamic_shared_bytes`, which a launch must ask for.
        local_bytes: Each thread's stack, including `spill_bytes`.
    """

    name: str
    cubin: bytes = field(repr=False)
    registers: int
    shared_bytes: int
    dynamic_shared_bytes: int
    local_bytes: int
    spill_bytes: int
    _block: tuple[int, int, int] | None = field(repr=False)
    _make_ptx: Callable[[], str] = field(repr=False, compare=False)

    @functools.cached_property
    def ptx(self) -> str:
        """The PTX after link-time optimisation. It takes a second link, so it is made on first use."""
        return self._make_ptx()


def compile_kernel(kernel: Any, signature: Any, arch: Arch) -> CompiledKernel:
    function = getattr(kernel, "py_func", kernel)
    options = getattr(kernel, "targetoptions", {})
    if not hasattr(function, "__code__") or options.get("device"):
        raise TypeError(f"compile needs a @cuda.jit kernel or a plain function; got {kernel!r}.")
    arguments, _ = sigutils.normalize_signature(tuple(signature) if isinstance(signature, list) else signature)
    toolchain.check(arch)
    cc = divmod(arch.number, 10)
    with global_compiler_lock, pretend_device(cc):
        library, _ = compiler._compile_pyfunc_with_fixup(
            function,
            types.void(*arguments),
            device=False,
            abi="numba",
            cc=cc,
            **{
                name: options[name]
                for name in ("debug", "lineinfo", "fastmath", "opt", "launch_bounds")
                if name in options
            },
        )
        library._lto = options.get("lto", True)
        library._max_registers = options.get("max_registers")
        library.needs_cudadevrt = library.use_cooperative
        for file in options.get("link") or ():
            library.add_linking_file(file)
        if any(name in module.globals for module in library.modules for name in dispatcher.reshape_funcs):
            library.add_linking_file(str(Path(dispatcher.__file__).with_name("reshape_funcs.cu")))
        link = KernelLink(library, arch, options.get("launch_bounds"))
        cubin, resources = link.cubin()
    dynamic = link.dynamic_shared_bytes
    needs = asdict(resources) | {
        "shared_bytes": resources.shared_bytes + dynamic,
        "dynamic_shared_bytes": dynamic,
    }
    block = link.block.dim if link.block else None
    return CompiledKernel(library._entry_name, cubin, _block=block, _make_ptx=link.ptx, **needs)


@contextmanager
def pretend_device(cc: tuple[int, int]) -> Iterator[None]:
    """Numba asks the driver for the architecture whenever it compiles a device function."""
    real = dispatcher.get_current_device
    dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=cc)
    try:
        yield
    finally:
        dispatcher.get_current_device = real


def argument_type(value: Any) -> Any:
    """The Numba type of a NumPy array or scalar, as a launch would see it on the GPU."""
    item = numba_type(value.dtype)
    if not isinstance(value, np.ndarray):
        return item
    return types.Array(item, value.ndim, "C" if value.flags.c_contiguous else "F" if value.flags.f_contiguous else "A")


def array_type(layout: tuple[ItemType, int, bool] | None) -> Any:
    """The Numba type for an item type, a number of axes and whether it is C-contiguous. None is an integer."""
    return types.Array(numba_type(layout[0].numpy), layout[1], "C" if layout[2] else "A") if layout else types.int64
