"""CUB's device-wide algorithms with their own tuning. They have a host side, so nvcc builds them."""

import ctypes
import functools
import re
import subprocess
import tempfile
import weakref
from pathlib import Path
from typing import Any

import numpy as np
from cuda.bindings import driver

from coopbench.benchmarking.entrants import Assignment, Entrant, UnsuitedError
from coopbench.primitives.build.cache import cached
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.machine.targets import Arch, checked
from coopbench.tuning.measure.instruments import allocate, upload

_SOURCE = Path(__file__).with_name("device_wide.cu")


@functools.cache
def version() -> dict[str, str]:
    banner = subprocess.run(["nvcc", "--version"], capture_output=True, text=True, check=True).stdout
    return {"nvcc": "".join(re.findall(r"V(\d[\d.]*)", banner))}


@functools.cache
def library(algorithm: str, item: ItemType, arch: Arch, *, pairs: bool) -> Any:
    macros = [f"-D{algorithm.upper()}", f"-DCOOPBENCH_ITEM={item.cpp}", f"-DCOOPBENCH_PAIRS={int(pairs)}"]
    # All of cub.cuh would take twice as long to build.
    header = re.sub(r"\B(?=[A-Z])", "_", algorithm.removesuffix("ByKey")).lower()
    macros.append(f'-DCOOPBENCH_HEADER="cub/device/{header}.cuh"')
    command = ["nvcc", "-O3", "-std=c++17", f"-arch={arch.name}", "-shared", "-Xcompiler=-fPIC", *macros]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "peer.so")

        def build() -> bytes:
            if (run := subprocess.run([*command, "-o", path, _SOURCE], capture_output=True, text=True)).returncode:
                raise RuntimeError(f"nvcc failed: {run.stderr}")
            return path.read_bytes()

        path.write_bytes(cached(("peer", _SOURCE.read_text(), command, version()), build))
        return ctypes.CDLL(str(path))


class _DeviceWideAlgorithm:
    """The rows' offsets, the indices to sort and the scratch are made beforehand, and are not timed."""

    def __init__(self, algorithm: str, assignment: Assignment) -> None:
        x = assignment.x
        outputs = assignment.outputs
        count, width = x.shape
        pairs = len(outputs) > 1
        self._run = library(algorithm, x.item, assignment.target.arch, pairs=pairs).run
        offsets = self._upload(np.arange(count + 1, dtype=np.int32) * width)
        indices = self._upload(np.arange(width if pairs else 0), count)
        pointers = x.address, outputs[0].address, indices, outputs[-1].address, offsets
        self._arguments = *map(ctypes.c_void_p, pointers), count, width
        self._scratch = 0
        self._bytes = ctypes.c_size_t()
        self()
        self._scratch = self._allocate(self._bytes.value)

    def __call__(self) -> None:
        if status := self._run(ctypes.c_void_p(self._scratch), ctypes.byref(self._bytes), *self._arguments):
            raise RuntimeError(f"CUDA runtime error {status}")

    def _allocate(self, size: int) -> int:
        address = allocate(size, 0)
        weakref.finalize(self, driver.cuMemFree, address)
        return address

    def _upload(self, array: Any, copies: int = 1) -> int:
        done = array.nbytes
        size = array.nbytes * copies
        address = self._allocate(size)
        upload(address, array)
        while done < size:
            checked(driver.cuMemcpyDtoD(address + done, address, min(done, size - done)))
            done *= 2
        return address


def entrants(assignment: Assignment) -> list[Entrant]:
    if assignment.work.cub is None:
        raise UnsuitedError(f"it has no device-wide {assignment.name} of rows")
    for_one_row, for_several = assignment.work.cub
    names = for_several if assignment.x.shape[0] > 1 else for_one_row
    return [Entrant(f"CUB {name}", _DeviceWideAlgorithm(name, assignment)) for name in names]
