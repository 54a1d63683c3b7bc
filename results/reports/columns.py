"""The columns of a frame of trials, and their types."""

from collections.abc import Iterable, Sequence
from typing import Any, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from coopbench.results.policy import Source
from coopbench.results.records import Disturbance, Status

MAX_TRIALS = 5_000_000
MAX_KNOBS = 256

# Prefixes, since a user's knob may have the name of any other column.
KNOB, VERSION = "knob_", "version_"
THREADS, ITEMS = f"{KNOB}threads_per_block", f"{KNOB}items_per_thread"

TEXT, WHOLE, REAL, FLAG, DATE = "category", "Int64", "float64", "bool", "datetime64[s, UTC]"
TYPES = {
    "run": TEXT,
    "study": TEXT,
    "started": DATE,
    "source": TEXT,
    "gpu": TEXT,
    "arch": TEXT,
    "workload": TEXT,
    "dtype": TEXT,
    "value_dtype": TEXT,
    "operator": TEXT,
    "size": WHOLE,
    "code": TEXT,
    "entrant": TEXT,
    "trial": WHOLE,
    "status": TEXT,
    "reason": TEXT,
    "time_ms": REAL,
    "spread": REAL,
    "samples": WHOLE,
    "disturbance": TEXT,
    "score": REAL,
    "items": WHOLE,
    "bytes_moved": WHOLE,
    "gb_per_s": REAL,
    "memcpy_gb_per_s": REAL,
    "ceiling_share": REAL,
    "registers": WHOLE,
    "shared_bytes": WHOLE,
    "local_bytes": WHOLE,
    "spill_bytes": WHOLE,
    "occupancy": REAL,
    "elapsed_s": REAL,
    "final": FLAG,
    "latest": FLAG,
    "winner": FLAG,
    "baseline": FLAG,
}
CHOICES = {"source": get_args(Source), "status": get_args(Status), "disturbance": get_args(Disturbance)}
PROBLEM = ["workload", "dtype", "value_dtype", "operator", "size"]
KEY = ["gpu", "arch", *PROBLEM, "code"]


def column(name: str, codes: NDArray[Any], values: Sequence[Any]) -> "pd.Series[Any]":
    """The typed column whose rows are `values[codes]`. None is missing, and so is a code of -1."""
    kind = TYPES.get(name) or (_knob_type(values) if name.startswith(KNOB) else TEXT)
    if kind == TEXT:
        values = [None if value is None else spelled(value) for value in values]
    distinct = pd.Series([*values, None], dtype=object)
    distinct = pd.to_datetime(distinct, utc=True) if kind == DATE else distinct
    return pd.Series(distinct.astype(pd.api.types.pandas_dtype(kind)).array.take(codes))


def _knob_type(values: Iterable[Any]) -> str:
    kinds = {str if type(value) is int and abs(value) > 2**53 else type(value) for value in values} - {type(None)}
    return "boolean" if kinds == {bool} else WHOLE if kinds <= {int} else REAL if kinds <= {int, float} else TEXT


def encoded(values: "pd.Series[Any]") -> tuple[NDArray[Any], list[Any]]:
    """The reverse of `column`."""
    codes, distinct = pd.factorize(values)
    return codes, distinct.tolist()


def spelled(value: Any) -> str:
    """A knob's 2 is 2.0 in a frame where another kernel's knob of that name has fractions."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def named(frame: pd.DataFrame, prefix: str) -> list[str]:
    return [name for name in frame.columns if name.startswith(prefix)]


def in_order(names: Iterable[str]) -> list[str]:
    """A flag comes last, and is never blank, so that a CSV row that was cut short shows."""
    fixed, others = list(TYPES), sorted(set(names) - {*TYPES, THREADS, ITEMS})
    versions, knobs = ([name for name in others if name.startswith(prefix)] for prefix in (VERSION, KNOB))
    first, second = fixed.index("workload"), fixed.index("status")
    return [*fixed[:first], *versions, *fixed[first:second], THREADS, ITEMS, *knobs, *fixed[second:]]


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
        raise ValueError(f"the limit is {MAX_TRIALS:,} trials and {MAX_KNOBS} knob names. Load fewer records at once")
