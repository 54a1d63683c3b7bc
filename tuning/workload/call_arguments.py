"""Describes a call's arguments for the key of its winner, with all of them that shapes the kernel."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from coopbench.primitives.items.dtypes import INT64, ItemType
from coopbench.primitives.runtime.kernel_calls import tuple_class
from coopbench.primitives.runtime.plan import Argument, Constant, Members, Scalar
from coopbench.primitives.runtime.scalars import constant
from coopbench.primitives.runtime.views import View

_ORDERS = {"C": "", "F": " by columns", "A": " strided"}


def describe_arguments(arguments: Iterable[Any], *, with_lengths: bool = True) -> str:
    """Such as ``float32[4096, 200], float64[200] strided, int64``. Each is an `Argument`, or a value on the host."""
    return ", ".join(_described(_as_argument(each), with_lengths) for each in arguments)


def _as_argument(value: Any) -> Argument | None:
    if isinstance(value, View | Members | Scalar | Constant):
        return value
    if isinstance(value, tuple):
        return Members(tuple_class(value), value)
    return View.of_numpy(value) if isinstance(value, np.ndarray) else constant(value)


def _described(argument: Argument | None, with_lengths: bool) -> str:
    if isinstance(argument, Members):
        return f"({describe_arguments(argument.arguments, with_lengths=with_lengths)})"
    if isinstance(argument, View):
        lengths = ", ".join(str(length) if with_lengths else ":" for length in argument.shape)
        return f"{_name_of(argument.item)}[{lengths}]{_ORDERS[argument.argument_type(tells_fortran=True).order]}"
    return _name_of(argument.kind.item if isinstance(argument, Scalar | Constant) else INT64)


def _name_of(item: ItemType | None) -> str:
    """It ends with the item's width in bits."""
    if item is None:
        return "None"
    return (
        f"{'bool' if item.kind == 'b' else 'struct'}{8 * item.size}"
        if item.kind in "bV" or item.is_struct
        else item.name
    )
