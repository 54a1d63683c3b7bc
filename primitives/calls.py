"""What a call inside a kernel looks like, whatever front end compiles the kernel."""

import functools
import hashlib
from dataclasses import dataclass
from typing import Literal

from .dtypes import INT64, ItemType


class CallError(TypeError):
    """A wrapper was called with arguments that it cannot take."""


@dataclass(frozen=True)
class Argument:
    """The type of a value in a kernel. `ndim` is None for a scalar; `dtype` is None if no wrapper takes it."""

    description: str
    dtype: ItemType | None = None
    ndim: int | None = None
    contiguous: bool = True
    writable: bool = True

    @property
    def is_array(self) -> bool:
        return self.ndim is not None


@dataclass(frozen=True)
class Parameter:
    """How one argument reaches C++, where it has the argument's name.

    - `items`: a local array of exactly `length`, seen as `T (&)[length]`.
    - `span` and `strided`: a 1-D array, seen as a `coopbench::Span<T>`.
    - `scalar`: a value converted to `dtype`, seen as `T (&)[1]`.
    """

    name: str
    kind: Literal["items", "span", "strided", "scalar"]
    dtype: ItemType
    cpp: str
    length: int = 1


def items(
    name: str,
    argument: Argument,
    dtype: ItemType,
    length: int,
    *,
    writes: bool,
    seen_as: ItemType | None = None,
) -> Parameter:
    if argument.ndim != 1 or not argument.contiguous:
        raise CallError(f"{name} must be a cuda.local.array({length}, {dtype}); got {argument.description}.")
    _check_array(name, argument, dtype, writes)
    return Parameter(name, "items", dtype, (seen_as or dtype).cpp, length)


def span(name: str, argument: Argument, dtype: ItemType, *, writes: bool) -> Parameter:
    if argument.ndim != 1:
        raise CallError(
            f"{name} must be a 1-D array of {dtype}; got {argument.description}. "
            "Pass a slice, a row or a column, such as x[start:] or x[row]."
        )
    _check_array(name, argument, dtype, writes)
    return Parameter(name, "span" if argument.contiguous else "strided", dtype, dtype.cpp)


def scalar(name: str, argument: Argument, dtype: ItemType, *, seen_as: ItemType | None = None) -> Parameter:
    """Numba widens arithmetic to 64 bits, so any number converts unless that would drop a fraction."""
    if argument.is_array or argument.dtype is None or (dtype.is_integer and not argument.dtype.is_integer):
        raise CallError(f"{name} must be a scalar that converts to {dtype}; got {argument.description}.")
    return Parameter(name, "scalar", dtype, (seen_as or dtype).cpp)


def items_or_scalar(name: str, argument: Argument, dtype: ItemType, length: int, seen_as: ItemType) -> Parameter:
    if argument.is_array:
        return items(name, argument, dtype, length, writes=False, seen_as=seen_as)
    return scalar(name, argument, dtype, seen_as=seen_as)


def counts(**arguments: Argument | None) -> list[Parameter]:
    """Parameters for those of these integer arguments that were passed."""
    return [scalar(name, argument, INT64) for name, argument in arguments.items() if argument]


def _check_array(name: str, argument: Argument, dtype: ItemType, writes: bool) -> None:
    if argument.dtype != dtype:
        raise CallError(
            f"{name} is {argument.description}, but the wrapper was built for {dtype}. "
            "Build the wrapper for the array's dtype, or convert the array."
        )
    if writes and not argument.writable:
        raise CallError(f"{name} is read-only, and this call writes to it. Pass a writable array.")


@dataclass(frozen=True)
class Call:
    """The C++ behind one way of calling a wrapper.

    `body` sees the parameters, the thread's rank `tid`, the block's size `B`, the alias `Collective`
    and its scratch `temp`. It assigns to `result` if there is one.

    Attributes:
        aliases: Declarations that come before the body and the scratch type. They define `Collective`.
        storage: The type of `temp`.
        macros: What must be defined before CUB is included.
    """

    parameters: tuple[Parameter, ...]
    aliases: str
    body: str
    result: ItemType | None = None
    storage: str = "Collective::TempStorage"
    macros: tuple[str, ...] = ()


@dataclass(frozen=True)
class Shim:
    """A call, with what it needs of the kernel around it."""

    call: Call
    block_dim: tuple[int, int, int]
    scratch_bytes: int

    @functools.cached_property
    def symbol(self) -> str:
        return "coopbench_" + hashlib.sha256(repr(self).encode()).hexdigest()[:16]
