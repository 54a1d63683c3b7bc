"""How a Numba kernel takes its arguments. It is apart from the front end, since launching needs no Numba."""

import math
from collections.abc import Sequence

#: Which of an array's words is its address.
ADDRESS = 4


def array_words(address: int, item_bytes: int, shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """The 64-bit parameters that stand for one array."""
    return [0, 0, math.prod(shape), item_bytes, address, *shape, *strides]
