"""The kernel that takes the first k items of each segment of a sorted ragged array. See algorithms/segments.py."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.ops.algorithms.keys import padding_bits
from coopbench.ops.algorithms.segments import segment_end
from coopbench.primitives.items.dtypes import ItemType

THREADS = 256


def take_firsts(key: ItemType, padding: float) -> Any:
    """There is a thread for each result. The arrays of keys have their bits."""
    fill = padding_bits(key, padding)

    @cuda.jit
    def take(sorted_keys: Any, origins: Any, bounds: Any, keys: Any, indices: Any) -> None:
        number = np.int64(cuda.blockIdx.x) * THREADS + cuda.threadIdx.x
        if number >= keys.size:
            return
        row = np.int64(np.uint64(number) // np.uint64(keys.shape[1]))
        place = number - row * keys.shape[1]
        source = segment_end(bounds, row, sorted_keys.size) + place
        is_present = source < segment_end(bounds, row + 1, sorted_keys.size)
        keys[row, place] = sorted_keys[source] if is_present else fill
        indices[row, place] = origins[source] if is_present else -1

    return take
