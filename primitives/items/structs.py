"""Where the fields of a structured dtype lie, in NumPy and in C++."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from coopbench.primitives.machine.targets import round_up

DType = np.dtype[Any]

POINTS_TO = "points_to"


def fields(dtype: DType) -> list[tuple[str, DType, int]]:
    """The name, type and offset of each field, in order. A scalar has none."""
    found: Any = dtype.fields
    return [(name, found[name][0], found[name][1]) for name in dtype.names or ()]


def leaves(dtype: DType, offset: int = 0) -> Iterator[tuple[int, DType]]:
    """Every scalar within a dtype, with its offset. Fields go by name, since Numba does not keep their order."""
    if dtype.subdtype:
        for index in range(int(np.prod(dtype.shape))):
            yield from leaves(dtype.base, offset + index * dtype.base.itemsize)
    elif dtype.names:
        for _, kind, start in sorted(fields(dtype)):
            yield from leaves(kind, offset + start)
    else:
        yield offset, dtype


def word_bytes(dtype: DType) -> int:
    """The widest word that an array of these items is aligned to."""
    return math.gcd(dtype.itemsize, max(leaf.alignment for _, leaf in leaves(dtype)))


def contents(dtype: DType) -> object:
    """What is equal for two dtypes that differ only in where their fields lie."""
    if dtype.subdtype:
        return contents(dtype.base), dtype.shape
    return {name: contents(kind) for name, kind, _ in fields(dtype)} or dtype.name


def pointee(dtype: DType) -> DType | None:
    return dtype.metadata.get(POINTS_TO) if dtype.metadata else None


def pointer_to(dtype: DType) -> DType:
    return np.dtype(np.uint64, metadata={POINTS_TO: dtype})


def cpp_layout(dtype: DType) -> DType:
    """The same fields where C++ would put them, through structs, subarrays and pointers."""
    if (target := pointee(dtype)) is not None:
        return pointer_to(cpp_layout(target))
    if dtype.subdtype:
        return np.dtype((cpp_layout(dtype.base), dtype.shape))
    if not dtype.names:
        return dtype
    formats, offsets, end = [], [], 0
    for _, kind, _ in fields(dtype):
        formats.append(cpp_layout(kind))
        offsets.append(round_up(end, _cpp_alignment(kind)))
        end = offsets[-1] + formats[-1].itemsize
    size = round_up(end, _cpp_alignment(dtype))
    return np.dtype({"names": dtype.names, "formats": formats, "offsets": offsets, "itemsize": size}, align=True)


def _cpp_alignment(dtype: DType) -> int:
    # Every scalar is aligned to its size, libcu++'s complex included. NumPy aligns that to half.
    return max(leaf.itemsize for _, leaf in leaves(dtype))


def cpp_mismatch(dtype: DType, path: str = "") -> str | None:
    """The first way in which C++ would lay `dtype` out differently, or None."""
    if (target := pointee(dtype)) is not None:
        return cpp_mismatch(target, f"{path}->" if path else "")
    if dtype.subdtype:
        return cpp_mismatch(dtype.base, f"{path}[0]")
    wanted = cpp_layout(dtype)
    dot = "." if path and not path.endswith("->") else ""
    for (name, kind, offset), (_, _, cpp_offset) in zip(fields(dtype), fields(wanted), strict=True):
        if inner := cpp_mismatch(kind, path + dot + name):
            return inner
        if offset != cpp_offset:
            return f"field {path + dot + name!r} is at offset {offset}, where C++ has it at {cpp_offset}"
    if dtype.itemsize != wanted.itemsize:
        what = f"the struct at {path!r}" if path else "the struct"
        return (
            f"{what} has {dtype.itemsize} bytes, where C++ has {wanted.itemsize}, "
            f"with an alignment of {_cpp_alignment(dtype)}"
        )
    return None
