"""The points that an `over=` stands for."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

#: Axes by their names, or else the very points.
Over = Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]]
#: How many values a span gives.
SPAN_SAMPLES = 6

_EXAMPLE = (
    'Pass axes, as in over={"rows": [1, 64], "width": range(100, 20_001)}, or a list of dicts, one for each point.'
)


def list_points(over: Over | None) -> list[dict[str, Any]]:
    """Every combination of the axes' values, with the last axis changing fastest. No axes give one point."""
    if over is None:
        return [{}]
    if isinstance(over, Mapping):
        axes = [_values(name, values) for name, values in over.items()]
        points: list[Any] = [dict(zip(over, values, strict=True)) for values in itertools.product(*axes)]
    else:
        points = list(over) if isinstance(over, Iterable) else []
    if not points or not all(isinstance(each, Mapping) and all(type(name) is str for name in each) for each in points):
        raise ValueError(f"over={over!r} gives no points with named axes. {_EXAMPLE}")
    return list(map(dict, points))


def sample_span(span: range, count: int = SPAN_SAMPLES) -> list[int]:
    """Both ends, and members between them in about equal ratios. A span that has few members gives them all."""
    if len(span) <= count:
        return list(span)
    rising = span if span.step > 0 else span[::-1]
    # Ratios need positive numbers, so a span that starts below 1 is counted from 1.
    start = max(rising.start, 1)
    wanted = np.geomspace(start, start + rising[-1] - rising.start, count)
    indices = [0]
    for value in wanted[1:-1]:
        indices.append(max(round((value - start) / rising.step), indices[-1] + 1))
    return sorted((rising[index] for index in (*indices, -1)), reverse=span.step < 0)


def _values(name: str, values: Any) -> list[Any]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise ValueError(f"the axis {name!r} is {values!r}, which is not a list or a range. Write [{values!r}].")
    listed = sample_span(values) if isinstance(values, range) else list(values)
    if not listed:
        raise ValueError(f"the axis {name!r} has no values. Give it one at least.")
    return [each.item() if isinstance(each, np.generic) else each for each in listed]
