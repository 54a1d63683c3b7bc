"""Says which versions the compilers, the linker and the headers are, and whether they work together."""

import contextlib
import ctypes
import functools
import re
from pathlib import Path

from coopbench.primitives.machine import toolkit
from coopbench.primitives.machine.targets import OLDEST, Arch
from coopbench.primitives.machine.toolkit import ToolchainError as ToolchainError
from coopbench.primitives.machine.toolkit import Version
from coopbench.primitives.machine.toolkit import dotted as dotted
from coopbench.primitives.machine.toolkit import header_dir as header_dir

LABELS = {"cub": "CUB", "nvrtc": "compiler (NVRTC)"}
OWN_HEADERS = Path(__file__).parent.parent / "include"
OLDEST_TOOLKIT = (12, 4)

_EMPTY_NVVM_MODULE = b"""
target triple = "nvptx64-nvidia-cuda"
target datalayout = "e-p:64:64:64-i1:8:8-i8:8:8-i16:16:16-i32:32:32-i64:64:64-i128:128:128-f32:32:32-f64:64:64-\
v16:16:16-v32:32:32-v64:64:64-v128:128:128-n16:32:64"
!nvvmir.version = !{!0}
!0 = !{i32 2, i32 0}
"""


def include_dirs() -> list[str]:
    return [str(OWN_HEADERS), str(header_dir("cccl")), str(header_dir("cudart"))]


@functools.cache
def cub_version() -> Version:
    (digits,) = re.findall(r"#define CUB_VERSION (\d+)", (header_dir("cccl") / "cub/version.cuh").read_text())
    return int(digits) // 100000, int(digits) // 100 % 1000, int(digits) % 100


@functools.cache
def nvrtc_version() -> Version:
    return toolkit.library_version("nvrtc")


@functools.cache
def linker_version() -> Version:
    return toolkit.library_version("nvJitLink")


@functools.cache
def nvvm_version() -> Version:
    """The toolkit release of Numba's NVVM. It says that only at the top of its PTX: its own version is always 2.0."""
    from cuda.bindings import nvvm

    toolkit.library("nvvm")
    program = nvvm.create_program()
    try:
        nvvm.add_module_to_program(program, _EMPTY_NVVM_MODULE, len(_EMPTY_NVVM_MODULE), "empty")
        nvvm.compile_program(program, 0, [])
        ptx = bytearray(nvvm.get_compiled_result_size(program))
        nvvm.get_compiled_result(program, ptx)
    finally:
        nvvm.destroy_program(program)
    ((major, minor),) = re.findall(rb"release (\d+)\.(\d+)", ptx)
    return int(major), int(minor)


def found_versions() -> dict[str, str]:
    """The versions that decide what a configuration compiles to, as far as they are installed."""
    found = {}
    for tool, version in (("cub", cub_version), ("nvrtc", nvrtc_version)):
        with contextlib.suppress(ToolchainError):
            found[tool] = dotted(version())
    return found


@functools.cache
def nvrtc_archs() -> list[int]:
    nvrtc, count = toolkit.library("nvrtc"), ctypes.c_int()
    nvrtc.nvrtcGetNumSupportedArchs(ctypes.byref(count))
    numbers = (ctypes.c_int * count.value)()
    nvrtc.nvrtcGetSupportedArchs(numbers)
    return list(numbers)


def check_linker() -> None:
    """The linker reads the output of both compilers, NVRTC and Numba's NVVM, unless one is newer than it."""
    linker = linker_version()

    def too_old(compiler: str, version: Version, remedy: str) -> ToolchainError:
        return ToolchainError(
            f"the linker (nvJitLink {dotted(linker)}) is older than the compiler ({compiler} {dotted(version)}) "
            f"and cannot read its output. Run: {remedy}"
        )

    if nvrtc_version() < OLDEST_TOOLKIT:
        raise ToolchainError(
            f"NVRTC {dotted(nvrtc_version())} is too old; {dotted(OLDEST_TOOLKIT)} is needed. "
            f"Run: {toolkit.install_command(OLDEST_TOOLKIT)}"
        )
    if linker < nvrtc_version():
        raise too_old("NVRTC", nvrtc_version(), toolkit.install_command(nvrtc_version()))
    if linker < nvvm_version():
        if toolkit.wheel_file("nvvm"):
            # PyTorch pins the linker and has no use for NVVM, so NVVM is the one to change.
            raise too_old("NVVM", nvvm_version(), toolkit.install_command(linker, "nvvm"))
        raise too_old("NVVM", nvvm_version(), toolkit.reinstall_command(linker[0]))


def check_cub() -> None:
    if cub_version() < (3, 0):
        raise ToolchainError(
            f"CUB {dotted(cub_version())} in {header_dir('cccl')} is too old; 3.0 is needed. "
            'Run: pip install "nvidia-cuda-cccl>=13"'
        )


def check(arch: Arch) -> None:
    """Raise unless the installed tools can build for `arch`."""
    include_dirs()
    check_cub()
    check_linker()
    if arch.number not in nvrtc_archs():
        known = ", ".join(f"sm_{number}" for number in nvrtc_archs() if number >= OLDEST.number)
        raise ValueError(f"NVRTC {dotted(nvrtc_version())} cannot build for {arch}. Use one of {known}.")
