"""Arrays of bools. Any byte but zero is true, so a kernel turns each byte into 0 or 1 before it computes with it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from coopbench.primitives.items.dtypes import BOOL, ItemType


def converting_load(make_load: Callable[[ItemType, ItemType], Any], dtype: ItemType, memory_dtype: ItemType) -> Any:
    """`make_load(dtype, memory_dtype)`, or for bools, a device function that is called as that load would be.

    The `fill` for an array of bools is a bool.
    """
    if memory_dtype != BOOL:
        return make_load(dtype, memory_dtype)
    load = make_load(BOOL, BOOL)
    count = load.items_per_thread

    @cuda.jit(device=True, forceinline=True)
    def load_bools(src: Any, items: Any, fill: bool = False) -> Any:
        loaded = cuda.local.array(count, np.bool_)
        valid = load(src, loaded, fill)
        for i in range(count):
            items[i] = loaded.view(np.uint8)[i] != 0
        return valid

    return load_bools
