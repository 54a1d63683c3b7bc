"""Turns a call into what the file of calls has of it."""

import enum
import functools
import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from coopbench.primitives.build.needs import Dim
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.runtime.arguments import as_argument, tuple_class
from coopbench.primitives.runtime.calls import Call
from coopbench.primitives.runtime.plan import Constant, Scalar
from coopbench.primitives.runtime.views import View
from coopbench.results import calls

from .dtypes import describe_dtype
from .user_code import refer_to

# Finding a kernel's name may mean a walk through all the program's modules.
_refer_to_kernel: Callable[..., calls.CodePlace] = functools.cache(refer_to)


def store_operation_call(name: str, call: Call) -> calls.StoredOperationCall:
    """The call has only the arguments that a user would state."""
    inputs = {role: value for role, value in call.arguments.items() if isinstance(value, View | Scalar)}
    return calls.StoredOperationCall(
        name,
        inputs={role: _array(value) if isinstance(value, View) else None for role, value in inputs.items()},
        options={keyword: _option(value) for keyword, value in call.arguments.items() if keyword not in inputs},
        out=tuple(map(_array, call.out)),
        overlaps=tuple(overlap.value for overlap in call.overlaps),
    )


def store_autotuned_call(function: Any, call: Call) -> calls.StoredAutotunedCall:
    """`function` is the one that the kernel was made from."""
    return calls.StoredAutotunedCall(_refer_to_kernel(call.callee, function), _arguments(call))


def store_jit_call(call: Call) -> calls.StoredJitCall:
    return calls.StoredJitCall(_refer_to_kernel(call.callee), _arguments(call), call.block, int(call.shared_bytes))


def store_tile_call(call: Call, shared: tuple[calls.SharedMemory, ...]) -> calls.StoredTileCall:
    arguments = {name: _argument(value, tells_numpy=True) for name, value in call.arguments.items()}
    return calls.StoredTileCall(_refer_to_kernel(call.callee), arguments, cast(Dim, call.grid), shared)


def _array(view: View) -> calls.StoredArray:
    shape = tuple(map(int, view.shape))
    strides = tuple(map(int, view.strides))
    dtype = describe_dtype(view.item.numpy)
    return calls.StoredArray(dtype, shape, strides, int(view.misalignment), not view.is_writable)


def _option(value: Any) -> Any:
    if isinstance(value, ItemType):
        return describe_dtype(value.numpy)
    return value if isinstance(value, int | str | tuple | None) else refer_to(value)


def _arguments(call: Call) -> dict[str, calls.StoredArgument]:
    return {name: _argument(value) for name, value in call.arguments.items()}


def _argument(value: Any, *, tells_numpy: bool = False) -> calls.StoredArgument:
    argument = as_argument(value)
    if isinstance(argument, View):
        return _array(argument)
    if not isinstance(argument, Constant | Scalar):
        kind = tuple_class(value)
        members = tuple(_argument(member, tells_numpy=tells_numpy) for member in value)
        return calls.StoredTuple(members, None if kind is tuple else refer_to(kind))
    if argument.kind.item is None:
        return None
    dtype = argument.kind.item.numpy
    if tells_numpy and isinstance(value, np.generic) and dtype.name in ("int64", "bool"):
        return calls.StoredNumber(dtype.name, value.item(), numpy=True)
    return calls.StoredNumber(describe_dtype(dtype)) if dtype.names else _number(value, dtype)


def _number(value: Any, dtype: np.dtype[Any]) -> calls.StoredNumber:
    if isinstance(value, enum.Enum):
        return calls.StoredNumber(dtype.name, value.value, refer_to(type(value)))
    plain = np.asarray(value, dtype).astype(np.int64 if dtype.kind in "mM" else dtype).item()
    is_in_json = not isinstance(plain, complex) and math.isfinite(plain)
    return calls.StoredNumber(describe_dtype(dtype), plain if is_in_json else str(plain))
