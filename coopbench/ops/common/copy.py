"""The kernels that copy between layouts which the other kernels cannot walk, and that clear temporaries."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.primitives.runtime.symbols import Size, ceil_div, minimum

THREADS = 128
_MOST_BLOCKS = 1 << 12


def blocks_for(items: Size) -> Size:
    return minimum(ceil_div(items, THREADS), _MOST_BLOCKS)


def copy_items() -> Any:
    @cuda.jit
    def copy(source: Any, target: Any) -> None:
        first = cuda.blockIdx.x * THREADS + cuda.threadIdx.x
        for index in range(first, source.size, cuda.gridDim.x * THREADS):
            target.flat[index] = source.flat[index]

    return copy


def clear_words() -> Any:
    @cuda.jit
    def clear(words: Any) -> None:
        index = cuda.blockIdx.x * THREADS + cuda.threadIdx.x
        while index < words.size:
            words[np.uint64(index)] = 0
            index += cuda.gridDim.x * THREADS

    return clear
