"""The kernels that copy between layouts, and that clear temporaries."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.runtime.symbols import Size, ceil_div, minimum

from .rows import row_index

THREADS = 128
TRANSPOSING_THREADS = 256
#: A narrower matrix would leave most of a square's threads idle.
LEAST_TRANSPOSED = 16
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


def square_side(word: ItemType) -> int:
    return 32 if word.size == 8 else 64


def transpose_squares(word: ItemType) -> Any:
    """Copies a batch of matrices. `source` is read down its columns, and `target` is written along its rows."""
    side = square_side(word)
    lines_at_once = TRANSPOSING_THREADS // side
    turns = side // lines_at_once
    kind = word.numpy
    # The padding keeps a column of the square in different banks.
    pitch = side + max(4 // word.size, 1)

    @cuda.jit
    def transpose(source: Any, target: Any, squares_down: int, squares_across: int) -> None:
        square = cuda.shared.array((side, pitch), kind)
        strip = np.uint32(cuda.blockIdx.x) // np.uint32(squares_across)
        left = np.int64(np.uint32(cuda.blockIdx.x) % np.uint32(squares_across)) * side
        top = np.int64(np.uint32(strip) % np.uint32(squares_down)) * side
        at = row_index(source[..., 0], np.int64(np.uint32(strip) // np.uint32(squares_down)))
        height, width = source.shape[-2:]
        along = np.uint32(np.uint32(cuda.threadIdx.x) % side)
        first_line = np.uint32(np.uint32(cuda.threadIdx.x) // side)

        # Past the edge, the last row or column is read again, so that all the loads can start at once.
        row = np.uint64(min(top + along, height - 1))
        for turn in range(turns):
            line = np.uint32(first_line + turn * lines_at_once)
            square[line, along] = source[at][row, np.uint64(min(left + line, width - 1))]
        cuda.syncthreads()
        for turn in range(turns):
            line = np.uint32(first_line + turn * lines_at_once)
            if top + line < height and left + along < width:
                target[at][np.uint64(top + line), np.uint64(left + along)] = square[along, line]

    return transpose


def clear_words() -> Any:
    @cuda.jit
    def clear(words: Any) -> None:
        index = cuda.blockIdx.x * THREADS + cuda.threadIdx.x
        while index < words.size:
            words[np.uint64(index)] = 0
            index += cuda.gridDim.x * THREADS

    return clear
