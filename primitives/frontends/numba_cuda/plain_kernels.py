"""Hooks into `@cuda.jit`. A kernel that reaches no wrapper is left exactly as Numba made it."""

import functools
from typing import Any, NoReturn

from cuda.bindings import driver
from cuda.core import ObjectCode
from numba.cuda import dispatcher

from coopbench.primitives.frontends.analysis.plain_launches import PlainLaunchCheck
from coopbench.primitives.machine.targets import Arch, checked, start_driver

from . import IR_PACKAGE
from .linking import LibraryLink, call_sites


def install() -> None:
    """Numba has no hook for the end of a kernel's compilation, so its constructor is wrapped."""
    construct = dispatcher._Kernel.__init__

    @functools.wraps(construct)
    def construct_and_link(kernel: Any, *args: Any, **kwargs: Any) -> None:
        construct(kernel, *args, **kwargs)
        if call_sites(kernel.library):
            start_driver()  # This raises if the driver is too old for the toolkit.
            take_over(kernel)

    dispatcher._Kernel.__init__ = construct_and_link


def take_over(kernel: Any) -> None:
    """Link the kernel with its shims for whichever GPU Numba loads it on, and guard its launches."""
    library = kernel.library
    name = kernel.py_func.__name__
    link = LibraryLink(library, kernel.launch_bounds)

    def arch_for(cc: tuple[Any, ...] | None) -> Arch:
        major, minor, *suffix = library._ensure_cc(cc)
        return Arch(10 * major + minor, *suffix)

    @functools.cache
    def cubin_for(arch: Arch) -> Any:
        cubin, _ = link.cubin(arch)
        return ObjectCode.from_cubin(cubin.image)

    library.get_cubin = lambda cc=None: cubin_for(arch_for(cc))
    library.get_lto_ptx = lambda cc=None: link.ptx(arch_for(cc))
    library.get_cubin()
    scratch_bytes = link.scratch_bytes(arch_for(None))
    check_arguments = PlainLaunchCheck(kernel.py_func, IR_PACKAGE)
    launch = kernel.launch
    opted_in: set[int] = set()

    # Numba's own launch-config specialisation would compile the kernel again for each grid size.
    def guarded_launch(args: Any, griddim: Any, blockdim: Any, stream: Any = 0, sharedmem: int = 0) -> None:
        link.check_launch(name, griddim, blockdim)
        check_arguments(griddim, blockdim, args)
        if scratch_bytes and (device := (function := library.get_cufunc()).device.id) not in opted_in:
            limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            checked(driver.cuKernelSetAttribute(limit, scratch_bytes, function.handle, device))
            opted_in.add(device)
        launch(args, griddim, blockdim, stream, scratch_bytes or sharedmem)

    def refuse_caching() -> NoReturn:
        raise ValueError(
            f"{name} has cache=True, but Numba cannot cache a kernel that links C++, as coopbench's wrappers do. "
            "Use @cb.jit, which has a cache of its own, or leave cache=True out."
        )

    kernel.launch = guarded_launch
    kernel._reduce_states = refuse_caching
