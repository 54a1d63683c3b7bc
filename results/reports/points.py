"""A benchmark's points. A frame holds each as JSON, which keeps its axes' order and types through a spreadsheet."""

import functools
import json
import re
from collections.abc import Mapping
from typing import Any

import msgspec
import pandas as pd

from coopbench.results.schema import KnobValues

from .columns import AXIS, check_size, column, encoded


def write_point(point: Mapping[str, Any] | None) -> str | None:
    return json.dumps(point, ensure_ascii=False) if point else None


@functools.lru_cache(maxsize=1 << 14)
def read_point(text: str | None) -> Mapping[str, Any]:
    try:
        return msgspec.json.decode(text or "{}", type=KnobValues)
    except (msgspec.DecodeError, RecursionError):
        raise ValueError('Write the point as in {"rows": 64, "dtype": "float32"}.') from None


def point_key(text: str | None) -> str:
    """Equal for one point, in whatever order its axes were given."""
    return json.dumps(read_point(text), sort_keys=True)


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def value_order(value: Any) -> tuple[Any, ...]:
    """Numbers come first. The numbers within a text count by their values, so "8x8" is before "16x16"."""
    if is_number(value):
        return 0, value
    return 1, [int(part[:20]) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", str(value)))]


def axis_columns(points: "pd.Series[Any]") -> dict[str, "pd.Series[Any]"]:
    """A column for each axis, for pandas and spreadsheets to filter and pivot by."""
    codes, texts = encoded(points)
    distinct = list(map(read_point, texts))
    axes = {axis for point in distinct for axis in point}
    check_size(0, len(axes))
    return {AXIS + axis: column(AXIS + axis, codes, [point.get(axis) for point in distinct]) for axis in axes}
