"""Hooks into `@cuda.jit`. A kernel that reaches no wrapper is left exactly as Numba made it."""

import functools
from typing import Any, NoReturn

from cuda.bindings import driver
from cuda.core import ObjectCode
from numba.cuda import dispatcher

from coopbench.primitives.targets import Arch, checked

from .linking import KernelLink, call_sites


def install() -> None:
    """Numba has no hook for the end of a kernel's compilation, so its constructor is wrapped."""
    construct = dispatcher._Kernel.__init__

    @functools.wraps(construct)
    def construct_and_link(kernel: Any, *args: Any, **kwargs: Any) -> None:
        construct(kernel, *args, **kwargs)
        if call_sites(kernel.library):
            _link(kernel)

    dispatcher._Kernel.__init__ = construct_and_link


def _link(kernel: Any) -> None:
    library, name = kernel.library, kernel.py_func.__name__
    cc = library._ensure_cc(None)
    link = KernelLink(library, Arch(10 * cc[0] + cc[1], cc[2]), kernel.launch_bounds)
    cubin, _ = link.cubin()
    library._cubin_cache[cc] = ObjectCode.from_cubin(cubin)
    library.get_lto_ptx = lambda cc=None: link.ptx()
    block, scratch, launch = link.block, link.dynamic_shared_bytes, kernel.launch
    assert block is not None
    opted_in: set[int] = set()

    # Numba's own launch-config specialisation would compile the kernel again for each grid size.
    def guarded_launch(args: Any, griddim: Any, blockdim: Any, stream: Any = 0, sharedmem: int = 0) -> None:
        block.check_launch(blockdim, name)
        if scratch and (device := (function := library.get_cufunc()).device.id) not in opted_in:
            allow_dynamic_shared(function.handle, scratch, device)
            opted_in.add(device)
        launch(args, griddim, blockdim, stream, scratch or sharedmem)

    def refuse_caching() -> NoReturn:
        raise ValueError(
            f"{name} has cache=True, but Numba cannot cache a kernel that links C++, as coopbench's wrappers do. "
            "Leave cache=True out: coopbench keeps the linked kernel in its own cache."
        )

    kernel.launch = guarded_launch
    kernel._reduce_states = refuse_caching


def allow_dynamic_shared(kernel_handle: Any, size: int, device: int) -> None:
    attribute = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    checked(driver.cuKernelSetAttribute(attribute, size, kernel_handle, device))
