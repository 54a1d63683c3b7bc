"""Chooses the one CUDA toolkit that this process builds with, and loads its libraries.

An environment may hold the wheels of two toolkits, as when PyTorch has brought CUDA 12. cuda.pathfinder looks for each
library by itself and takes any that is loaded, so it would mix the two. Here, the toolkit is the one that has NVVM,
which PyTorch never brings. Only what that toolkit's wheels lack is left to cuda.pathfinder.
"""

import ctypes
import functools
import os
import sys
from pathlib import Path
from typing import NamedTuple

Version = tuple[int, ...]


class ToolchainError(RuntimeError):
    """A part of the CUDA toolkit is missing, or does not suit the others or the driver."""


class _WheelFile(NamedTuple):
    """The wheel that has a part, and the part's path under `nvidia/`."""

    wheel: str
    path: str


# CUDA 12 comes with CUB 2.8, parts of which NVRTC cannot compile.
_CCCL = _WheelFile("nvidia-cuda-cccl", "cu13/include/cccl/cub/version.cuh")
# For each major version of CUDA. The libraries and headers have the names that cuda.pathfinder knows them by.
_PARTS = {
    13: {
        "nvrtc": _WheelFile("nvidia-cuda-nvrtc", "cu13/lib/libnvrtc.so.13"),
        "nvJitLink": _WheelFile("nvidia-nvjitlink", "cu13/lib/libnvJitLink.so.13"),
        "nvvm": _WheelFile("nvidia-nvvm", "cu13/lib/libnvvm.so.4"),
        "libdevice": _WheelFile("nvidia-nvvm", "cu13/nvvm/libdevice/libdevice.10.bc"),
        "cudart": _WheelFile("nvidia-cuda-runtime", "cu13/include/cuda_runtime.h"),
        "cudadevrt": _WheelFile("nvidia-cuda-runtime", "cu13/lib/libcudadevrt.a"),
        "cccl": _CCCL,
    },
    12: {
        "nvrtc": _WheelFile("nvidia-cuda-nvrtc-cu12", "cuda_nvrtc/lib/libnvrtc.so.12"),
        "nvJitLink": _WheelFile("nvidia-nvjitlink-cu12", "nvjitlink/lib/libnvJitLink.so.12"),
        "nvvm": _WheelFile("nvidia-cuda-nvcc-cu12", "cuda_nvcc/nvvm/lib64/libnvvm.so"),
        "libdevice": _WheelFile("nvidia-cuda-nvcc-cu12", "cuda_nvcc/nvvm/libdevice/libdevice.10.bc"),
        "cudart": _WheelFile("nvidia-cuda-runtime-cu12", "cuda_runtime/include/cuda_runtime.h"),
        "cudadevrt": _WheelFile("nvidia-cuda-runtime-cu12", "cuda_runtime/lib/libcudadevrt.a"),
        "cccl": _CCCL,
    },
}
_COMPILING_PARTS = "nvrtc", "nvvm", "nvJitLink", "cudart"


@functools.cache
def _wheels_major() -> int | None:
    """The CUDA version of the chosen wheels. None if no wheel has NVVM, as with a system's or conda's toolkit."""
    nvvms = {major: path for major in _PARTS if (path := _find(major, "nvvm"))}
    if len(nvvms) < 2:
        return next(iter(nvvms), None)
    # Numba keeps to the first NVVM that it has loaded.
    loaded = (major for major, path in nvvms.items() if _is_loaded(path))
    return next(loaded, _bindings_major())


def wheel_file(part: str) -> Path | None:
    """A part of the toolkit, if its wheels have it."""
    major = _wheels_major()
    return _find(major, part) if major else None


def has_rival() -> bool:
    """Whether there are also wheels of another toolkit than the chosen one."""
    chosen = _wheels_major()
    return bool(chosen) and any(_find(major, part) for major in _PARTS.keys() - {chosen} for part in _COMPILING_PARTS)


@functools.cache
def library(name: str) -> ctypes.CDLL:
    """Loads "nvrtc", "nvJitLink" or "nvvm". cuda.bindings then takes this one too, unless it has met another."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    try:
        if path := wheel_file(name):
            # NVRTC asks for its builtins by name alone, and in some wheels it does not look beside itself.
            for builtins in path.parent.glob(f"lib{name}-builtins.so.*"):
                ctypes.CDLL(str(builtins))
            return ctypes.CDLL(str(path), os.RTLD_GLOBAL)
        return ctypes.CDLL(load_nvidia_dynamic_lib(name).abs_path)
    except (OSError, RuntimeError) as error:
        raise ToolchainError(f"the {name} library could not be loaded. Run: {reinstall_command()}") from error


def library_version(name: str) -> Version:
    """Of "nvrtc" or "nvJitLink"."""
    major, minor = ctypes.c_int(), ctypes.c_int()
    # nvJitLink has had this function since 12.3.
    ask = getattr(library(name), f"{name}Version", None)
    if ask is None or ask(ctypes.byref(major), ctypes.byref(minor)):
        raise ToolchainError(f"the {name} library is too old to give its version. Run: {reinstall_command()}")
    return major.value, minor.value


@functools.cache
def header_dir(name: str) -> Path:
    """Of "cudart" or "cccl"."""
    from cuda.pathfinder import find_nvidia_header_directory

    if header := wheel_file(name):
        return header.parent.parent if name == "cccl" else header.parent
    if found := find_nvidia_header_directory(name):
        return Path(found)
    raise ToolchainError(f"the {name} headers were not found. Run: {reinstall_command()}")


def check_driver(supported: Version) -> None:
    """Raise unless a driver that supports this CUDA can run what the toolkit builds. Minor versions do not matter."""
    major = supported[0]
    if major >= max(_PARTS):
        return
    needed = max(_bindings_major(), library_version("nvrtc")[0])
    if major < needed:
        problem = f"the NVIDIA driver supports CUDA {dotted(supported)}, but coopbench is installed for CUDA {needed}."
        if major not in _PARTS:
            raise ToolchainError(f"{problem} Update the driver.")
        raise ToolchainError(f"{problem} Update the driver, or run: {reinstall_command(major)}")


def install_command(release: Version, *parts: str) -> str:
    """The command that installs some parts of a release, such as (12, 8), or all that compile."""
    wheels = _PARTS[release[0]]
    return "pip install " + " ".join(
        f'"{wheels[part].wheel}=={dotted(release)}.*"' for part in parts or _COMPILING_PARTS
    )


def reinstall_command(major: int | None = None) -> str:
    """The command that installs a whole toolkit. It keeps to the release of any NVRTC wheel, which PyTorch may pin."""
    import importlib.metadata

    major = major or _wheels_major() or _bindings_major()
    try:
        release = tuple(map(int, importlib.metadata.version(_PARTS[major]["nvrtc"].wheel).split(".")[:2]))
    except importlib.metadata.PackageNotFoundError:
        release = (major,)
    return f'{install_command(release)} "{_CCCL.wheel}>=13" "cuda-bindings=={major}.*"'


def dotted(version: Version) -> str:
    return ".".join(map(str, version))


@functools.cache
def _find(major: int, part: str) -> Path | None:
    paths = (Path(folder, "nvidia", _PARTS[major][part].path) for folder in sys.path)
    # Unlike `Path.is_file`, this does not raise for a folder that the user may not read.
    return next((path.absolute() for path in paths if os.path.isfile(path)), None)  # noqa: PTH113


def _is_loaded(path: Path) -> bool:
    try:
        ctypes.CDLL(str(path), os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def _bindings_major() -> int:
    import cuda.bindings

    return int(cuda.bindings.__version__.partition(".")[0])
