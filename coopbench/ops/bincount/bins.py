"""How both kernels load a tile of items as bin numbers."""

from typing import Any

import numpy as np
from numba import cuda

from coopbench.primitives import block
from coopbench.primitives.items.dtypes import UINT64, ItemType


def bin_type(item: ItemType) -> Any:
    """What an unsigned item is in registers."""
    return np.uint64 if item == UINT64 else np.uint32


def bin_loader(item: ItemType, **shape: Any) -> Any:
    """A device function, `load_bins(src, items)`, in no particular order. Slots past the end are above every bin."""
    wide = bin_type(item)
    load = block.load(wide, algorithm="vector_striped", memory_dtype=item, **shape)
    no_bin = wide(np.iinfo(wide).max)

    @cuda.jit(device=True)
    def load_bins(src: Any, items: Any) -> None:
        load(src, items, no_bin)

    return load_bins
