"""The item types that the wrappers take, and their C++ spelling."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class ItemType:
    name: str
    numpy: np.dtype[Any]
    cpp: str

    def __str__(self) -> str:
        return self.name

    @property
    def size(self) -> int:
        return self.numpy.itemsize

    @property
    def is_integer(self) -> bool:
        return self.numpy.kind in "iu"

    @property
    def is_float(self) -> bool:
        return self.numpy.kind == "f"

    @property
    def unsigned(self) -> "ItemType":
        return _SCALARS[f"uint{8 * self.size}"]

    def encode(self, keyword: str, value: Any) -> bytes:
        """The bytes of `value` as this type. Only a float may lose precision."""
        try:
            with np.errstate(all="raise", under="ignore"):
                item = np.array(value, self.numpy)
            if not isinstance(value, str | bytes) and item.shape == () and (self.is_float or item == value):
                return item.tobytes()
        except (TypeError, ValueError, ArithmeticError):
            pass
        raise ValueError(f"{keyword}={value!r} is not a value of {self}. Use one that {self} can hold.")


_SCALARS = {
    name: ItemType(name, np.dtype(name), cpp)
    for name, cpp in {
        "int8": "signed char",
        "int16": "short",
        "int32": "int",
        "int64": "long long",
        "uint8": "unsigned char",
        "uint16": "unsigned short",
        "uint32": "unsigned int",
        "uint64": "unsigned long long",
        "float32": "float",
        "float64": "double",
    }.items()
}
INT32 = _SCALARS["int32"]
INT64 = _SCALARS["int64"]


def parse_dtype(spelling: Any) -> ItemType:
    """The item type for a name, a NumPy type or dtype, or a Numba type."""
    if isinstance(spelling, ItemType):
        return spelling
    if type(spelling).__module__.startswith("numba"):
        spelling = str(spelling)
    supported = f"Use one of {', '.join(_SCALARS)}."
    try:
        # NumPy reads None as float64.
        dtype = np.dtype("" if spelling is None else spelling)
    except (TypeError, ValueError, SyntaxError):
        raise ValueError(f"{spelling!r} is not a dtype. {supported}") from None
    if not dtype.isnative:
        raise ValueError(f"dtype {dtype.str!r} is big-endian and GPUs are not. Convert the data to {dtype.name}.")
    if dtype.name not in _SCALARS:
        raise ValueError(f"dtype {dtype} is not supported. {supported}")
    return _SCALARS[dtype.name]
