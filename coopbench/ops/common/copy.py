"""The kernel that copies between layouts which the other kernels cannot walk."""

from typing import Any

from numba import cuda

THREADS = 128
MOST_BLOCKS = 1 << 16


def copy_items() -> Any:
    @cuda.jit
    def copy(source: Any, target: Any) -> None:
        first = cuda.blockIdx.x * THREADS + cuda.threadIdx.x
        for index in range(first, source.size, cuda.gridDim.x * THREADS):
            target.flat[index] = source.flat[index]

    return copy
