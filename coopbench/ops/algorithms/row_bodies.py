"""A row's body is its whole, aligned vectors. The few items before and after it are its edges."""

from typing import Any

from numba import cuda

from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.runtime.views import VECTOR_BYTES


def body_finder(item: ItemType) -> Any:
    """A device function from an array, its address modulo a vector's size and a row's index to its body's two ends.

    The row must be at least a vector wide.
    """
    item_bytes = item.size
    vector = VECTOR_BYTES // item_bytes

    @cuda.jit(device=True)
    def find_body(x: Any, misalignment: int, at: Any) -> tuple[Any, Any]:
        address = misalignment
        for axis in range(x.ndim - 1):
            address += at[axis] * x.strides[axis]
        start = (-address & (VECTOR_BYTES - 1)) // item_bytes
        return start, start + ((x.shape[-1] - start) & -vector)

    return find_body
