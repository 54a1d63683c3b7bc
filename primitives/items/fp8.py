"""FP8 on the host: the conversion that the GPU makes, and what to tell a user who computes in it."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .dtypes import FP8_DTYPES
from .structs import DType

_NAN_BITS = 0x7F


def astype(values: NDArray[Any], dtype: DType) -> NDArray[Any]:
    """NumPy's conversion, except that to FP8 it rounds once and saturates, as `coopbench::convert` does."""
    if values.dtype == dtype:
        return values
    if values.dtype in FP8_DTYPES:
        values = values.astype(np.float32)
    if dtype not in FP8_DTYPES:
        return values.astype(dtype)
    largest = float(ml_dtypes.finfo(dtype).max)
    with np.errstate(invalid="ignore", under="ignore"):
        exact = values.astype(np.float64).clip(-largest, largest)
        # ml_dtypes goes through float32, and would round twice. So round here to the last place of each result.
        exponents = np.maximum(np.frexp(exact)[1] - 1, ml_dtypes.finfo(dtype).minexp)
        last_places = np.ldexp(1.0, exponents - ml_dtypes.finfo(dtype).nmant)
        bits = (np.rint(exact / last_places) * last_places).astype(dtype).view(np.uint8)
    return np.where(np.isnan(exact), np.uint8(_NAN_BITS), bits).view(dtype)


def misuse(name: str) -> str:
    return (
        f"{name} is only a type for memory, so a kernel can copy its items but not compute with them or convert them. "
        f'Load and store them as float32, with wrappers that have memory_dtype="{name}".'
    )
