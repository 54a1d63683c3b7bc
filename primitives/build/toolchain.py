"""Finds the compiler, the linker and the headers, and says which versions they are."""

import contextlib
import functools
import re
from collections.abc import Callable
from pathlib import Path

from coopbench.primitives.targets import Arch, checked

INSTALL = 'pip install "cuda-toolkit[cccl,cudart,nvrtc,nvvm,nvjitlink]"'
LABELS = {"cub": "CUB", "nvrtc": "compiler (NVRTC)"}
OWN_HEADERS = Path(__file__).parent.parent / "include"

Version = tuple[int, ...]


class ToolchainError(RuntimeError):
    """A part of the CUDA toolkit is missing, or does not suit the others."""


@functools.cache
def header_dir(library: str) -> Path:
    from cuda.pathfinder import find_nvidia_header_directory

    found = find_nvidia_header_directory(library)
    if found is None:
        raise ToolchainError(f"the {library} headers were not found. Run: {INSTALL}")
    return Path(found)


def include_dirs() -> list[str]:
    return [str(OWN_HEADERS), str(header_dir("cccl")), str(header_dir("cudart"))]


@functools.cache
def cub_version() -> Version:
    (digits,) = re.findall(r"#define CUB_VERSION (\d+)", (header_dir("cccl") / "cub/version.cuh").read_text())
    return int(digits) // 100000, int(digits) // 100 % 1000, int(digits) % 100


def _library_version(name: str, ask: Callable[[], Version]) -> Version:
    try:
        return tuple(ask())
    except RuntimeError as error:
        raise ToolchainError(f"{name} could not be loaded. Run: {INSTALL}") from error


@functools.cache
def nvrtc_version() -> Version:
    from cuda.bindings import nvrtc

    return _library_version("NVRTC", lambda: checked(nvrtc.nvrtcVersion()))


@functools.cache
def linker_version() -> Version:
    from cuda.bindings import nvjitlink

    return _library_version("nvJitLink", nvjitlink.version)


def dotted(version: Version) -> str:
    return ".".join(map(str, version))


def found_versions() -> dict[str, str]:
    """The versions that decide what a configuration compiles to, as far as they are installed."""
    found = {}
    for tool, version in (("cub", cub_version), ("nvrtc", nvrtc_version)):
        with contextlib.suppress(ToolchainError):
            found[tool] = dotted(version())
    return found


@functools.cache
def supported_archs() -> list[int]:
    from cuda.bindings import nvrtc

    nvrtc_version()
    return [number for number in checked(nvrtc.nvrtcGetSupportedArchs()) if number >= 75]


def check_linker() -> None:
    if linker_version() < nvrtc_version():
        linker, compiler = dotted(linker_version()), dotted(nvrtc_version())
        raise ToolchainError(
            f"the linker (nvJitLink {linker}) is older than the compiler (NVRTC {compiler}) and cannot read "
            f'its output. Run: pip install "cuda-toolkit[cccl,cudart,nvrtc,nvvm,nvjitlink]=={compiler}.*"'
        )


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
    if arch.number not in supported_archs():
        known = ", ".join(f"sm_{number}" for number in supported_archs())
        raise ValueError(f"NVRTC {dotted(nvrtc_version())} cannot build for {arch}. Use one of {known}.")
