"""The right values of an output, and how closely a candidate must match them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from coopbench.primitives.items import structs
from coopbench.primitives.items.dtypes import FP8_DTYPES, kind_of

#: The default relative tolerance of each float type. That of an FP8, which only benchmarks use, is one step.
RTOL = {
    "float16": 4e-3,
    "bfloat16": 3e-2,
    "float32": 1e-4,
    "float64": 1e-10,
    "float8_e4m3fn": 1 / 8,
    "float8_e5m2": 1 / 4,
}
# An FP8 item has a sign bit, and below that a magnitude that counts the steps from zero.
_FP8_SIGN = 0x80


def is_float(dtype: np.dtype[Any]) -> bool:
    """FP8 is not, to the check. An `rtol` of one of its steps would hide real faults, so it counts as integer codes."""
    return kind_of(dtype) == "f" and dtype not in FP8_DTYPES


class Tolerance(NamedTuple):
    """The user's own: a number for all float outputs, or numbers by the outputs' names. None stands for the default."""

    rtol: float | Mapping[str, float] | None = None
    atol: float | Mapping[str, float] | None = None

    def check_names(self, names: Collection[str], kind: str) -> None:
        """Refuse a tolerance for anything but these `names`, which are the kernel's arrays or its outputs."""
        for keyword, given in self._asdict().items():
            if unknown := [name for name in given if name not in names] if isinstance(given, Mapping) else []:
                raise ValueError(f"{keyword} names {unknown[0]!r}, which is none of the {kind}: {', '.join(names)}.")

    def field(self, name: str, offset: int, dtype: np.dtype[Any]) -> "ItemField":
        """For one scalar of that output's items."""
        rtol, atol = (given.get(name) if isinstance(given, Mapping) else given for given in self)
        if not is_float(dtype):
            if atol is not None and isinstance(self.atol, Mapping):
                return ItemField(offset, dtype, atol=atol)
            return ItemField(offset, dtype, allows_rounding=rtol != 0)
        rtol = RTOL[dtype.name] if rtol is None else rtol
        if atol is not None or not rtol:
            return ItemField(offset, dtype, rtol, atol or 0)
        # Among the smallest floats, a unit in the last place is more than `rtol`.
        atol = 2 * float(ml_dtypes.finfo(dtype).smallest_subnormal)
        return ItemField(offset, dtype, rtol, atol, allows_rounding=True)


@dataclass(frozen=True)
class ItemField:
    """One scalar of an output's items, and how closely it must match.

    Attributes:
        allows_rounding: Whether a larger difference is right too, if rounding is seen to explain it.
    """

    offset: int
    dtype: np.dtype[Any]
    rtol: float = 0
    atol: float = 0
    allows_rounding: bool = False

    @property
    def is_float(self) -> bool:
        return is_float(self.dtype)

    @property
    def is_fp8(self) -> bool:
        return self.dtype in FP8_DTYPES

    def numbers(self, bits: NDArray[Any]) -> NDArray[Any]:
        """What the bits stand for, in a float type that holds every value of this field. For FP8 it is a code."""
        if self.is_fp8:
            return _fp8_codes(self.dtype)[bits.astype(np.uint8)]
        is_long = not self.is_float and self.dtype.itemsize == 8
        with np.errstate(invalid="ignore"):
            return bits.astype(f"u{self.dtype.itemsize}").view(self.dtype).astype(np.longdouble if is_long else float)

    def item(self, number: Any) -> Any:
        """The value for one of `numbers`."""
        if self.is_fp8:
            return np.uint8(np.argmax(_fp8_codes(self.dtype) == number)).view(self.dtype)
        return self.dtype.type(number)


def _fp8_codes(dtype: np.dtype[Any]) -> NDArray[Any]:
    """For each byte, its value's signed count of steps from zero. NaN and the infinities lie far from the others."""
    bits = np.arange(2 * _FP8_SIGN, dtype=np.uint8)
    values = bits.view(dtype).astype(np.float32)
    steps = np.where(np.isinf(values), 1000.0, bits % _FP8_SIGN)
    return np.where(np.isnan(values), 2000, np.copysign(steps, values))


@dataclass(frozen=True)
class Expected:
    """The start of the memory that one output spans. The rest of it must be left alone.

    Attributes:
        must_change: Whether an item that is left as it was is wrong, even though the right value is near to it.
    """

    values: NDArray[Any]
    fields: tuple[ItemField, ...]
    must_change: bool = False

    @classmethod
    def of(cls, name: str, values: NDArray[Any], tolerance: Tolerance, *, must_change: bool = False) -> "Expected":
        """The values must be C-contiguous."""
        fields = tuple(tolerance.field(name, offset, dtype) for offset, dtype in real_leaves(values.dtype))
        return cls(values, fields, must_change)

    def bits(self, field: ItemField, indices: NDArray[Any]) -> NDArray[Any]:
        """Those items' right values of one field, as unsigned integers."""
        values = self.values
        memory = values.reshape(-1).view(np.uint8)
        bits = np.ndarray(values.size, f"u{field.dtype.itemsize}", memory, field.offset, values.itemsize)
        return np.asarray(bits[indices])


def real_leaves(dtype: np.dtype[Any]) -> list[tuple[int, np.dtype[Any]]]:
    """The offset and type of each number in an item. A complex number is two."""
    found = []
    for offset, leaf in structs.leaves(dtype):
        part = np.dtype(f"f{leaf.itemsize // 2}") if leaf.kind == "c" else leaf
        found += [(start, part) for start in range(offset, offset + leaf.itemsize, part.itemsize)]
    return found
