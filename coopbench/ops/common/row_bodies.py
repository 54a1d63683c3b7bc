"""A row's body is its whole, aligned vectors. The few items before and after it are its edges."""

from typing import Any

from numba import cuda

from coopbench.primitives.dtypes import ItemType
from coopbench.primitives.runtime.views import VECTOR_BYTES


def body_finder(item: ItemType) -> Any:
    """A device function from a matrix, its address modulo a vector's size and a row to the body's start and end.

    The row must be at least a vector wide.
    """
    item_bytes = item.size
    vector = max(VECTOR_BYTES // item_bytes, 1)

    @cuda.jit(device=True)
    def find_body(x: Any, misalignment: int, row: int) -> tuple[Any, Any]:
        start = (-(misalignment + row * x.strides[0]) & (VECTOR_BYTES - 1)) // item_bytes
        return start, start + ((x.shape[1] - start) & -vector)

    return find_body
