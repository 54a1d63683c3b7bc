"""The item types that the wrappers take, and their C++ spelling."""

from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np

from . import structs
from .structs import DType

MAX_STRUCT_BYTES = 512
MAX_NESTING = 16

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FP8_DTYPES = np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2)


def kind_of(dtype: DType) -> str:
    """NumPy's kind, which for bfloat16 and float8_e4m3fn would be that of a struct."""
    return "f" if dtype == BFLOAT16 or dtype in FP8_DTYPES else dtype.kind


@dataclass(frozen=True)
class ItemType:
    """To C++ a struct is only words, so field names never reach a source file."""

    name: str
    # A struct's name has its whole layout, and Numba gives its fields back in the order of their offsets.
    numpy: DType = field(compare=False)
    cpp: str

    def __str__(self) -> str:
        return self.name

    @property
    def size(self) -> int:
        return self.numpy.itemsize

    @property
    def kind(self) -> str:
        return kind_of(self.numpy)

    @property
    def is_integer(self) -> bool:
        return self.kind in "iu"

    @property
    def is_real(self) -> bool:
        return self.kind in "iuf"

    @property
    def is_fp8(self) -> bool:
        """FP8 is a type for memory. Loads and stores convert it, and nothing computes in it."""
        return self.numpy in FP8_DTYPES

    @property
    def is_struct(self) -> bool:
        return self.kind == "V"

    @property
    def unsigned(self) -> "ItemType":
        return _SCALARS[f"uint{8 * self.size}"]

    def encode(self, keyword: str, value: Any) -> bytes:
        """The bytes of `value` as this type. Only a float may lose precision."""
        try:
            item = np.zeros((), self.numpy)
            with np.errstate(all="raise", under="ignore"):
                item[()] = value
            if not isinstance(value, str | bytes) and (self.kind in "fcV" or item == value):
                return item.tobytes()
        except (TypeError, ValueError, ArithmeticError):
            pass
        raise ValueError(f"{keyword}={value!r} is not a value of {self}. Use one that {self} can hold.")


_SCALARS = {
    name: ItemType(name, np.dtype(name), cpp)
    for name, cpp in {
        "bool": "unsigned char",
        "int8": "signed char",
        "int16": "short",
        "int32": "int",
        "int64": "long long",
        "uint8": "unsigned char",
        "uint16": "unsigned short",
        "uint32": "unsigned int",
        "uint64": "unsigned long long",
        "float8_e4m3fn": "coopbench::Float8E4M3",
        "float8_e5m2": "coopbench::Float8E5M2",
        "float16": "__half",
        "bfloat16": "__nv_bfloat16",
        "float32": "float",
        "float64": "double",
        "complex64": "coopbench::Complex<float>",
        "complex128": "coopbench::Complex<double>",
    }.items()
}
BOOL, UINT8, INT32, INT64, UINT64 = (_SCALARS[name] for name in ("bool", "uint8", "int32", "int64", "uint64"))
_SUPPORTED = f"Use one of {', '.join(_SCALARS)}, or a structured dtype of them."


def parse_dtype(spelling: Any) -> ItemType:
    """The item type for a name, or for a type or dtype of NumPy, Numba, PyTorch or a library that follows NumPy."""
    if isinstance(spelling, ItemType):
        return spelling
    try:
        dtype: DType = np.dtype(_as_numpy(spelling))
    except (TypeError, ValueError, SyntaxError, RecursionError):
        raise ValueError(f"{spelling!r} is not a dtype. {_SUPPORTED}") from None
    if dtype.subdtype:
        raise ValueError(f"dtype {dtype} is a bare subarray. Put it in a field: [('values', {dtype})].")
    if dtype.itemsize > MAX_STRUCT_BYTES:
        raise ValueError(f"the dtype has {dtype.itemsize:,} bytes, and the limit is {MAX_STRUCT_BYTES}. Use indices.")
    _check(dtype, 0)
    if not dtype.names:
        return ItemType(dtype.name, dtype, _SCALARS[dtype.name].cpp)
    word = structs.word_bytes(dtype)
    cpp = f"coopbench::Words<{_SCALARS[f'uint{8 * word}'].cpp}, {dtype.itemsize // word}>"
    return ItemType(_struct_name(dtype), dtype, cpp)


