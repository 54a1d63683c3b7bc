"""Compiles a kernel's shims. One whose stored knobs the compiler refuses gives way to one with the next best."""

from collections.abc import Sequence
from typing import Any

from coopbench.primitives.machine.targets import Arch

from . import codegen
from .calls import Shim
from .compiler import BuildError, compile_source
from .needs import CallSite


def compile_shims(sites: Sequence[CallSite], arch: Arch, *, dynamic: bool) -> Any:
    """LTO-IR. With `dynamic`, the launch supplies the scratch."""
    try:
        return compile_source(codegen.translation_unit([site.shim for site in sites], dynamic=dynamic), arch)
    except BuildError:
        by_shim = {site.shim: site for site in sites}
        shims = [_accepted_shim(site, arch, dynamic) for site in by_shim.values()]
        return compile_source(codegen.translation_unit(shims, dynamic=dynamic), arch)


def _accepted_shim(site: CallSite, arch: Arch, dynamic: bool) -> Shim:
    if not (error := _refusal(site.shim, arch)):
        return site.shim
    for shim in site.stand_ins():
        # Dynamic scratch has been sized already.
        fits = not dynamic or shim.scratch_bytes <= site.shim.scratch_bytes
        if fits and not _refusal(shim, arch):
            site.note_refusal(error)
            return shim
    raise error


def _refusal(shim: Shim, arch: Arch) -> BuildError | None:
    try:
        compile_source(codegen.translation_unit([shim], dynamic=shim.shares_scratch), arch)
    except BuildError as error:
        return error
    return None
