"""Kernels that ship as PTX. The driver compiles one as it loads it, unless `coopbench build` has done so."""

import contextlib

from cuda.core import ObjectCode

from coopbench.primitives.machine.targets import Arch

from . import cache, compiler
from .kernels import BuiltKernel
from .toolchain import ToolchainError

_CUBIN_START = b"\x7fELF"


def assemble(kernel: BuiltKernel, arch: Arch) -> None:
    """Put the cubin of a kernel whose image is PTX into the cache."""
    ptx = kernel.cubin.image
    link = compiler.Link([ObjectCode.from_ptx(ptx)], arch, kernel.name, max_registers=None, prune=False)
    cache.cached(_inputs(ptx, arch), lambda: link.cubin().image)


def quickest_to_load(image: bytes, arch: Arch) -> bytes:
    """A kernel's image, or for PTX, its cubin if the cache has that."""
    if not image.startswith(_CUBIN_START):
        with contextlib.suppress(ToolchainError):
            return cache.load(cache.key_for(_inputs(image, arch))) or image
    return image


def _inputs(ptx: bytes, arch: Arch) -> tuple[object, ...]:
    return "assembled", ptx, str(arch)
