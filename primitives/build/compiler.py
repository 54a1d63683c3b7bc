"""Compiles C++ with NVRTC and links with nvJitLink."""

import contextlib
import ctypes
import functools
import os
import re
import resource
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cuda.core import LinkerOptions, ObjectCode, ProgramOptions

from coopbench.primitives.machine import toolkit
from coopbench.primitives.machine.targets import Arch

from . import toolchain
from .cache import cached
from .calls import BATCHED_REDUCE_MACRO
from .headers import CppSource
from .kernels import Cubin
from .libraries import Linker, NvrtcProgram

# CUB 3.5 outgrows the default 256 MiB, and NVRTC then quietly parses the headers again for every source.
_PCH_HEAP_BYTES = 1 << 30
# CUB 3.5's precompiled header takes about 350 MiB on disk.
_PCH_FILE_BYTES = 512 << 20
# Older releases refuse the options for these features.
_FIRST_NVRTC_WITH_PCH = (12, 8)
_FIRST_NVRTC_WITH_CACHE = (12, 9)


class BuildError(RuntimeError):
    """A kernel could not be compiled or linked. The compiler's whole log is the error's cause."""


def compile_source(source: str, arch: Arch) -> Any:
    """LTO-IR for C++ that may include coopbench.cuh."""
    ltoir = cached(("ltoir", source, str(arch)), lambda: _compile_shims(source, arch))
    return ObjectCode.from_ltoir(ltoir, name="coopbench_shims")


def compile_user_source(source: CppSource, name: str, macro: str, arch: Arch) -> Any:
    def build() -> bytes:
        return _run_nvrtc(source.text, arch, name=name, define_macro=macro, device_as_default_execution_space=True)

    headers = source.own_headers()
    ltoir = build() if headers is None else cached(("user", source.text, headers, macro, str(arch)), build)
    return ObjectCode.from_ltoir(ltoir, name=name)


def evaluate_constants(prelude: str, expressions: Sequence[str], arch: Arch) -> list[int]:
    """The values that C++ constant expressions have when they are compiled for `arch`. Each must fit an int."""
    variables = [f"__device__ int coopbench_{index} = {each};" for index, each in enumerate(expressions)]
    source = "\n".join([prelude, *variables])

    def build() -> bytes:
        ltoir = _run_nvrtc(source, arch, name="coopbench_constants.cu", device_as_default_execution_space=True)
        return Link([ObjectCode.from_ltoir(ltoir)], arch, "", None, prune=False).ptx().encode()

    ptx = cached(("constants", source, str(arch)), build).decode()
    # PTX gives no initial value for a variable that is zero.
    values = dict(re.findall(r"\bcoopbench_(\d+)(?: = (-?\d+))?;", ptx))
    return [int(values[str(index)] or 0) for index in range(len(expressions))]


def precompile_headers(arch: Arch) -> None:
    """This only saves time later. If it fails, so will the builds that follow, and they report why."""
    with contextlib.suppress(BuildError, OSError):
        _compile_shims("#include <coopbench.cuh>\nnamespace warm {}\n", arch)


def _compile_shims(source: str, arch: Arch) -> bytes:
    # Forked workers share the plain header that they inherit. One with macros is each process's own to write.
    folder = _pch_dir(os.getpid() if source.startswith("#define") else 0)
    options = {"pch": True, "pch_dir": folder.name, "pch_messages": False} if folder else {}
    if BATCHED_REDUCE_MACRO in source:
        # cub::WarpReduceBatched has a generic lambda, which NVRTC 13.0 would take for host code.
        options["device_as_default_execution_space"] = True
    return _run_nvrtc(source, arch, name="coopbench_shims.cu", **options)


def _run_nvrtc(source: str, arch: Arch, **extra: Any) -> bytes:
    options = ProgramOptions(
        arch=str(arch),
        std="c++17",
        include_path=toolchain.include_dirs(),
        link_time_optimization=True,
        relocatable_device_code=True,
        disable_warnings=True,
        no_cache=toolchain.nvrtc_version() >= _FIRST_NVRTC_WITH_CACHE or None,
        **extra,
    )
    try:
        return bytes(NvrtcProgram(source, "c++", options).compile("ltoir").code)
    except RuntimeError as error:
        raise BuildError(f"NVRTC refused the kernel's C++: {_first_error(error)}") from error


@functools.cache
def _pch_dir(owner: int) -> tempfile.TemporaryDirectory[str] | None:
    """A precompiled header holds addresses, so only the process that made it, and its forks, can use it.

    None if NVRTC is too old for one, or there is no room. NVRTC maps the file into memory, so a disk that fills would
    kill the process.
    """
    if toolchain.nvrtc_version() < _FIRST_NVRTC_WITH_PCH:
        return None
    size_limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        free_bytes = shutil.disk_usage(tempfile.gettempdir()).free
    except OSError:
        # A read-only container may have no temporary folder.
        return None
    if free_bytes < _PCH_FILE_BYTES or 0 <= size_limit < _PCH_FILE_BYTES:
        return None
    if toolkit.library("nvrtc").nvrtcSetPCHHeapSize(ctypes.c_size_t(_PCH_HEAP_BYTES)):
        return None
    return tempfile.TemporaryDirectory(prefix="coopbench-pch-")


@dataclass(frozen=True)
class Link:
    """One kernel's objects. With `prune`, the globals that it does not use go: libcu++ brings hundreds."""

    objects: Sequence[Any]
    arch: Arch
    entry: str
    max_registers: int | None
    prune: bool

    def cubin(self) -> Cubin:
        image, log = self._run(self.objects, "cubin", verbose=True)
        return _with_resources(image, log, self.entry)

    def ptx(self) -> str:
        ptx, _ = self._run([code for code in self.objects if code.code_type == "ltoir"], "ptx", ptx=True)
        return ptx.decode().rstrip("\0")

    def _run(self, objects: Sequence[Any], output: str, **extra: Any) -> tuple[bytes, str]:
        if self.prune:
            extra |= {"kernels_used": self.entry, "optimize_unused_variables": True}
        # With nothing to optimise, as in a debug build that calls no wrapper, the linker refuses the option.
        has_ltoir = any(code.code_type == "ltoir" for code in objects)
        options = LinkerOptions(
            arch=str(self.arch),
            link_time_optimization=has_ltoir or None,
            max_register_count=self.max_registers,
            # The linker's own cache is the driver's, which does not survive a fork. A hit would report no resources.
            no_cache=True,
            **extra,
        )
        try:
            linker = Linker(*objects, options=options)
            return bytes(linker.link(output).code), linker.get_info_log()
        except RuntimeError as error:
            raise BuildError(f"nvJitLink could not link the kernel: {_first_error(error)}") from error


def _with_resources(image: bytes, log: str, entry: str) -> Cubin:
    _, found, report = log.partition(f"Compiling entry function '{entry}'")
    if not found:
        raise BuildError("nvJitLink gave no report of the kernel's registers and memory.")

    def number(pattern: str) -> int:
        return max(map(int, re.findall(pattern, report)), default=0)

    return Cubin(
        image,
        registers=number(r"Used (\d+) registers"),
        static_shared_bytes=number(r"(\d+) bytes smem"),
        local_bytes=number(r"(\d+) bytes (?:stack frame|cumulative stack)"),
        spill_bytes=number(r"(\d+) bytes spill stores"),
    )


def _first_error(error: Exception) -> str:
    lines = str(error).splitlines()
    return next((line for line in lines[1:] if "error" in line.lower()), lines[0]).strip()
