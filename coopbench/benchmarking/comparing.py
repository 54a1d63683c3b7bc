"""Compares an entrant's outputs with the first entrant's, on the GPU."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from coopbench.primitives.runtime.views import dense_strides
from coopbench.tuning.measure.expected import RTOL, ItemField, real_leaves
from coopbench.tuning.measure.fields import FieldTools

from .arrays import GpuArray

_SAMPLED_ITEMS = 1 << 12


class Comparer:
    """`rtol` and `atol` are the user's, for every float output. None stands for the default."""

    def __init__(self, fields: FieldTools, rtol: float | None, atol: float | None) -> None:
        self._fields = fields
        self._rtol = rtol
        self._atol = atol

    def copy_of(self, array: GpuArray) -> GpuArray:
        """In C order."""
        copy = GpuArray.empty(array.shape, array.dtype)
        self._fields.pack(copy.items, array.address, array.shape, array.strides)
        return copy

    def fault(self, found: Sequence[GpuArray], right: Sequence[GpuArray], inputs: Sequence[GpuArray]) -> str | None:
        """What is wrong with the outputs, or None. The right ones are in C order."""
        if len(found) != len(right):
            return (
                f"it returns or changes {_listed(found)}, where the first entrant gives {_listed(right)}. "
                "Pass outputs= to say what to compare"
            )
        for number, (own, firsts) in enumerate(zip(found, right, strict=True), 1):
            name = f"output {number}" if len(right) > 1 else "the output"
            if not _have_like_shapes(own, firsts) or len(real_leaves(own.dtype)) != len(real_leaves(firsts.dtype)):
                return f"{name} is {_listed([own])}, where the first entrant's is {_listed([firsts])}"
            is_dense = own.strides == dense_strides(own.shape, own.dtype.itemsize)
            difference = self._difference(own if is_dense else self.copy_of(own), firsts)
            if difference and not _differs_in_ties(own, firsts, right, inputs):
                return f"{name} differs from the first entrant's: {difference}"
        return None

    def _difference(self, found: GpuArray, right: GpuArray) -> str | None:
        if not right.size:
            return None
        for own_leaf, right_leaf in zip(real_leaves(found.dtype), real_leaves(right.dtype), strict=True):
            own_field = ItemField(*own_leaf)
            field = self._with_tolerance(ItemField(*right_leaf), own_field.dtype, right)
            count, first = self._fields.count_apart(found.items, own_field, right.items, field)
            if count:
                own, firsts = (self._read(*side, np.array([first]))[0] for side in ((found, own_field), (right, field)))
                place = ", ".join(map(str, np.unravel_index(first, right.shape)))
                limits = f" by more than rtol={field.rtol:g} and atol={field.atol:.2g}" * bool(field.rtol or field.atol)
                return f"{count:,} of {right.size:,} items differ{limits}, and [{place}] is {own!s}, not {firsts!s}"
        return None

    def _with_tolerance(self, field: ItemField, other: np.dtype[Any], right: GpuArray) -> ItemField:
        """The coarser of the two types decides."""
        floats = [dtype for dtype in (field.dtype, other) if dtype.name in RTOL]
        if not floats:
            return field
        coarser = max(floats, key=lambda dtype: RTOL[dtype.name])
        rtol = RTOL[coarser.name] if self._rtol is None else self._rtol
        if self._atol is not None or not rtol:
            return replace(field, rtol=rtol, atol=self._atol or 0)
        atol = float(ml_dtypes.finfo(coarser).smallest_subnormal)
        # A sum that cancels is off by a share of its terms. An FP8's steps are wide enough without that.
        if coarser.itemsize > 1:
            atol += rtol * self._typical_size(right, field)
        return replace(field, rtol=rtol, atol=atol)

    def _typical_size(self, array: GpuArray, field: ItemField) -> float:
        sample = np.random.default_rng(0).choice(array.size, min(array.size, _SAMPLED_ITEMS), replace=False)
        with np.errstate(invalid="ignore"):
            sizes = np.abs(self._read(array, field, sample).astype(float))
        sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
        if not sizes.size:
            return 0
        low, median = np.quantile(sizes, [0.1, 0.5], method="lower")
        # Most of a masked output may be a huge number, which says nothing of the rest.
        return min(float(median), 100 * float(low))

    def _read(self, array: GpuArray, field: ItemField, indices: NDArray[np.int64]) -> NDArray[Any]:
        return self._fields.gather(array.items, field, indices).astype(f"u{field.dtype.itemsize}").view(field.dtype)


def misplaced(x: NDArray[Any], keys: NDArray[Any], indices: NDArray[Any], axis: int = -1) -> str | None:
    """What is wrong with indices that may choose freely among equal keys, or None."""
    if ((indices < 0) | (indices >= x.shape[axis])).any():
        return "the indices do not lead to the keys"
    taken = np.take_along_axis(x, indices, axis)
    with np.errstate(invalid="ignore"):
        if ((taken != keys) & ~(np.isnan(taken) & np.isnan(keys))).any():
            return "the indices do not lead to the keys"
    return None if np.diff(np.sort(indices, axis), axis=axis).all() else "an index is given twice"


def _differs_in_ties(found: GpuArray, right: GpuArray, outputs: Sequence[GpuArray], inputs: Sequence[GpuArray]) -> bool:
    """Whether both are indices into an input that lead to the keys in another output, as those of a top-k do."""
    if found.dtype.kind not in "iu" or right.dtype.kind not in "iu":
        return False
    for keys in (each for each in outputs if each is not right and each.shape == right.shape):
        for x in (each for each in inputs if each.dtype == keys.dtype and not each.dtype.fields):
            for axis in range(len(x.shape)):
                others = (*x.shape[:axis], *x.shape[axis + 1 :])
                shape = (*others[:axis], right.size // max(int(np.prod(others)), 1), *others[axis:])
                if _squeezed(shape) != _squeezed(right.shape):
                    continue
                host_x = x.to_host()
                host_keys, *choices = (each.to_host().reshape(shape) for each in (keys, right, found))
                if not any(misplaced(host_x, host_keys, indices, axis) for indices in choices):
                    return True
    return False


def _have_like_shapes(first: GpuArray, second: GpuArray) -> bool:
    """Axes of one item do not count, and a flat array is like any that has as many items."""
    shapes = _squeezed(first.shape), _squeezed(second.shape)
    return first.size == second.size and (shapes[0] == shapes[1] or min(map(len, shapes)) == 1)


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [length for length in shape if length != 1]


def _listed(arrays: Sequence[GpuArray]) -> str:
    return " and ".join(f"{array.dtype}{list(array.shape)}" for array in arrays) or "no array"
