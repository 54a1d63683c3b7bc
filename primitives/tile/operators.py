"""What the operator of `tile.reduce` or `tile.scan` means in NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.items.structs import DType
from coopbench.primitives.wrappers.operators import canonical_operator, parse_operator

UFUNCS = {
    "+": np.add,
    "*": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "&": np.bitwise_and,
    "|": np.bitwise_or,
    "^": np.bitwise_xor,
}
NEEDS_INITIAL = "an exclusive scan with your own operator needs a first value. Pass initial=."


def operator_name(op: Any) -> str | None:
    """Such as "+" for ``np.add``, or None for an operator of the user's own."""
    name = canonical_operator(op)
    if isinstance(name, str) and name not in UFUNCS:
        raise ValueError(f"{op!r} is not an operator. Use one of {', '.join(map(repr, UFUNCS))}, or a function.")
    return name if isinstance(name, str) else None


def named_ufunc(op: Any) -> Any:
    return UFUNCS.get(operator_name(op) or "")


def folded_dtype(name: str, dtype: DType) -> DType:
    """A sum or product of narrow integers is wider than they are."""
    folded: DType = UFUNCS[name].reduce(np.ones(1, dtype)).dtype
    return folded


def identity(name: str, dtype: DType) -> Any:
    item = parse_dtype(dtype)
    return np.array(parse_operator(name, item).python_identity(item)).astype(dtype)[()]


class Record:
    """A struct whose fields are attributes too, as they are for a wrapper's operator."""

    def __init__(self, item: np.void) -> None:
        self.__dict__.update({name: as_seen(item[name]) for name in item.dtype.names or ()})

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


def as_seen(item: Any) -> Any:
    return Record(item) if isinstance(item, np.void) else item


def as_item(value: Any, dtype: DType) -> Any:
    """What a user's function has returned, as an item of that dtype."""
    if not dtype.names:
        return np.asarray(value).astype(dtype.base)[()]
    members = vars(value).values() if isinstance(value, Record) else value
    return np.array(tuple(map(as_item, members, (dtype[name] for name in dtype.names))), dtype)[()]


def as_columns(tiles: Any) -> list[NDArray[Any]]:
    """One tile or a tuple of them, as a list."""
    columns = [np.asarray(each) for each in (tiles if isinstance(tiles, tuple) else (tiles,))]
    if any(column.ndim != 1 or column.shape != columns[0].shape for column in columns):
        raise ValueError(f"the tiles have the shapes {[each.shape for each in columns]}. Use 1-D tiles of one length.")
    return columns


def accumulate(tiles: Any, op: Any, initial: Any, *, needs_start: bool = False) -> list[NDArray[Any]]:
    """The inclusive scan of each tile. It is one item longer if it has a start."""
    columns = as_columns(tiles)
    starts = initial if isinstance(tiles, tuple) and initial is not None else [initial] * len(columns)
    if name := operator_name(op):
        columns = [column.astype(folded_dtype(name, column.dtype)) for column in columns]
        if needs_start and initial is None:
            starts = [identity(name, column.dtype) for column in columns]
    elif needs_start and initial is None:
        raise ValueError(NEEDS_INITIAL)
    columns = [
        column.copy() if start is None else np.concatenate([[as_item(start, column.dtype)], column])
        for column, start in zip(columns, starts, strict=True)
    ]
    if name:
        return [UFUNCS[name].accumulate(column) for column in columns]
    if not callable(op):
        raise NotImplementedError(f"NumPy cannot run {op}. Use a Python operator there.")
    _fold_in_place(columns, op if isinstance(tiles, tuple) else lambda a, b: (op(*a, *b),))
    return columns


def _fold_in_place(columns: list[NDArray[Any]], op: Callable[..., Any]) -> None:
    for index in range(1, len(columns[0])):
        before, own = (tuple(as_seen(column[at]) for column in columns) for at in (index - 1, index))
        for column, value in zip(columns, op(before, own), strict=True):
            column[index] = as_item(value, column.dtype)
