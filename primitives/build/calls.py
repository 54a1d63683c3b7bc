"""What a call inside a kernel looks like, whatever front end compiles the kernel."""

import functools
import hashlib
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from coopbench.primitives.build.externs import ExternFunction
from coopbench.primitives.items import fp8, structs
from coopbench.primitives.items.dtypes import INT64, UINT8, ItemType, kind_of

# A value converts to the kinds from its own on. Numba widens arithmetic to 64 bits, so size does not count.
_RANK = {"b": 0, "i": 0, "u": 0, "f": 1, "c": 2}
#: The macro that makes coopbench.cuh include cub::WarpReduceBatched.
BATCHED_REDUCE_MACRO = "COOPBENCH_BATCHED_REDUCE"


class CallError(TypeError):
    """A wrapper was called with arguments that it cannot take."""


@dataclass(frozen=True)
class Argument:
    """The type of a value in a kernel.

    Attributes:
        dtype: None if no wrapper takes it.
        ndim: None unless it is an array.
        members: The types within a tuple, or within a struct's subarray.
    """

    description: str
    dtype: ItemType | None = None
    ndim: int | None = None
    contiguous: bool = True
    writable: bool = True
    members: tuple["Argument", ...] | None = None

    @property
    def is_array(self) -> bool:
        return self.ndim is not None

    def converts_to(self, dtype: structs.DType) -> bool:
        if self.members is not None:
            parts = [part for part, _ in parts_of(dtype)]
            return len(parts) == len(self.members) > 0 and all(map(Argument.converts_to, self.members, parts))
        if self.is_array or self.dtype is None or self.dtype.is_fp8 or dtype.subdtype:
            return False
        if self.dtype.is_struct or dtype.names:
            return structs.contents(self.dtype.numpy) == structs.contents(dtype)
        return _RANK[self.dtype.kind] <= _RANK[kind_of(dtype)]


def parts_of(dtype: structs.DType) -> list[tuple[structs.DType, int]]:
    """The type and offset of each member of the tuple that stands for a struct or subarray."""
    if not dtype.subdtype:
        return [(kind, offset) for _, kind, offset in structs.fields(dtype)]
    row = np.dtype((dtype.base, dtype.shape[1:]))
    return [(row, index * row.itemsize) for index in range(dtype.shape[0])]


@dataclass(frozen=True)
class Parameter:
    """How one argument reaches C++, where it has the argument's name.

    - `items`: a local array of exactly `length`, seen as `T (&)[length]`.
    - `span` and `strided`: a 1-D array, seen as a `coopbench::Span<T>`.
    - `scalar`: a value converted to `dtype`, seen as `T (&)[1]`.
    - `storage`: the user's shared memory, of at least `length` bytes. It stands in for the scratch.
    """

    name: str
    kind: Literal["items", "span", "strided", "scalar", "storage"]
    dtype: ItemType
    cpp: str
    length: int = 1
    writes: bool = False


def items(
    name: str, argument: Argument, dtype: ItemType, length: int, *, writes: bool, seen_as: ItemType | None = None
) -> Parameter:
    if argument.ndim != 1 or not argument.contiguous:
        raise CallError(f"{name} must be a cuda.local.array({length}, {dtype}); got {argument.description}.")
    _check_array(name, argument, dtype, writes)
    return Parameter(name, "items", dtype, (seen_as or dtype).cpp, length, writes)


def storage(name: str, argument: Argument, length: int) -> Parameter:
    items(name, argument, UINT8, length, writes=True)
    return Parameter(name, "storage", UINT8, UINT8.cpp, length)


def integer_items(name: str, argument: Argument, length: int, *, writes: bool) -> Parameter:
    """A local array of flags, ranks or lengths, whose integer type is the caller's choice."""
    if argument.dtype is None or argument.dtype.kind not in "biu":
        raise CallError(f"{name} must be a local array of {length} integers or bools; got {argument.description}.")
    return items(name, argument, argument.dtype, length, writes=writes)


def span(
    name: str,
    argument: Argument,
    dtype: ItemType,
    *,
    writes: bool,
    seen_as: ItemType | None = None,
    may_convert: bool = False,
) -> Parameter:
    """`may_convert` says that the wrapper's factory takes `memory_dtype`."""
    if argument.ndim != 1:
        raise CallError(
            f"{name} must be a 1-D array of {dtype}; got {argument.description}. "
            "Pass a slice, a row or a column, such as x[start:] or x[row]."
        )
    _check_array(
        name, argument, dtype, writes, may_convert=may_convert and bool(argument.dtype and argument.dtype.is_real)
    )
    return Parameter(name, "span" if argument.contiguous else "strided", dtype, (seen_as or dtype).cpp, writes=writes)


