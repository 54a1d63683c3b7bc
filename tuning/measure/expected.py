"""The right values of an output, and how closely a candidate must match them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coopbench.primitives import layout
from coopbench.primitives.dtypes import kind_of

_RTOL = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 1e-4, "float64": 1e-10}
# The default `atol` comes from about this many of an output's items.
_SAMPLED_ITEMS = 65_536


class Tolerance(NamedTuple):
    """The user's own. None stands for the default."""

    rtol: float | None = None
    atol: float | None = None


@dataclass(frozen=True)
class Field:
    """One scalar of an output's items, and how closely it must match."""

    offset: int
    dtype: np.dtype[Any]
    rtol: float = 0
    atol: float = 0


@dataclass(frozen=True)
class Expected:
    """The start of the memory that one output spans. The rest of it must be left alone.

    Attributes:
        must_change: Whether an item that is left as it was is wrong, even though the right value is near to it.
    """

    values: NDArray[Any]
    fields: tuple[Field, ...]
    must_change: bool = False

    @classmethod
    def of(cls, values: NDArray[Any], tolerance: Tolerance, *, must_change: bool = False) -> "Expected":
        """The values must be C-contiguous."""
        fields = tuple(_field(values, offset, dtype, tolerance) for offset, dtype in real_leaves(values.dtype))
        return cls(values, fields, must_change)


def real_leaves(dtype: np.dtype[Any]) -> list[tuple[int, np.dtype[Any]]]:
    """The offset and type of each number in an item. A complex number is two."""
    found = []
    for offset, leaf in layout.leaves(dtype):
        part = np.dtype(f"f{leaf.itemsize // 2}") if leaf.kind == "c" else leaf
        found += [(start, part) for start in range(offset, offset + leaf.itemsize, part.itemsize)]
    return found


def _field(values: NDArray[Any], offset: int, dtype: np.dtype[Any], tolerance: Tolerance) -> Field:
    if kind_of(dtype) != "f":
        return Field(offset, dtype)
    rtol = _RTOL[dtype.name] if tolerance.rtol is None else tolerance.rtol
    atol = tolerance.atol
    if atol is None:
        # Sums that cancel are off by a share of their terms, not of their result.
        step = values.size // _SAMPLED_ITEMS | 1
        sample = values.ravel()[::step].copy().view(np.uint8).reshape(-1, values.itemsize)
        with np.errstate(invalid="ignore"):
            sizes = np.abs(sample[:, offset : offset + dtype.itemsize].copy().view(dtype).astype(np.float64))
        sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
        atol = rtol * float(np.median(sizes)) if sizes.size else 0
    return Field(offset, dtype, rtol, atol)
