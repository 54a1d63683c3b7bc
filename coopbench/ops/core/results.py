"""The results that are tuples. Their fields have PyTorch's names, where it has such a result."""

from typing import Any, NamedTuple


class ValuesAndIndices(NamedTuple):
    values: Any
    indices: Any


class KeysAndValues(NamedTuple):
    """Of a sort that is given `values`."""

    keys: Any
    values: Any


class KeysValuesAndIndices(NamedTuple):
    keys: Any
    values: Any
    indices: Any


class ValuesAndOffsets(NamedTuple):
    values: Any
    offsets: Any


RESULT_CLASSES = ValuesAndIndices, KeysAndValues, KeysValuesAndIndices, ValuesAndOffsets


def result_class(pair: Any, count: int, has_values: bool) -> Any:
    """For a call with several results, of an operation whose usual ones are a `pair`."""
    if not has_values:
        return pair
    return KeysAndValues if count == 2 else KeysValuesAndIndices
