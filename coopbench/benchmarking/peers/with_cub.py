"""CUB's device-wide algorithms with their own tuning. They have a host side, so nvcc builds them."""

import ctypes
import functools
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from coopbench.benchmarking.arrays import Allocation, GpuArray
from coopbench.benchmarking.entrants import Assignment, Entrant, UnsuitedError
from coopbench.primitives.build.cache import cached
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Arch

_SOURCE = Path(__file__).with_name("device_wide.cu")
_POINTERS = ("x", "out", "positions", "indices", "offsets", "flags", "count")


@functools.cache
def version() -> dict[str, str]:
    banner = subprocess.run(["nvcc", "--version"], capture_output=True, text=True, check=True).stdout
    return {"nvcc": "".join(re.findall(r"V(\d[\d.]*)", banner))}


class Algorithm(NamedTuple):
    """One of those in device_wide.cu, such as "DeviceScan".

    Attributes:
        macros: That file's options, such as "PAIRS" or "K=50".
        headers: The folder of another CUB than that of nvcc.
    """

    name: str
    item: ItemType
    macros: tuple[str, ...] = ()
    headers: Path | None = None


@functools.cache
def library(algorithm: Algorithm, arch: Arch) -> Any:
    name, item, macros, headers = algorithm
    # All of cub.cuh would take twice as long to build.
    header = re.sub(r"\B(?=[A-Z])", "_", name.removesuffix("ByKey").replace("TopK", "Topk")).lower()
    options = [f"-DCOOPBENCH_{each}" for each in (f"ITEM={item.cpp}", f'HEADER="cub/device/{header}.cuh"', *macros)]
    options += [f"-D{name.upper()}", *([f"-I{headers}"] if headers else [])]
    command = ["nvcc", "-O3", "-std=c++17", f"-arch={arch.name}", "-shared", "-Xcompiler=-fPIC", *options]
    cub_version = headers and (headers / "cub/version.cuh").read_text()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "peer.so")

        def build() -> bytes:
            if (run := subprocess.run([*command, "-o", path, _SOURCE], capture_output=True, text=True)).returncode:
                raise RuntimeError(f"nvcc failed: {run.stderr}")
            return path.read_bytes()

        path.write_bytes(cached(("peer", _SOURCE.read_text(), command, version(), cub_version), build))
        return ctypes.CDLL(str(path))


class Runner:
    """Runs an algorithm on data of one size. Its first call allocates the scratch, which is then kept."""

    def __init__(self, algorithm: Algorithm, arch: Arch) -> None:
        self._run = library(algorithm, arch).run
        self._scratch: Allocation | None = None
        self._bytes = ctypes.c_size_t()

    def __call__(self, items: int, rows: int = 1, k: int = 0, stream: int = 0, **addresses: int) -> None:
        """The addresses have the names of the pointers in device_wide.cu."""
        pointers = (ctypes.c_void_p(addresses.get(name)) for name in _POINTERS)
        arguments = ctypes.byref(self._bytes), *pointers, items, rows, k, ctypes.c_void_p(stream)
        if self._scratch is None:
            _check(self._run(None, *arguments))
            self._scratch = Allocation(self._bytes.value)
        _check(self._run(ctypes.c_void_p(self._scratch.address), *arguments))


def entrants(assignment: Assignment) -> list[Entrant]:
    """The rows' offsets and the indices to sort are made beforehand, and are not timed."""
    if assignment.work.cub is None:
        raise UnsuitedError(f"it has no device-wide {assignment.name} of rows")
    x, outputs = assignment.x, assignment.outputs
    rows, width = x.shape
    has_pairs = len(outputs) > 1
    offsets = GpuArray.of_host(np.arange(rows + 1, dtype=np.int32) * width)
    positions = GpuArray.of_host(np.broadcast_to(np.arange(width if has_pairs else 0), (rows, width * has_pairs)))

    def entrant(name: str) -> Entrant:
        runner = Runner(Algorithm(name, x.item, ("PAIRS",) if has_pairs else ()), assignment.target.arch)
        given = {"x": x.address, "out": outputs[0].address, "indices": outputs[-1].address}
        return Entrant(
            f"CUB {name}",
            lambda: runner(rows * width, rows, offsets=offsets.address, positions=positions.address, **given),
        )

    for_one_row, for_several = assignment.work.cub
    return list(map(entrant, for_several if rows > 1 else for_one_row))


def _check(status: int) -> None:
    if status:
        raise RuntimeError(f"CUDA runtime error {status}")