def scalar(name: str, argument: Argument, dtype: ItemType, *, seen_as: ItemType | None = None) -> Parameter:
    if narrow := next((each for each in (argument.dtype, dtype) if each and each.is_fp8), None):
        raise CallError(f"{name} cannot be converted to {dtype}. {fp8.misuse(narrow.name)}")
    if not argument.converts_to(dtype.numpy):
        what = "a record, or a tuple of fields," if dtype.is_struct else "a scalar"
        raise CallError(f"{name} must be {what} that converts to {dtype}; got {argument.description}.")
    return Parameter(name, "scalar", dtype, (seen_as or dtype).cpp)


def items_or_scalar(name: str, argument: Argument, dtype: ItemType, length: int, seen_as: ItemType) -> Parameter:
    if argument.is_array:
        return items(name, argument, dtype, length, writes=False, seen_as=seen_as)
    return scalar(name, argument, dtype, seen_as=seen_as)


def scalars(dtype: ItemType, seen_as: ItemType | None = None, /, **arguments: Argument | None) -> list[Parameter]:
    """Parameters for those of these arguments that were passed."""
    return [scalar(name, argument, dtype, seen_as=seen_as) for name, argument in arguments.items() if argument]


def counts(**arguments: Argument | None) -> list[Parameter]:
    return scalars(INT64, **arguments)


def _check_array(name: str, argument: Argument, dtype: ItemType, writes: bool, *, may_convert: bool = False) -> None:
    if argument.dtype != dtype:
        remedy = "Build the wrapper for the array's dtype, or convert the array."
        if may_convert:
            remedy = (
                f'Give its factory memory_dtype="{argument.dtype}" to convert the items, or build it for that dtype.'
            )
        raise CallError(f"{name} is {argument.description}, but the wrapper was built for {dtype}. {remedy}")
    if writes and not argument.writable:
        raise CallError(f"{name} is read-only, and this call writes to it. Pass a writable array.")


@dataclass(frozen=True)
class CppCall:
    """The C++ behind one way of calling a wrapper.

    Its group is the block, or the logical warp. `body` sees the parameters, the group's size `B`, the
    thread's rank in it `tid`, its barrier `sync()`, and its scratch `temp`. It assigns to `result` if
    there is one.

    Attributes:
        aliases: Declarations that come before the body and the scratch type.
        storage: The type of `temp`.
        macros: What must be defined before CUB is included.
        functions: The user's functions that it calls.
        blocks_per_cluster: How many blocks must make it together.
        staging_bytes: The shared memory that its body declares, beside the scratch. Calls with equal counts share it.
    """

    parameters: tuple[Parameter, ...]
    aliases: str
    body: str
    result: ItemType | None = None
    storage: str = "Collective::TempStorage"
    macros: tuple[str, ...] = ()
    functions: tuple[ExternFunction, ...] = ()
    blocks_per_cluster: int = 1
    # The body decides it, so it is left out of the symbol.
    staging_bytes: int = field(default=0, repr=False)

    @property
    def own_storage(self) -> Parameter | None:
        return next((parameter for parameter in self.parameters if parameter.kind == "storage"), None)


@dataclass(frozen=True)
class Shim:
    """A call, with what it needs of the kernel around it.

    Attributes:
        lanes: The logical warp's width, or None for a whole block.
        scratch_bytes: For all its groups together.
        stands_in_for: The symbol of another shim, which the kernel already calls and this one is to replace.
    """

    call: CppCall
    block_dim: tuple[int, int, int]
    lanes: int | None
    scratch_bytes: int
    stands_in_for: str | None = None

    @functools.cached_property
    def symbol(self) -> str:
        # Symbols order the shims and key every cached cubin, so the class goes by the name that those were made with.
        text = repr(self).replace(CppCall.__name__, "Call", 1)
        return self.stands_in_for or "coopbench_" + hashlib.sha256(text.encode()).hexdigest()[:16]

    @property
    def shares_scratch(self) -> bool:
        return self.scratch_bytes > 0 and not self.call.own_storage


class InterleavedShim(Shim):
    """Neighbouring threads belong to neighbouring groups of `lanes`. All the groups share the block's barrier."""
