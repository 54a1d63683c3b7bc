"""A kernel's arguments, which may be nested tuples, and the flat values that a launch passes for them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from coopbench.primitives.build.signatures import ScalarType
from coopbench.primitives.items.dtypes import kernel_item

from .arrays.library import is_array, view_of
from .plan import Argument, Constant, Members, Scalar
from .scalars import constant
from .symbols import Symbol
from .views import View

MAX_NESTING = 16
# These are tuples to Python, but each stands for one argument.
_DESCRIPTIONS = View, Scalar, Constant, Members


class Opening(NamedTuple):
    """Among a call's values, it says that the next `member_count` arguments are the members of a tuple of class `kind`.

    With `np.void` as the class, the next value is a 0-d array that holds a record.
    """

    kind: type
    member_count: int


def tuple_class(value: tuple[Any, ...]) -> type:
    """A named tuple's class, and `tuple` for any other."""
    return type(value) if hasattr(value, "_fields") else tuple


def make_tuple(kind: type, members: Iterable[Any]) -> Any:
    """`kind` is a `tuple_class`."""
    return tuple.__new__(kind, members)


def is_tuple(argument: Any) -> bool:
    return isinstance(argument, tuple) and not isinstance(argument, _DESCRIPTIONS)


def map_leaves(function: Callable[[Any], Any], argument: Any) -> Any:
    """The function's result for an argument, or for each member of a tuple, at any depth."""
    if is_tuple(argument):
        return make_tuple(tuple_class(argument), [map_leaves(function, member) for member in argument])
    return function(argument)


def leaves(arguments: Iterable[Any]) -> Iterator[Any]:
    for argument in arguments:
        yield from leaves(argument) if is_tuple(argument) else [argument]


def as_argument(value: Any) -> Argument:
    """As a plan takes it. `value` is a description already, or a number, a NumPy array or a tuple."""
    if isinstance(value, _DESCRIPTIONS):
        return value
    if isinstance(value, tuple):
        return Members(tuple_class(value), tuple(map(as_argument, value)))
    if isinstance(value, Symbol):
        # A comparison's result must reach the kernel as a bool.
        return as_argument(bool(value)) if isinstance(value.value, bool) else value
    if isinstance(value, np.ndarray):
        return View.of_numpy(value)
    return constant(value) or Scalar(ScalarType(kernel_item(value.dtype)), 0)


def flattened(argument: Any, depth: int = 0) -> Iterator[Any]:
    """An argument as values that each have one word."""
    if isinstance(argument, tuple):
        if depth == MAX_NESTING:
            raise ValueError(f"its tuples are nested more than {MAX_NESTING} deep. Flatten them.")
        yield Opening(tuple_class(argument), len(argument))
        for member in argument:
            yield from flattened(member, depth + 1)
    elif isinstance(argument, np.void) or type(argument).__name__ == "DeviceRecord":
        yield Opening(np.void, 1)
        yield np.asarray(argument) if isinstance(argument, np.void) else argument
    elif type(argument).__module__.startswith("numba") and type(argument).__name__ in ("In", "Out", "InOut"):
        # Numba's hints on copies. What the kernel writes to an `In` array must not come back.
        is_input = type(argument).__name__ == "In" and isinstance(argument.value, np.ndarray)
        yield from flattened(argument.value.copy() if is_input else argument.value, depth)
    else:
        yield argument


def unflattened(values: Sequence[Any]) -> list[Any]:
    """The arguments that some flat values stand for. Each value is NumPy's or Python's, or is `described`."""
    if Opening not in map(type, values):
        return list(values)
    remaining = iter(values)
    return [_with_members(value, remaining) for value in remaining]


def _with_members(value: Any, remaining: Iterator[Any]) -> Any:
    if type(value) is not Opening:
        return value
    members = [_with_members(next(remaining), remaining) for _ in range(value.member_count)]
    if value.kind is not np.void:
        return make_tuple(value.kind, members)
    (record,) = members
    return Scalar(ScalarType(record.item), record.slot) if isinstance(record, View) else record[()]


def described(layouts: Sequence[Any]) -> list[Any]:
    """A `View` for each array's layout, and a `Scalar` for each number's. An `Opening` stays as it is."""
    values = list(layouts)
    for slot, layout in enumerate(layouts):
        if is_array(layout):
            values[slot] = view_of(layout, slot)
        elif type(layout) is not Opening:
            values[slot] = Scalar(layout.kind, slot)
    return values


def argument_slots(layouts: Sequence[Any]) -> list[int]:
    """Where each argument starts among a call's flattened values."""
    slots = []
    members_left = 0
    for slot, layout in enumerate(layouts):
        if members_left:
            members_left -= 1
        else:
            slots.append(slot)
        if type(layout) is Opening:
            members_left += layout.member_count
    return slots
