"""The dtype of a sum or a product. Those of bools and narrow integers widen, and libraries differ in how far."""

import functools
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from coopbench.primitives.items.dtypes import INT32, INT64, UINT64, ItemType, parse_dtype


@dataclass(frozen=True, eq=False)
class Promotion:
    """A library's dtypes for the sums of signed integers and bools, and for those of unsigned integers."""

    signed: ItemType
    unsigned: ItemType

    def result(self, op: Any, item: ItemType, out: ItemType | None = None) -> ItemType:
        """The dtype of a fold with no `dtype=`. `out` decides it, if that can hold every item."""
        if not widens(op, item):
            return item
        if out and (out == item or out.is_real) and np.can_cast(item.numpy, out.numpy):
            return out
        wide = self.unsigned if item.kind == "u" else self.signed
        return wide if wide.size >= item.size else item


#: That of Numba and CuPy too.
NUMPY = Promotion(INT64, UINT64)
TORCH = Promotion(INT64, INT64)
#: With its 64-bit types enabled, JAX follows NumPy.
JAX = Promotion(INT32, parse_dtype("uint32"))


def widens(op: Any, item: ItemType) -> bool:
    """`op` is a canonical name, or the user's own operator."""
    return isinstance(op, str) and op in ("+", "*") and item.kind in "biu"


def promotion_of(kind: type) -> Promotion:
    """For arrays of this class."""
    promotion = _promotion_by_class(kind)
    return NUMPY if promotion is JAX and sys.modules["jax"].config.jax_enable_x64 else promotion


@functools.lru_cache(maxsize=256)
def _promotion_by_class(kind: type) -> Promotion:
    if (torch := sys.modules.get("torch")) and issubclass(kind, torch.Tensor):
        return TORCH
    return JAX if kind.__module__.startswith("jax") else NUMPY