def supported_dtype(spelling: Any) -> ItemType | None:
    """`parse_dtype`, with None for a type that no wrapper takes."""
    try:
        return parse_dtype(spelling)
    except ValueError:
        return None


def kernel_item(spelling: Any) -> ItemType:
    """`parse_dtype`, and also what a kernel can hold though no wrapper takes it: dates, text and large structs."""
    try:
        return parse_dtype(spelling)
    except ValueError:
        if not isinstance(spelling, np.dtype) or spelling.hasobject or not spelling.isnative:
            raise
        if not spelling.names and spelling.kind not in "mMSU":
            raise
    return ItemType(str(spelling), spelling, cpp="")


def _check(dtype: DType, depth: int) -> None:
    if depth > MAX_NESTING:
        raise ValueError(f"the dtype is nested more than {MAX_NESTING} deep. Flatten it.")
    if dtype.itemsize and (dtype.names or dtype.subdtype):
        for kind in [dtype.base] if dtype.subdtype else [kind for _, kind, _ in structs.fields(dtype)]:
            _check(kind, depth + 1)
    elif not dtype.isnative:
        raise ValueError(f"dtype {dtype.str!r} is big-endian and GPUs are not. Convert the data to {dtype.name}.")
    elif dtype.name not in _SCALARS:
        raise ValueError(f"dtype {dtype} is not supported. {_SUPPORTED}")
    elif depth and dtype in FP8_DTYPES:
        raise ValueError(f"a struct cannot have a field of {dtype}. Keep those items in an array of their own.")


def _struct_name(dtype: DType) -> str:
    if dtype.subdtype:
        return f"{_struct_name(dtype.base)}{list(dtype.shape)}"
    by_offset = sorted(structs.fields(dtype), key=lambda member: (member[2], member[0]))
    members = ", ".join(f"{name}: {_struct_name(kind)} at {offset}" for name, kind, offset in by_offset)
    return f"struct({members}; {dtype.itemsize} bytes)" if members else dtype.name


def _as_numpy(spelling: Any) -> Any:
    package = type(spelling).__module__.partition(".")[0]
    if package in ("numba", "numba_cuda_mlir"):
        return _from_numba(spelling)
    if package == "torch":
        return str(spelling).removeprefix("torch.")
    if spelling is None:
        raise TypeError("NumPy would read None as float64")
    return spelling


def _from_numba(kind: Any) -> Any:
    """By the types' public attributes, since Numba's own conversion knows neither pointers nor bfloat16."""
    match type(kind).__name__:
        case "Record":
            names = [name for name, _ in kind.members]
            formats = [_from_numba(kind.typeof(name)) for name in names]
            offsets = [kind.offset(name) for name in names]
            return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": kind.size})
        case "NestedArray":
            return np.dtype((_from_numba(kind.dtype), kind.shape))
        case "CPointer":
            return structs.pointer_to(_from_numba(kind.dtype))
        case "Bfloat16" | "BFloat16Type":
            return BFLOAT16
    return np.dtype(str(kind))


def cpp_dtype(dtype: Any) -> DType:
    """The dtype with the same fields at the offsets that C++ gives them, for use with a `RawOp`.

    >>> cpp_dtype([("n", "int64"), ("z", "complex128")]).fields["z"][1]
    16
    """
    return structs.cpp_layout(parse_dtype(dtype).numpy)


def pointer(dtype: Any) -> DType:
    """A uint64 dtype that holds the address of a `dtype`. A `RawOp`'s layout check follows it."""
    return structs.pointer_to(parse_dtype(dtype).numpy)
