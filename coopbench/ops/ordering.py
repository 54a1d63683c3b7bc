"""Keys compared by their bits, so that one kernel serves every type of a width."""

from typing import Any

import numpy as np
from numba import cuda

from ..primitives.dtypes import ItemType


def ordered_bits(item: ItemType, *, descending: bool) -> Any:
    """A device function from a key's bits to an unsigned number that orders as NumPy orders the key."""
    word: Any = np.uint64 if item.size == 8 else np.uint32
    every, sign = word(2 ** (8 * item.size) - 1), word((item.kind in "if") << 8 * item.size - 1)
    is_float, flip, magnitude = item.kind == "f", every if descending else word(0), word(every ^ sign)
    infinity = word(np.array(np.inf, item.numpy).view(item.unsigned.numpy) if is_float else 0)

    @cuda.jit(device=True)
    def order(bits: Any) -> Any:
        rank = word(word(bits) ^ sign)
        if is_float:
            size = word(word(bits) & magnitude)
            # The two zeros tie, and every NaN is the largest.
            rank = word(sign - size) if word(bits) >= sign else rank
            rank = every if size > infinity else rank
        return word(rank ^ flip)

    return order
