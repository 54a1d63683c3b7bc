"""`coopbench doctor`."""

import importlib.metadata
import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import typer

from coopbench.api import compile
from coopbench.primitives import block, frontends
from coopbench.primitives.build import toolchain
from coopbench.primitives.items.dtypes import INT32
from coopbench.primitives.machine import toolkit
from coopbench.primitives.machine.targets import NoGpuError, current_gpu, driver_version, find_target
from coopbench.results import paths
from coopbench.results.tables import read_table
from coopbench.results.writing import check_can_write_in

# What a program that imports PyTorch first would do. The cache is empty, so that the compiler and linker really run.
_BUILD_AFTER_TORCH = """
import sys
try:
    import torch
    from coopbench.cli.doctor import _build
    print(f"{torch.__version__}; with it imported first, {_build()}")
except Exception as error:
    sys.exit(f"with PyTorch imported first: {' '.join(str(error).split())}")
"""


class _AbsentError(Exception):
    """Something is missing that not every program needs."""


def _driver() -> str:
    try:
        version = driver_version()
    except RuntimeError:
        raise NoGpuError("not found. Install an NVIDIA driver to run kernels; building works without one.") from None
    toolkit.check_driver(version)
    return f"supports CUDA {toolchain.dotted(version)}"


def _gpu() -> str:
    try:
        gpu = current_gpu()
    except NoGpuError as error:
        raise NoGpuError(f"none ({error}). Name a target with --arch or COOPBENCH_ARCH.") from None
    return f"{gpu.gpu} ({gpu.arch})"


def _compilers() -> str:
    return f"NVRTC {toolchain.dotted(toolchain.nvrtc_version())}, NVVM {toolchain.dotted(toolchain.nvvm_version())}"


def _linker() -> str:
    toolchain.check_linker()
    return f"nvJitLink {toolchain.dotted(toolchain.linker_version())}"


def _cub() -> str:
    toolchain.check_cub()
    return f"{toolchain.dotted(toolchain.cub_version())} in {toolchain.header_dir('cccl')}"


def _numba() -> str:
    if not frontends.is_installed(frontends.NUMBA_CUDA):
        missing = f"not installed, and cb.ops and the simulator need it. Run: {frontends.INSTALL[frontends.NUMBA_CUDA]}"
        raise _AbsentError(missing) if frontends.is_installed(frontends.MLIR) else RuntimeError(missing)
    return _loaded(frontends.NUMBA_CUDA, "numba", "numpy")


def _mlir() -> str:
    if not frontends.is_installed(frontends.MLIR):
        raise _AbsentError(f"not installed. For kernels of that compiler, run: {frontends.INSTALL[frontends.MLIR]}")
    return _loaded(frontends.MLIR, "numpy")


def _loaded(compiler: str, *others: str) -> str:
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in (compiler, *others))
    try:
        frontends.load(compiler)
    except (ImportError, AttributeError) as error:
        raise RuntimeError(f"{versions} do not load ({error}). Run: {frontends.INSTALL[compiler]}") from None
    return versions


def _folders() -> str:
    # The locks share the cache's default folder. One that `COOPBENCH_CACHE` names may be read-only.
    for folder in (paths.data_dir(), paths.locks_dir()):
        check_can_write_in(folder, "Set COOPBENCH_HOME to a folder of yours.")
        folder.mkdir(parents=True, exist_ok=True)
    return f"{paths.data_dir()} for tables and records, {paths.cache_dir()} for the cache"


def _tables() -> str:
    found = [path for folder in (paths.tables_dir(), paths.SHIPPED_TABLES) for path in sorted(folder.glob("*.json"))]
    return ", ".join(f"{path.stem} ({len(read_table(path))} entries)" for path in found) or "none"


def _build() -> str:
    target = find_target()
    arch = target.arch.name if target else "sm_80"
    scan = block.inclusive_sum(INT32, arch=arch)

    def kernel(items: Any) -> None:
        items[0] = scan(items[1])

    compilers = list(filter(_does_load, (frontends.NUMBA_CUDA, frontends.MLIR)))
    if not compilers:
        raise RuntimeError("no compiler loads. See above.")
    for compiler in compilers:
        compile(frontends.load(compiler).cuda.jit(kernel), "void(int32[::1])", arch=arch)
    return f"a block scan builds for {arch} under {' and '.join(compilers)}"


def _does_load(compiler: str) -> bool:
    try:
        frontends.load(compiler)
    except (ImportError, AttributeError):
        return False
    return True


def _torch() -> str:
    """PyTorch loads CUDA libraries of its own as it is imported, so this takes a new process."""
    if not importlib.util.find_spec("torch"):
        raise _AbsentError("not installed.")
    with tempfile.TemporaryDirectory() as cache:
        variables = os.environ | {"COOPBENCH_CACHE": cache, "PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-P", "-c", _BUILD_AFTER_TORCH]
        run = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    if run.returncode < 0:
        raise RuntimeError(f"with PyTorch imported first, a build crashes: {signal.strsignal(-run.returncode)}.")
    if run.returncode:
        raise RuntimeError(run.stderr.strip().rpartition("\n")[2])
    return run.stdout.strip().rpartition("\n")[2]


_CHECKS: dict[str, Callable[[], str]] = {
    "driver": _driver,
    "GPU": _gpu,
    "compiler": _compilers,
    "linker": _linker,
    "CUB": _cub,
    "Numba": _numba,
    "MLIR": _mlir,
    "folders": _folders,
    "tables": _tables,
    "build": _build,
    "PyTorch": _torch,
}


def doctor() -> None:
    """Check the driver, the GPU, the toolkit and PyTorch, and say what to fix. Having no GPU is not a failure."""
    failed = False
    for name, check in _CHECKS.items():
        try:
            mark = "ok"
            finding = check()
        except (NoGpuError, _AbsentError) as error:
            mark = "note"
            finding = str(error)
        except Exception as error:  # A broken install can raise anything, and the other checks should still run.
            mark = "FIX"
            finding = str(error)
            failed = True
        print(f"{mark:4}  {name:8}  {finding}")
    raise typer.Exit(int(failed))
