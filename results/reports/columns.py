"""The columns of a frame of trials, and their types."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec.inspect
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from coopbench.results.records import StoredProblem, StoredStudy, StoredTrial

MAX_TRIALS = 5_000_000
MAX_KNOBS = 256

# Prefixes, since a user's knob may have the name of any other column.
KNOB = "knob_"
VERSION = "version_"
AXIS = "axis_"
THREADS = f"{KNOB}threads_per_block"
ITEMS = f"{KNOB}items_per_thread"

TEXT = "category"
WHOLE = "Int64"
REAL = "float64"
FLAG = "bool"
DATE = "datetime64[s, UTC]"
#: The columns that every export has had since the first release, in their order.
FIRST_COLUMNS = [
    *("run", "study", "started", "source", "gpu", "arch"),
    *("workload", "dtype", "value_dtype", "operator", "size", "code", "entrant", "trial"),
    *("status", "reason", "time_ms", "spread", "samples", "disturbance", "score"),
    *("items", "bytes_moved", "gb_per_s", "memcpy_gb_per_s", "ceiling_share"),
    *("registers", "shared_bytes", "local_bytes", "spill_bytes", "occupancy", "elapsed_s"),
    *("final", "latest", "winner", "baseline"),
]
_NOT_COLUMNS = ("format", "problem", "item_bytes", "value_bytes", "versions", "knobs")
#: The columns that reports work out, and `started`, which the records hold as text.
_COMPUTED = {"study": TEXT, "trial": WHOLE, "gb_per_s": REAL, "ceiling_share": REAL, "latest": FLAG, "started": DATE}


def _fields_of(struct: type[msgspec.Struct]) -> dict[str, Any]:
    return {name: kind for name, kind in struct.__annotations__.items() if name not in _NOT_COLUMNS}


def _without_none(annotation: Any) -> msgspec.inspect.Type:
    info = msgspec.inspect.type_info(annotation)
    if isinstance(info, msgspec.inspect.UnionType):
        info = next(each for each in info.types if not isinstance(each, msgspec.inspect.NoneType))
    return info.type if isinstance(info, msgspec.inspect.Metadata) else info


def _column_types() -> dict[str, str]:
    """A field that the records gain comes before the flags. One that is not a number or a flag is shown as text."""
    kinds = {msgspec.inspect.BoolType: FLAG, msgspec.inspect.IntType: WHOLE, msgspec.inspect.FloatType: REAL}
    found = {name: kinds.get(type(_without_none(kind)), TEXT) for name, kind in FIELDS.items()} | _COMPUTED
    flags_start = FIRST_COLUMNS.index("final")
    later = [name for name in found if name not in FIRST_COLUMNS]
    return {name: found[name] for name in (*FIRST_COLUMNS[:flags_start], *later, *FIRST_COLUMNS[flags_start:])}


#: The annotations of the records' fields, by the name of their column.
TRIAL_FIELDS = _fields_of(StoredTrial)
FIELDS = _fields_of(StoredStudy) | _fields_of(StoredProblem) | TRIAL_FIELDS
TYPES = _column_types()
CHOICES = {
    name: info.values
    for name, kind in FIELDS.items()
    if isinstance(info := _without_none(kind), msgspec.inspect.LiteralType)
}
PROBLEM = ["workload", "dtype", "value_dtype", "operator", "size", "rows", "width", "arguments"]
KEY = ["gpu", "arch", "estimated_for", *PROBLEM, "code"]


def column(name: str, codes: NDArray[Any], values: Sequence[Any]) -> "pd.Series[Any]":
    """The typed column whose rows are `values[codes]`. None is missing, and so is a code of -1."""
    kind = TYPES.get(name) or (_knob_type(values) if name.startswith((KNOB, AXIS)) else TEXT)
    if kind == TEXT:
        values = [None if value is None else spelled(value) for value in values]
    distinct = pd.Series([*values, None], dtype=object)
    distinct = pd.to_datetime(distinct, utc=True) if kind == DATE else distinct
    return pd.Series(distinct.astype(pd.api.types.pandas_dtype(kind)).array.take(codes))


def _knob_type(values: Iterable[Any]) -> str:
    kinds = {str if type(value) is int and abs(value) > 2**53 else type(value) for value in values} - {type(None)}
    if kinds == {bool}:
        return "boolean"
    if kinds <= {int}:
        return WHOLE
    return REAL if kinds <= {int, float} else TEXT


def encoded(values: "pd.Series[Any]") -> tuple[NDArray[Any], list[Any]]:
    """The reverse of `column`."""
    codes, distinct = pd.factorize(values)
    return codes, distinct.tolist()


def spelled(value: Any) -> str:
    """A knob's 2 is 2.0 in a frame where another kernel's knob of that name has fractions."""
    if isinstance(value, tuple | list):
        return " × ".join(map(str, value))
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def named(frame: pd.DataFrame, prefix: str) -> list[str]:
    return [name for name in frame.columns if name.startswith(prefix)]


def in_order(names: Iterable[str]) -> list[str]:
    """A flag comes last, and is never blank, so that a CSV row that was cut short shows."""
    fixed = list(TYPES)
    others = sorted(set(names) - {*TYPES, THREADS, ITEMS})
    versions, axes, knobs = ([name for name in others if name.startswith(prefix)] for prefix in (VERSION, AXIS, KNOB))
    first = fixed.index("workload")
    second = fixed.index("status")
    return [*fixed[:first], *versions, *fixed[first:second], *axes, THREADS, ITEMS, *knobs, *fixed[second:]]


def configurations(frame: pd.DataFrame) -> NDArray[np.int64]:
    """For each row, a hash of its knobs. Those of two frames compare."""
    total = np.zeros(len(frame), np.int64)
    for name in named(frame, KNOB):
        codes, values = encoded(frame[name])
        total += np.array([*(hash(f"{name}={spelled(value)}") for value in values), 0])[codes]
    return total


def numbers(values: "pd.Series[Any]") -> NDArray[np.float64]:
    return values.to_numpy(np.float64, na_value=np.nan)


def rows_of(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """Plain values, with None for what is missing."""
    cells = [np.array([*values, None], object)[codes] for codes, values in (encoded(frame[name]) for name in frame)]
    return [dict(zip(frame.columns, row, strict=True)) for row in zip(*cells, strict=True)]


def check_size(trials: int, knobs: int = 0) -> None:
    if trials > MAX_TRIALS or knobs > MAX_KNOBS:
        limits = f"{MAX_TRIALS:,} trials, {MAX_KNOBS} knob names and as many axes"
        raise ValueError(f"the limit is {limits}. Load fewer records at once")
