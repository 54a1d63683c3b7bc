"""Builds a CUB peer as a shared library with nvcc, and runs it on tensors.

Its source defines `run(scratch, bytes, ..., stream)`. With no scratch, a call only says how much it needs.
"""

import ctypes
import hashlib
import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from coopbench.results import paths


def build(source: Path, macros: Iterable[str], arch: str, cub_version: object, *more_options: str) -> Path:
    """The library stays beside the compile cache."""
    options = ["-O3", "-std=c++17", f"-arch={arch}", "-shared", "-Xcompiler=-fPIC", *(f"-D{each}" for each in macros)]
    name = hashlib.sha256(repr((source.read_text(), options, cub_version)).encode()).hexdigest()
    path = paths.cache_dir().with_name("peers") / f"{name}.so"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["nvcc", *options, *more_options, "-o", path, source], check=True)
    return path


def runner(library: Path, *arguments: Any) -> Callable[[], None]:
    """It runs on PyTorch's current stream, with scratch that is made beforehand. Tensors are passed as pointers."""
    import torch

    function = ctypes.CDLL(str(library)).run
    size = ctypes.c_size_t()

    def call(scratch: int) -> None:
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        passed = [ctypes.c_void_p(each.data_ptr()) if torch.is_tensor(each) else each for each in arguments]
        if status := function(ctypes.c_void_p(scratch), ctypes.byref(size), *passed, stream):
            raise RuntimeError(f"{library.name} gave CUDA runtime error {status}")

    call(0)
    scratch = torch.empty(max(size.value, 1), dtype=torch.uint8, device="cuda")
    return lambda: call(scratch.data_ptr())
