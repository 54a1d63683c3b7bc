"""Describes a call's arguments for the key of its winner, with all of them that shapes the kernel."""

from collections.abc import Iterable, Mapping
from typing import Any

from coopbench.primitives.items.dtypes import INT64, ItemType
from coopbench.primitives.runtime.arguments import as_argument
from coopbench.primitives.runtime.plan import Argument, Constant, Members, Scalar
from coopbench.primitives.runtime.views import View

_ORDERS = {"C": "", "F": " by columns", "A": " strided"}


def describe_arguments(arguments: Iterable[Any], *, with_lengths: bool = True) -> str:
    """Such as ``float32[4096, 200], float64[200] strided, int64``. Each is an `Argument`, or a value on the host."""
    return ", ".join(_described(as_argument(each), with_lengths) for each in arguments)


def describe_briefly(name: str, arguments: Mapping[str, Any]) -> str:
    """Such as ``rms_norm(x=float16[4096, 1024], ...)``. The first array says most, and a summary has little room."""
    for keyword, value in arguments.items():
        if isinstance(view := as_argument(value), View) and view.shape:
            others = ", ..." if len(arguments) > 1 else ""
            return f"{name}({keyword}={view.item.numpy.name}{list(view.shape)}{others})"
    return f"{name}(...)"


def _described(argument: Argument, with_lengths: bool) -> str:
    if isinstance(argument, Members):
        return f"({describe_arguments(argument.arguments, with_lengths=with_lengths)})"
    if isinstance(argument, View):
        lengths = ", ".join(str(length) if with_lengths else ":" for length in argument.shape)
        return f"{_name_of(argument.item)}[{lengths}]{_ORDERS[argument.argument_type(tells_fortran=True).order]}"
    return _name_of(argument.kind.item if isinstance(argument, Scalar | Constant) else INT64)


def _name_of(item: ItemType | None) -> str:
    """It has the item's width in bits."""
    if item is None:
        return "None"
    if item.kind in "bV" or item.is_struct:
        return f"{'bool' if item.kind == 'b' else 'struct'}{8 * item.size}"
    return item.name
