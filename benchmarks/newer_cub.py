"""CUB 3.6 as a peer, on float32 tensors. It needs nvcc, and the headers that `pip install cuda-cccl==1.2.1` brings."""

import ctypes
import hashlib
import importlib.metadata
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from coopbench.results import paths

SOURCE = Path(__file__).with_suffix(".cu")
WIDEST_BATCHED_ROW = 1 << 21


class Algorithm(NamedTuple):
    header: str
    macros: tuple[str, ...]


SORT = Algorithm("device_radix_sort", ("SORT",))
REPEATABLE_SCAN = Algorithm("device_scan", ("REPEATABLE_SCAN",))


def topk_algorithms(rows: int, width: int, k: int, is_sorted: bool) -> list[Algorithm]:
    """Those that take this call. DeviceTopK takes one row, and does not sort."""
    found = [Algorithm("device_topk", ("TOPK",))] if rows == 1 and not is_sorted else []
    if width <= WIDEST_BATCHED_ROW:
        order = "sorted" if is_sorted else "unsorted"
        found.append(Algorithm("device_batched_topk", (f"ROW_WIDTH={width}", f"KEPT={k}", f"ORDER={order}")))
    return found


def build(algorithm: Algorithm, arch: str) -> Path:
    """The shared library, which stays beside the compile cache."""
    cccl = importlib.metadata.distribution("cuda-cccl")
    options = ["-O3", "-std=c++17", f"-arch={arch}", "-shared", "-Xcompiler=-fPIC"]
    options += [f"-D{macro}" for macro in (f'HEADER="cub/device/{algorithm.header}.cuh"', *algorithm.macros)]
    name = hashlib.sha256(repr((SOURCE.read_text(), options, cccl.version)).encode()).hexdigest()
    path = paths.cache_dir().with_name("peers") / f"{name}.so"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        headers = cccl.locate_file("cuda/cccl/headers/include")
        subprocess.run(["nvcc", *options, f"-I{headers}", "-o", path, SOURCE], check=True)
    return path


def runner(library: Path, x: Any, out: Any, indices: Any) -> Callable[[], None]:
    """For matrices. It runs on PyTorch's current stream, with scratch that is made beforehand."""
    import torch

    function = ctypes.CDLL(str(library)).run
    size = ctypes.c_size_t()
    arrays = [ctypes.c_void_p(array.data_ptr()) for array in (x, out, indices)]

    def call(scratch: int) -> None:
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        if status := function(ctypes.c_void_p(scratch), ctypes.byref(size), *arrays, *x.shape, out.shape[1], stream):
            raise RuntimeError(f"CUDA runtime error {status}")

    call(0)
    scratch = torch.empty(max(size.value, 1), dtype=torch.uint8, device="cuda")
    return lambda: call(scratch.data_ptr())
